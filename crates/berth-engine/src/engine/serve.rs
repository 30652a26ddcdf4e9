//! The middle of a cycle: serving the heads in order, each against what the earlier ones took.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Engine;
use super::bookings::Bookings;
use super::heads::Nominee;
use crate::assign::Mode;
use crate::forest::{Forest, NodeId};
use crate::holders::Holder;
use crate::judge::Verdict;
use crate::names::Amounts;
use crate::preempt::Victim;
use crate::timing::Tenure;
use crate::tournament::{Entrant, Tournament};
use crate::{Amount, Decision, Refusal, Seconds, Victims, WorkloadId};

#[derive(Clone)]
pub(super) enum Outcome {
    Reserved,
    Preempting,
    /// It neither fits nor has victims.
    Refused,
    /// It could have started, but for another head.
    Skipped(Refusal),
    AwaitingPodsReady,
}

/// What the heads of one tree have laid hands on so far in this cycle.
#[derive(Default)]
struct Round {
    /// By queue, the plans of the preemptors that have not started yet, and the number of each that is owed.
    claims: FxHashMap<NodeId, (Verdict, Option<u64>)>,
    victims: Vec<Victim>,
    victim_ids: FxHashSet<WorkloadId>,
    /// Supposed in use until the cycle ends.
    bookings: Vec<(NodeId, Amounts)>,
}

impl Engine {
    /// Sorts the heads, and returns what became of each.
    pub(super) fn serve(&mut self, heads: &mut [Nominee], now: Seconds) -> Vec<Outcome> {
        // A head is large, and this sort moves each only once.
        heads.sort_by_cached_key(|head| self.turn(head));
        let mut tournaments = self.tournaments(heads);
        let mut rounds = FxHashMap::<NodeId, Round>::default();
        let mut nodes = Bookings::default();
        let began = self.sequence;
        let mut outcomes = vec![Outcome::Refused; heads.len()];
        for head in heads.iter() {
            let claims = head.follows_plan
                || (self.lines[&head.queue].claim.is_some() && !head.verdict.victims.is_empty());
            if let Some(plan) = head.fallback.as_deref().or(claims.then_some(&head.verdict)) {
                let claim = (plan.clone(), head.precedence);
                rounds.entry(head.root).or_default().claims.insert(head.queue, claim);
            }
        }
        for turn in 0..heads.len() {
            let (root, None) = (heads[turn].root, &heads[turn].barred) else { continue };
            let winner = tournaments.get_mut(&root).and_then(|tournament| tournament.next(&mut self.forest));
            let index = winner.unwrap_or(turn);
            let (head, round) = (&mut heads[index], rounds.entry(root).or_default());
            if head.fallback.is_some()
                && (self.conflict(head, round).is_some() || !self.keeps_nodes(&head.verdict, &nodes))
                && let Some(plan) = head.fallback.take()
            {
                (head.verdict, head.follows_plan) = (*plan, true);
            }
            if self.facts.settings.seeks_victims_again
                && self.facts.timing.realm(head.queue).is_none()
                && head.verdict.victims.iter().any(|victim| round.victim_ids.contains(&victim.id))
            {
                self.judge_without(head, &round.victims);
                if head.verdict.assignment.mode == Mode::Fit {
                    self.book_nodes(&head.verdict, &mut nodes);
                    self.book(round, head.queue, head.verdict.assignment.usage.clone());
                    outcomes[index] = Outcome::Skipped(Refusal::FitsAfterPreemptions);
                    continue;
                }
            } else if self.facts.settings.places_again
                && self.facts.timing.realm(head.queue).is_none()
                && head.verdict.is_viable()
                && !self.keeps_nodes(&head.verdict, &nodes)
                && self.has_quota_later(head, round)
            {
                self.site_again(head, &nodes);
            }
            let is_late = self.sequence != began
                && self.keeps_time()
                && head.verdict.is_viable()
                && !self.is_still_timely(head);
            outcomes[index] = if is_late {
                Outcome::Skipped(Refusal::RoomTaken)
            } else {
                self.serve_one(head, round, &mut nodes, now)
            };
        }
        self.end_bookings(nodes);
        for (queue, usage) in rounds.into_values().flat_map(|round| round.bookings) {
            self.forest.suppose_gone(queue, &usage);
        }
        outcomes
    }

    /// Under fair sharing this order only breaks ties, and interleaves the trees.
    fn turn(&self, head: &Nominee) -> impl Ord + use<> {
        let settings = &self.facts.settings;
        let borrow_level =
            if settings.fair_sharing.is_some() { 0 } else { head.verdict.assignment.borrow_level };
        let priority = if settings.priority_sorting_within_cohort { head.rank.priority } else { Reverse(0) };
        (
            self.right_of_way(head).unwrap_or(u64::MAX),
            borrow_level,
            priority,
            head.rank.queued_at,
            head.rank.clone(),
        )
    }

