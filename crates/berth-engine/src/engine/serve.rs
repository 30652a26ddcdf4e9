//! The middle of a cycle: the heads are served in order, each against what the earlier ones took.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Engine;
use super::heads::Nominee;
use super::topology::AssumedPlacements;
use crate::assign::{Assignment, Mode};
use crate::evaluator::Evaluation;
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::{Holder, Standing};
use crate::names::Amounts;
use crate::preempt::Victim;
use crate::timing::RunTimes;
use crate::tournament::{Participant, Tournament};
use crate::{Amount, Decision, Refusal, Reservation, Seconds, Victims, WorkloadId};

#[derive(Clone)]
pub(super) enum Outcome {
    Reserved,
    Preempting,
    /// The head fits once the victims of promises have left.
    AwaitingVictims,
    /// The head neither fits nor has victims.
    Refused,
    /// The head could have started, but another head came first.
    Skipped(Refusal),
    AwaitingPodsReady,
    /// The cycle ended before it was served: the next head of another queue may compete with it, or holders have shrunk.
    Deferred,
}

/// After so many cycles in a row that were cut short, one is served to its end.
const MAX_REFILLS: u8 = 8;

/// How often a queue's head was evaluated again because an earlier head had taken its victims, by the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recomputations {
    pub new_victims: u32,
    pub fits_later: u32,
    pub skipped: u32,
}

impl Recomputations {
    fn count(&mut self, evaluation: &Evaluation) {
        let count = match evaluation.assignment.mode {
            Mode::Fit => &mut self.fits_later,
            _ if evaluation.is_viable() => &mut self.new_victims,
            _ => &mut self.skipped,
        };
        *count = count.saturating_add(1);
    }
}

/// What the heads of one cohort tree have claimed or assumed so far in this cycle.
#[derive(Default)]
struct CycleState {
    /// For each queue, the plan of its waiting preemptor, with that one's precedence once a victim has left.
    claims: FxHashMap<QuotaNodeId, (Evaluation, Option<u64>)>,
    victims: Vec<Victim>,
    victim_ids: FxHashSet<WorkloadId>,
    /// This usage counts as in use until the cycle ends.
    assumed: Vec<(QuotaNodeId, Amounts)>,
    is_cut_short: bool,
}

impl Engine {
    /// Sorts the heads, and returns what became of each.
    pub(super) fn serve(&mut self, heads: &mut [Nominee]) -> Vec<Outcome> {
        // A head is large, and this sort moves each only once.
        heads.sort_by_cached_key(|head| self.serving_order(head));
        let mut tournaments = self.tournaments(heads);
        let mut cycles = FxHashMap::<QuotaNodeId, CycleState>::default();
        let mut placements = AssumedPlacements::default();
        let began = self.sequence;
        let mut outcomes = vec![Outcome::Refused; heads.len()];
        for head in heads.iter() {
            let claims = head.follows_plan
                || (self.queue_states[&head.queue].claim.is_some() && !head.evaluation.victims.is_empty());
            if let Some(plan) = head.fallback.as_deref().or(claims.then_some(&head.evaluation)) {
                let claim = (plan.clone(), head.precedence);
                cycles.entry(head.root).or_default().claims.insert(head.queue, claim);
            }
        }
        for turn in 0..heads.len() {
            let (root, None) = (heads[turn].root, &heads[turn].early_refusal) else { continue };
            let winner = tournaments.get_mut(&root).and_then(|tournament| tournament.next(&mut self.forest));
            let index = winner.unwrap_or(turn);
            let (head, cycle) = (&mut heads[index], cycles.entry(root).or_default());
            if cycle.is_cut_short {
                outcomes[index] = Outcome::Deferred;
                continue;
            }
            if head.fallback.is_some()
                && (self.conflict(head, cycle).is_some() || !self.keeps_nodes(&head.evaluation, &placements))
                && let Some(plan) = head.fallback.take()
            {
                (head.evaluation, head.follows_plan) = (*plan, true);
            }
            if self.inputs.settings.seeks_victims_again
                && self.inputs.timing.timeline(head.queue).is_none()
                && head.evaluation.victims.iter().any(|victim| cycle.victim_ids.contains(&victim.id))
            {
                self.evaluate_without(head, &cycle.victims);
                self.queue_state(head.queue).recomputations.count(&head.evaluation);
                if head.evaluation.assignment.mode == Mode::Fit {
                    self.assume_placement(&head.evaluation, &mut placements);
                    self.assume_usage(cycle, head.queue, head.evaluation.assignment.usage.clone());
                    outcomes[index] = Outcome::Skipped(Refusal::FitsAfterPreemptions);
                    continue;
                }
            } else if self.inputs.settings.places_again
                && self.inputs.timing.timeline(head.queue).is_none()
                && head.evaluation.is_viable()
                && !self.keeps_nodes(&head.evaluation, &placements)
                && self.has_quota_later(head, cycle)
            {
                self.place_again(head, &placements);
            }
            let is_late = self.sequence != began
                && self.has_time_rules()
                && head.evaluation.is_viable()
                && !self.is_within_bounds(
                    head.id,
                    head.queue,
                    &head.evaluation.assignment,
                    !head.evaluation.victims.is_empty(),
                );
            outcomes[index] = if is_late {
                Outcome::Skipped(Refusal::RoomTaken)
            } else {
                self.serve_one(head, cycle, &mut placements)
            };
            cycle.is_cut_short |=
                matches!(outcomes[index], Outcome::Reserved) && self.refills(root, head.queue);
        }
        if self.inputs.settings.refills {
            let whole = cycles.iter().filter(|(_, cycle)| !cycle.is_cut_short);
            whole.for_each(|(root, _)| self.tree(*root).refills = 0);
        }
        self.forget_assumed(placements);
        for (queue, usage) in cycles.into_values().flat_map(|cycle| cycle.assumed) {
            self.forest.simulate_remove(queue, &usage);
        }
        outcomes
    }

