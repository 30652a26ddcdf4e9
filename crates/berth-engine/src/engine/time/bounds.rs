//! Finds and evaluates heads within the bounds that bookings, windows, caps and budgets set.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::assign::{Assignment, Cursor};
use crate::backlog::ClassId;
use crate::demand::{Demand, DemandItem};
use crate::engine::Engine;
use crate::engine::heads::HeadEvaluation;
use crate::evaluator::Evaluation;
use crate::forest::QuotaNodeId;
use crate::names::{Amounts, FlavorResource};
use crate::obtainable::Obtainable;
use crate::timing::{Allowance, Bounds, Gone, QueueRules, ReleasedUsage, Role, StartCandidate, TimeKey};
use crate::topology::Stay;
use crate::wake::{ChangeCounters, Signal, SignalReader, WakeCondition};
use crate::{Amount, Refusal, Victims, WorkloadId};

impl Engine {
    /// Returns the next class of a queue that backfills: the first Workload if it may fit, or else the best filler.
    pub(in crate::engine) fn next_to_fill(
        &mut self,
        queue: QuotaNodeId,
        counters: ChangeCounters,
        obtainable: &mut Obtainable,
    ) -> Option<ClassId> {
        let (inputs, forest, queue_state) =
            (&self.inputs, &mut self.forest, self.queue_states.get_mut(&queue)?);
        let (view, backlog) = (inputs.view(queue, queue_state.policy.as_ref()?), &queue_state.backlog);
        if let Some(front) = queue_state.front.and_then(|id| self.entries.get(&id)) {
            let (class, mut reader) = (
                backlog.class(front.class),
                SignalReader { view, forest, obtainable, counters, bounds: None },
            );
            let is_open =
                |condition: &WakeCondition| condition.need <= reader.level(condition.signal, &class.first);
            if class.parked.is_none()
                || (queue_state.needs_recheck && class.wake_conditions().iter().any(is_open))
            {
                return Some(front.class);
            }
        }
        let (timeline, holders, now) = (inputs.timing.timeline(queue)?, &inputs.holders, inputs.timing.now);

        let reclaims = view.policy.reclaim != Victims::Never;
        let level = |signal, run: Option<u32>, need| match signal {
            Signal::Spare(flavor_resource) => {
                let time_key = TimeKey { run, local: None, user: None, backfills: true, notice: 0 };
                let candidate =
                    StartCandidate { timeline, holders, now, queue, time_key, role: Role::Filler };
                let available = forest.available(queue, flavor_resource).amount;
                let unused = if reclaims { forest.account(queue, flavor_resource).unused() } else { 0 };
                match run {
                    Some(0) => available.max(unused),
                    _ if unused > available && candidate.reclaimable(forest, flavor_resource) > 0 => unused,
                    _ => candidate
                        .ceiling(forest, flavor_resource, need..=need)
                        .map_or(available, |it| it.amount),
                }
            }
            Signal::Changes => counters.changes.into(),
            Signal::Events => counters.events.into(),
            Signal::Obtainable(_) | Signal::AboveNominal(_) | Signal::Allowance(_) | Signal::Clock => {
                Amount::MIN
            }
        };
        let met = if queue_state.needs_recheck { backlog.first_woken_fillers(level) } else { Vec::new() };
        let order = |id: &ClassId| {
            let class = backlog.class(*id);
            (inputs.place(&class.key.sub_queue, &class.first).0, class.fill_order())
        };
        queue_state.needs_recheck = !met.is_empty();
        backlog.first_active_fillers().chain(met).min_by_key(order)
    }

    /// Returns the cap or budget that even the Workload's minimum count exceeds, with the amount that it needs.
    pub(in crate::engine) fn exceeded_allowance(
        &self,
        queue: QuotaNodeId,
        time_key: TimeKey,
        demand: &Demand,
    ) -> Option<(Allowance, Amount)> {
        let (timing, names) = (&self.inputs.timing, &self.inputs.names);
        let allowances = timing.allowances.of(timing.queue_rules.get(&queue)?, time_key, names).into_iter();
        let mut needs = allowances
            .map(|it| (it, timing.allowances.need(it, time_key, demand, &demand.min_counts, names)));
        needs.find(|(allowance, need)| *need > timing.left(queue, *allowance, names))
    }

    pub(in crate::engine) fn allowance_refusal(
        &self,
        queue: QuotaNodeId,
        time_key: TimeKey,
        demand: &Demand,
    ) -> Option<Refusal> {
        let (allowance, need) = self.exceeded_allowance(queue, time_key, demand)?;
        let (timing, names) = (&self.inputs.timing, &self.inputs.names);
        let amounts = (need, timing.left(queue, allowance, names));
        Some(Refusal::AllowanceExceeded(timing.allowances.exceeded(
            timing.queue_rules.get(&queue)?,
            allowance,
            amounts,
            names,
        )))
    }

    /// Returns true for a Workload that would overtake the first of a queue that backfills.
    pub(in crate::engine) fn is_filler(&self, id: WorkloadId, queue: QuotaNodeId) -> bool {
        self.inputs.timing.queue_rules.get(&queue).is_some_and(QueueRules::backfills)
            && self.queue_states[&queue].front != Some(id)
    }

