//! This cluster's side: which objects are dispatched, and whose turn a change to them makes it.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::keys::MULTIKUEUE_CONTROLLER;
use berth_api::resource::Key;
use berth_api::v1beta2::{AdmissionCheck, AdmissionCheckState, MultiKueueCluster, MultiKueueConfig};
use berth_jobs::copies::{Delegation, mirrored_status};
use jiff::Timestamp;

use super::worker::Worker;
use super::{CLUSTER, MultiKueue, Original};
use crate::agenda::Lane;
use crate::control::{Control, Mode};
use crate::index::{CrewId, Index, QueueEntry, WorkloadEntry};
use crate::ingest::{Arrival, put};
use crate::reconcile::{Action, Cluster, Write};
use crate::source::{Source, Target};

impl Index {
    pub(crate) fn dispatcher(&self, name: &str) -> Option<&AdmissionCheck> {
        self.checks.get(name).filter(|check| check.spec.controller_name == MULTIKUEUE_CONTROLLER)
    }

    pub(super) fn dispatcher_of(&self, queue: &QueueEntry) -> Option<&AdmissionCheck> {
        queue.check_rules().find_map(|rule| self.dispatcher(&rule.name))
    }

    pub(crate) fn dispatch_check<'a>(&self, workload: &'a WorkloadEntry) -> Option<&'a AdmissionCheckState> {
        workload.status.admission_checks.iter().find(|check| self.dispatcher(&check.name).is_some())
    }

    /// The objects that a worker needs to run the Workload.
    pub(crate) fn subjects(&self, workload: &WorkloadEntry) -> Vec<Target> {
        let server = workload.details().server.as_ref().map(|(server, _)| server);
        if let Some(owner) = workload.job.as_ref().or(server) {
            return vec![owner.clone()];
        }
        if let Some(owner) = &workload.custom_owner {
            let mut kinds = self.fleet.external.iter();
            let source = kinds.find(|source| source.resource().is(&owner.api_version, &owner.kind));
            return source.map(|source| source.at(&workload.key.sibling(&owner.name))).into_iter().collect();
        }
        let crews = self.pods.suitors(workload).into_iter().filter(|id| !matches!(id, CrewId::Chain(_)));
        let pods = crews.filter_map(|id| self.pods.crew(&id)).flat_map(|crew| crew.pods.keys());
        pods.map(|key| Source::Pod.at(key)).collect()
    }

    /// The inverse of [`Self::subjects`].
    pub(super) fn sponsors<'a>(&'a self, target: &Target) -> Vec<&'a WorkloadEntry> {
        let workloads = &self.workloads;
        let controlled = |uid| workloads.controlled_by(uid).map(|(_, it)| it).collect();
        let found = match target.source {
            Source::Job(_) => self.jobs.get(target).map(|job| controlled(&job.uid)),
            Source::MultiKueue(_) => self.fleet.originals.get(target).map(|job| controlled(&job.uid)),
            Source::Server(_) => self
                .servers
                .get(target)
                .map(|server| workloads.serving(&server.uid).map(|(_, it)| it).collect()),
            Source::Pod => {
                let workload =
                    self.pods.get(&target.key).and_then(|(crew, _)| workloads.get(crew.report.workload?));
                workload.filter(|it| it.job.is_none() && it.details().server.is_none()).map(|it| vec![it])
            }
            _ => None,
        };
        found.unwrap_or_default()
    }

    /// The Workload itself, or those that the job stands under, if they hold quota and are to be dispatched.
    fn needs_original(&self, target: &Target) -> bool {
        let is_dispatched = |it: &WorkloadEntry| it.held().is_some() && self.dispatch_check(it).is_some();
        match target.source {
            Source::Workload => self.workloads.find(&target.key).is_some_and(|(_, it)| is_dispatched(it)),
            Source::MultiKueue(MultiKueue::External(_)) => true,
            // Its quota does not wait for its status to be cleared.
            Source::Job(_) if self.jobs.get(target).is_some_and(|it| it.job.shows_remote_pods) => true,
            _ => self.sponsors(target).into_iter().any(is_dispatched),
        }
    }

    /// Whether the job's status is that of its copy. A server's own controller would overwrite it.
    pub(super) fn is_mirrored(&self, target: &Target) -> bool {
        match target.source {
            Source::Job(_) => {
                self.jobs.get(target).is_some_and(|it| it.job.delegation == Delegation::Delegated)
            }
            source => !matches!(source, Source::Server(_) | Source::Workload),
        }
    }
}

impl Cluster<'_> {
    /// Reads an object that is to be copied, or gives a job the status of its copy.
    pub(crate) fn plan_mirror(&self, target: &Target) -> Option<Write> {
        let index = self.index;
        if index.fleet.workers.is_empty() || !index.needs_original(target) {
            return None;
        }
        let Some(original) = index.fleet.originals.get(target) else {
            let exists = !matches!(target.source, Source::MultiKueue(_));
            return exists.then(|| Write::new(Lane::Create, target.clone(), Action::Read));
        };
        if !index.is_mirrored(target) {
            return None;
        }
        let mut workers = index.sponsors(target).into_iter().filter_map(|it| self.home(it));
        let copy =
            workers.find_map(|name| index.fleet.workers.get(name)?.jobs.get(target)).map(|it| it.value());
        let status = mirrored_status(&target.source.resource(), &original.value(), copy.as_ref())?;
        (original.pruned.as_ref() != Some(&status))
            .then(|| Write::new(Lane::Tidy, target.clone(), Action::Mirror(status)))
    }
}

