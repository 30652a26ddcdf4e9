//! Choosing a flavor for each resource group of each pod set.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::demand::{Ask, Counts, Demand, GroupAsk, Unit};
use crate::judge::Judge;
use crate::names::{Amounts, FlavorId, Names, Pair};
use crate::timing::AllowanceExceeded;
use crate::topology::Siting;
use crate::{Amount, Cause, Name, PodSet, PodSetRefusal, PodSetReservation, Reservation, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    #[default]
    NoFit,
    /// Within the limits, but short of room. There may be no victims.
    Preempt,
    Fit,
}

/// Where the next attempt resumes each flavor scan that stopped early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor(Vec<(ScanId, usize)>);

/// A unit, and one of its asks.
type ScanId = (usize, usize);

impl Cursor {
    pub(crate) fn is_at_start(&self) -> bool {
        self.0.is_empty()
    }

    fn resume_at(&self, scan: ScanId) -> usize {
        self.0.iter().find(|entry| entry.0 == scan).map_or(0, |entry| entry.1)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Assignment {
    pub mode: Mode,
    /// The height of the tallest subtree that it borrows from.
    pub borrow_level: usize,
    pub counts: Counts,
    pub usage: Amounts,
    /// The pairs that are short.
    pub contested: SmallVec<[Pair; 2]>,
    pub refusals: Vec<PodSetRefusal>,
    pub cursor: Cursor,
    pub siting: Option<Box<Siting>>,
    /// By the index of the pod set.
    grants: Vec<(usize, Pair, Amount)>,
}

impl Assignment {
    pub(crate) fn reservation(&self, queue: Name, pod_sets: &[PodSet], names: &Names) -> Reservation {
        let bare = |(pod_set, &count): (&PodSet, _)| PodSetReservation {
            name: pod_set.name.clone(),
            count,
            ..PodSetReservation::default()
        };
        let asked = pod_sets;
        let mut pod_sets: Vec<_> = asked.iter().zip(&self.counts).map(bare).collect();
        for &(index, pair, amount) in &self.grants {
            let (flavor, resource) = (names.flavor_name(pair.flavor), names.resource_name(pair.resource));
            pod_sets[index].usage.push(Usage { flavor, resource, amount });
        }
        for pod_set in &mut pod_sets {
            pod_set.usage.sort_by(|left, right| left.resource.cmp(&right.resource));
        }
        self.siting.iter().for_each(|siting| siting.record(asked, &mut pod_sets));
        Reservation { queue, pod_sets }
    }

    pub(crate) fn withheld(demand: &Demand, allowance_exceeded: AllowanceExceeded) -> Self {
        let name = demand.pod_sets.first().map(|pod_set| pod_set.name.clone()).unwrap_or_default();
        Self {
            refusals: vec![PodSetRefusal {
                name,
                causes: vec![Cause::AllowanceExceeded(allowance_exceeded.into())],
            }],
            ..Self::default()
        }
    }

    pub(crate) fn pairs_of(&self, pod_set: usize) -> impl Iterator<Item = Pair> {
        self.grants.iter().filter(move |grant| grant.0 == pod_set).map(|grant| grant.1)
    }

    /// Whoever holds any of its pairs may be in the way of its pods.
    pub(crate) fn contest_all_of(&mut self, pod_set: usize) {
        for pair in self.pairs_of(pod_set).collect::<Vec<_>>() {
            if !self.contested.contains(&pair) {
                self.contested.push(pair);
            }
        }
    }

    fn answers(&self, ask: &GroupAsk, flavor: FlavorId) -> bool {
        ask.resources.iter().all(|(resource, request)| {
            let has =
                |pod_set| self.pairs_of(pod_set).any(|pair| pair == Pair { resource: *resource, flavor });
            request.by_pod_set(&self.counts).all(|(pod_set, ..)| has(pod_set))
        })
    }

    fn take(&mut self, scan: ScanId, ask: &GroupAsk, choice: Choice) {
        let Choice { offer, resume_at } = choice;
        for (resource, request) in &ask.resources {
            let pair = Pair { resource: *resource, flavor: offer.flavor };
            for (pod_set, whole, lacking) in request.by_pod_set(&self.counts) {
                self.grants.push((pod_set, pair, whole));
                self.usage.add(pair, lacking);
            }
        }
        if !offer.short.is_empty() {
            self.mode = Mode::Preempt;
        }
        self.contested.extend(offer.short);
        self.borrow_level = self.borrow_level.max(offer.borrow_level);
        self.cursor.0.extend(resume_at.map(|index| (scan, index)));
    }

    fn blame(&mut self, unit: &Unit, pod_sets: &[PodSet], causes: &[Cause]) {
        let refusal =
            |&index: &usize| PodSetRefusal { name: pod_sets[index].name.clone(), causes: causes.to_vec() };
        if !causes.is_empty() {
            self.refusals.reserve_exact(unit.pod_sets.len());
            self.refusals.extend(unit.pod_sets.iter().map(refusal));
        }
    }
}

/// How a pair can be had, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Means {
    NoVictims,
    Preempt,
    Reclaim,
    Fit,
}

#[derive(Clone, Copy)]
struct Grade {
    means: Means,
    borrow_level: usize,
}

/// A flavor that is within every limit.
struct Offer {
    flavor: FlavorId,
    /// That of its worst pair.
    grade: Grade,
    borrow_level: usize,
    short: SmallVec<[Pair; 2]>,
}

struct Choice {
    offer: Offer,
    resume_at: Option<usize>,
}

impl Judge<'_> {
    pub(crate) fn assign(&mut self, demand: &Demand, counts: Counts, cursor: &Cursor) -> Assignment {
        let mut assignment = Assignment { mode: Mode::Fit, counts, ..Assignment::default() };
        for (index, unit) in demand.units.iter().enumerate() {
            let causes = self.assign_unit(index, unit, cursor, &mut assignment);
            assignment.blame(unit, &demand.pod_sets, &causes);
            if assignment.mode == Mode::NoFit {
                return assignment;
            }
        }
        if (0..demand.pod_sets.len()).any(|index| demand.places(index)) {
            self.site(demand, &mut assignment);
        }
        assignment
    }

