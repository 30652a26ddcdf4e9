//! Tells the pods of a Workload when they will be stopped.

use berth_api::annotations::STOP_AT;
use berth_api::resource::Key;
use berth_api::{SmolStr, Time};
use berth_jobs::pointer_to;
use jiff::Timestamp;

use super::tenant::Tenant;
use crate::agenda::Lane;
use crate::control::Control;
use crate::index::WorkloadEntry;
use crate::lifecycle::may_start;
use crate::reconcile::{Action, Cluster, Write, add, remove};
use crate::source::{Source, Target};

impl Cluster<'_> {
    /// The pod's annotation as it should be, if it is not. That of a Workload which is stopping stays.
    fn amended_notice(&self, workload: &WorkloadEntry, tenant: &Tenant) -> Option<Option<SmolStr>> {
        let due = self.notice(workload).filter(|notice| notice.from <= self.now);
        let wanted = due.map(|notice| SmolStr::from(Time(notice.stop_at).to_string()));
        (wanted != tenant.stop_at && !tenant.deleting && (wanted.is_some() || may_start(workload)))
            .then_some(wanted)
    }

    pub(crate) fn plan_notice(&self, target: &Target) -> Option<Write> {
        let (tenant, workloads) = (self.index.sites.tenants.get(&target.key)?, &self.index.workloads);
        let workload = workloads.get(workloads.holder_known_as(&tenant.workload)?)?;
        let path = pointer_to("/metadata/annotations", STOP_AT);
        let operation =
            self.amended_notice(workload, tenant)?.map_or_else(|| remove(&path), |time| add(&path, time));
        Some(Write::new(Lane::Decide, target.clone(), Action::Patch(vec![operation])))
    }
}

impl Control {
    pub(crate) fn notify_tenants(&mut self, key: &Key, now: Timestamp) {
        let found = (!self.index.sites.tenants.is_empty()).then(|| self.index.workloads.find(key)).flatten();
        let Some((_, workload)) = found else { return };
        let tenants = self.index.sites.tenants_of(workload);
        let outdated =
            tenants.filter(|(_, tenant)| self.cluster(now).amended_notice(workload, tenant).is_some());
        for pod in outdated.map(|(key, _)| Source::Pod.at(key)).collect::<Vec<_>>() {
            self.agenda.touch(pod);
        }
    }
}
