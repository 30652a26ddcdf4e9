//! The gauges of usage and budgets.

use berth_engine::{Period, Scope, Seconds};

use super::book::Book;
use super::catalog::Metric;
use crate::reconcile::Cluster;
use crate::usage::hours;

pub(super) fn gauges(cluster: Cluster) -> Book {
    let (mut book, engine) = (Book::default(), &cluster.scheduler.engine);
    for (scope, budget, left) in engine.budgets() {
        let (kind, name) = match scope {
            Scope::Cohort(name) => ("Cohort", name),
            Scope::Queue(name) => ("ClusterQueue", name),
            Scope::LocalQueue(name) => ("LocalQueue", name),
        };
        let labels = [kind, name, budget.period.as_str(), &budget.resource];
        book.add(Metric::Budget, &labels, hours(&budget.resource, budget.amount));
        book.add(Metric::BudgetLeft, &labels, hours(&budget.resource, left));
    }
    let today = Seconds(cluster.now.as_second()).day();
    for period in [Period::Day, Period::Month, Period::Week].into_iter().filter(|_| engine.has_time_rules()) {
        for row in cluster.usage(period, period.around(today), cluster.accounted_holders()) {
            let labels =
                [period.as_str(), &row.cluster_queue, &row.namespace, &row.local_queue, &row.resource];
            book.add(Metric::UsedHours, &labels, row.hours);
        }
    }
    book
}