impl Control {
    pub(crate) fn set_fleet_object(
        &mut self,
        part: MultiKueue,
        key: &Key,
        arrival: Option<&Arrival>,
    ) -> Result<(), FieldError> {
        let (fleet, name) = (&mut self.index.fleet, key.text());
        match part {
            MultiKueue::Config => {
                let config = arrival.map(Arrival::decode::<MultiKueueConfig>).transpose()?;
                put(&mut fleet.configs, name.clone(), config.map(|config| config.spec));
            }
            MultiKueue::Cluster => {
                let cluster = arrival.map(Arrival::decode::<MultiKueueCluster>).transpose()?;
                let cluster = cluster.filter(|it| it.metadata.deletion_timestamp.is_none());
                let spec = cluster.as_ref().map(|it| it.spec.clone());
                if put(&mut fleet.clusters, name.clone(), cluster).map(|it| it.spec) == spec {
                    return Ok(());
                }
                fleet.edition += 1;
                let worker =
                    spec.map(|_| fleet.workers.remove(name).unwrap_or_else(|| Worker::new(&self.settings)));
                put(&mut fleet.workers, name.clone(), worker);
                fleet.missed_since.remove(name);
            }
            MultiKueue::External(_) => return Ok(()),
        }
        self.review_fleet();
        Ok(())
    }

    /// The object has been stored, or has gone.
    pub(crate) fn follow_for_dispatch(&mut self, target: &Target, arrival: Option<&Arrival>) {
        let (index, name) = (&self.index, target.key.text());
        let publish = |name: &SmolStr| {
            let dispatching = &mut self.view.write().dispatching;
            match index.cluster_queues.get(name).and_then(|queue| index.dispatcher_of(queue)) {
                Some(_) if self.sources.contains(&CLUSTER) => dispatching.insert(name.clone()),
                _ => dispatching.remove(name),
            };
        };
        match target.source {
            Source::ClusterQueue => publish(name),
            Source::AdmissionCheck => index.cluster_queues.keys().for_each(publish),
            Source::LocalQueue => {
                let queue = index.local_queues.get(&target.key).map(|it| it.spec.cluster_queue.clone());
                put(&mut self.view.write().routes, target.key.clone(), queue);
            }
            _ => self.keep_original(target, arrival),
        }
        if target.source == Source::AdmissionCheck {
            self.review_fleet();
        }
    }

    pub(crate) fn keep_original(&mut self, target: &Target, arrival: Option<&Arrival>) {
        let is_external = matches!(target.source, Source::MultiKueue(MultiKueue::External(_)));
        let index = &mut self.index;
        if index.fleet.workers.is_empty() && index.fleet.originals.is_empty() && !is_external {
            return;
        }
        let original = arrival.filter(|_| index.needs_original(target)).and_then(|it| {
            Some(Original { uid: it.uid.clone(), json: it.value().ok()?.to_string().into(), pruned: None })
        });
        let sponsors =
            |index: &Index| index.sponsors(target).iter().map(|it| it.target()).collect::<Vec<_>>();
        let before = sponsors(index);
        put(&mut index.fleet.originals, target.clone(), original);
        if is_external {
            [before, sponsors(index)].concat().into_iter().for_each(|workload| self.touch(workload));
        }
    }

    /// A worker, a config or a check has changed.
    pub(super) fn review_fleet(&mut self) {
        let index = &self.index;
        let checks = index.checks.keys().filter(|name| index.dispatcher(name).is_some());
        let mut targets: Vec<_> = checks.map(|name| Source::AdmissionCheck.named(name)).collect();
        let queues = index.cluster_queues.iter().filter(|(_, queue)| index.dispatcher_of(queue).is_some());
        for (name, _) in queues {
            targets.push(Source::ClusterQueue.named(name));
            targets.extend(index.workloads.holding_in(name).map(|(_, workload)| workload.target()));
        }
        targets.into_iter().for_each(|target| self.touch(target));
    }

    /// Part of each look: marks the object's copies, and those that it may need.
    pub(crate) fn review_dispatch(&mut self, target: &Target, now: Timestamp) {
        if self.mode != Mode::Leading || !self.sources.contains(&CLUSTER) {
            return;
        }
        if self.index.fleet.originals.contains_key(target) && !self.index.needs_original(target) {
            self.index.fleet.originals.remove(target);
        }
        let own = self.index.workloads.find(&target.key).filter(|_| target.source == Source::Workload);
        if let Some(name) = own.and_then(|(_, it)| it.status.cluster_name.clone())
            && !self.index.fleet.workers.contains_key(&name)
        {
            self.index.fleet.missed_since.entry(name).or_insert(now);
        }
        if self.index.fleet.workers.is_empty() {
            return;
        }
        let sponsors = own.map_or_else(|| self.index.sponsors(target), |(_, workload)| vec![workload]);
        let statuses: Vec<_> = sponsors.into_iter().map(|workload| workload.status.clone()).collect();
        for (name, worker) in &mut self.index.fleet.workers {
            let is_named = statuses.iter().any(|it| {
                it.cluster_name.as_ref() == Some(name) || it.nominated_cluster_names.contains(name)
            });
            worker.follow_original(target, is_named, !statuses.is_empty());
        }
        if target.source == Source::Workload {
            self.choose_worker(&target.key, now);
        }
    }
}
