//! From the annotations of queues and cohorts to the engine's rules.

use berth_api::annotations::{self, Policy, Reservation};
use berth_api::field::{FieldError, summarize};
use berth_api::{Quantity, ResourceList, SmolStr};
use berth_engine::{Aging, Budget, Period, Rules, Scope, Seconds, Usage, Window};

use super::InForce;
use crate::control::Control;
use crate::demand::{to_amount, to_amounts};
use crate::events::Event;
use crate::ingest::put;
use crate::source::{Source, Target};

impl Control {
    /// An object has been stored, or has gone.
    pub(crate) fn follow_rules(&mut self, target: &Target) {
        let (index, name) = (&self.index, target.key.text().clone());
        let (scope, found) = match target.source {
            Source::Cohort => (
                Scope::Cohort(name.clone()),
                index.cohorts.get(&name).map(|it| (&it.metadata, &it.spec.parent_name)),
            ),
            Source::ClusterQueue => {
                let queue = index.cluster_queues.get(&name).map(|it| &it.object);
                (Scope::Queue(name.clone()), queue.map(|it| (&it.metadata, &it.spec.cohort_name)))
            }
            Source::LocalQueue => {
                let queue = index.local_queues.get(&target.key);
                (Scope::LocalQueue(name.clone()), queue.map(|it| (&it.metadata, &it.spec.cluster_queue)))
            }
            _ => return,
        };
        let read = found.map(|(it, _)| annotations::read(&target.source.resource().kind, &it.annotations));
        let (policy, faults) = read.unwrap_or_default();

        let (engine, parent) = (&mut self.scheduler.engine, found.map(|(_, parent)| parent.clone()));
        put(&mut self.index.timetable.warnings, target.clone(), warning(&policy, &faults));
        let kept_time = engine.has_time_rules();
        let is_news = engine.set_rules(scope.clone(), rules(policy));
        let has_moved = put(&mut self.index.timetable.parents, scope.clone(), parent.clone()) != parent;
        if !(is_news || (has_moved && kept_time)) {
            return;
        }
        let is_switched = kept_time != self.scheduler.engine.has_time_rules();
        let queues = match scope {
            Scope::Queue(_) if !is_switched => vec![name],
            Scope::LocalQueue(_) if !is_switched => Vec::new(),
            _ => self
                .index
                .cluster_queues
                .keys()
                .cloned()
                .chain(matches!(scope, Scope::Queue(_)).then_some(name))
                .collect(),
        };
        queues.iter().for_each(|queue| self.review_in_force(queue, is_switched));
        if is_news {
            self.reconsider();
        }
        if target.source == Source::LocalQueue && self.is_current() {
            self.open_books(&target.key);
            let members: Vec<_> =
                self.index.workloads.in_local_queue(&target.key).map(|(id, _)| id).collect();
            self.touch_workloads(members);
        }
    }

    fn review_in_force(&mut self, queue: &SmolStr, is_switched: bool) {
        let engine = &self.scheduler.engine;
        let rules = engine.rules_of(queue);
        let in_force = InForce {
            default_limit: rules.default_limit.and_then(|it| it.try_into().ok()).filter(|it| *it > 0),
            notice: rules.notice.unwrap_or(0).into(),
            is_accounted: rules.accounting == Some(true) || engine.has_budget(queue, &SmolStr::default()),
        };
        let kept = Some(in_force).filter(|it| *it != InForce::default());
        if put(&mut self.index.timetable.in_force, queue.clone(), kept) != kept || is_switched {
            if in_force.notice > 0 {
                // That is how the pods of a Workload are found.
                self.begin_survey();
            }
            self.touch_dependants(queue, true);
        }
        for feeder in self.index.feeders.get(queue).cloned().collect::<Vec<_>>() {
            self.open_books(&feeder);
        }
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
