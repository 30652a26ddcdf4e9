//! Chooses a flavor for each resource group of each pod set.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::demand::{Counts, Demand, DemandItem, GroupDemand, PodSetGroup};
use crate::evaluator::Evaluator;
use crate::names::{Amounts, FlavorId, FlavorResource, Names};
use crate::timing::AllowanceExceeded;
use crate::topology::PlacementPlan;
use crate::{Amount, Cause, Name, PodSet, PodSetRefusal, PodSetReservation, Reservation, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    #[default]
    NoFit,
    /// The request is within the limits, but too little quota is free. Victims may not exist.
    Preempt,
    Fit,
}

/// Where the next attempt resumes each flavor scan that stopped early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor(Vec<(ScanId, usize)>);

/// The index of a pod set group, and of one of its demand items.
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
    /// The flavor resources of which too little is free.
    pub contested: SmallVec<[FlavorResource; 2]>,
    pub refusals: Vec<PodSetRefusal>,
    pub cursor: Cursor,
    pub placement_plan: Option<Box<PlacementPlan>>,
    /// Each entry starts with the index of its pod set.
    flavors_by_pod_set: Vec<(usize, FlavorResource, Amount)>,
}

impl Assignment {
    pub(crate) fn reservation(&self, queue: Name, pod_sets: &[PodSet], names: &Names) -> Reservation {
        let unassigned = |(pod_set, &count): (&PodSet, _)| PodSetReservation {
            name: pod_set.name.clone(),
            count,
            ..PodSetReservation::default()
        };
        let requested = pod_sets;
        let mut pod_sets: Vec<_> = requested.iter().zip(&self.counts).map(unassigned).collect();
        for &(index, flavor_resource, amount) in &self.flavors_by_pod_set {
            let (flavor, resource) =
                (names.flavor_name(flavor_resource.flavor), names.resource_name(flavor_resource.resource));
            pod_sets[index].usage.push(Usage { flavor, resource, amount });
        }
        for pod_set in &mut pod_sets {
            pod_set.usage.sort_by(|left, right| left.resource.cmp(&right.resource));
        }
        self.placement_plan.iter().for_each(|plan| plan.record(requested, &mut pod_sets));
        Reservation { queue, pod_sets }
    }

    pub(crate) fn over_allowance(demand: &Demand, allowance_exceeded: AllowanceExceeded) -> Self {
        let name = demand.pod_sets.first().map(|pod_set| pod_set.name.clone()).unwrap_or_default();
        Self {
            refusals: vec![PodSetRefusal {
                name,
                causes: vec![Cause::AllowanceExceeded(allowance_exceeded.into())],
            }],
            ..Self::default()
        }
    }

    pub(crate) fn flavor_resources_of(&self, pod_set: usize) -> impl Iterator<Item = FlavorResource> {
        self.flavors_by_pod_set.iter().filter(move |entry| entry.0 == pod_set).map(|entry| entry.1)
    }

    /// Marks all the pod set's flavor resources as contested, since any holder of them may occupy its nodes.
    pub(crate) fn contest_all_of(&mut self, pod_set: usize) {
        for flavor_resource in self.flavor_resources_of(pod_set).collect::<Vec<_>>() {
            if !self.contested.contains(&flavor_resource) {
                self.contested.push(flavor_resource);
            }
        }
    }

    fn has_flavor(&self, item: &GroupDemand, flavor: FlavorId) -> bool {
        item.resources.iter().all(|(resource, request)| {
            let has = |pod_set| {
                self.flavor_resources_of(pod_set)
                    .any(|flavor_resource| flavor_resource == FlavorResource { resource: *resource, flavor })
            };
            request.by_pod_set(&self.counts).all(|(pod_set, ..)| has(pod_set))
        })
    }

