//! Finding and judging heads within what bookings, windows, caps and budgets leave them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::Engine;
use super::heads::{Nominee, Ruling};
use crate::assign::Cursor;
use crate::backlog::ClassId;
use crate::demand::{Ask, Demand};
use crate::forest::NodeId;
use crate::gates::{Clock, Gate, Gauge, Watch};
use crate::judge::Verdict;
use crate::names::Pair;
use crate::reach::Reach;
use crate::timing::{Bounds, Entrant, Gone, Leavers, Ration, Role, Timed};
use crate::{Amount, Refusal, WorkloadId};

impl Engine {
    /// In a queue that backfills: the first Workload if it is worth a try, and else the best one behind it.
    pub(super) fn next_to_fill(&mut self, queue: NodeId, clock: Clock, reach: &mut Reach) -> Option<ClassId> {
        let (facts, forest, line) = (&self.facts, &mut self.forest, self.lines.get_mut(&queue)?);
        let (view, backlog) = (facts.view(queue, line.policy.as_ref()?), &line.backlog);
        if let Some(front) = line.front.and_then(|id| self.tickets.get(&id)) {
            let (class, mut gauge) =
                (backlog.class(front.class), Gauge { view, forest, reach, clock, bounds: None });
            let is_open = |gate: &Gate| gate.need <= gauge.level(gate.watch, &class.first);
            if class.parked.is_none() || (line.stirred && class.gates().iter().any(is_open)) {
                return Some(front.class);
            }
        }
        let (realm, holders, now) = (facts.timing.realm(queue)?, &facts.holders, facts.timing.now);

        let level = |watch, run: Option<u32>, need| match watch {
            Watch::Spare(pair) if run == Some(0) => forest.available(queue, pair).amount,
            Watch::Spare(pair) => {
                let timed = Timed { run, local: None, backfills: true };
                let entrant = Entrant { realm, holders, now, queue, timed, role: Role::Filler };
                entrant.ceiling(forest, pair, need..=need).map_or(Amount::MAX, |it| it.amount)
            }
            Watch::Changes => clock.changes.into(),
            Watch::Events => clock.events.into(),
            Watch::Reach(_) | Watch::AboveNominal(_) | Watch::Ration(_) => Amount::MIN,
        };
        let open = if line.stirred { backlog.first_open_fillers(level) } else { Vec::new() };
        let order = |id: &ClassId| {
            let class = backlog.class(*id);
            (facts.usage_of(&class.likeness.lane).to_bits(), class.fill_order())
        };
        line.stirred = !open.is_empty();
        backlog.first_active_fillers().chain(open).min_by_key(order)
    }

    /// The cap or budget that is too short even for its fewest pods, with what it needs of that.
    pub(super) fn closed_ration(
        &self,
        queue: NodeId,
        timed: Timed,
        demand: &Demand,
    ) -> Option<(Ration, Amount)> {
        let (timing, names) = (&self.facts.timing, &self.facts.names);
        let rations = timing.rations.of(timing.terms.get(&queue)?, timed, names).into_iter();
        let mut needs = rations.map(|it| (it, timing.rations.need(it, timed, demand, &demand.min_counts)));
        needs.find(|(ration, need)| *need > timing.left(queue, *ration, names))
    }

    pub(super) fn withheld(&self, queue: NodeId, timed: Timed, demand: &Demand) -> Option<Refusal> {
        let ((ration, _), timing) = (self.closed_ration(queue, timed, demand)?, &self.facts.timing);
        Some(Refusal::AllowanceExceeded(timing.rations.blame(
            timing.terms.get(&queue)?,
            ration,
            &self.facts.names,
        )))
    }

