//! How a new leader makes sure that it knows all that the last one wrote, without listing a long backlog again.
//!
//! Small collections are listed anew. A watch reports in order, so the Workloads are complete once theirs has
//! brought a *marker* that was written after the election. The few jobs whose start may have been missed are read.

use berth_api::resource::Key;
use berth_jobs::RunState;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Control;
use crate::base::{Head, Request, Source, Verb, Versions};
use crate::metrics::Meters;
use crate::owners;
use crate::store::{JobEntry, MARKER, Mode, WorkloadEntry};

impl Control {
    /// This replica has been elected. It decides nothing until it has [`caught_up`](Self::caught_up).
    pub fn lead(&mut self) {
        self.store.set_mode(Mode::CatchingUp);
        // Its series have another role label from now on.
        self.meters = Meters::default();
        self.relist(|source| !source.is_backlog());
    }

    /// Asks for a consistent list of each source that is `wanted`.
    pub fn relist(&mut self, wanted: impl Fn(Source) -> bool) {
        self.store.relist(wanted);
    }

    pub fn workload_count(&self) -> usize {
        self.store.versions(Source::Workload).map_or(0, Versions::len)
    }

    /// Returns whether every list that was asked for has ended.
    pub fn has_listed(&self) -> bool {
        self.store.has_listed()
    }

    /// Writes an inactive Workload, which the leader then deletes. `nonce` must be new each time.
    pub fn marker(&self, nonce: &str) -> Request {
        let (resource, key) = (Source::Workload.resource(), Key::new(&self.settings().namespace, MARKER));
        let pod_set =
            json!({"name": "main", "count": 0, "template": {"spec": {"containers": [{"name": "none"}]}}});
        let body = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"namespace": key.namespace(), "name": MARKER, "annotations": {"berth/leader": nonce}},
            "spec": {"active": false, "podSets": [pod_set]},
        });
        Request::new(Verb::Apply("berth"), &resource, &key, body)
    }

    /// Returns whether the watch has brought the marker that this reply is of.
    pub fn has_seen_marker(&self, reply: &[u8]) -> bool {
        let versions = self.store.versions(Source::Workload).zip(Head::read(reply).ok());
        versions.is_some_and(|(versions, head)| versions.delivered() >= head.object_version().version)
    }

    /// Returns a read of each job that holds quota and does not seem to run on it. The last leader may have started
    /// it.
    pub fn unconfirmed_starts(&self) -> Vec<(Source, Request)> {
        let is_sure = |job: &JobEntry, id| {
            job.job.state == RunState::Running
                && owners::current_workload(&self.store, job).is_some_and(|(current, _)| current == id)
        };
        let holders = self.store.workloads().holders();
        let jobs = holders
            .filter_map(|(id, it)| self.store.jobs().get(it.job.as_ref()?).filter(|job| !is_sure(job, id)));
        let read = |job: &JobEntry| {
            let source = job.target.source;
            (source, Request::new(Verb::Get, &source.resource(), &job.target.key, Value::Null))
        };
        jobs.map(read).collect()
    }

    /// Takes in the answer to one of the [`unconfirmed_starts`](Self::unconfirmed_starts). Returns true if it
    /// could be read.
    pub fn confirm_start(&mut self, now: Timestamp, source: Source, key: &Key, reply: &[u8]) -> bool {
        let Ok(head) = Head::read(reply) else { return false };
        self.take_reply(&source.at(key), &head, reply, now);
        self.apply_effects();
        true
    }

    pub fn caught_up(&mut self) {
        let Self { store, scheduler, features, effects, .. } = self;
        store.local_queues().keys().for_each(|key| scheduler.sync_usage(key, false, store));
        store.set_mode(Mode::Leading);
        store.reprice_after_absence(effects);
        features.budgets.count_all_ended_runs(store, scheduler, effects);
        // Provisioning checks are reconciled under keys of their own, which no listed object stands for.
        features.provisioning.review(store, effects);
        self.apply_effects();
        let Self { store, work_queue, .. } = self;
        store.pods().pod_group_ids().for_each(|id| work_queue.enqueue(id.target()));
        // The engine knows all already, so only what moves quota has to come before its first decision.
        let with_job = |(_, holder): (_, &WorkloadEntry)| [Some(holder.target()), holder.job.clone()];
        store
            .workloads()
            .holders()
            .flat_map(with_job)
            .flatten()
            .for_each(|target| work_queue.enqueue(target));
        for target in store.targets() {
            if target.source.is_backlog() || matches!(target.source, Source::Pod | Source::Node) {
                work_queue.enqueue_low_priority(target);
            } else {
                work_queue.enqueue(target);
            }
        }
        tracing::info!("caches are loaded; scheduling");
    }
}
