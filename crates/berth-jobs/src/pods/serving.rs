//! Deployments, StatefulSets and LeaderWorkerSets. They never finish, and are queued through their pods.

use std::borrow::Cow;

use berth_api::annotations::JobAnnotations;
use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::meta::ObjectMeta;
use berth_api::resource::Resource;
use berth_api::v1beta2::{DEFAULT_POD_SET_NAME, Workload};
use berth_api::{KueueVersion, SmolStr, keys};
use serde_json::Value;

use super::size::Size;
use super::{annotation, set_annotation, set_label};
use crate::draft::{base_workload, pod_set, workload_name};
use crate::fingerprint::Fingerprint;
use crate::job::{gated_by, label};
use crate::job_pod_set::JobPodSet;
use crate::json;

const LWS_PREFIX: &str = "leaderworkerset.sigs.k8s.io";
const LWS_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const LWS_GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const LWS_WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const LWS_LEADER_NAME: &str = "leaderworkerset.sigs.k8s.io/leader-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

pub(super) const TEMPLATE: &str = "/spec/template";
pub(super) const LEADER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/leaderTemplate";
pub(super) const WORKER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/workerTemplate";
pub(super) const GROUP_SIZE: &str = "/spec/leaderWorkerTemplate/size";
pub(super) const REPLICAS: &str = "/spec/replicas";
pub(super) const MAX_GROUPS: i32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ServingKind {
    /// Each of its pods has a Workload of its own.
    Deployment,
    StatefulSet,
    LeaderWorkerSet,
}

impl ServingKind {
    const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::LeaderWorkerSet];

    pub fn named(framework: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.framework() == framework)
    }

    pub fn enabled(settings: &Settings) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kind| settings.integrations.enables(kind.framework()))
    }

    /// Returns the kind's name in the Configuration.
    pub fn framework(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::StatefulSet => "statefulset",
            Self::LeaderWorkerSet => "leaderworkerset.x-k8s.io/leaderworkerset",
        }
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Deployment => Resource::of("apps/v1", "Deployment", "deployments"),
            Self::StatefulSet => Resource::of("apps/v1", "StatefulSet", "statefulsets"),
            Self::LeaderWorkerSet => {
                Resource::of("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
            }
        }
    }

    /// Returns the pod sets of one of the object's groups.
    pub(super) fn job_pod_sets(self, object: &Value) -> Result<Vec<JobPodSet<'_>>, FieldError> {
        let job_pod_set = |name: &str, pointer: &str, count, index_label: Option<&str>| {
            let template = object.pointer(pointer).unwrap_or(&Value::Null);
            let mut job_pod_set = JobPodSet::new(name, pointer, Cow::Borrowed(template), count);
            job_pod_set.ranks.index_label = index_label.map(SmolStr::from);
            job_pod_set
        };
        if self != Self::LeaderWorkerSet {
            return Ok(vec![job_pod_set(
                &DEFAULT_POD_SET_NAME,
                TEMPLATE,
                count(object, REPLICAS)?,
                Some(POD_INDEX),
            )]);
        }
        let size = count(object, GROUP_SIZE)?.max(1);
        Ok(match object.pointer(LEADER_TEMPLATE).is_some_and(|template| !template.is_null()) {
            true => vec![
                job_pod_set("leader", LEADER_TEMPLATE, 1, None),
                job_pod_set("worker", WORKER_TEMPLATE, size - 1, Some(LWS_WORKER_INDEX)),
            ],
            false => vec![job_pod_set(&DEFAULT_POD_SET_NAME, WORKER_TEMPLATE, size, Some(LWS_WORKER_INDEX))],
        })
    }

    /// Returns the name of the kind for which the pods of this object are gated.
    pub(super) fn gated_for(self, object: &Value) -> Option<&str> {
        let template = if self == Self::LeaderWorkerSet { WORKER_TEMPLATE } else { TEMPLATE };
        object.pointer(template)?["metadata"]["annotations"][keys::POD_SUSPENDING_PARENT].as_str()
    }
}

pub(super) fn count(object: &Value, pointer: &str) -> Result<i32, FieldError> {
    Ok(json::read::<Option<i32>>(object, pointer)?.unwrap_or(1).max(0))
}

/// A StatefulSet or LeaderWorkerSet whose pods are gated. Each of its groups of pods has one Workload.
#[derive(Clone, Debug)]
pub struct ServingWorkload {
    pub kind: ServingKind,
    /// This field and the next two are empty if the object does not set them.
    pub queue: SmolStr,
    pub priority_class: SmolStr,
    pub gated_by: SmolStr,
    pub annotations: JobAnnotations,
    pub deleting: bool,
    /// A MultiKueue copy, whose Workloads are copied too.
    pub is_copy: bool,
    pub groups: i32,
    /// The number of groups including all that a surge may add.
    pub max_groups: i32,
    /// The count of each pod set of one group.
    pub counts: Box<[i32]>,
    /// The fingerprint of each pod set of one group.
    pub pod_sets: Box<[Fingerprint]>,
    /// The size of one pod, by the name of its pod set.
    sizes: Box<[(SmolStr, Size)]>,
    /// The number of a StatefulSet's first pod.
    first_ordinal: i32,
    name: SmolStr,
    /// The UID in its Workloads' names.
    origin: SmolStr,
}