    /// `None` for a Workload to which time makes no difference.
    pub(super) fn bounds(&mut self, id: WorkloadId, queue: NodeId, class: ClassId) -> Option<Bounds> {
        let (timed, demand) = (self.timed_class(queue, class)?, self.demand(queue, class));
        let (facts, line, rank) = (&self.facts, &self.lines[&queue], self.tickets[&id].rank(id));
        let (timing, realm) = (&facts.timing, facts.timing.realm(queue));
        let (terms, own) = (timing.terms.get(&queue)?, realm.and_then(|realm| realm.booking(queue)));
        let role = match &line.claim {
            Some(claim) if claim.workload == id => Role::Claimant,
            _ if timed.backfills && line.front != Some(id) => Role::Filler,
            _ => Role::Head { borrows: own.is_none_or(|own| own.borrows), rank: &rank },
        };
        let fills = matches!(role, Role::Filler);
        let ahead = own.filter(|_| fills).map(|own| (own, timing.rations.of(terms, own.timed, &facts.names)));
        let left = |ration| {
            let shared = ahead.as_ref().filter(|(_, rations)| rations.contains(&ration));
            let kept = shared.map_or(0, |(it, _)| {
                timing.rations.need(ration, it.timed, &it.demand, &it.demand.min_counts)
            });
            (ration, (timing.left(queue, ration, &facts.names) - kept).max(0))
        };
        let rations = timing.rations.of(terms, timed, &facts.names).into_iter().map(left).collect();
        let mut bounds = Bounds {
            timed,
            may_preempt: !fills,
            in_windows: BTreeSet::new(),
            ceilings: Vec::new(),
            nodes: Vec::new(),
            rations,
        };
        if let Some(realm) = realm {
            let entrant = Entrant { realm, holders: &facts.holders, now: timing.now, queue, timed, role };
            for (pair, needs) in needs(&demand) {
                let ceiling = entrant.ceiling(&mut self.forest, pair, needs);
                bounds.ceilings.extend(ceiling.map(|it| (pair, it, self.forest[it.keeper].name.clone())));
            }
            bounds.nodes =
                entrant.bookings().map(|it| &it.footprint).filter(|it| it.is_some()).cloned().collect();
        }
        Some(bounds)
    }

    pub(super) fn timely_verdict(
        &mut self,
        id: WorkloadId,
        queue: NodeId,
        class: ClassId,
        cursor: &Cursor,
        reach: &mut Reach,
    ) -> Ruling {
        let Some(mut bounds) = self.bounds(id, queue, class) else {
            return self.verdict(id, (queue, class), cursor, reach, None);
        };
        let (line, timing, timed) = (&self.lines[&queue], &self.facts.timing, bounds.timed);
        let preempts = bounds.may_preempt && line.policy.as_ref().is_some_and(|policy| policy.preempts());
        let is_claimant = line.claim.as_ref().is_some_and(|claim| claim.workload == id);
        let reserved = timing.realm(queue).filter(|_| preempts).map_or_else(Vec::new, |realm| {
            let (holders, now) = (&self.facts.holders, timing.now);
            let entrant = Entrant { realm, holders, now, queue, timed, role: Role::Claimant };
            realm.reserved((Gone::Nobody, &Leavers::default()), holders, |window| entrant.must_mind(window))
        });
        bounds.nodes.iter().for_each(|footprint| self.fleet.charge(footprint, 1));
        bounds.may_preempt &= reserved.is_empty();
        let mut ruling = match reserved.is_empty() || !is_claimant {
            true => self.verdict(id, (queue, class), cursor, reach, Some(&bounds)),
            false => Ruling::default(),
        };
        // Victims must make room beside the windows, so for a preemptor these count as in use already.
        if !reserved.is_empty() && !ruling.0.is_viable() {
            bounds.may_preempt = true;
            bounds.ceilings.retain(|(_, ceiling, _)| !ceiling.is_window);
            let judge = |engine: &mut Self, bounds: &Bounds| {
                reserved.iter().for_each(|(queue, kept)| engine.forest.suppose(*queue, kept));
                let ruling = engine.verdict(id, (queue, class), cursor, &mut Reach::default(), Some(bounds));
                reserved.iter().for_each(|(queue, kept)| engine.forest.suppose_gone(*queue, kept));
                ruling
            };
            let mut preempting = judge(self, &bounds);
            if let Some(in_windows) = self.evicted_in_vain(queue, timed, &preempting.0) {
                bounds.in_windows = in_windows;
                preempting = judge(self, &bounds);
            }
            if is_claimant || preempting.0.is_viable() {
                ruling = preempting;
            }
        }
        bounds.nodes.iter().for_each(|footprint| self.fleet.charge(footprint, -1));
        ruling
    }