    /// Heads that have one are served first, the least first.
    fn right_of_way(&self, head: &Nominee) -> Option<u64> {
        head.precedence.or(self.is_favoured_preemptor(head).then_some(u64::MAX - 1))
    }

    fn is_favoured_preemptor(&self, head: &Nominee) -> bool {
        self.facts.settings.preemptors_first && self.lines[&head.queue].claim.is_some()
    }

    fn tournaments(&mut self, heads: &[Nominee]) -> FxHashMap<NodeId, Tournament> {
        let mut entrants = FxHashMap::<NodeId, Vec<Entrant>>::default();
        if self.facts.settings.fair_sharing.is_some() {
            for (index, head) in heads.iter().enumerate().filter(|(_, head)| head.barred.is_none()) {
                let (usage, precedence) = (head.verdict.assignment.usage.clone(), self.right_of_way(head));
                entrants.entry(head.root).or_default().push(Entrant {
                    index,
                    queue: head.queue,
                    usage,
                    precedence,
                });
            }
        }
        let prefers_non_borrowing = self.facts.settings.prioritize_non_borrowing;
        (entrants.into_iter().filter(|(_, entrants)| entrants.len() > 1))
            .map(|(root, entrants)| {
                (root, Tournament::new(&mut self.forest, root, entrants, prefers_non_borrowing))
            })
            .collect()
    }

    fn serve_one(
        &mut self,
        head: &Nominee,
        round: &mut Round,
        nodes: &mut Bookings,
        now: Seconds,
    ) -> Outcome {
        let (assignment, victims) = (&head.verdict.assignment, &head.verdict.victims);
        if !head.verdict.is_viable() {
            let always_reclaims =
                self.lines[&head.queue].policy.as_ref().is_some_and(|it| it.reclaim == Victims::Any);
            if assignment.mode == Mode::Preempt && (!always_reclaims || self.is_favoured_preemptor(head)) {
                nodes.fleeting |= assignment.siting.is_some() && !self.is_strict(head.queue);
                self.book_nodes(&head.verdict, nodes);
                let irrecoverable = self.irrecoverable(head);
                self.book(round, head.queue, irrecoverable);
            }
            return Outcome::Refused;
        }
        let conflict = self.conflict(head, round);
        if let Some(refusal) =
            conflict.or_else(|| (!self.keeps_nodes(&head.verdict, nodes)).then_some(Refusal::RoomTaken))
        {
            if head.precedence.is_some() {
                self.book_nodes(&head.verdict, nodes);
                self.book(round, head.queue, assignment.usage.clone());
            }
            return Outcome::Skipped(refusal);
        }
        if victims.is_empty() && (!self.facts.settings.block_admission || self.facts.holders.all_ready()) {
            round.claims.remove(&head.queue);
            self.reserve(head, now);
            return Outcome::Reserved;
        }
        self.book(round, head.queue, assignment.usage.clone());
        self.book_nodes(&head.verdict, nodes);
        if victims.is_empty() {
            self.awaiting_pods_ready.insert(head.queue);
            return Outcome::AwaitingPodsReady;
        }
        round.claims.insert(head.queue, (head.verdict.clone(), head.precedence));
        round.victim_ids.extend(victims.iter().map(|victim| victim.id));
        round.victims.extend_from_slice(victims);
        Self::vacate_nodes(&head.verdict, nodes);
        self.preempt(head);
        Outcome::Preempting
    }

    fn conflict(&mut self, head: &Nominee, round: &Round) -> Option<Refusal> {
        let (queue, usage, victims) = (head.queue, &head.verdict.assignment.usage, &head.verdict.victims);
        if victims.iter().any(|victim| round.victim_ids.contains(&victim.id)) {
            return Some(Refusal::VictimsTaken);
        }
        // Victims keep their quota until they have stopped, so nobody starts on it today.
        let oversells =
            victims.is_empty() && !round.victims.is_empty() && !self.forest.fits_beside_holders(queue, usage);
        let fits_later = self.has_quota_later(head, round);
        let taken = oversells
            || !fits_later
            || (victims.is_empty()
                && (self.spoils_a_claim(head, round) || self.awaits_its_preemptor(head, round)));
        taken.then_some(Refusal::RoomTaken)
    }

