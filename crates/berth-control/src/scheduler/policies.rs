//! From the `berth/` annotations of queues and cohorts to the engine's rules, and to each queue's policy.

use std::collections::BTreeMap;

use berth_api::annotations::{Policy, Reservation};
use berth_api::field::{FieldError, summarize};
use berth_api::{Map, Quantity, ResourceList, SmolStr, annotations};
use berth_engine::{Aging, Budget, Period, Rules, Scope, Seconds, Usage, Window};

use super::Scheduler;
use crate::base::{Event, Source, Target, put};
use crate::store::{Store, to_amount, to_amounts};

/// What the rules in force for a ClusterQueue ask of its Workloads' lives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct QueuePolicy {
    pub(crate) default_limit: Option<i32>,
    /// It is in seconds, and 0 for none.
    pub(crate) notice: i64,
    /// Its runs go into the usage ledger.
    pub(crate) is_accounted: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Policies {
    /// Holds only the policies that differ from the default.
    in_force: Map<QueuePolicy>,
    /// Holds the cohort that each queue and cohort names, by which a move in the tree is noticed.
    parents: BTreeMap<Scope, SmolStr>,
    /// Holds a warning for each object whose stored annotations make no sense.
    warnings: BTreeMap<Target, Event>,
}

impl Policies {
    pub(crate) fn in_force(&self, queue: &str) -> QueuePolicy {
        self.in_force.get(queue).copied().unwrap_or_default()
    }

    pub(crate) fn warning(&self, target: &Target) -> Option<Event> {
        self.warnings.get(target).cloned()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_force.is_empty()
    }
}

fn warning(policy: &Policy, faults: &[FieldError]) -> Option<Event> {
    let effect =
        if policy.has_faulty_budget { "No job starts until the budget is mended" } else { "Ignored" };
    (!faults.is_empty())
        .then(|| Event::warning("InvalidAnnotation", format!("{effect}: {}", summarize(faults))))
}

fn rules(policy: Policy) -> Rules {
    let hours = |period, list: &ResourceList| {
        let budget = |(resource, hours): (&SmolStr, &Quantity)| {
            let amount = to_amount(resource, hours.saturating_mul(Quantity::from_units(3600)));
            Budget { period, resource: resource.clone(), amount }
        };
        list.iter().map(budget).collect::<Vec<_>>()
    };
    Rules {
        backfill: policy.backfill,
        default_limit: policy.default_time_limit,
        notice: policy.preemption_notice,
        accounting: policy.accounting,
        min_runtime: policy.min_runtime,
        reclaim_min_runtime: policy.reclaim_min_runtime,
        aging: policy.aging.map(|it| Aging { step: it.step, every: it.every, max: it.max }),
        max_jobs: policy.max_running_jobs,
        max_resources: policy.max_running_resources.as_ref().map(to_amounts),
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
        let (scope, found) = match target.source {
            Source::Cohort => (
                Scope::Cohort(name.clone()),
                store.cohorts().get(&name).map(|it| (&it.metadata, &it.spec.parent_name)),
            ),
            Source::ClusterQueue => {
                let queue = store.cluster_queues().get(&name).map(|it| &it.object);
                (Scope::Queue(name.clone()), queue.map(|it| (&it.metadata, &it.spec.cohort_name)))
            }
            Source::LocalQueue => {
                let queue = store.local_queues().get(&target.key);
                (Scope::LocalQueue(name.clone()), queue.map(|it| (&it.metadata, &it.spec.cluster_queue)))
            }
            _ => return None,
        };
        let read = found.map(|(it, _)| annotations::read(&target.source.resource().kind, &it.annotations));
        let ((policy, faults), parent) = (read.unwrap_or_default(), found.map(|(_, parent)| parent.clone()));
        put(&mut self.policies.warnings, target.clone(), warning(&policy, &faults));
        let had_time_rules = self.engine.has_time_rules();
        let has_new_rules = self.engine.set_rules(scope.clone(), rules(policy));
        let has_moved = put(&mut self.policies.parents, scope.clone(), parent.clone()) != parent;
        if !(has_new_rules || (has_moved && had_time_rules)) {
            return None;
        }
        let is_switched = had_time_rules != self.engine.has_time_rules();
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

    /// Works out the ClusterQueue's policy from the rules above it. Returns true if it has changed.
    pub(crate) fn sync_policy(&mut self, queue: &SmolStr) -> bool {
        let rules = self.engine.rules_of(queue);
        let policy = QueuePolicy {
            default_limit: rules.default_limit.and_then(|it| it.try_into().ok()).filter(|it| *it > 0),
            notice: rules.notice.unwrap_or(0).into(),
            is_accounted: rules.accounting == Some(true)
                || self.engine.has_budget(queue, &SmolStr::default()),
        };
        let kept = Some(policy).filter(|it| *it != QueuePolicy::default());
        put(&mut self.policies.in_force, queue.clone(), kept) != kept
    }
}