    /// Returns `None` if no rule about time applies to the Workload. It would start in `wait` seconds.
    pub(in crate::engine) fn bounds(
        &mut self,
        id: WorkloadId,
        queue: QuotaNodeId,
        class: ClassId,
        wait: u32,
    ) -> Option<Bounds> {
        let (time_key, demand) = (self.time_key_of_class(queue, class)?, self.demand(queue, class));
        let (inputs, queue_state, rank) =
            (&self.inputs, &self.queue_states[&queue], self.entries[&id].rank(id));
        let (timing, timeline) = (&inputs.timing, inputs.timing.timeline(queue));
        let (queue_rules, own) =
            (timing.queue_rules.get(&queue)?, timeline.and_then(|timeline| timeline.booking(queue)));
        let role = match &queue_state.claim {
            Some(claim) if claim.workload == id => Role::Claimant,
            _ if self.promises.contains(id) => Role::Claimant,
            _ if self.is_filler(id, queue) => Role::Filler,
            _ => Role::Head { borrows: own.is_none_or(|own| own.borrows), rank: &rank },
        };
        let fills = matches!(role, Role::Filler);
        let reclaims = queue_state.policy.as_ref().is_some_and(|policy| policy.reclaim != Victims::Never);
        let ahead = own
            .filter(|_| fills)
            .map(|own| (own, timing.allowances.of(queue_rules, own.time_key, &inputs.names)));
        let left = |allowance| {
            let shared = ahead.as_ref().filter(|(_, allowances)| allowances.contains(&allowance));
            let kept = shared.map_or(0, |(it, _)| {
                timing.allowances.need(
                    allowance,
                    it.time_key,
                    &it.demand,
                    &it.demand.min_counts,
                    &inputs.names,
                )
            });
            (allowance, (timing.left(queue, allowance, &inputs.names) - kept).max(0))
        };
        let allowances =
            timing.allowances.of(queue_rules, time_key, &inputs.names).into_iter().map(left).collect();
        let mut bounds = Bounds {
            time_key,
            may_preempt: !fills || reclaims,
            reclaimable: (fills && reclaims).then(Amounts::default),
            in_windows: BTreeSet::new(),
            ceilings: Vec::new(),
            nodes: Vec::new(),
            allowances,
        };
        if let Some(timeline) = timeline {
            let time_key = TimeKey { run: time_key.run.map(|run| run.saturating_add(wait)), ..time_key };
            let candidate =
                StartCandidate { timeline, holders: &inputs.holders, now: timing.now, queue, time_key, role };
            for (flavor_resource, needs) in needs(&demand) {
                if let Some(reclaimable) = &mut bounds.reclaimable {
                    reclaimable.add(flavor_resource, candidate.reclaimable(&self.forest, flavor_resource));
                }
                let ceiling = candidate.ceiling(&mut self.forest, flavor_resource, needs);
                bounds
                    .ceilings
                    .extend(ceiling.map(|it| (flavor_resource, it, self.forest[it.kept_for].name.clone())));
            }
            bounds.nodes =
                candidate.bookings().map(|it| &it.footprint).filter(|it| it.is_some()).cloned().collect();
        }
        Some(bounds)
    }

    pub(in crate::engine) fn evaluate_within_bounds(
        &mut self,
        id: WorkloadId,
        (queue, class): (QuotaNodeId, ClassId),
        cursor: &Cursor,
        obtainable: &mut Obtainable,
        wait: u32,
    ) -> HeadEvaluation {
        let Some(mut bounds) = self.bounds(id, queue, class, wait) else {
            return self.evaluate(id, (queue, class), cursor, obtainable, None);
        };
        let (queue_state, timing, time_key) =
            (&self.queue_states[&queue], &self.inputs.timing, bounds.time_key);
        let preempts =
            bounds.may_preempt && queue_state.policy.as_ref().is_some_and(|policy| policy.preempts());
        let is_claimant = queue_state.claim.as_ref().is_some_and(|claim| claim.workload == id);
        let reserved = timing.timeline(queue).filter(|_| preempts).map_or_else(Vec::new, |timeline| {
            let (holders, now) = (&self.inputs.holders, timing.now);
            let candidate = StartCandidate { timeline, holders, now, queue, time_key, role: Role::Claimant };
            timeline.reserved((Gone::Nobody, &ReleasedUsage::default()), holders, |window| {
                candidate.must_respect(window)
            })
        });
        bounds.nodes.iter().for_each(|footprint| self.nodes.charge(footprint, 1));
        bounds.may_preempt &= reserved.is_empty();
        let mut result = match reserved.is_empty() || !is_claimant {
            true => self.evaluate(id, (queue, class), cursor, obtainable, Some(&bounds)),
            false => HeadEvaluation::default(),
        };
        // The victims must free enough quota beside the windows, so for a preemptor the windows count as in use.
        if !reserved.is_empty() && !result.0.is_viable() {
            bounds.may_preempt = true;
            bounds.ceilings.retain(|(_, ceiling, _)| !ceiling.is_window);
            let evaluate = |engine: &mut Self, bounds: &Bounds| {
                reserved.iter().for_each(|(queue, kept)| engine.forest.simulate_add(*queue, kept));
                let result =
                    engine.evaluate(id, (queue, class), cursor, &mut Obtainable::default(), Some(bounds));
                reserved.iter().for_each(|(queue, kept)| engine.forest.simulate_remove(*queue, kept));
                result
            };
            let mut preempting = evaluate(self, &bounds);
            if let Some(in_windows) = self.evicted_in_vain(queue, time_key, &preempting.0) {
                bounds.in_windows = in_windows;
                preempting = evaluate(self, &bounds);
            }
            if is_claimant || preempting.0.is_viable() {
                result = preempting;
            }
        }
        bounds.nodes.iter().for_each(|footprint| self.nodes.charge(footprint, -1));
        result
    }

