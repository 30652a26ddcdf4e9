//! What a waiting Workload lacks, and who has it.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_engine as engine;
use berth_engine::{
    AllowanceExceeded, Amount, Cause, Engine, Exemption, NodeFindings, QuotaHolder, Refusal, Waiting,
};

use super::answer::{Explanation, Holders, Limit, Position, Protection, Reason, Shortage, State};
use super::{Case, nodes};
use crate::scheduler::describe;
use crate::store::to_quantity;

const MAX_HOLDER_GROUPS: usize = 6;

impl Case {
    pub(super) fn diagnose(&self, answer: &mut Explanation) {
        let Some(waiting) = self.waiting.as_ref().filter(|_| !self.is_held) else { return };
        let mut engine = self.engine.clone();
        answer.start = self.trial(&mut engine, waiting.clone());
        if answer.start.is_some() {
            answer.state = State::Starting;
            return;
        }
        let order = engine.waiting_in_order(&waiting.queue);
        let ahead = self.jobs(order.iter().copied().take_while(|id| *id != self.id));
        answer.position = Some(Position { waiting: Some(order.len()), ahead });

        let mut alone = engine.clone();
        alone.keep_only(self.id);
        if self.trial(&mut alone, waiting.clone()).is_none()
            && !alone.why_waiting(self.id).is_some_and(|it| passes(&it))
            && !self.awaits_nodes(&mut alone, waiting)
        {
            answer.state = State::NeverFits;
            answer.reasons.extend(self.reasons(&mut alone, waiting, &mut engine, false));
        } else {
            answer.moves = self.moves(&mut engine);
            answer.reasons.extend(self.reasons(&mut engine.clone(), waiting, &mut engine, true));
        }
    }

    /// Returns whether it would start by itself once the nodes that are out of service are back.
    fn awaits_nodes(&self, alone: &mut Engine, waiting: &Waiting) -> bool {
        let refusals = alone.examine(self.id).unwrap_or_default();
        if nodes::findings(alone, waiting, &refusals).is_empty() {
            return false;
        }
        let mut mended = alone.clone();
        mended.suppose_nodes_in_service();
        self.trial(&mut mended, waiting.clone()).is_some()
    }

    /// Returns the reasons by the verdict of `judging`, with the amounts of `present`.
    fn reasons(
        &self,
        judging: &mut Engine,
        waiting: &Waiting,
        present: &mut Engine,
        can_fit: bool,
    ) -> Vec<Reason> {
        let (refusal, lacks) = (judging.why_waiting(self.id), judging.examine(self.id).unwrap_or_default());
        let mut reasons = Vec::new();
        match refusal.as_deref() {
            Some(Refusal::Behind { head }) => {
                let strict = judging.queue(&waiting.queue).is_some_and(|queue| queue.strict_fifo);
                reasons.push(Reason::Behind { head: self.jobs([*head]), strict });
            }
            Some(Refusal::Unassigned { .. }) if !lacks.is_empty() => {}
            Some(other) => reasons.push(Reason::Told { message: describe(other) }),
            None => {}
        }
        // A cap or a budget shows both as the refusal and as a cause.
        let is_over_allowance = matches!(refusal.as_deref(), Some(Refusal::AllowanceExceeded(_)));
        for pod_set in lacks.iter().filter(|_| !is_over_allowance) {
            reasons.extend(pod_set.causes.iter().map(|cause| {
                self.shortage(&pod_set.name, cause, present).unwrap_or_else(|| Reason::Unsuited {
                    pod_set: pod_set.name.clone(),
                    message: in_words(cause),
                    taint: if let Cause::Taint { taint, .. } = cause {
                        Some(taint.key.clone())
                    } else {
                        None
                    },
                })
            }));
        }
        for (flavor, findings) in nodes::findings(judging, waiting, &lacks) {
            // The nodes that are out of service make no difference to a job that can never fit.
            let findings = if can_fit {
                findings
            } else {
                NodeFindings { lacking: findings.lacking, ..Default::default() }
            };
            reasons.extend(nodes::reasons(&flavor, &findings));
        }
        reasons
    }