    /// Returns true if the tree's cycle is to end, now that the queue has reserved.
    fn refills(&mut self, root: QuotaNodeId, queue: QuotaNodeId) -> bool {
        let settings = &self.inputs.settings;
        let is_due = settings.refills
            && settings.fair_sharing.is_some()
            && !settings.block_admission
            && self.queue_states[&queue].backlog.counts().0 > 0
            && self.tree(root).refills < MAX_REFILLS;
        if is_due {
            self.tree(root).refills += 1;
        }
        is_due
    }

    /// Under fair sharing this order only breaks ties, and interleaves the trees.
    fn serving_order(&self, head: &Nominee) -> impl Ord + use<> {
        let settings = &self.inputs.settings;
        let borrow_level =
            if settings.fair_sharing.is_some() { 0 } else { head.evaluation.assignment.borrow_level };
        let priority = if settings.priority_sorting_within_cohort { head.rank.priority } else { Reverse(0) };
        (
            self.serving_precedence(head).unwrap_or(u64::MAX),
            borrow_level,
            if self.has_time_rules() { self.past_borrowing(head) } else { Default::default() },
            priority,
            head.rank.queued_at,
            head.rank.clone(),
        )
    }

    /// Heads that have a precedence are served first, the lowest number first.
    fn serving_precedence(&self, head: &Nominee) -> Option<u64> {
        head.precedence.or(self.is_favoured_preemptor(head).then_some(u64::MAX - 1))
    }

    fn is_favoured_preemptor(&self, head: &Nominee) -> bool {
        self.inputs.settings.preemptors_first && self.queue_states[&head.queue].claim.is_some()
    }

    fn tournaments(&mut self, heads: &[Nominee]) -> FxHashMap<QuotaNodeId, Tournament> {
        let mut participants = FxHashMap::<QuotaNodeId, Vec<Participant>>::default();
        if self.inputs.settings.fair_sharing.is_some() {
            for (index, head) in heads.iter().enumerate().filter(|(_, head)| head.early_refusal.is_none()) {
                let (usage, precedence) =
                    (head.evaluation.assignment.usage.clone(), self.serving_precedence(head));
                participants.entry(head.root).or_default().push(Participant {
                    index,
                    queue: head.queue,
                    usage,
                    precedence,
                });
            }
        }
        let prefers_non_borrowing = self.inputs.settings.prioritize_non_borrowing;
        (participants.into_iter().filter(|(_, participants)| participants.len() > 1))
            .map(|(root, participants)| {
                (root, Tournament::new(&mut self.forest, root, participants, prefers_non_borrowing))
            })
            .collect()
    }

