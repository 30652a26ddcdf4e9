//! From the `berth/` annotations of queues and cohorts to the engine's rules, and to each queue's policy.

use std::collections::BTreeMap;

use berth_api::annotations::{Policy, Reservation};

use berth_api::{Map, Quantity, ResourceList, SmolStr, annotations};
use berth_engine::{Aging, Budget, COST, Calendar, Period, Rules, Scope, Seconds, StopCost, Usage, Window};

use super::Scheduler;
use crate::base::{Source, Target, put};
use crate::store::{Store, to_amount, to_amounts};

/// What the rules in force for a ClusterQueue ask of its Workloads' lives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct QueuePolicy {
    /// It is in seconds, and 0 for none.
    pub(crate) notice: i64,
    /// Its runs stay out of the usage ledger, unless their LocalQueue has a budget.
    pub(crate) is_unaccounted: bool,
    pub(crate) stop_cost: StopCost,
    /// Its jobs may be moved for a gang.
    pub(crate) defragments: bool,
    /// What holds for a job that does not say.
    pub(crate) movable: Option<bool>,
}

#[derive(Clone, Default)]
pub(crate) struct Policies {
    /// Holds only the policies that differ from the default.
    in_force: Map<QueuePolicy>,
    /// Holds the cohort that each queue and cohort names, by which a move in the tree is noticed.
    parents: BTreeMap<Scope, SmolStr>,
    /// Says whether the engine had any rule about time when that was last asked.
    had_time_rules: bool,
}

impl Policies {
    pub(crate) fn in_force(&self, queue: &str) -> QueuePolicy {
        self.in_force.get(queue).copied().unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_force.is_empty()
    }
}

fn rules(policy: Policy) -> Rules {
    let hours = |period, list: &ResourceList| {
        let budget = |(key, hours): (&SmolStr, &Quantity)| {
            let (resource, flavor) = annotations::budget_subject(key);
            let seconds_per_hour =
                Quantity::from_units(if resource == COST { 3_600_000_000_000 } else { 3600 });
            let amount = to_amount(resource, hours.saturating_mul(seconds_per_hour));
            Budget { period, resource: resource.into(), flavor: flavor.map(Into::into), amount }
        };
        list.iter().map(budget).collect::<Vec<_>>()
    };
    Rules {
        backfill: policy.backfill,
        has_limits: policy.limits.default_time.or(policy.limits.max_time).is_some(),
        calendar: policy.time_zone.map(Calendar::new).unwrap_or_default(),
        cluster_queue: None,
        notice: policy.preemption_notice,
        accounting: policy.accounting,
        min_runtime: policy.min_runtime,
        reclaim_min_runtime: policy.reclaim_min_runtime,
        aging: policy.aging.map(|it| Aging { step: it.step, every: it.every, max: it.max }),
        stop_cost: StopCost {
            checkpoint_interval: policy.checkpoint_interval,
            restart_time: policy.restart_time,
        },
        wastes_least: policy.wastes_least,
        defragments: policy.defragments,
        movable: policy.movable,
        max_jobs: policy.max_running_jobs,
        max_resources: policy.max_running_resources.as_ref().map(to_amounts),
        user_cap: berth_engine::UserCap {
            jobs: policy.max_running_jobs_per_user,
            resources: policy.max_running_resources_per_user.as_ref().map(to_amounts).unwrap_or_default(),
        },
        shares_by_user: policy.shares_by_user,
        half_life: policy.half_life,
        budgets: [
            hours(Period::Day, &policy.budget_per_day),
            hours(Period::Week, &policy.budget_per_week),
            hours(Period::Month, &policy.budget_per_month),
        ]
        .concat(),
        unreadable_budget: policy.has_faulty_budget,
        windows: policy.reservations.into_iter().map(window).collect(),
    }
}

fn window(Reservation { from, until, flavor, resources, local_queue }: Reservation) -> Window {
    let usage = |(resource, amount)| Usage { flavor: flavor.clone(), resource, amount };
    Window {
        from: Seconds(from.0.as_second()),
        until: Seconds(until.0.as_second()),
        local_queue,
        usage: to_amounts(&resources).into_iter().map(usage).collect(),
    }
}

/// What follows from a change to one object's annotations, or to its place in the tree.
pub(crate) struct RulesChange {
    /// Holds the ClusterQueues whose policies may have changed.
    pub(crate) queues: Vec<SmolStr>,
    pub(crate) has_new_rules: bool,
    /// The first rule about time has come, or the last one has gone.
    pub(crate) is_switched: bool,
}

impl Scheduler {
    /// Reads the rules of an object that has been stored or has gone. Returns `None` if nothing follows from it.
    pub(crate) fn sync_rules(&mut self, store: &Store, target: &Target) -> Option<RulesChange> {
        let name = target.key.text().clone();
        let scope = match target.source {
            Source::Cohort => Scope::Cohort(name.clone()),
            Source::ClusterQueue => Scope::Queue(name.clone()),
            Source::LocalQueue => Scope::LocalQueue(name.clone()),
            // The first window of maintenance turns the rules about time on.
            Source::Node if self.note_switch() => {
                let queues = store.cluster_queues().keys().cloned().collect();
                return Some(RulesChange { queues, has_new_rules: true, is_switched: true });
            }
            _ => return None,
        };
        let parent = store.annotated(target).map(|it| SmolStr::from(it.parent));
        let mut rules = store.policy(target).cloned().map(rules).unwrap_or_default();
        rules.cluster_queue =
            parent.clone().filter(|_| target.source == Source::LocalQueue && !rules.budgets.is_empty());
        let had_time_rules = self.engine.has_time_rules();
        let has_new_rules = self.engine.set_rules(scope.clone(), rules);
        let has_moved = put(&mut self.policies.parents, scope.clone(), parent.clone()) != parent;
        if !(has_new_rules || (has_moved && had_time_rules)) {
            return None;
        }
        self.recent_use.outdate();
        let is_switched = self.note_switch();
        let queues = match scope {
            Scope::Queue(_) if !is_switched => vec![name],
            Scope::LocalQueue(_) if !is_switched => Vec::new(),
            _ => store
                .cluster_queues()
                .keys()
                .cloned()
                .chain(matches!(scope, Scope::Queue(_)).then_some(name))
                .collect(),
        };
        Some(RulesChange { queues, has_new_rules, is_switched })
    }

    fn note_switch(&mut self) -> bool {
        let has_time_rules = self.engine.has_time_rules();
        std::mem::replace(&mut self.policies.had_time_rules, has_time_rules) != has_time_rules
    }

    /// Works out the ClusterQueue's policy from the rules above it. Returns true if it has changed.
    pub(crate) fn sync_policy(&mut self, queue: &SmolStr) -> bool {
        let rules = self.engine.rules_of(queue);
        let policy = QueuePolicy {
            notice: rules.notice.unwrap_or(0).into(),
            stop_cost: rules.stop_cost,
            defragments: rules.defragments == Some(true),
            movable: rules.movable,
            is_unaccounted: rules.accounting == Some(false)
                && !super::recent_use::is_remembered(&rules)
                && !self.engine.has_budget(queue, &SmolStr::default()),
        };
        let kept = Some(policy).filter(|it| *it != QueuePolicy::default());
        put(&mut self.policies.in_force, queue.clone(), kept) != kept
    }
}
