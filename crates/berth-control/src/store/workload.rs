//! One Workload, without its pod templates.

use std::sync::Arc;

use berth_api::annotations::JOB_DIGEST;
use berth_api::config::Settings;
use berth_api::frameworks::Framework;
use berth_api::gates::Gate;
use berth_api::meta::OwnerReference;
use berth_api::resource::Key;
use berth_api::v1beta2::{Admission, PodSetAssignment, PriorityClassRef, Workload, WorkloadStatus};
use berth_api::{SmolStr, Time, keys};
use berth_engine::{Seconds, Usage};
use berth_jobs::{Fingerprint, JobDigest, PodSetInfo};

use super::demand::{PodSetShape, to_amount};
use super::details::Details;
use super::variants::VariantLink;
use crate::base::conditions::{Conditions, FINISHED, QUOTA_RESERVED};
use crate::base::{Sent, Source, Target};

#[derive(Clone, Debug)]
pub(crate) struct WorkloadEntry {
    pub(crate) key: Key,
    pub(crate) uid: SmolStr,
    pub(crate) generation: i64,
    pub(crate) created: Time,
    pub(crate) deleting: bool,
    /// Holds the place of Berth's finalizer among its finalizers.
    pub(crate) finalizer: Option<usize>,
    pub(crate) has_owners: bool,
    pub(crate) has_labels: bool,
    pub(crate) has_annotations: bool,
    /// It had a job, which was deleted without its dependents.
    pub(crate) is_orphan: bool,
    pub(crate) controller_uid: Option<SmolStr>,
    /// This is its controller, if that is of a kind that Berth queues.
    pub(crate) job: Option<Target>,
    /// This is its controller, if that is of a kind that a description may come or go for.
    pub(crate) custom_owner: Option<Box<OwnerReference>>,
    pub(crate) gated_by: SmolStr,
    /// It is empty if none was recorded.
    pub(crate) submitter: SmolStr,
    pub(crate) local_queue: Key,
    pub(crate) priority: i32,
    pub(crate) priority_class: Option<Box<PriorityClassRef>>,
    pub(crate) active: bool,
    pub(crate) max_seconds: Option<i32>,
    pub(crate) shapes: Arc<Vec<PodSetShape>>,
    pub(crate) pod_sets: Box<[PodSetEntry]>,
    /// Holds the digest of its job, as this version of Berth has noted it.
    pub(crate) job_digest: Option<JobDigest>,
    pub(crate) status: Arc<WorkloadStatus>,
    /// Says why its spec could not be read.
    pub(crate) fault: Option<SmolStr>,
    pub(super) details: Option<Box<Details>>,
    /// A later slice, or for a variant its parent, holds its quota now.
    pub(crate) superseded: bool,
    /// Says whether a reservation is under way, or a lowering of its counts to `sent_counts`.
    pub(crate) sent: Sent,
    pub(crate) sent_counts: Box<[i32]>,
    pub(crate) marks: Marks,
}

#[derive(Clone, Debug)]
pub(crate) struct PodSetEntry {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) info: PodSetInfo,
}

/// What was learnt about it from other objects. It carries over to its next version.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Marks {
    /// Its job was seen to be deleted, or a live read did not find it.
    pub(crate) job_gone: bool,
    /// The value of its WorkloadPriorityClass has changed.
    pub(crate) repriced: bool,
    /// Its job is being deleted, and made no pod after this resource version.
    pub(crate) last_pod_version: Option<u64>,
    /// The second until which it was seen to run.
    pub(super) ran_until: Option<i64>,
}

/// Returns the job that `owner` names for that Workload, if its kind is followed.
pub(super) fn job_named(owner: &OwnerReference, workload: &Key, sources: &[Source]) -> Option<Target> {
    let of_kind = |source: &&Source| {
        matches!(source, Source::Job(_)) && source.resource().is(&owner.api_version, &owner.kind)
    };
    Some(sources.iter().find(of_kind)?.at(&workload.sibling(&owner.name)))
}

