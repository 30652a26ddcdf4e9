//! The gauges of usage and budgets.

use berth_engine::{Period, Scope, Seconds};

use super::catalog::Metric;
use super::series::SeriesSet;
use crate::features::budgets;
use crate::reconcile::Context;
use crate::store::hours;

pub(super) fn gauges(context: Context) -> SeriesSet {
    let Context { store, scheduler, features, now } = context;
    let (mut series_set, engine) = (SeriesSet::default(), scheduler.engine());
    for (scope, budget, _, left) in engine.budgets() {
        let (kind, name) = match scope {
            Scope::Cohort(name) => ("Cohort", name),
            Scope::Queue(name) => ("ClusterQueue", name),
            Scope::LocalQueue(name) => ("LocalQueue", name),
        };
        let labels = [kind, name, budget.period.as_str(), &budget.subject()];
        series_set.add(Metric::Budget, &labels, hours(&budget.resource, budget.amount));
        series_set.add(Metric::BudgetLeft, &labels, hours(&budget.resource, left));
    }
    let time = Seconds(now.as_second());
    for period in [Period::Day, Period::Month, Period::Week].into_iter().filter(|_| engine.has_time_rules()) {
        // Each tree of queues has its own calendar, and no two are more than a day from UTC.
        let days = period.around(time.day() - 1).start..period.around(time.day() + 1).end;
        let first_day = |queue: &str| period.around(engine.calendar(queue).day(time)).start;
        for row in
            features.budgets.usage(scheduler, period, days, budgets::accounted_holders(store, scheduler), now)
        {
            let labels =
                [period.as_str(), &row.cluster_queue, &row.namespace, &row.local_queue, &row.resource];
            if row.day() == first_day(&row.cluster_queue) {
                series_set.add(Metric::UsedHours, &labels, row.hours);
            }
        }
    }
    series_set
}
