//! The optional features. None imports another: `control` and `reconcile` call each of them by name.

pub(crate) mod budgets;
pub(crate) mod history;
pub(crate) mod multikueue;
pub(crate) mod orchestration;
pub(crate) mod provisioning;
pub(crate) mod recovery;
pub(crate) mod time;
pub(crate) mod topology;

use self::budgets::Budgets;
use self::multikueue::Workers;
use self::orchestration::Orchestration;
use self::provisioning::ProvisioningState;
use self::recovery::Recovery;
use self::topology::TopologyState;

/// The state of each feature that has any.
#[derive(Default)]
pub(crate) struct Features {
    pub(crate) topology: TopologyState,
    pub(crate) budgets: Budgets,
    pub(crate) history: history::History,
    pub(crate) workers: Workers,
    pub(crate) provisioning: ProvisioningState,
    pub(crate) recovery: Recovery,
    pub(crate) orchestration: Orchestration,
}
