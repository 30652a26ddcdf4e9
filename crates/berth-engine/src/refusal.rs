//! Why a Workload waits.

/// Why a Workload waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    AwaitingPodsReady,
}

impl Refusal {
    /// The message of the QuotaReserved condition. `format` spells an amount of a resource.
    pub fn message(&self, _format: &dyn Fn(&str, crate::Amount) -> String) -> String {
        "waiting for all admitted workloads to be in PodsReady condition".to_owned()
    }

    pub fn awaits_pods_ready(&self) -> bool {
        matches!(self, Self::AwaitingPodsReady)
    }
}
