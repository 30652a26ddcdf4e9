//! Where a Workload is in its life, by its stored conditions.

use berth_api::v1beta2::WorkloadStatus;

use crate::base::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, QUOTA_RESERVED};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Waiting,
    /// It holds quota, and waits for its admission checks.
    Reserved,
    Admitted,
    /// It holds quota until its job has stopped.
    Evicted,
    Finished,
}

impl Phase {
    pub(crate) fn of(status: &WorkloadStatus) -> Self {
        match (
            status.holds(FINISHED),
            status.holds(QUOTA_RESERVED),
            status.holds(EVICTED),
            status.holds(ADMITTED),
        ) {
            (true, ..) => Self::Finished,
            (_, false, ..) => Self::Waiting,
            (_, _, true, _) => Self::Evicted,
            (_, _, _, true) => Self::Admitted,
            _ => Self::Reserved,
        }
    }
}
