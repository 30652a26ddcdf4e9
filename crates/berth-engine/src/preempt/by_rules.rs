//! The victims that a queue's preemption rules add.

use rustc_hash::FxHashSet;

use super::{Candidate, Trial, VictimSearch};
use crate::forest::Forest;
use crate::holders::Holder;
use crate::{PreemptionReason, Trigger, Victims};

impl<'a> VictimSearch<'a> {
    /// Takes more victims, and returns true as soon as the request fits.
    pub(super) fn take_by_rules(self, trial: &mut Trial, has_quota: impl Fn(&mut Forest) -> bool) -> bool {
        for trigger in [Trigger::Always, Trigger::LacksQuota, Trigger::LacksOnlyNodes] {
            let is_due = |forest: &mut Forest| match trigger {
                Trigger::Always => true,
                Trigger::LacksQuota => !has_quota(forest),
                Trigger::LacksOnlyNodes => has_quota(forest),
            };
            if !self.uses_rules || !is_due(trial.forest) {
                continue;
            }
            for candidate in self.allowed_by_rules(trial, trigger) {
                // A rule for a lack of quota gives no right to clear nodes.
                if !is_due(trial.forest) {
                    break;
                }
                // The job would be restarted for nothing. Where only nodes lack, it may find others.
                if !has_quota(trial.forest) && self.would_be_reclaimed(trial.forest, candidate.1) {
                    continue;
                }
                trial.take(candidate, PreemptionReason::ConfigurablePreemption);
                if trial.fits(&has_quota) {
                    return true;
                }
            }
        }
        false
    }

    fn would_be_reclaimed(self, forest: &Forest, holder: &Holder) -> bool {
        let mut needs = self.request.positive().filter(|(it, _)| self.contested.contains(it));
        needs.any(|need| self.view.would_be_reclaimed(forest, self.identity, need, holder))
    }

    fn allowed_by_rules(self, trial: &Trial, trigger: Trigger) -> Vec<Candidate<'a>> {
        let (forest, own) = (&*trial.forest, self.view.queue);
        let rules = || self.view.policy.preemption_rules.iter().filter(|rule| rule.trigger == trigger);
        let taken: FxHashSet<_> = trial.victims.iter().map(|victim| victim.id).collect();
        let mut queues = forest.queues_below(forest.root(own));
        queues.retain(|&it| {
            forest[it].active && rules().any(|rule| rule.reaches(forest, own, self.identity, it))
        });
        let all = queues.into_iter().flat_map(|queue| self.candidates(queue, self.cutoff(Victims::Any)));
        let allowed = all.filter(|(victim_order, holder)| {
            // Rules may allow two Workloads to preempt each other, so a victim never strikes back by one.
            !self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid))
                // One that is back has reclaimed its own quota, and would do so again and again.
                && ((holder.evicted && !holder.is_promised()) || !self.past_victims.contains(&&holder.identity.uid))
                && !taken.contains(&victim_order.id)
                && rules().any(|rule| rule.allows(forest, own, self.identity, holder))
        });
        let mut allowed: Vec<_> = allowed.collect();
        allowed.sort_by_key(|&(victim_order, holder)| (!holder.evicted, holder.queue == own, victim_order));
        allowed
    }
}
