//! This cluster's side: which objects are dispatched, and whose turn a change to them makes it.

use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::v1beta2::{MultiKueueCluster, MultiKueueConfig};
use berth_jobs::copies::{Delegation, mirrored_status, reflected_size};
use jiff::Timestamp;

use super::dispatch::assigned_worker;
use super::worker::Worker;
use super::{Original, Workers};
use crate::base::{Action, CLUSTER, Effects, Lane, MultiKueue, RawObject, Source, Target, Write, put};
use crate::store::{Mode, Store, WorkloadEntry};

impl Workers {
    /// Returns the Workloads for which this object is copied. It is the inverse of [`Store::objects_to_copy`].
    pub(super) fn workloads_for<'a>(&'a self, store: &'a Store, target: &Target) -> Vec<&'a WorkloadEntry> {
        let workloads = store.workloads();
        let controlled = |uid| workloads.controlled_by(uid).map(|(_, it)| it).collect();
        let found = match target.source {
            Source::Job(_) => store.jobs().get(target).map(|job| controlled(&job.uid)),
            Source::MultiKueue(_) => self.originals.get(target).map(|job| controlled(&job.uid)),
            Source::Serving(_) => store
                .serving_workloads()
                .get(target)
                .map(|serving| workloads.serving(&serving.uid).map(|(_, it)| it).collect()),
            Source::Pod => {
                let workload = store
                    .pods()
                    .get(&target.key)
                    .and_then(|(pod_group, _)| workloads.get(pod_group.status.workload?));
                workload.filter(|it| it.job.is_none() && it.details().serving.is_none()).map(|it| vec![it])
            }
            _ => None,
        };
        found.unwrap_or_default()
    }

    /// Returns whether the Workload, or one that the job stands under, holds quota and is to be dispatched.
    fn needs_original(&self, store: &Store, target: &Target) -> bool {
        let is_dispatched = |it: &WorkloadEntry| it.held().is_some() && store.dispatch_check(it).is_some();
        match target.source {
            Source::Workload => store.workloads().find(&target.key).is_some_and(|(_, it)| is_dispatched(it)),
            Source::MultiKueue(MultiKueue::External(_)) => true,
            // Its quota does not wait for its status to be cleared.
            Source::Job(_) if store.jobs().get(target).is_some_and(|it| it.job.shows_remote_pods) => true,
            _ => self.workloads_for(store, target).into_iter().any(is_dispatched),
        }
    }

    /// Reads an object that is to be copied, or gives a job the size or the status of its copy.
    pub(crate) fn plan_mirror(&self, store: &Store, target: &Target) -> Option<Write> {
        if self.workers.is_empty() || !self.needs_original(store, target) {
            return None;
        }
        let Some(original) = self.originals.get(target) else {
            let exists = !matches!(target.source, Source::MultiKueue(_));
            return exists.then(|| Write::new(Lane::Create, target.clone(), Action::Read));
        };
        if !is_mirrored(store, target) {
            return None;
        }
        let mut workers =
            self.workloads_for(store, target).into_iter().filter_map(|it| assigned_worker(store, it));
        let copy = workers.find_map(|name| self.workers.get(name)?.jobs.get(target)).map(|it| it.value());
        let (job, gates) = (original.value(), &store.settings().gates);
        let size = copy.as_ref().and_then(|copy| reflected_size(&job, copy, gates));
        if let Some(operations) = size.filter(|it| !it.is_empty()) {
            return Some(Write::new(Lane::Decide, target.clone(), Action::Patch(operations)));
        }
        let status = mirrored_status(&target.source.resource(), &job, copy.as_ref())?;
        (original.pruned.as_ref() != Some(&status))
            .then(|| Write::new(Lane::Tidy, target.clone(), Action::Mirror(status)))
    }