    /// The holders that use their windows, if so much of the victims' quota would go back to those that the head
    /// could not start.
    fn evicted_in_vain(
        &mut self,
        queue: NodeId,
        timed: Timed,
        verdict: &Verdict,
    ) -> Option<BTreeSet<WorkloadId>> {
        let (timing, holders, forest) = (&self.facts.timing, &self.facts.holders, &mut self.forest);
        let realm = timing.realm(queue).filter(|_| !verdict.victims.is_empty())?;
        let entrant = Entrant { realm, holders, now: timing.now, queue, timed, role: Role::Claimant };
        let victims: BTreeSet<_> = verdict.victims.iter().map(|victim| victim.id).collect();
        let leavers = victims.iter().filter_map(|id| holders.get(*id)).collect();
        let reserved = realm.reserved_without((|id, _: &_| victims.contains(&id), &leavers), holders, |it| {
            entrant.must_mind(it)
        });
        reserved.iter().for_each(|(queue, kept)| forest.suppose(*queue, kept));
        let fits = forest.without(&verdict.victims, |forest| forest.fits(queue, &verdict.assignment.usage));
        reserved.iter().for_each(|(queue, kept)| forest.suppose_gone(*queue, kept));
        (!fits).then(|| realm.users(holders, |it| entrant.must_mind(it)))
    }

    /// Whether the heads that have started in this cycle have left it within its bounds.
    pub(super) fn is_still_timely(&mut self, head: &Nominee) -> bool {
        let (class, assignment) = (self.tickets[&head.id].class, &head.verdict.assignment);
        let Some(bounds) = self.bounds(head.id, head.queue, class) else { return true };
        let demand = self.demand(head.queue, class);
        let Some(policy) = &self.lines[&head.queue].policy else { return true };
        if bounds
            .allowance_exceeded(self.facts.view(head.queue, policy), &demand, &assignment.counts)
            .is_some()
        {
            return false;
        }
        bounds.nodes.iter().for_each(|footprint| self.fleet.charge(footprint, 1));
        let has_nodes =
            assignment.siting.as_ref().is_none_or(|it| it.has_room(&mut self.fleet, &self.facts.names));
        bounds.nodes.iter().for_each(|footprint| self.fleet.charge(footprint, -1));
        let has_quota = assignment.usage.iter().all(|(pair, amount)| amount <= bounds.ceiling(pair));
        !head.verdict.victims.is_empty() || (has_nodes && has_quota)
    }
}

/// For each pair, the least and the most that any of its pod sets may come to ask of it.
fn needs(demand: &Demand) -> impl Iterator<Item = (Pair, RangeInclusive<Amount>)> {
    let mut needs = SmallVec::<[(Pair, Amount, Amount); 4]>::new();
    for ask in demand.units.iter().flat_map(|unit| &unit.asks) {
        let Ask::Covered(ask) = ask else { continue };
        let flavors = ask.flavors.iter().filter(|(_, mismatch)| mismatch.is_none());
        for ((resource, request), (flavor, _)) in
            flavors.flat_map(|it| ask.resources.iter().map(move |own| (own, it)))
        {
            let pair = Pair { resource: *resource, flavor: *flavor };
            let [least, most] = [&demand.min_counts, &demand.full_counts].map(|counts| request.total(counts));
            match needs.iter_mut().find(|need| need.0 == pair) {
                Some(need) => (need.1, need.2) = (need.1.min(least), need.2 + most),
                None => needs.push((pair, least, most)),
            }
        }
    }
    needs.into_iter().map(|(pair, least, most)| (pair, least.max(1)..=most))
}
