//! Why a cap or a budget keeps a Workload waiting.

use super::{Period, Scope};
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
    Budget {
        scope: Scope,
        period: Period,
        resource: Name,
    },
    /// The budget, or the record of what was spent, cannot be read.
    UnknownBudget {
        scope: Scope,
    },
}

impl AllowanceExceeded {
    pub(crate) fn message(&self, format: &dyn Fn(&str, Amount) -> String) -> String {
        let named = |scope: &Scope| match scope {
            Scope::Cohort(name) => format!("Cohort {name}"),
            Scope::Queue(name) => format!("ClusterQueue {name}"),
            Scope::LocalQueue(name) => format!("LocalQueue {name}"),
        };
        match self {
            Self::JobCap { local_queue, cap } => {
                format!("LocalQueue {local_queue} may run only {cap} job(s) at once")
            }
            Self::ResourceCap { local_queue, resource, cap } => {
                format!("LocalQueue {local_queue} may use only {} {resource} at once", format(resource, *cap))
            }
            Self::Budget { scope, period, resource } => {
                format!(
                    "{} has too little left of this {}'s budget of {resource}",
                    named(scope),
                    period.as_str()
                )
            }
            Self::UnknownBudget { scope } => {
                format!("{} has a budget, and either that or its usage ledger cannot be read", named(scope))
            }
        }
    }
}