    fn serve_one(
        &mut self,
        head: &Nominee,
        cycle: &mut CycleState,
        placements: &mut AssumedPlacements,
    ) -> Outcome {
        let (assignment, victims) = (&head.evaluation.assignment, &head.evaluation.victims);
        if !head.evaluation.is_viable() {
            let always_reclaims =
                self.queue_states[&head.queue].policy.as_ref().is_some_and(|it| it.reclaim == Victims::Any);
            if assignment.mode == Mode::Preempt && (!always_reclaims || self.is_favoured_preemptor(head)) {
                placements.has_transient |=
                    assignment.placement_plan.is_some() && !self.is_strict(head.queue);
                self.assume_placement(&head.evaluation, placements);
                let irrecoverable = self.irrecoverable(head);
                self.assume_usage(cycle, head.queue, irrecoverable);
            }
            return Outcome::Refused;
        }
        let conflict = self.conflict(head, cycle);
        if let Some(refusal) = conflict
            .or_else(|| (!self.keeps_nodes(&head.evaluation, placements)).then_some(Refusal::RoomTaken))
        {
            if head.precedence.is_some() {
                self.assume_placement(&head.evaluation, placements);
                self.assume_usage(cycle, head.queue, assignment.usage.clone());
            }
            return Outcome::Skipped(refusal);
        }
        let fits_now = victims.is_empty() && self.fits_now(head.queue, &head.evaluation);
        if fits_now && !self.awaits_pods_ready(head.queue) {
            cycle.claims.remove(&head.queue);
            self.reserve(head.id, assignment, head.precedence);
            return Outcome::Reserved;
        }
        let has_shrunk = self.shrink_for(head);
        self.assume_usage(cycle, head.queue, assignment.usage.clone());
        self.assume_placement(&head.evaluation, placements);
        if has_shrunk {
            cycle.is_cut_short = true;
            return Outcome::Deferred;
        }
        if victims.is_empty() {
            return if fits_now { Outcome::AwaitingPodsReady } else { Outcome::AwaitingVictims };
        }
        cycle.claims.insert(head.queue, (head.evaluation.clone(), head.precedence));
        cycle.victim_ids.extend(victims.iter().map(|victim| victim.id));
        cycle.victims.extend_from_slice(victims);
        Self::note_victim_placements(&head.evaluation, placements);
        self.preempt(head);
        Outcome::Preempting
    }

    fn conflict(&mut self, head: &Nominee, cycle: &CycleState) -> Option<Refusal> {
        let (queue, usage, victims) =
            (head.queue, &head.evaluation.assignment.usage, &head.evaluation.victims);
        if victims.iter().any(|victim| cycle.victim_ids.contains(&victim.id)) {
            return Some(Refusal::VictimsTaken);
        }
        // Victims keep their quota until they have stopped, so nothing may start on it yet.
        let oversells =
            victims.is_empty() && !cycle.victims.is_empty() && !self.forest.fits_beside_holders(queue, usage);
        let fits_later = self.has_quota_later(head, cycle);
        let taken = oversells
            || !fits_later
            || (victims.is_empty()
                && (self.breaks_a_claim(head, cycle) || self.awaits_its_preemptor(head, cycle)));
        taken.then_some(Refusal::RoomTaken)
    }

    /// Returns true if the head must stay out while its preemptor waits for other victims.
    ///
    /// A preemptor may need more than it claims, as for a short topology slice or beside a reserved window. The head
    /// could then start beside it and be preempted again for ever.
    fn awaits_its_preemptor(&self, head: &Nominee, cycle: &CycleState) -> bool {
        let uid = &self.entries[&head.id].identity.uid;
        let Some(preemptors) = self.queue_states[&head.queue].preempted_by.get(uid) else { return false };
        let is_placed = |evaluation: &Evaluation| evaluation.assignment.placement_plan.is_some();
        cycle.claims.iter().filter(|(_, (plan, _))| !plan.victims.is_empty()).any(|(queue, (plan, _))| {
            let Some(claim) = &self.queue_states[queue].claim else { return false };
            let is_its_preemptor = self
                .entries
                .get(&claim.workload)
                .is_some_and(|entry| preemptors.contains(&entry.identity.uid));
            claim.has_preempted_twice(uid)
                || (is_its_preemptor && is_placed(plan) && is_placed(&head.evaluation))
        })
    }

    /// Returns true if the head fits once its own victims and those of earlier heads have left.
    fn has_quota_later(&mut self, head: &Nominee, cycle: &CycleState) -> bool {
        let Evaluation { assignment, victims } = &head.evaluation;
        let own: Vec<_> = victims.iter().filter(|it| !cycle.victim_ids.contains(&it.id)).cloned().collect();
        let fits = |forest: &mut Forest| forest.fits(head.queue, &assignment.usage);
        self.forest.without(&cycle.victims, |forest| forest.without(&own, fits))
    }

