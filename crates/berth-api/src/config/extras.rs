//! Options of the manager that are not in Kueue's Configuration. They come from flags.

use std::time::Duration;

use crate::SmolStr;
use crate::meta::LabelSelector;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    /// Each managed namespace gets a LocalQueue for the ClusterQueues that select it.
    pub populator: Option<LocalQueueName>,
    pub time_sharing: Option<TimeSharing>,
    pub records_history: bool,
    /// These accounts may submit a job in another user's name.
    pub trusted_submitters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LocalQueueName {
    Fixed(SmolStr),
    OfClusterQueue,
}

/// A Workload that has run for `turn` loses `penalty` of its priority, so that its equals may preempt it.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeSharing {
    pub turn: Duration,
    pub penalty: i32,
    pub max_priority: Option<i32>,
    pub selector: LabelSelector,
}