    /// Returns the holders that run inside their windows, if the windows would take back so much of the victims' quota
    /// that the head could not start.
    fn evicted_in_vain(
        &mut self,
        queue: QuotaNodeId,
        time_key: TimeKey,
        evaluation: &Evaluation,
    ) -> Option<BTreeSet<WorkloadId>> {
        let (timing, holders, forest) = (&self.inputs.timing, &self.inputs.holders, &mut self.forest);
        let timeline = timing.timeline(queue).filter(|_| !evaluation.victims.is_empty())?;
        let candidate =
            StartCandidate { timeline, holders, now: timing.now, queue, time_key, role: Role::Claimant };
        let victims: BTreeSet<_> = evaluation.victims.iter().map(|victim| victim.id).collect();
        let released_usage = victims.iter().filter_map(|id| holders.get(*id)).collect();
        let reserved =
            timeline.reserved_without((|id, _: &_| victims.contains(&id), &released_usage), holders, |it| {
                candidate.must_respect(it)
            });
        reserved.iter().for_each(|(queue, kept)| forest.simulate_add(*queue, kept));
        let fits =
            forest.without(&evaluation.victims, |forest| forest.fits(queue, &evaluation.assignment.usage));
        reserved.iter().for_each(|(queue, kept)| forest.simulate_remove(*queue, kept));
        (!fits).then(|| timeline.users(holders, |it| candidate.must_respect(it)))
    }

    /// Returns true if an assignment that was made earlier is still within the Workload's bounds.
    pub(in crate::engine) fn is_within_bounds(
        &mut self,
        id: WorkloadId,
        queue: QuotaNodeId,
        assignment: &Assignment,
        has_victims: bool,
    ) -> bool {
        let class = self.entries[&id].class;
        let Some(bounds) = self.bounds(id, queue, class, 0) else { return true };
        let demand = self.demand(queue, class);
        let Some(policy) = &self.queue_states[&queue].policy else { return true };
        let view = self.inputs.view(queue, policy);
        if bounds.allowance_exceeded(view, &demand, &assignment.counts).is_some()
            || bounds.budget_exceeded(view, assignment.usage.iter()).is_some()
        {
            return false;
        }
        bounds.nodes.iter().for_each(|footprint| self.nodes.charge(footprint, 1));
        let stay = Stay::of_run(self.inputs.timing.now, self.entries[&id].identity.run);
        let has_nodes = assignment.placement_plan.as_ref().is_none_or(|it| {
            it.has_room(&mut self.nodes, &self.inputs.names)
                && self.nodes.first_maintenance(&it.footprint, stay).is_none()
        });
        bounds.nodes.iter().for_each(|footprint| self.nodes.charge(footprint, -1));
        let has_quota = assignment
            .usage
            .iter()
            .all(|(flavor_resource, amount)| amount <= bounds.ceiling(flavor_resource));
        has_victims || (has_nodes && has_quota)
    }
}

/// Returns the least and the most that the pod sets may request of each flavor resource.
fn needs(demand: &Demand) -> impl Iterator<Item = (FlavorResource, RangeInclusive<Amount>)> {
    let mut needs = SmallVec::<[(FlavorResource, Amount, Amount); 4]>::new();
    for item in demand.pod_set_groups.iter().flat_map(|pod_set_group| &pod_set_group.items) {
        let DemandItem::Covered(item) = item else { continue };
        let flavors = item.flavors.iter().filter(|(_, mismatch)| mismatch.is_none());
        for ((resource, request), (flavor, _)) in
            flavors.flat_map(|it| item.resources.iter().map(move |own| (own, it)))
        {
            let flavor_resource = FlavorResource { resource: *resource, flavor: *flavor };
            let [least, most] = [&demand.min_counts, &demand.full_counts].map(|counts| request.total(counts));
            match needs.iter_mut().find(|need| need.0 == flavor_resource) {
                Some(need) => (need.1, need.2) = (need.1.min(least), need.2 + most),
                None => needs.push((flavor_resource, least, most)),
            }
        }
    }
    needs.into_iter().map(|(flavor_resource, least, most)| (flavor_resource, least.max(1)..=most))
}