    /// Returns true if starting the head would leave a preemptor short even after its victims have left.
    ///
    /// Until a victim has left, only past victims must respect a claim, so that they cannot preempt each other for
    /// ever. If two claims with precedence need the same quota, the later one yields, so that they cannot deadlock.
    fn breaks_a_claim(&mut self, head: &Nominee, cycle: &CycleState) -> bool {
        if cycle.claims.is_empty() || head.follows_plan {
            return false;
        }
        let was_victim = self.was_victim(head.queue, head.id);
        let goes_before = |other| head.fallback.is_none() && head.precedence.is_some_and(|own| own < other);
        let feasible_claims = |forest: &mut Forest| {
            let is_feasible = |&(&queue, (plan, precedence)): &(&QuotaNodeId, &(Evaluation, Option<u64>))| {
                queue != head.queue
                    && precedence.map_or(was_victim, |since| !plan.victims.is_empty() || !goes_before(since))
                    && forest.without(&plan.victims, |forest| forest.fits(queue, &plan.assignment.usage))
            };
            cycle.claims.iter().filter(is_feasible).count()
        };
        let (forest, usage) = (&mut self.forest, &head.evaluation.assignment.usage);
        cycle.assumed.iter().for_each(|(queue, assumed)| forest.simulate_remove(*queue, assumed));
        let before = feasible_claims(forest);
        forest.simulate_add(head.queue, usage);
        let after = feasible_claims(forest);
        forest.simulate_remove(head.queue, usage);
        cycle.assumed.iter().for_each(|(queue, assumed)| forest.simulate_add(*queue, assumed));
        after < before
    }

    /// Returns the quota that a head without victims could not get back if later heads took it now.
    fn irrecoverable(&self, head: &Nominee) -> Amounts {
        let assignment = &head.evaluation.assignment;
        let within_limit = |(flavor_resource, amount): (_, Amount)| {
            let account = self.forest.account(head.queue, flavor_resource);
            let limit = if assignment.borrow_level > 0 { account.borrowing_limit() } else { Some(0) };
            (flavor_resource, limit.map_or(amount, |limit| amount.min(account.unused() + limit)))
        };
        assignment.usage.iter().map(within_limit).collect()
    }

    fn assume_usage(&mut self, cycle: &mut CycleState, queue: QuotaNodeId, usage: Amounts) {
        self.forest.simulate_add(queue, &usage);
        cycle.assumed.push((queue, usage));
    }

    /// Returns true if `block_admission` keeps the queue waiting. It is then woken once all pods are ready.
    pub(super) fn awaits_pods_ready(&mut self, queue: QuotaNodeId) -> bool {
        let is_blocked = self.inputs.settings.block_admission && !self.inputs.holders.all_ready();
        self.awaiting_pods_ready.extend(is_blocked.then_some(queue));
        is_blocked
    }

    /// `claim` is the sequence number of the claim or the promise that the Workload had.
    pub(super) fn reserve(&mut self, id: WorkloadId, assignment: &Assignment, claim: Option<u64>) {
        let (reservation, holder) = self.holder_for(id, assignment, self.inputs.timing.now);
        // Only the engine's own decisions must fit. A stored admission may exceed a quota that was lowered since.
        debug_assert!(
            self.forest.fits_beside_holders(holder.queue, &assignment.usage),
            "the reservation of {id:?} exceeds the available quota"
        );
        self.dequeue(id);
        self.hold(id, Holder { unconfirmed_claim: claim, ..holder });
        self.decisions.push_back(Decision::Reserve { workload: id, reservation });
    }

    /// Returns what a waiting Workload would reserve, and the holder that it would be if it started at `start`.
    pub(super) fn holder_for(
        &mut self,
        id: WorkloadId,
        assignment: &Assignment,
        start: Seconds,
    ) -> (Reservation, Holder) {
        let (sequence, entry) = (self.next_sequence(), &self.entries[&id]);
        let pod_sets = &self.queue_states[&entry.queue].backlog.class(entry.class).key.pod_sets;
        let reservation =
            assignment.reservation(self.forest[entry.queue].name.clone(), pod_sets, &self.inputs.names);
        let run_times = self.has_time_rules().then(|| {
            Box::new(RunTimes {
                ends_at: entry.identity.run.map(|run| start.plus(run.get().into())),
                billed: reservation.pod_sets.iter().flat_map(|pod_set| pod_set.usage.clone()).collect(),
                ..RunTimes::default()
            })
        });
        let mut holder = Holder {
            run_times,
            boost: 0,
            identity: entry.identity.clone(),
            queue: entry.queue,
            usage: assignment.usage.clone(),
            footprint: assignment.placement_plan.as_ref().and_then(|plan| plan.footprint.clone()),
            reserved_at: self.inputs.timing.now,
            sequence,
            is_stored: false,
            evicted: false,
            unstoppable: false,
            pods_ready: false,
            unconfirmed_claim: None,
            standing: Standing::Holds,
        };
        self.inputs.timing.age_holder(&mut holder);
        (reservation, holder)
    }
}
