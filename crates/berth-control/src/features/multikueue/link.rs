//! What the runtime is to follow on each worker cluster, and what it reports from there.

use berth_api::gates::Gate;
use berth_api::{SmolStr, keys};
use jiff::Timestamp;

use super::Workers;
use super::local::enqueue_dispatched;
use super::worker::{LinkFault, is_copied};
use crate::base::{CLUSTER, Change, Effects, RawObject, Source, Target, identify, report_unreadable};
use crate::store::{Store, WorkloadEntry};

/// Returns what to follow on each worker, with the label selector for it. All but the Workloads may be unavailable.
pub(crate) fn worker_sources(store: &Store) -> Vec<(Source, SmolStr)> {
    let settings = store.settings();
    let ours = SmolStr::from(format!("{}={}", keys::MULTIKUEUE_ORIGIN_LABEL, settings.multi_kueue.origin));
    let is_queued = |source: &Source| *source != Source::Pod || berth_jobs::pods::are_queued(settings);
    let copied = store.sources().iter().copied().filter(|source| is_copied(*source) && is_queued(source));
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

impl Workers {
    /// Returns whether a running link has told this very worker all it knows. One that was deleted and made again
    /// knows nothing.
    pub(crate) fn knows_link(&self, name: &str) -> bool {
        self.workers.get(name).is_some_and(|worker| worker.has_link)
    }

    pub(crate) fn begin_link(&mut self, name: &str) {
        if let Some(worker) = self.workers.get_mut(name) {
            (worker.has_link, worker.connected) = (true, false);
        }
    }

    /// `link` is `Ok` once each source has been listed.
    pub(crate) fn set_link(
        &mut self,
        store: &Store,
        now: Timestamp,
        name: &str,
        link: Result<(), LinkFault>,
        effects: &mut Effects,
    ) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        let since = worker.fault.as_ref().map_or(now, |(_, since)| *since);
        let fault = link.err().map(|fault| (fault, since));
        if (worker.connected, &worker.fault) == (fault.is_none(), &fault) {
            return;
        }
        (worker.connected, worker.fault) = (fault.is_none(), fault);
        worker.was_listed |= worker.connected;
        effects.enqueue(CLUSTER.named(name));
        enqueue_dispatched(store, effects);
    }

    pub(crate) fn observe_worker(
        &mut self,
        store: &Store,
        now: Timestamp,
        name: &str,
        source: Source,
        change: Change<impl AsRef<[u8]>>,
        effects: &mut Effects,
    ) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        let versions = worker.versions.entry(source).or_default();
        let gone = match change {
            Change::ListBegan => return versions.begin_list(),
            Change::ListEnded { version } => versions.end_list(version),
            Change::Unavailable => versions.abandon(),
            Change::Stored(json) => {
                let json = json.as_ref();
                if let Some((key, object_version)) =
                    identify(versions, source, json).filter(|(key, it)| versions.watched(key, it))
                {
                    let target = &source.at(&key);
                    self.store_remote(
                        store,
                        name,
                        target,
                        Some(&RawObject { target, uid: &object_version.uid, json, now }),
                        effects,
                    );
                }
                return;
            }
            Change::Deleted(json) => {
                let found = identify(versions, source, json.as_ref());
                found
                    .filter(|(key, object_version)| versions.deleted(key, object_version))
                    .map(|(key, _)| key)
                    .into_iter()
                    .collect()
            }
        };
        gone.iter().for_each(|key| self.store_remote(store, name, &source.at(key), None, effects));
    }

    pub(super) fn store_remote(
        &mut self,
        store: &Store,
        name: &str,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) {
        let Some(worker) = self.workers.get_mut(name) else { return };
        let named = worker.jobs.get(target).and_then(|copy| copy.workload.clone());
        if let Err(fault) = worker.store(target, raw, store.sources(), store.settings()) {
            report_unreadable(target, &fault);
        }
        self.retry_choices(effects);

        let concerned: Vec<_> = match target.source {
            Source::Workload => {
                let original = store.workloads().find(&target.key);
                original
                    .into_iter()
                    .flat_map(|(_, it)| store.objects_to_copy(it))
                    .chain([target.clone()])
                    .collect()
            }
            source if is_copied(source) => {
                let workloads_for = self.workloads_for(store, target).into_iter().map(WorkloadEntry::target);
                workloads_for
                    .chain(named.map(|key| Source::Workload.at(&key)))
                    .chain([target.clone()])
                    .collect()
            }
            _ if store.settings().gates.enabled(Gate::MultiKueueManagerQuotaAutomation) => {
                let queues =
                    store.cluster_queues().iter().filter(|(_, queue)| store.dispatcher_of(queue).is_some());
                queues.map(|(name, _)| Source::ClusterQueue.named(name)).collect()
            }
            _ => Vec::new(),
        };
        concerned.into_iter().for_each(|target| effects.enqueue(target));
    }
}
