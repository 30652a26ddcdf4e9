//! How budgets have been spent in their present periods.

use std::collections::BTreeMap;

use berth_api::{SmolStr, Time};
use berth_engine::{Budget, COST, Period, Scope, Seconds};
use serde::Serialize;

use super::{Mirror, to_time};
use crate::features::budgets::UsageRow;
use crate::store::hours;

/// Amounts are in resource-hours.
#[derive(Serialize)]
struct BudgetUse {
    kind: &'static str,
    name: SmolStr,
    period: &'static str,
    resource: SmolStr,
    flavor: Option<SmolStr>,
    from: Option<Time>,
    until: Option<Time>,
    total: f64,
    spent: f64,
    /// This much is neither spent nor promised to a running job.
    unpromised: f64,
    days: Vec<Day>,
}

/// A day of the budget's own calendar.
#[derive(Serialize)]
struct Day {
    from: Option<Time>,
    until: Option<Time>,
    spent: f64,
}

/// The rows of a cohort have been chosen already, by what the ledger says of their time.
fn charge(row: &UsageRow, scope: &Scope, budget: &Budget) -> Option<f64> {
    let is_in_scope = match scope {
        Scope::Cohort(_) => true,
        Scope::Queue(name) => row.cluster_queue == *name,
        Scope::LocalQueue(name) => name.split_once('/') == Some((&row.namespace, &row.local_queue)),
    };
    let amount = if budget.resource == COST {
        row.cost
    } else {
        (row.resource == budget.resource).then_some(row.hours)
    };
    amount.filter(|_| is_in_scope && budget.flavor.as_ref().is_none_or(|it| *it == row.flavor))
}

impl Mirror {
    pub fn count_budgets(&self, scopes: &[Scope]) -> usize {
        if !self.control.scheduler().engine().has_time_rules() {
            return 0;
        }
        self.settled().scheduler.engine().budgets().filter(|it| scopes.contains(it.0)).count()
    }

    /// What is spent is the sum of the rows of `berth usage`.
    pub fn budgets(&self, scopes: &[Scope]) -> impl Serialize {
        let (mut uses, now) = (Vec::new(), Seconds(self.now.as_second()));
        if self.count_budgets(scopes) == 0 {
            return uses;
        }
        let context = self.settled_context();
        for (scope, budget, calendar, unpromised) in
            context.scheduler.engine().budgets().filter(|it| scopes.contains(it.0))
        {
            let (kind, name, cohort) = match scope {
                Scope::Cohort(name) => ("Cohort", name, Some(name)),
                Scope::Queue(name) => ("ClusterQueue", name, None),
                Scope::LocalQueue(name) => ("LocalQueue", name, None),
            };
            let (span, mut days) = (budget.period.around(calendar.day(now)), BTreeMap::<i64, f64>::new());
            for row in context.features.budgets.usage_within(
                cohort,
                context.scheduler,
                Period::Day,
                span.clone(),
                context.store.workloads().all().map(|(_, workload)| workload),
                context.now,
            ) {
                if let Some(amount) = charge(&row, scope, budget) {
                    *days.entry(row.day()).or_default() += amount;
                }
            }
            let start_of = |day| to_time(calendar.start_of(day));
            let day =
                |(&day, &spent): (&i64, &f64)| Day { from: start_of(day), until: start_of(day + 1), spent };
            uses.push(BudgetUse {
                kind,
                name: name.clone(),
                period: budget.period.as_str(),
                resource: budget.resource.clone(),
                flavor: budget.flavor.clone(),
                from: start_of(span.start),
                until: start_of(span.end),
                total: hours(&budget.resource, budget.amount),
                spent: days.values().fold(0.0, |sum, spent| sum + spent),
                unpromised: hours(&budget.resource, unpromised),
                days: days.iter().map(day).collect(),
            });
        }
        uses
    }
}