    /// Adds the whole unit to the assignment or none of it, and says what stands in its way.
    fn assign_unit(
        &mut self,
        index: usize,
        unit: &Unit,
        cursor: &Cursor,
        into: &mut Assignment,
    ) -> Vec<Cause> {
        let mut choices = SmallVec::<[_; 2]>::new();
        let mut all_causes = Vec::new();
        for (position, ask) in unit.asks.iter().enumerate() {
            let (scan, mut causes) = ((index, position), Vec::new());
            match ask {
                Ask::Uncovered { request, .. } if request.total(&into.counts) == 0 => continue,
                Ask::Uncovered { resource, .. } => {
                    causes.push(Cause::Uncovered { resource: resource.clone() })
                }
                Ask::Covered(ask) => {
                    if let Some(choice) = self.scan(ask, cursor.resume_at(scan), into, &mut causes) {
                        if !choice.offer.short.is_empty() {
                            all_causes.append(&mut causes);
                        }
                        choices.push((scan, ask, choice));
                        continue;
                    }
                }
            }
            into.mode = Mode::NoFit;
            return causes;
        }
        for (scan, ask, choice) in choices {
            into.take(scan, ask, choice);
        }
        all_causes
    }

    fn scan(
        &mut self,
        ask: &GroupAsk,
        from: usize,
        so_far: &Assignment,
        causes: &mut Vec<Cause>,
    ) -> Option<Choice> {
        let fungible = self.view.settings.flavor_fungibility;
        let mut best: Option<Offer> = None;
        let looks_ahead = so_far.counts.contains(&0) && self.looks_ahead(ask, so_far);
        for (index, (flavor, mismatch)) in ask.flavors.iter().enumerate().skip(from) {
            if self.pinned.is_some_and(|pinned| !pinned.answers(ask, *flavor)) {
                continue;
            }
            if let Some(cause) = mismatch {
                causes.push(Cause::clone(cause));
                continue;
            }
            if let Some(cause) = looks_ahead.then(|| self.cannot_grow(ask, *flavor, so_far)).flatten() {
                causes.push(cause);
                continue;
            }
            let Some(offer) = self.offer(ask, *flavor, so_far, causes) else { continue };
            if self.ends_scan(offer.grade) {
                let resume_at = Some(index + 1).filter(|&next| fungible && next < ask.flavors.len());
                return Some(Choice { offer, resume_at });
            }
            if best.as_ref().is_none_or(|best| self.prefers(offer.grade, best.grade)) {
                best = Some(offer);
            }
        }
        best.map(|offer| Choice { offer, resume_at: None })
    }

    /// An empty pod set keeps its flavor when it grows, so it needs one that could hold a pod. If none could, that
    /// does not hold back the pods of the other pod sets.
    fn looks_ahead(&self, ask: &GroupAsk, so_far: &Assignment) -> bool {
        let mut matching = ask.flavors.iter().filter(|(_, mismatch)| mismatch.is_none());
        so_far.counts.iter().all(|count| *count == 0)
            || matching.any(|(flavor, _)| self.cannot_grow(ask, *flavor, so_far).is_none())
    }