    pub(crate) fn set_object(
        &mut self,
        store: &Store,
        part: MultiKueue,
        key: &Key,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        let name = key.text();
        match part {
            MultiKueue::Config => {
                let config = raw.map(RawObject::decode::<MultiKueueConfig>).transpose()?;
                put(&mut self.configs, name.clone(), config.map(|config| config.spec));
            }
            MultiKueue::Cluster => {
                let cluster = raw.map(RawObject::decode::<MultiKueueCluster>).transpose()?;
                let cluster = cluster.filter(|it| it.metadata.deletion_timestamp.is_none());
                let spec = cluster.as_ref().map(|it| it.spec.clone());
                if put(&mut self.clusters, name.clone(), cluster).map(|it| it.spec) == spec {
                    return Ok(());
                }
                self.generation += 1;
                let worker =
                    spec.map(|_| self.workers.remove(name).unwrap_or_else(|| Worker::new(store.settings())));
                put(&mut self.workers, name.clone(), worker);
                self.missed_since.remove(name);
            }
            MultiKueue::External(_) => return Ok(()),
        }
        enqueue_dispatched(store, effects);
        Ok(())
    }

    pub(crate) fn keep_original(
        &mut self,
        store: &Store,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) {
        let is_external = matches!(target.source, Source::MultiKueue(MultiKueue::External(_)));

        if self.workers.is_empty() && self.originals.is_empty() && !is_external {
            return;
        }
        let original = raw.filter(|_| self.needs_original(store, target)).and_then(|it| {
            Some(Original { uid: it.uid.clone(), json: it.value().ok()?.to_string().into(), pruned: None })
        });
        let targets = |all: Vec<&WorkloadEntry>| all.iter().map(|it| it.target()).collect::<Vec<_>>();
        let before = targets(self.workloads_for(store, target));
        put(&mut self.originals, target.clone(), original);
        if is_external {
            [before, targets(self.workloads_for(store, target))]
                .concat()
                .into_iter()
                .for_each(|workload| effects.enqueue(workload));
        }
    }

    /// Enqueues the object's copies on the workers, and those that it may need.
    pub(crate) fn before_plan(
        &mut self,
        store: &Store,
        target: &Target,
        now: Timestamp,
        effects: &mut Effects,
    ) {
        if store.mode() != Mode::Leading || !store.sources().contains(&CLUSTER) {
            return;
        }
        if self.originals.contains_key(target) && !self.needs_original(store, target) {
            self.originals.remove(target);
        }
        let own = store.workloads().find(&target.key).filter(|_| target.source == Source::Workload);
        if let Some(name) = own.and_then(|(_, it)| it.status.cluster_name.clone())
            && !self.workers.contains_key(&name)
        {
            self.missed_since.entry(name).or_insert(now);
        }
        if self.workers.is_empty() {
            return;
        }
        let workloads_for =
            own.map_or_else(|| self.workloads_for(store, target), |(_, workload)| vec![workload]);
        let statuses: Vec<_> = workloads_for.into_iter().map(|workload| workload.status.clone()).collect();
        for (name, worker) in &mut self.workers {
            let is_named = statuses.iter().any(|it| {
                it.cluster_name.as_ref() == Some(name) || it.nominated_cluster_names.contains(name)
            });
            worker.follow_original(target, is_named, !statuses.is_empty());
        }
        if target.source == Source::Workload {
            self.choose_worker(store, &target.key, now, effects);
        }
    }
}

/// Returns whether the job's status is that of its copy. A serving workload's own controller would overwrite it.
pub(super) fn is_mirrored(store: &Store, target: &Target) -> bool {
    match target.source {
        Source::Job(_) => {
            store.jobs().get(target).is_some_and(|it| it.job.delegation == Delegation::Delegated)
        }
        source => !matches!(source, Source::Serving(_) | Source::Workload),
    }
}

/// A worker, a config or a check has changed.
pub(super) fn enqueue_dispatched(store: &Store, effects: &mut Effects) {
    let checks = store.checks().keys().filter(|name| store.dispatcher(name).is_some());
    let mut targets: Vec<_> = checks.map(|name| Source::AdmissionCheck.named(name)).collect();
    let queues = store.cluster_queues().iter().filter(|(_, queue)| store.dispatcher_of(queue).is_some());
    for (name, _) in queues {
        targets.push(Source::ClusterQueue.named(name));
        targets.extend(store.workloads().holding_in(name).map(|(_, workload)| workload.target()));
    }
    targets.into_iter().for_each(|target| effects.enqueue(target));
}