    fn take(&mut self, scan: ScanId, item: &GroupDemand, choice: Choice) {
        let Choice { candidate, resume_at } = choice;
        for (resource, request) in &item.resources {
            let flavor_resource = FlavorResource { resource: *resource, flavor: candidate.flavor };
            for (pod_set, whole, lacking) in request.by_pod_set(&self.counts) {
                self.flavors_by_pod_set.push((pod_set, flavor_resource, whole));
                self.usage.add(flavor_resource, lacking);
            }
        }
        if !candidate.short.is_empty() {
            self.mode = Mode::Preempt;
        }
        self.contested.extend(candidate.short);
        self.borrow_level = self.borrow_level.max(candidate.borrow_level);
        self.cursor.0.extend(resume_at.map(|index| (scan, index)));
    }

    fn record_refusal(&mut self, pod_set_group: &PodSetGroup, pod_sets: &[PodSet], causes: &[Cause]) {
        let refusal =
            |&index: &usize| PodSetRefusal { name: pod_sets[index].name.clone(), causes: causes.to_vec() };
        if !causes.is_empty() {
            self.refusals.reserve_exact(pod_set_group.pod_sets.len());
            self.refusals.extend(pod_set_group.pod_sets.iter().map(refusal));
        }
    }
}

/// How a flavor resource can be obtained, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FitMode {
    NoVictims,
    Preempt,
    Reclaim,
    Fit,
}

#[derive(Clone, Copy)]
struct FlavorScore {
    fit_mode: FitMode,
    borrow_level: usize,
}

/// A flavor that is within every limit.
struct FlavorCandidate {
    flavor: FlavorId,
    /// The score of its worst flavor resource.
    score: FlavorScore,
    borrow_level: usize,
    short: SmallVec<[FlavorResource; 2]>,
}

struct Choice {
    candidate: FlavorCandidate,
    resume_at: Option<usize>,
}