impl ServingWorkload {
    /// Returns `None` unless the object's own webhook has marked its pods to be gated.
    pub fn read(kind: ServingKind, object: &Value, settings: &Settings) -> Result<Option<Self>, FieldError> {
        if kind.gated_for(object) != Some(kind.framework()) {
            return Ok(None);
        }
        let (metadata, job_pod_sets) = (json::metadata(object)?, kind.job_pod_sets(object)?);
        let is_copy = metadata.labels.contains_key(keys::MULTIKUEUE_ORIGIN_LABEL);
        let origin = metadata.annotations.get(keys::MULTIKUEUE_ORIGIN_UID).filter(|_| is_copy);
        let (groups, max_groups) =
            if kind == ServingKind::LeaderWorkerSet { groups(object)? } else { (1, 1) };
        Ok(Some(Self {
            kind,
            queue: label(&metadata, keys::QUEUE_LABEL),
            priority_class: label(&metadata, keys::PRIORITY_CLASS_LABEL),
            gated_by: gated_by(&metadata, &settings.gates),
            annotations: JobAnnotations::of(&metadata.annotations),
            deleting: metadata.deletion_timestamp.is_some(),
            is_copy,
            groups,
            max_groups,
            counts: job_pod_sets.iter().map(|job_pod_set| job_pod_set.count).collect(),
            pod_sets: job_pod_sets
                .iter()
                .map(|job_pod_set| job_pod_set.fingerprint(&settings.gates))
                .collect(),
            sizes: job_pod_sets
                .iter()
                .map(|job_pod_set| (job_pod_set.place.name.clone(), Size::read(&job_pod_set.template)))
                .collect(),
            first_ordinal: json::read(object, "/spec/ordinals/start")?,
            name: metadata.name.clone(),
            origin: origin.unwrap_or(&metadata.uid).clone(),
        }))
    }

    /// Returns true for a StatefulSet that is scaled to zero.
    pub fn is_empty(&self) -> bool {
        self.counts.iter().all(|count| *count == 0)
    }

    /// Returns what the template requests for one pod of that role.
    pub fn size(&self, role: &str) -> Option<&Size> {
        self.sizes.iter().find(|(name, _)| name == role).map(|(_, size)| size)
    }

    pub fn workload_name(&self, group_index: i32, gates: &Gates) -> SmolStr {
        let name = match self.kind {
            ServingKind::LeaderWorkerSet => format!("{}-{group_index}", self.name),
            _ => self.name.to_string(),
        };
        workload_name(&self.kind.resource(), &name, &self.origin, "", gates)
    }

    /// Returns the other name under which Kueue 0.19 looks for a StatefulSet's Workload.
    pub fn workload_name_without_uid(&self, gates: &Gates) -> Option<SmolStr> {
        (self.kind == ServingKind::StatefulSet && gates.version() < KueueVersion::V0_20)
            .then(|| workload_name(&self.kind.resource(), &self.name, "", "", gates))
    }

    /// Turns the common draft into that of one group.
    pub fn specialize(&self, draft: &mut Workload, group_index: i32, gates: &Gates) {
        draft.metadata.name = self.workload_name(group_index, gates);
        if self.kind == ServingKind::LeaderWorkerSet {
            draft
                .metadata
                .annotations
                .insert(keys::COMPONENT_WORKLOAD_INDEX.into(), group_index.to_string().into());
        }
    }

    /// Gives `pod` the labels and annotations of a member of the group with that Workload.
    pub(super) fn mark_as_member(
        &self,
        pod: &mut Value,
        serving_pod: &ServingPod,
        workload: &str,
        gates: &Gates,
    ) {
        set_label(pod, "", keys::MANAGED_LABEL, "true");
        let labels = [(keys::QUEUE_LABEL, &self.queue), (keys::PRIORITY_CLASS_LABEL, &self.priority_class)];
        labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .for_each(|(key, value)| set_label(pod, "", key, value));
        let identify =
            if gates.enabled(Gate::WorkloadIdentifierAnnotations) { set_annotation } else { set_label };
        [keys::POD_GROUP_NAME, keys::PREBUILT_WORKLOAD]
            .into_iter()
            .for_each(|key| identify(pod, "", key, workload));

        let role = match (self.counts.len(), serving_pod.is_worker) {
            (1, _) => &DEFAULT_POD_SET_NAME,
            (_, true) => "worker",
            (_, false) => "leader",
        };
        set_annotation(pod, "", keys::ROLE_HASH, role);
        set_annotation(
            pod,
            "",
            keys::POD_GROUP_TOTAL_COUNT,
            &self.counts.iter().sum::<i32>().max(1).to_string(),
        );
        if self.kind == ServingKind::StatefulSet {
            set_annotation(pod, "", keys::POD_GROUP_FAST_ADMISSION, "true");
            set_annotation(pod, "", keys::POD_GROUP_SERVING, "true");
            set_annotation(pod, "", keys::POD_GROUP_POD_INDEX_SOURCE, POD_INDEX);
            if self.first_ordinal > 0 {
                set_annotation(pod, "", keys::POD_INDEX_OFFSET, &self.first_ordinal.to_string());
            }
        }
    }
}