    /// Whether the head was preempted by one that still waits for nodes. That one may need more room than it
    /// books, as for a short slice, so the head could otherwise be placed beside it and preempted for ever.
    fn awaits_its_preemptor(&self, head: &Nominee, round: &Round) -> bool {
        let displaced_by = self.lines[&head.queue].displaced_by.get(&self.tickets[&head.id].identity.uid);
        let Some(preemptors) = displaced_by.filter(|_| head.verdict.assignment.siting.is_some()) else {
            return false;
        };
        round.claims.iter().any(|(queue, (plan, _))| {
            let claimant =
                self.lines[queue].claim.as_ref().and_then(|claim| self.tickets.get(&claim.workload));
            plan.assignment.siting.is_some()
                && !plan.victims.is_empty()
                && claimant.is_some_and(|ticket| preemptors.contains(&ticket.identity.uid))
        })
    }

    /// Whether it fits once its own victims and those of earlier heads have gone.
    fn has_quota_later(&mut self, head: &Nominee, round: &Round) -> bool {
        let Verdict { assignment, victims } = &head.verdict;
        let own: Vec<_> = victims.iter().filter(|it| !round.victim_ids.contains(&it.id)).cloned().collect();
        let fits = |forest: &mut Forest| forest.fits(head.queue, &assignment.usage);
        self.forest.without(&round.victims, |forest| forest.without(&own, fits))
    }

    /// Whether starting the head leaves a preemptor short once its own victims have gone. Until
    /// a claim is owed only past victims must respect it, or they could undo each other for ever.
    /// Of two that are owed the same room, the later gives way, or each could wait for the other.
    fn spoils_a_claim(&mut self, head: &Nominee, round: &Round) -> bool {
        if round.claims.is_empty() || head.follows_plan {
            return false;
        }
        let was_victim =
            self.lines[&head.queue].displaced_by.contains_key(&self.tickets[&head.id].identity.uid);
        let goes_before = |other| head.fallback.is_none() && head.precedence.is_some_and(|own| own < other);
        let sound_claims = |forest: &mut Forest| {
            let is_sound = |&(&queue, (plan, owed)): &(&NodeId, &(Verdict, Option<u64>))| {
                queue != head.queue
                    && owed.map_or(was_victim, |since| !plan.victims.is_empty() || !goes_before(since))
                    && forest.without(&plan.victims, |forest| forest.fits(queue, &plan.assignment.usage))
            };
            round.claims.iter().filter(is_sound).count()
        };
        let (forest, usage) = (&mut self.forest, &head.verdict.assignment.usage);
        round.bookings.iter().for_each(|(queue, booked)| forest.suppose_gone(*queue, booked));
        let before = sound_claims(forest);
        forest.suppose(head.queue, usage);
        let after = sound_claims(forest);
        forest.suppose_gone(head.queue, usage);
        round.bookings.iter().for_each(|(queue, booked)| forest.suppose(*queue, booked));
        after < before
    }

    /// The room that a head without victims could not get back if later heads took it now.
    fn irrecoverable(&self, head: &Nominee) -> Amounts {
        let assignment = &head.verdict.assignment;
        let within_limit = |(pair, amount): (_, Amount)| {
            let account = self.forest.account(head.queue, pair);
            let limit = if assignment.borrow_level > 0 { account.borrowing_limit() } else { Some(0) };
            (pair, limit.map_or(amount, |limit| amount.min(account.unused() + limit)))
        };
        assignment.usage.iter().map(within_limit).collect()
    }

    fn book(&mut self, round: &mut Round, queue: NodeId, usage: Amounts) {
        self.forest.suppose(queue, &usage);
        round.bookings.push((queue, usage));
    }

    fn reserve(&mut self, head: &Nominee, now: Seconds) {
        let assignment = &head.verdict.assignment;
        let pod_sets = &self.lines[&head.queue].backlog.class(self.tickets[&head.id].class).likeness.pod_sets;
        let reservation =
            assignment.reservation(self.forest[head.queue].name.clone(), pod_sets, &self.facts.names);
        let Some(ticket) = self.dequeue(head.id) else { return };
        let tenure = self.keeps_time().then(|| {
            let usage = reservation.pod_sets.iter().flat_map(|pod_set| &pod_set.usage);
            let billed = usage.map(|it| (it.resource.clone(), it.amount)).collect();
            Box::new(Tenure {
                started_at: None,
                ends_at: ticket.identity.run.map(|run| now.plus(run.get().into())),
                billed,
            })
        });
        let mut holder = Holder {
            tenure,
            boost: 0,
            identity: ticket.identity,
            queue: head.queue,
            usage: assignment.usage.clone(),
            footprint: assignment.siting.as_ref().and_then(|siting| siting.footprint.clone()),
            reserved_at: now,
            sequence: self.next_sequence(),
            evicted: false,
            unstoppable: false,
            pods_ready: false,
            unconfirmed_claim: head.precedence,
        };
        self.facts.timing.age_holder(&mut holder);
        self.hold(head.id, holder);
        self.decisions.push_back(Decision::Reserve { workload: head.id, reservation });
    }
}
