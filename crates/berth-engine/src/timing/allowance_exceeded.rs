//! Why a cap or a budget keeps a Workload waiting.

use super::{Budget, COST, Scope};
use crate::{Amount, Name};

/// The cap or budget that keeps a Workload waiting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AllowanceExceeded {
    JobCap {
        local_queue: Name,
        cap: Amount,
    },
    ResourceCap {
        local_queue: Name,
        resource: Name,
        cap: Amount,
    },
    /// Without a resource, the cap is on jobs.
    UserCap {
        scope: Box<Scope>,
        user: Name,
        resource: Option<Name>,
        cap: Amount,
    },
    /// The amounts are in the budget's unit. `is_later` says that the period is one of those to come.
    Budget {
        scope: Scope,
        budget: Box<Budget>,
        is_later: bool,
        need: Amount,
        left: Amount,
    },
    /// The budget, or the record of what was spent, cannot be read.
    UnknownBudget {
        scope: Scope,
    },
}

impl AllowanceExceeded {
    pub(crate) fn message(&self, format: &dyn Fn(&str, Amount) -> String) -> String {
        match self {
            Self::JobCap { local_queue, cap } => {
                format!("LocalQueue {local_queue} may run only {cap} job(s) at once")
            }
            Self::ResourceCap { local_queue, resource, cap } => {
                format!("LocalQueue {local_queue} may use only {} {resource} at once", format(resource, *cap))
            }
            Self::UserCap { scope, user, resource, cap } => {
                let who = match user.as_str() {
                    "" => "jobs without a known submitter".to_owned(),
                    user => format!("user {user:?}"),
                };
                let what = match resource {
                    Some(resource) => format!("use only {} {resource}", format(resource, *cap)),
                    None => format!("run only {cap} job(s)"),
                };
                format!("{who} may {what} at once in {}", scope.describe())
            }
            Self::Budget { scope, budget, is_later, need, left } => {
                let [need, left, whole] = [*need, *left, budget.amount].map(|amount| budget.format(amount));
                let (which, period) = (if *is_later { "a later" } else { "this" }, budget.period.as_str());
                let (scope, subject) = (scope.describe(), budget.subject());
                format!(
                    "{scope} has too little left of {which} {period}'s budget of {subject}: \
                     the workload needs {need}, and {left} of {whole} are left"
                )
            }
            Self::UnknownBudget { scope } => {
                format!(
                    "{} has a budget, and either that or its usage ledger cannot be read",
                    scope.describe()
                )
            }
        }
    }
}

impl Scope {
    pub fn describe(&self) -> String {
        match self {
            Self::Cohort(name) => format!("Cohort {name}"),
            Self::Queue(name) => format!("ClusterQueue {name}"),
            Self::LocalQueue(name) => format!("LocalQueue {name}"),
        }
    }
}

impl Budget {
    /// Returns the key that it has in its annotation.
    pub fn subject(&self) -> String {
        self.flavor.as_ref().map_or(self.resource.to_string(), |flavor| format!("{}@{flavor}", self.resource))
    }

    /// Small amounts get more decimals, so that a need and what is left do not look equal.
    fn format(&self, amount: Amount) -> String {
        let (unit, suffix) = match self.resource.as_str() {
            COST => (1e9, ""),
            "cpu" => (1e3, "h"),
            name if counts_bytes(name) => (f64::from(1 << 30), "Gi-h"),
            _ => (1.0, "h"),
        };
        let hours = amount as f64 / unit / 3600.0;
        let text = format!("{hours:.*}", if hours < 1.0 { 6 } else { 3 });
        format!("{}{suffix}", text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Returns true for a resource whose prices and reports are in GiB.
pub fn counts_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}