    /// Why the flavor could not hold one pod of each empty pod set, even if nothing else ran.
    fn cannot_grow(&self, ask: &GroupAsk, flavor: FlavorId, so_far: &Assignment) -> Option<Cause> {
        ask.resources.iter().find_map(|(resource, request)| {
            let pair = Pair { resource: *resource, flavor };
            let first = Some(request.first_pods(&so_far.counts)).filter(|amount| *amount > 0)?;
            self.shortage(pair, so_far.usage.get(pair).unwrap_or(0), request.total(&so_far.counts) + first)
                .filter(|cause| matches!(cause, Cause::OverCapacity { .. }))
        })
    }

    fn ends_scan(&self, grade: Grade) -> bool {
        let policy = self.view.policy;
        if !self.view.settings.flavor_fungibility {
            return grade.means == Means::Fit;
        }
        let accepts_means = match grade.means {
            Means::NoVictims => false,
            Means::Preempt | Means::Reclaim => !policy.try_next_when_preempting,
            Means::Fit => true,
        };
        accepts_means && (grade.borrow_level == 0 || !policy.try_next_when_borrowing)
    }

    fn prefers(&self, this: Grade, that: Grade) -> bool {
        if !self.view.settings.flavor_fungibility {
            return this.means > that.means;
        }
        let key = |Grade { means, borrow_level }| {
            let leading_level = if self.view.policy.prefers_preemption { borrow_level } else { 0 };
            (means != Means::NoVictims, Reverse(leading_level), means, Reverse(borrow_level))
        };
        key(this) > key(that)
    }

    fn offer(
        &mut self,
        ask: &GroupAsk,
        flavor: FlavorId,
        so_far: &Assignment,
        causes: &mut Vec<Cause>,
    ) -> Option<Offer> {
        let mut amounts = SmallVec::<[_; 4]>::new();
        let mut possible = true;
        for (resource, request) in &ask.resources {
            let pair = Pair { resource: *resource, flavor };
            let (earlier, request) = (so_far.usage.get(pair).unwrap_or(0), request.total(&so_far.counts));
            let shortage = self.shortage(pair, earlier, request);
            possible &= match shortage {
                None => true,
                Some(Cause::Short { .. }) => {
                    !self.only_fits && self.may_preempt() && self.may_seek_victims(pair, earlier + request)
                }
                Some(_) => false,
            };
            amounts.push((pair, earlier + request, shortage.is_some()));
            causes.extend(shortage);
        }
        if !possible {
            return None;
        }
        let grade = Grade { means: Means::Fit, borrow_level: 0 };
        let mut offer = Offer { flavor, grade, borrow_level: 0, short: SmallVec::new() };
        for (pair, amount, is_short) in amounts {
            let grade = if is_short {
                offer.short.push(pair);
                self.grade_by_preempting(pair, amount)
            } else {
                Grade { means: Means::Fit, borrow_level: self.borrow_level(pair, amount) }
            };
            offer.borrow_level = offer.borrow_level.max(grade.borrow_level);
            if self.prefers(offer.grade, grade) {
                offer.grade = grade;
            }
        }
        Some(offer)
    }

    fn shortage(&self, pair: Pair, earlier: Amount, request: Amount) -> Option<Cause> {
        let (forest, queue, names) = (&*self.forest, self.view.queue, self.view.names);
        let available = forest.available(queue, pair);
        let missing = earlier + request - available.amount;
        if missing <= 0 {
            return self.bounds?.excess(pair, earlier + request, names);
        }
        let (flavor, resource) = (names.flavor_name(pair.flavor), names.resource_name(pair.resource));
        let potential = forest.potential(queue, pair);
        Some(if earlier + request > potential.amount {
            let (capacity, limit) = (potential.amount, forest.limit(potential));
            Cause::OverCapacity { flavor, resource, earlier, request, capacity, limit }
        } else {
            Cause::Short { flavor, resource, missing, limit: forest.limit(available) }
        })
    }

    pub(crate) fn may_seek_victims(&self, pair: Pair, amount: Amount) -> bool {
        let (forest, queue) = (&*self.forest, self.view.queue);
        amount <= forest.account(queue, pair).quota()
            || self.view.preempts_while_borrowing()
            || forest[forest.lender(queue, pair, amount)].parent.is_some()
    }

    fn borrow_level(&self, pair: Pair, amount: Amount) -> usize {
        self.forest[self.forest.lender(self.view.queue, pair, amount)].height
    }

    /// Looks for victims as if the Workload wanted nothing but this.
    fn grade_by_preempting(&mut self, pair: Pair, amount: Amount) -> Grade {
        let victims = self.victims(&Amounts::from_iter([(pair, amount)]), &[pair], &[]);
        let means = match victims.iter().any(|victim| victim.queue == self.view.queue) {
            true => Means::Preempt,
            false if victims.is_empty() => Means::NoVictims,
            false => Means::Reclaim,
        };
        let queue = self.view.queue;
        let lender = self.forest.without(&victims, |forest| forest.lender(queue, pair, amount));
        Grade { means, borrow_level: self.forest[lender].height }
    }
}