impl Evaluator<'_> {
    pub(crate) fn assign(&mut self, demand: &Demand, counts: Counts, cursor: &Cursor) -> Assignment {
        let mut assignment = Assignment { mode: Mode::Fit, counts, ..Assignment::default() };
        for (index, pod_set_group) in demand.pod_set_groups.iter().enumerate() {
            let causes = self.assign_group(index, pod_set_group, cursor, &mut assignment);
            assignment.record_refusal(pod_set_group, &demand.pod_sets, &causes);
            if assignment.mode == Mode::NoFit {
                return assignment;
            }
        }
        if (0..demand.pod_sets.len()).any(|index| demand.places(index)) {
            self.plan_placement(demand, &mut assignment);
        }
        assignment
    }

    /// Assigns the whole pod set group or none of it, and returns what keeps it from fitting.
    fn assign_group(
        &mut self,
        index: usize,
        pod_set_group: &PodSetGroup,
        cursor: &Cursor,
        into: &mut Assignment,
    ) -> Vec<Cause> {
        let mut choices = SmallVec::<[_; 2]>::new();
        let mut all_causes = Vec::new();
        for (position, item) in pod_set_group.items.iter().enumerate() {
            let (scan, mut causes) = ((index, position), Vec::new());
            match item {
                DemandItem::Uncovered { request, .. } if request.total(&into.counts) == 0 => continue,
                DemandItem::Uncovered { resource, .. } => {
                    causes.push(Cause::Uncovered { resource: resource.clone() })
                }
                DemandItem::Covered(item) => {
                    if let Some(choice) = self.scan(item, cursor.resume_at(scan), into, &mut causes) {
                        if !choice.candidate.short.is_empty() {
                            all_causes.append(&mut causes);
                        }
                        choices.push((scan, item, choice));
                        continue;
                    }
                }
            }
            into.mode = Mode::NoFit;
            return causes;
        }
        for (scan, item, choice) in choices {
            into.take(scan, item, choice);
        }
        all_causes
    }

    fn scan(
        &mut self,
        item: &GroupDemand,
        from: usize,
        so_far: &Assignment,
        causes: &mut Vec<Cause>,
    ) -> Option<Choice> {
        let fungible = self.view.settings.flavor_fungibility;
        let mut best: Option<FlavorCandidate> = None;
        let checks_growth = so_far.counts.contains(&0) && self.checks_growth(item, so_far);
        for (index, (flavor, mismatch)) in item.flavors.iter().enumerate().skip(from) {
            if self.pinned.is_some_and(|pinned| !pinned.has_flavor(item, *flavor)) {
                continue;
            }
            if let Some(cause) = mismatch {
                causes.push(Cause::clone(cause));
                continue;
            }
            if let Some(cause) = checks_growth.then(|| self.cannot_grow(item, *flavor, so_far)).flatten() {
                causes.push(cause);
                continue;
            }
            let Some(candidate) = self.try_flavor(item, *flavor, so_far, causes) else { continue };
            if self.ends_scan(candidate.score) {
                let resume_at = Some(index + 1).filter(|&next| fungible && next < item.flavors.len());
                return Some(Choice { candidate, resume_at });
            }
            if best.as_ref().is_none_or(|best| self.prefers(candidate.score, best.score)) {
                best = Some(candidate);
            }
        }
        best.map(|candidate| Choice { candidate, resume_at: None })
    }

    /// Returns true if an empty pod set must get a flavor that could hold one pod, since it keeps its flavor when it
    /// grows. If no flavor could, the rule is dropped so that the other pod sets can start.
    fn checks_growth(&self, item: &GroupDemand, so_far: &Assignment) -> bool {
        let mut matching = item.flavors.iter().filter(|(_, mismatch)| mismatch.is_none());
        so_far.counts.iter().all(|count| *count == 0)
            || matching.any(|(flavor, _)| self.cannot_grow(item, *flavor, so_far).is_none())
    }

    /// Returns why the flavor could not hold one pod of each empty pod set, even if nothing else ran.
    fn cannot_grow(&self, item: &GroupDemand, flavor: FlavorId, so_far: &Assignment) -> Option<Cause> {
        item.resources.iter().find_map(|(resource, request)| {
            let flavor_resource = FlavorResource { resource: *resource, flavor };
            let first = Some(request.first_pods(&so_far.counts)).filter(|amount| *amount > 0)?;
            self.shortage(
                flavor_resource,
                so_far.usage.get(flavor_resource).unwrap_or(0),
                request.total(&so_far.counts) + first,
            )
            .filter(|cause| matches!(cause, Cause::OverCapacity { .. }))
        })
    }

    fn ends_scan(&self, score: FlavorScore) -> bool {
        let policy = self.view.policy;
        if !self.view.settings.flavor_fungibility {
            return score.fit_mode == FitMode::Fit;
        }
        let accepts_mode = match score.fit_mode {
            FitMode::NoVictims => false,
            FitMode::Preempt | FitMode::Reclaim => !policy.try_next_when_preempting,
            FitMode::Fit => true,
        };
        accepts_mode && (score.borrow_level == 0 || !policy.try_next_when_borrowing)
    }

    fn prefers(&self, this: FlavorScore, that: FlavorScore) -> bool {
        if !self.view.settings.flavor_fungibility {
            return this.fit_mode > that.fit_mode;
        }
        let key = |FlavorScore { fit_mode, borrow_level }| {
            let leading_level = if self.view.policy.prefers_preemption { borrow_level } else { 0 };
            (fit_mode != FitMode::NoVictims, Reverse(leading_level), fit_mode, Reverse(borrow_level))
        };
        key(this) > key(that)
    }

    fn try_flavor(
        &mut self,
        item: &GroupDemand,
        flavor: FlavorId,
        so_far: &Assignment,
        causes: &mut Vec<Cause>,
    ) -> Option<FlavorCandidate> {
        let mut amounts = SmallVec::<[_; 4]>::new();
        let mut possible = true;
        for (resource, request) in &item.resources {
            let flavor_resource = FlavorResource { resource: *resource, flavor };
            let (earlier, request) =
                (so_far.usage.get(flavor_resource).unwrap_or(0), request.total(&so_far.counts));
            let shortage = self.shortage(flavor_resource, earlier, request);
            possible &= match shortage {
                None => true,
                Some(Cause::Short { .. }) => {
                    !self.only_fits
                        && self.may_preempt()
                        && self.may_reclaim(flavor_resource, earlier + request)
                        && self.may_seek_victims(flavor_resource, earlier + request)
                }
                Some(_) => false,
            };
            amounts.push((flavor_resource, earlier + request, shortage.is_some()));
            causes.extend(shortage);
        }
        if !possible {
            return None;
        }
        if let Some(exceeded) = self.bounds.and_then(|bounds| {
            let others = so_far.usage.iter().filter(|(it, _)| amounts.iter().all(|(own, ..)| own != it));
            bounds
                .budget_exceeded(self.view, others.chain(amounts.iter().map(|&(it, amount, _)| (it, amount))))
        }) {
            causes.push(Cause::AllowanceExceeded(exceeded.into()));
            return None;
        }
        let score = FlavorScore { fit_mode: FitMode::Fit, borrow_level: 0 };
        let mut candidate = FlavorCandidate { flavor, score, borrow_level: 0, short: SmallVec::new() };
        for (flavor_resource, amount, is_short) in amounts {
            let score = if is_short {
                candidate.short.push(flavor_resource);
                self.score_by_preempting(flavor_resource, amount)
            } else {
                FlavorScore {
                    fit_mode: FitMode::Fit,
                    borrow_level: self.borrow_level(flavor_resource, amount),
                }
            };
            candidate.borrow_level = candidate.borrow_level.max(score.borrow_level);
            if self.prefers(candidate.score, score) {
                candidate.score = score;
            }
        }
        Some(candidate)
    }

    fn shortage(&self, flavor_resource: FlavorResource, earlier: Amount, request: Amount) -> Option<Cause> {
        let (forest, queue, names) = (&*self.forest, self.view.queue, self.view.names);
        let available = forest.available(queue, flavor_resource);
        let missing = earlier + request - available.amount;
        if missing <= 0 {
            return self.bounds?.excess(flavor_resource, earlier + request, names);
        }
        let (flavor, resource) =
            (names.flavor_name(flavor_resource.flavor), names.resource_name(flavor_resource.resource));
        let potential = forest.potential(queue, flavor_resource);
        Some(if earlier + request > potential.amount {
            let (capacity, limit) = (potential.amount, forest.limit(potential));
            Cause::OverCapacity { flavor, resource, earlier, request, capacity, limit }
        } else {
            Cause::Short { flavor, resource, missing, limit: forest.limit(available) }
        })
    }

    pub(crate) fn may_seek_victims(&self, flavor_resource: FlavorResource, amount: Amount) -> bool {
        let (forest, queue) = (&*self.forest, self.view.queue);
        amount <= forest.account(queue, flavor_resource).quota()
            || self.view.preempts_while_borrowing()
            || forest[forest.lender(queue, flavor_resource, amount)].parent.is_some()
    }

    fn borrow_level(&self, flavor_resource: FlavorResource, amount: Amount) -> usize {
        self.forest[self.forest.lender(self.view.queue, flavor_resource, amount)].height
    }

    /// Searches for victims as if the Workload requested only this amount.
    fn score_by_preempting(&mut self, flavor_resource: FlavorResource, amount: Amount) -> FlavorScore {
        let victims = self.search_victims(
            &Amounts::from_iter([(flavor_resource, amount)]),
            &[flavor_resource],
            &[],
            false,
        );
        let fit_mode = match victims.iter().any(|victim| victim.queue == self.view.queue) {
            true => FitMode::Preempt,
            false if victims.is_empty() => FitMode::NoVictims,
            false => FitMode::Reclaim,
        };
        let queue = self.view.queue;
        let lender = self.forest.without(&victims, |forest| forest.lender(queue, flavor_resource, amount));
        FlavorScore { fit_mode, borrow_level: self.forest[lender].height }
    }
}
