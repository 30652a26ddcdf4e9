//! Notes on each object that a write which takes quota or starts pods is in flight. Its next version clears that.

use berth_api::resource::Key;

use super::Store;
use crate::base::{Sent, Target};

impl Store {
    pub(crate) fn sent_for_workload(&mut self, key: &Key) -> Option<&mut Sent> {
        Some(&mut self.workloads.get_mut(self.workloads.id(key)?)?.sent)
    }

    pub(crate) fn sent_for_pod(&mut self, key: &Key) -> Option<&mut Sent> {
        Some(&mut self.pods.get_mut(key)?.sent)
    }

    pub(crate) fn sent_for_job(&mut self, target: &Target) -> Option<&mut Sent> {
        Some(&mut self.jobs.get_mut(target)?.sent)
    }

    /// Keeps the counts of a resize that is being sent. Returns false if the Workload holds no quota.
    pub(crate) fn note_resize(&mut self, key: &Key, counts: &[i32]) -> bool {
        let workload = self.workloads.id(key).and_then(|id| self.workloads.get_mut(id));
        workload.filter(|it| it.held().is_some()).map(|it| it.sent_counts = counts.into()).is_some()
    }
}
