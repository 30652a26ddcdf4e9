//! How a new leader makes sure that it knows all that the last one wrote, without listing a long backlog again.
//!
//! Small collections are listed anew. A watch reports in order, so the Workloads are complete once theirs has
//! brought a *marker* that was written after the election. The few jobs whose start may have been missed are read.

use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_jobs::RunState;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::control::{Control, Mode};
use crate::index::{JobEntry, WorkloadEntry};
use crate::ingest::Head;
use crate::metrics::Meters;
use crate::request::{Request, Verb};
use crate::source::Source;

const MARKER: &str = "berth-takeover-marker";

pub(crate) fn is_marker(workload: &Key, settings: &Settings) -> bool {
    workload.name() == MARKER && workload.namespace() == settings.namespace
}

impl Source {
    /// Whether a leader can do without a consistent list of it.
    pub fn is_backlog(self) -> bool {
        matches!(self, Self::Workload | Self::Job(_))
    }
}

impl Control {
    /// This replica has been elected. It decides nothing until it has [`caught_up`](Self::caught_up).
    pub fn lead(&mut self) {
        self.mode = Mode::CatchingUp;
        // Its series have another role label from now on.
        self.meters = Meters::default();
        self.relist(|source| !source.is_backlog());
    }

    /// Asks for a consistent list of each source that is `wanted`.
    pub fn relist(&mut self, wanted: impl Fn(Source) -> bool) {
        self.sources_edition += 1;
        for (_, versions) in self.versions.iter_mut().filter(|(source, _)| wanted(**source)) {
            (versions.edition, versions.awaited) = (self.sources_edition, true);
        }
    }

    pub fn workload_count(&self) -> usize {
        self.versions.get(&Source::Workload).map_or(0, |versions| versions.len())
    }

    /// Whether every list that was asked for has ended.
    pub fn has_listed(&self) -> bool {
        self.versions.values().all(|versions| versions.loaded && !versions.awaited)
    }

    /// Writes an inactive Workload, which the leader then deletes. `nonce` must be new each time.
    pub fn marker(&self, nonce: &str) -> Request {
        let (resource, key) = (Source::Workload.resource(), Key::new(&self.settings.namespace, MARKER));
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

    /// Whether the watch has brought the marker that this reply is of.
    pub fn has_seen_marker(&self, reply: &[u8]) -> bool {
        let versions = self.versions.get(&Source::Workload).zip(Head::read(reply).ok());
        versions.is_some_and(|(versions, head)| versions.delivered >= head.stamp().version)
    }

    /// A read of each job that holds quota and does not seem to run on it. The last leader may have started it.
    pub fn doubts(&self, now: Timestamp) -> Vec<(Source, Request)> {
        let is_sure = |job: &JobEntry, id| {
            job.job.state == RunState::Running
                && self.cluster(now).current_workload(job).is_some_and(|(current, _)| current == id)
        };
        let holders = self.index.workloads.holders();
        let jobs = holders
            .filter_map(|(id, it)| self.index.jobs.get(it.job.as_ref()?).filter(|job| !is_sure(job, id)));
        let read = |job: &JobEntry| {
            let source = job.target.source;
            (source, Request::new(Verb::Get, &source.resource(), &job.target.key, Value::Null))
        };
        jobs.map(read).collect()
    }

    /// Takes in the answer to one of the [`doubts`](Self::doubts). Returns whether it could be read.
    pub fn dispel(&mut self, now: Timestamp, source: Source, key: &Key, reply: &[u8]) -> bool {
        Head::read(reply).map(|head| self.take_reply(&source.at(key), &head, reply, now)).is_ok()
    }

    pub fn caught_up(&mut self) {
        for key in self.index.local_queues.keys() {
            self.scheduler.sync_usage(key, false, &self.index);
        }
        self.mode = Mode::Leading;
        self.reprice_after_absence();
        self.open_all_books();
        // The checks have turns of their own, which no listed object stands for.
        self.review_provisioning();
        let (index, agenda) = (&self.index, &mut self.agenda);
        index.pods.crew_ids().for_each(|crew| agenda.touch(crew.target()));
        // The engine knows all already, so only what moves quota has to come before its first decision.
        let with_job = |(_, holder): (_, &WorkloadEntry)| [Some(holder.target()), holder.job.clone()];
        index.workloads.holders().flat_map(with_job).flatten().for_each(|target| agenda.touch(target));
        for (source, versions) in &self.versions {
            for target in versions.keys().map(|key| source.at(key)) {
                if source.is_backlog() || matches!(source, Source::Pod | Source::Node) {
                    agenda.touch_at_leisure(target);
                } else {
                    agenda.touch(target);
                }
            }
        }
        tracing::info!("caches are loaded; scheduling");
    }
}