    fn shortage(&self, pod_set: &SmolStr, cause: &Cause, engine: &mut Engine) -> Option<Reason> {
        let (flavor, resource, limit, availability, needs, capacity) = match cause {
            Cause::Short { flavor, resource, missing, limit } => {
                let availability = engine.availability(self.id, flavor, resource, *missing)?;
                let needs = availability.available + missing;
                (flavor, resource, limit, availability, needs, None)
            }
            Cause::OverCapacity { flavor, resource, earlier, request, capacity, limit } => {
                // Who holds it makes no difference.
                let availability = engine::Availability {
                    quota_holders: Vec::new(),
                    ..engine.availability(self.id, flavor, resource, 0)?
                };
                (flavor, resource, limit, availability, earlier + request, Some(*capacity))
            }
            _ => return None,
        };
        let quantity = |amount| to_quantity(resource, amount);
        let mut holders = self.groups(resource, &availability.quota_holders);
        let holders_left_out = holders.iter().skip(MAX_HOLDER_GROUPS).map(|group| group.jobs.count).sum();
        holders.truncate(MAX_HOLDER_GROUPS);
        Some(Reason::Short(Box::new(Shortage {
            pod_set: pod_set.clone(),
            flavor: flavor.clone(),
            resource: resource.clone(),
            needs: quantity(needs),
            available: quantity(availability.available),
            missing: quantity(needs - availability.available),
            capacity: capacity.map(quantity),
            limit: limit.clone().into(),
            withheld: quantity(availability.withheld),
            holders,
            holders_left_out,
        })))
    }

    fn groups(&self, resource: &str, quota_holders: &[QuotaHolder]) -> Vec<Holders> {
        let mut groups = BTreeMap::<_, Vec<&QuotaHolder>>::new();
        quota_holders
            .iter()
            .for_each(|holder| groups.entry((&holder.queue, holder.exemption)).or_default().push(holder));
        let group = |((queue, exemption), members): ((&SmolStr, Exemption), Vec<&QuotaHolder>)| Holders {
            cluster_queue: queue.clone(),
            amount: to_quantity(resource, members.iter().map(|holder| holder.amount).sum::<Amount>()),
            jobs: self.jobs(members.iter().map(|holder| holder.id)),
            protection: exemption.into(),
        };
        let mut groups: Vec<_> = groups.into_iter().map(group).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.amount));
        groups
    }
}

/// Returns whether time alone may lift it, as it renews a budget and ends a reservation.
fn passes(refusal: &Refusal) -> bool {
    match refusal {
        // A run that begins later may fall half into each of two periods.
        Refusal::AllowanceExceeded(AllowanceExceeded::Budget { budget, need, .. }) => {
            budget.amount == 0 || need / 2 <= budget.amount
        }
        Refusal::AllowanceExceeded(exceeded) => matches!(exceeded, AllowanceExceeded::UnknownBudget { .. }),
        Refusal::Unassigned { pod_sets, .. } => pod_sets
            .iter()
            .flat_map(|it| &it.causes)
            .any(|cause| matches!(cause, Cause::Reserved { .. } | Cause::AllowanceExceeded(_))),
        _ => false,
    }
}

/// Describes the cause more plainly than a status can, where that has to use Kueue's message.
fn in_words(cause: &Cause) -> String {
    match cause {
        Cause::Uncovered { resource } => format!("its ClusterQueue has no quota for {resource}"),
        Cause::Affinity { flavor } => format!("its node selector or affinity rules out flavor {flavor}"),
        Cause::Taint { flavor, taint } => {
            format!("it does not tolerate the taint {} of flavor {flavor}", taint.key)
        }
        other => other.message(&|resource, amount| to_quantity(resource, amount).to_string()),
    }
}

impl From<engine::Limit> for Limit {
    fn from(limit: engine::Limit) -> Self {
        match limit {
            engine::Limit::QueueQuota(name) => Self::QueueQuota(name),
            engine::Limit::QueueBorrowing(name) => Self::QueueBorrowing(name),
            engine::Limit::CohortQuota(name) => Self::CohortQuota(name),
            engine::Limit::CohortBorrowing(name) => Self::CohortBorrowing(name),
        }
    }
}

impl From<Exemption> for Protection {
    fn from(exemption: Exemption) -> Self {
        match exemption {
            Exemption::None => Self::None,
            Exemption::NoPreemptionInQueue => Self::NoPreemptionInQueue,
            Exemption::NoReclaim => Self::NoReclaim,
            Exemption::InactiveQueue => Self::InactiveQueue,
            Exemption::WithinQuota => Self::WithinQuota,
            Exemption::Priority => Self::Priority,
            Exemption::MinimumRuntime => Self::MinimumRuntime,
            Exemption::Backfill => Self::Backfill,
            Exemption::AboveQuota => Self::AboveQuota,
            Exemption::WouldBorrow => Self::WouldBorrow,
            Exemption::Share => Self::Share,
            Exemption::WouldReclaim => Self::WouldReclaim,
            Exemption::PreviousPreemptor => Self::Displacer,
            Exemption::Unstoppable => Self::Unstoppable,
        }
    }
}
