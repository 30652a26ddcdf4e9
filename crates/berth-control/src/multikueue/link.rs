//! What the runtime is to follow on each worker cluster, and what it reports from there.

use berth_api::gates::Gate;
use berth_api::v1beta2::ClusterSource;
use berth_api::{SmolStr, keys};
use jiff::Timestamp;

use super::CLUSTER;
use super::worker::{LinkFault, is_copied};
use crate::control::{Control, Mode};
use crate::index::WorkloadEntry;
use crate::ingest::{Arrival, identify, report_unreadable};
use crate::source::{Change, Source, Target};

impl Control {
    /// While this stays the same, so do [`Self::workers`] and [`Self::worker_sources`].
    pub fn workers_edition(&self) -> (bool, u64, u64) {
        (self.mode == Mode::Leading, self.index.fleet.edition, self.sources_edition)
    }

    /// The worker clusters to connect to. Only a leader has any.
    pub fn workers(&self) -> impl Iterator<Item = (&SmolStr, &ClusterSource)> {
        let clusters = self.index.fleet.clusters.iter().filter(|_| self.mode == Mode::Leading);
        clusters.map(|(name, cluster)| (name, &cluster.spec.cluster_source))
    }

    /// What to follow on each worker, with the label selector for it. All but the Workloads may be unavailable.
    pub fn worker_sources(&self) -> Vec<(Source, SmolStr)> {
        let settings = &self.settings;
        let ours =
            SmolStr::from(format!("{}={}", keys::MULTIKUEUE_ORIGIN_LABEL, settings.multi_kueue.origin));
        let is_queued = |source: &Source| *source != Source::Pod || berth_jobs::pods::are_queued(settings);
        let copied = self.sources.iter().copied().filter(|source| is_copied(*source) && is_queued(source));
        let queues: &[_] = match settings.multi_kueue.dispatcher_name.as_str() {
            keys::BEST_FIT_DISPATCHER => {
                &[Source::ClusterQueue, Source::LocalQueue, Source::Cohort, Source::Flavor]
            }
            _ if settings.gates.enabled(Gate::MultiKueueManagerQuotaAutomation) => {
                &[Source::ClusterQueue, Source::LocalQueue]
            }
            _ => &[],
        };
        copied
            .map(|source| (source, ours.clone()))
            .chain(queues.iter().map(|it| (*it, SmolStr::default())))
            .collect()
    }

    /// Whether a link that runs has told this very worker all it knows. One that was deleted and made again knows nothing.
    pub fn knows_link(&self, name: &str) -> bool {
        self.index.fleet.workers.get(name).is_some_and(|worker| worker.has_link)
    }

    pub fn begin_link(&mut self, name: &str) {
        if let Some(worker) = self.index.fleet.workers.get_mut(name) {
            (worker.has_link, worker.connected) = (true, false);
        }
    }

    /// `Ok` once each source has been listed.
    pub fn set_link(&mut self, now: Timestamp, name: &str, link: Result<(), LinkFault>) {
        let Some(worker) = self.index.fleet.workers.get_mut(name) else { return };
        let since = worker.fault.as_ref().map_or(now, |(_, since)| *since);
        let fault = link.err().map(|fault| (fault, since));
        if (worker.connected, &worker.fault) == (fault.is_none(), &fault) {
            return;
        }
        (worker.connected, worker.fault) = (fault.is_none(), fault);
        worker.was_listed |= worker.connected;
        self.touch(CLUSTER.named(name));
        self.review_fleet();
    }

    pub fn observe_worker(
        &mut self,
        now: Timestamp,
        name: &str,
        source: Source,
        change: Change<impl AsRef<[u8]>>,
    ) {
        let Some(worker) = self.index.fleet.workers.get_mut(name) else { return };
        let versions = worker.versions.entry(source).or_default();
        let gone = match change {
            Change::ListBegan => return versions.begin_list(),
            Change::ListEnded { version } => versions.end_list(version),
            Change::Unavailable => versions.abandon(),
            Change::Stored(json) => {
                let json = json.as_ref();
                if let Some((key, stamp)) =
                    identify(versions, source, json).filter(|(key, it)| versions.watched(key, it))
                {
                    let target = &source.at(&key);
                    self.store_remote(name, target, Some(&Arrival { target, uid: &stamp.uid, json, now }));
                }
                return;
            }
            Change::Deleted(json) => {
                let found = identify(versions, source, json.as_ref());
                found
                    .filter(|(key, stamp)| versions.deleted(key, stamp))
                    .map(|(key, _)| key)
                    .into_iter()
                    .collect()
            }
        };
        gone.iter().for_each(|key| self.store_remote(name, &source.at(key), None));
    }

    pub(super) fn store_remote(&mut self, name: &str, target: &Target, arrival: Option<&Arrival>) {
        let Some(worker) = self.index.fleet.workers.get_mut(name) else { return };
        let named = worker.jobs.get(target).and_then(|copy| copy.workload.clone());
        if let Err(fault) = worker.store(target, arrival, &self.sources, &self.settings) {
            report_unreadable(target, &fault);
        }
        self.retry_choices();
        let index = &self.index;
        let concerned: Vec<_> = match target.source {
            Source::Workload => {
                let original = index.workloads.find(&target.key);
                original.into_iter().flat_map(|(_, it)| index.subjects(it)).chain([target.clone()]).collect()
            }
            source if is_copied(source) => {
                let sponsors = index.sponsors(target).into_iter().map(WorkloadEntry::target);
                sponsors.chain(named.map(|key| Source::Workload.at(&key))).chain([target.clone()]).collect()
            }
            _ if self.settings.gates.enabled(Gate::MultiKueueManagerQuotaAutomation) => {
                let queues =
                    index.cluster_queues.iter().filter(|(_, queue)| index.dispatcher_of(queue).is_some());
                queues.map(|(name, _)| Source::ClusterQueue.named(name)).collect()
            }
            _ => Vec::new(),
        };
        concerned.into_iter().for_each(|target| self.touch(target));
    }
}