impl WorkloadEntry {
    pub(crate) fn new(
        key: Key,
        uid: SmolStr,
        workload: Workload,
        sources: &[Source],
        settings: &Settings,
    ) -> Self {
        let Workload { metadata, spec, status } = workload;
        let controller = metadata.controller();
        let job = controller.and_then(|owner| job_named(owner, &key, sources));
        let is_custom =
            |owner: &&OwnerReference| !Framework::ALL.iter().any(|it| it.is(&owner.api_version, &owner.kind));
        let details = Details::read(&key, &metadata, &spec, &status, job.is_some(), sources, settings);
        // A variant waits on its parent's gates.
        let is_variant =
            details.as_ref().is_some_and(|it| matches!(it.variant_link, Some(VariantLink::Variant { .. })));
        let gated_by = metadata
            .annotations
            .get(keys::ADMISSION_GATED_BY)
            .filter(|_| settings.gates.enabled(Gate::AdmissionGatedBy) && !is_variant);
        let places = settings.gates.enabled(Gate::TopologyAwareScheduling);
        let pod_sets = spec.pod_sets.iter().map(|pod_set| PodSetEntry {
            fingerprint: Fingerprint::new(pod_set.count, pod_set.min_count, &pod_set.template)
                .with_topology(pod_set.topology_request.as_ref().filter(|_| places)),
            info: PodSetInfo::new(pod_set.count, &pod_set.template),
        });
        let pod_sets: Box<[_]> = pod_sets.collect();
        let note = metadata.annotations.get(JOB_DIGEST);
        Self {
            uid,
            generation: metadata.generation,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizer: metadata.finalizers.iter().position(|name| name == keys::IN_USE_FINALIZER),
            has_owners: !metadata.owner_references.is_empty(),
            has_labels: !metadata.labels.is_empty(),
            has_annotations: !metadata.annotations.is_empty(),
            is_orphan: metadata.owner_references.is_empty()
                && metadata.labels.get(keys::JOB_UID_LABEL).is_some_and(|uid| !uid.is_empty())
                && settings.gates.enabled(Gate::FinishOrphanedWorkloads),
            controller_uid: controller.map(|owner| owner.uid.clone()),
            details,
            job,
            custom_owner: controller.filter(is_custom).cloned().map(Box::new),
            gated_by: gated_by.cloned().unwrap_or_default(),
            submitter: metadata
                .annotations
                .get(berth_api::annotations::SUBMITTER)
                .cloned()
                .unwrap_or_default(),
            local_queue: key.sibling(&spec.queue_name),
            priority: spec.priority.unwrap_or_default(),
            active: spec.active,
            max_seconds: spec.maximum_execution_time_seconds,
            shapes: Arc::new(spec.pod_sets.iter().map(PodSetShape::new).collect()),
            job_digest: note
                .and_then(|note| JobDigest::noted(note, pod_sets.iter().map(|it| it.fingerprint))),
            pod_sets,
            priority_class: spec.priority_class_ref.map(Box::new),
            status: Arc::new(status),
            fault: None,
            superseded: false,
            sent: Sent::Nothing,
            sent_counts: Box::default(),
            marks: Marks::default(),
            key,
        }
    }

    pub(crate) fn target(&self) -> Target {
        Source::Workload.at(&self.key)
    }

    /// Returns the name by which its pods know it.
    pub(crate) fn known_as(&self) -> Key {
        self.details().chain.as_ref().map_or_else(|| self.key.clone(), |first| self.key.sibling(first))
    }

    /// Names it for the owner of another Workload, who is not to learn the names in other namespaces.
    pub(crate) fn named_for(&self, reader: &Self) -> String {
        let is_own = self.key.namespace() == reader.key.namespace();
        format!("{} (UID: {})", if is_own { self.key.text() } else { "of another namespace" }, self.uid)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.status.holds(FINISHED)
    }

    /// Returns the Workload's admission, for as long as that counts against quota.
    ///
    /// A deactivated job's pods run until it is stopped, so its quota is held until then. Without
    /// a job that we stop, nothing would release it, so deactivation does.
    pub(crate) fn held(&self) -> Option<&Admission> {
        let has_job = self.job.is_some() || self.is_orphan;
        let counts = self.active || has_job || self.details().stands_for_pods() || self.is_variant();
        self.reservation().filter(|_| counts && !self.superseded)
    }

    pub(super) fn reservation(&self) -> Option<&Admission> {
        self.status.admission.as_deref().filter(|_| self.status.holds(QUOTA_RESERVED) && !self.is_finished())
    }

    /// Returns whether one may take over the other's quota. No Workload may take that of another job or namespace.
    pub(crate) fn is_sibling_of(&self, other: &Self) -> bool {
        match self.controller_uid {
            Some(_) => self.controller_uid == other.controller_uid,
            None => {
                self.is_ownerless() && other.is_ownerless() && self.key.namespace() == other.key.namespace()
            }
        }
    }

