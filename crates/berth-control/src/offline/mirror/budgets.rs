//! How budgets have been spent in their present periods.

use std::collections::BTreeMap;

use berth_api::{SmolStr, Time};
use berth_engine::{COST, Period, Scope, Seconds};
use jiff::civil::Date;
use serde::Serialize;

use super::{Mirror, to_time};
use crate::features::budgets;
use crate::features::budgets::{UsageRow, hours};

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
    /// This much is neither spent nor promised to a running job.
    left: f64,
    days: BTreeMap<Date, f64>,
}

impl Mirror {
    pub fn budgets(&self, scopes: &[Scope]) -> impl Serialize {
        let (mut uses, now) = (Vec::new(), Seconds(self.now.as_second()));
        if !self.control.scheduler().engine().has_time_rules() {
            return uses;
        }
        let context = self.settled_context();
        for (scope, budget, calendar, left) in
            context.scheduler.engine().budgets().filter(|it| scopes.contains(it.0))
        {
            let (span, mut days) = (budget.period.around(calendar.day(now)), BTreeMap::new());
            for row in context.features.budgets.usage(
                context.scheduler,
                Period::Day,
                span.clone(),
                budgets::accounted_holders(context.store, context.scheduler),
                context.now,
            ) {
                let used = if budget.resource == COST {
                    row.cost
                } else {
                    (row.resource == budget.resource).then_some(row.hours)
                };
                let counts =
                    budget.flavor.as_ref().is_none_or(|it| *it == row.flavor) && self.counts_for(&row, scope);
                if let Some(used) = used.filter(|_| counts) {
                    *days.entry(row.period).or_default() += used;
                }
            }
            let (kind, name) = match scope {
                Scope::Cohort(name) => ("Cohort", name),
                Scope::Queue(name) => ("ClusterQueue", name),
                Scope::LocalQueue(name) => ("LocalQueue", name),
            };
            uses.push(BudgetUse {
                kind,
                name: name.clone(),
                period: budget.period.as_str(),
                resource: budget.resource.clone(),
                flavor: budget.flavor.clone(),
                from: to_time(calendar.start_of(span.start)),
                until: to_time(calendar.start_of(span.end)),
                total: hours(&budget.resource, budget.amount),
                left: hours(&budget.resource, left.max(0)),
                days,
            });
        }
        uses
    }

    fn counts_for(&self, row: &UsageRow, scope: &Scope) -> bool {
        match scope {
            Scope::Cohort(name) => self.cohorts_above(&row.cluster_queue).contains(name),
            Scope::Queue(name) => row.cluster_queue == *name,
            Scope::LocalQueue(name) => name.split_once('/') == Some((&row.namespace, &row.local_queue)),
        }
    }
}