/// Returns how many groups a LeaderWorkerSet is known to have, and the most that it can have while it surges.
///
/// Its status counts leader pods, so it falls for a moment whenever one is replaced. It counts a surge group as updated
/// from the start. So the status shows that a surge has begun, but only the group's pods show that it is over.
fn groups(object: &Value) -> Result<(i32, i32), FieldError> {
    let wanted = count(object, REPLICAS)?.min(MAX_GROUPS);
    let given = &object["spec"]["rolloutStrategy"]["rollingUpdateConfiguration"]["maxSurge"];
    let percent = || given.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
    let share = |percent: u64| percent.saturating_mul(wanted.unsigned_abs().into()).div_ceil(100);
    let surge = given.as_u64().or_else(|| percent().map(share)).unwrap_or(0);
    let most = (wanted + i32::try_from(surge).unwrap_or(i32::MAX).min(wanted)).min(MAX_GROUPS);

    let present: i32 = json::read(object, "/status/replicas")?;
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let rolls = json::read::<i32>(object, "/status/updatedReplicas")? < present
        || conditions.any(|it| it["type"] == "UpdateInProgress" && it["status"] == "True");
    Ok((if rolls { present.clamp(wanted, most) } else { wanted }, most))
}

/// Builds what the Workloads of all the object's groups have in common.
pub fn draft_for_serving(
    kind: ServingKind,
    object: &Value,
    settings: &Settings,
) -> Result<Workload, FieldError> {
    let (resource, metadata) = (kind.resource(), json::metadata(object)?);
    let mut workload = base_workload(&resource, &metadata, settings);
    workload.spec.maximum_execution_time_seconds = None;
    for owner in &mut workload.metadata.owner_references {
        (owner.controller, owner.block_owner_deletion) = (None, None);
    }
    workload.metadata.annotations.extend([
        (keys::IS_GROUP_WORKLOAD.into(), "true".into()),
        (keys::JOB_OWNER_GVK.into(), format!("{}, Kind={}", resource.api_version, resource.kind).into()),
        (keys::JOB_OWNER_NAME.into(), metadata.name.clone()),
    ]);
    if kind == ServingKind::StatefulSet {
        workload.metadata.labels.retain(|key, _| key == keys::JOB_UID_LABEL);
    }
    for job_pod_set in &kind.job_pod_sets(object)? {
        let mut pod_set = pod_set(job_pod_set, &[], &settings.gates)?;
        if kind == ServingKind::StatefulSet {
            crate::draft::drop_metadata(&mut pod_set.template, &settings.gates);
        }
        // With these, the pods of a ProvisioningRequest would be taken for the LeaderWorkerSet's own.
        for map in ["/metadata/labels", "/metadata/annotations"] {
            if let Some(entries) = pod_set.template.pointer_mut(map).and_then(Value::as_object_mut) {
                entries.retain(|key, _| !key.starts_with(LWS_PREFIX) || key == LWS_NAME);
            }
        }
        workload.spec.pod_sets.push(pod_set);
    }
    Ok(workload)
}

/// The owner and group of a pod of a StatefulSet or LeaderWorkerSet.
#[derive(Clone, Debug)]
pub(super) struct ServingPod {
    pub(super) kind: ServingKind,
    pub(super) owner: SmolStr,
    /// A LeaderWorkerSet's pods have only its name.
    pub(super) owner_uid: Option<SmolStr>,
    pub(super) group_index: i32,
    is_worker: bool,
}

impl ServingPod {
    pub(super) fn read(pod: &ObjectMeta, settings: &Settings) -> Option<Self> {
        let kind = ServingKind::named(annotation(pod, keys::POD_SUSPENDING_PARENT))
            .filter(|kind| settings.integrations.enables(kind.framework()))?;
        let (owner, owner_uid, group_index) = match kind {
            ServingKind::Deployment => return None,
            ServingKind::StatefulSet => {
                let owner =
                    pod.controller().filter(|owner| kind.resource().is(&owner.api_version, &owner.kind))?;
                (owner.name.clone(), Some(owner.uid.clone()), 0)
            }
            ServingKind::LeaderWorkerSet => {
                (pod.labels.get(LWS_NAME)?.clone(), None, pod.labels.get(LWS_GROUP_INDEX)?.parse().ok()?)
            }
        };
        Some(Self {
            kind,
            owner,
            owner_uid,
            group_index,
            is_worker: pod.annotations.contains_key(LWS_LEADER_NAME),
        })
    }
}