    /// Returns whether it has no owner, and has lost none.
    pub(crate) fn is_ownerless(&self) -> bool {
        !self.has_owners && !self.is_orphan
    }

    /// Returns the pods of a pod set that still need quota.
    pub(crate) fn needed_pods(&self, shape: &PodSetShape, reclaims: bool) -> i32 {
        let reclaimed =
            self.status.reclaimable_pods.iter().find(|entry| reclaims && entry.name == shape.name);
        let noted = self.details().needed_pods.as_ref().and_then(|it| it.get(&shape.name));
        let least = noted.filter(|_| self.status.admission.is_some()).map_or(0, |it| shape.count.min(*it));
        shape.count.saturating_sub(reclaimed.map_or(0, |entry| entry.count.max(0))).max(least).max(0)
    }

    /// Returns for how many pods of that pod set its admission pays.
    pub(crate) fn granted_pods(&self, pod_set: &str, reclaims: bool) -> i32 {
        let mut assignments = self.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        let shape = self.shapes.iter().find(|it| it.name == pod_set);
        let needed = shape.map_or(0, |shape| self.needed_pods(shape, reclaims));
        assignments.find(|it| it.name == pod_set).map_or(0, |it| it.count.unwrap_or(needed).min(needed))
    }

    /// Returns what `admission` charges, less the share of pods that are no longer needed.
    pub(crate) fn usage(&self, admission: &Admission, reclaims: bool) -> Vec<Usage> {
        admission
            .pod_set_assignments
            .iter()
            .flat_map(|assignment| self.usage_of(assignment, reclaims))
            .collect()
    }

    pub(crate) fn usage_of(&self, assignment: &PodSetAssignment, reclaims: bool) -> Vec<Usage> {
        let shape = self.shapes.iter().find(|shape| shape.name == assignment.name);
        let mut usage = Vec::new();
        let granted = assignment.count.or(shape.map(|shape| shape.count)).unwrap_or_default();
        let needed = shape.map_or(granted, |shape| self.needed_pods(shape, reclaims));
        for (resource, quantity) in &assignment.resource_usage {
            let Some(flavor) = assignment.flavors.get(resource) else { continue };
            let whole = to_amount(resource, *quantity);
            let amount = if needed < granted && granted > 0 {
                whole / i128::from(granted) * i128::from(needed)
            } else {
                whole
            };
            usage.push(Usage { flavor: flavor.clone(), resource: resource.clone(), amount });
        }
        usage
    }

    /// Returns when the condition became true.
    pub(crate) fn since(&self, kind: &str) -> Option<Seconds> {
        self.status.affirmed(kind).map(|it| Seconds(it.last_transition_time.0.as_second()))
    }

    /// Returns how long its pods may take to stop.
    pub(crate) fn grace_seconds(&self) -> i64 {
        let pods = self.shapes.iter().filter_map(|shape| shape.pod.as_ref().ok());
        pods.map(|pod| pod.grace_seconds.into()).max().unwrap_or(0)
    }

    pub(crate) fn has_timed_out(&self) -> bool {
        super::job_state::has_timed_out(self.active, &self.status)
    }
}

pub(crate) const MARKER: &str = "berth-takeover-marker";

pub(crate) fn is_marker(workload: &Key, settings: &Settings) -> bool {
    workload.name() == MARKER && workload.namespace() == settings.namespace
}

/// Like [`job_of`], but a group of pods goes by its StatefulSet or the like, as its user knows it.
pub(crate) fn job_or_group_of(workload: &WorkloadEntry) -> (SmolStr, &str) {
    let details = workload.details();
    let parent = details.owners.iter().find(|it| details.is_group && it.kind != "Pod");
    parent.map_or_else(|| job_of(workload), |it| (it.kind.clone(), it.name.as_str()))
}

pub(crate) fn job_of(workload: &WorkloadEntry) -> (SmolStr, &str) {
    match (&workload.job, workload.details().owners.as_slice()) {
        (Some(job), _) => (job.source.resource().kind, job.key.name()),
        (None, [owner]) if !workload.is_variant() && !workload.details().is_group => {
            (owner.kind.clone(), &owner.name)
        }
        _ => (SmolStr::new_static("Workload"), workload.key.name()),
    }
}
