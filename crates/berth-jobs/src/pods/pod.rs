//! A pod that Berth gates, reduced to what decisions need.

use std::borrow::Cow;

use berth_api::annotations::JobAnnotations;
use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::v1beta2::{DEFAULT_POD_SET_NAME, PodSet, Workload};
use berth_api::{Map, SmolStr, Time, keys, names};
use serde::Deserialize;
use serde_json::Value;

use super::role::role_hash;
use super::serving::{ServingKind, ServingPod};
use super::size::Size;
use super::{POD, annotation, are_queued, group_name, has_gate, has_parent, is_integration_enabled};
use crate::draft::{base_workload, copied_labels, measured_annotations, pod_set};
use crate::fingerprint::Fingerprint;
use crate::job::{gated_by, label, max_seconds, prebuilt_name};
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::pod_set_info::PodSetInfo;

#[derive(Clone, Debug)]
pub struct Pod {
    pub membership: Membership,
    /// The name of its pod set.
    pub role: SmolStr,
    /// This field and the next three are empty if the pod does not set them.
    pub queue: SmolStr,
    pub priority_class: SmolStr,
    pub prebuilt_workload: SmolStr,
    pub gated_by: SmolStr,
    pub annotations: JobAnnotations,
    pub max_seconds: Option<i32>,
    /// The labels that its Workload copies.
    pub copied_labels: Map<SmolStr>,
    /// The annotations that it copies for its metrics.
    pub measured_annotations: Map<SmolStr>,
    pub fingerprint: Fingerprint,
    /// This is set only for a gated member of a group, whose role does not say what it requests.
    pub size: Option<Size>,
    pub created: Time,
    /// The index of Berth's finalizer in the pod's list.
    pub finalizer: Option<usize>,
    /// The pod is gated on behalf of a serving kind.
    pub has_parent: bool,
    pub gated: bool,
    pub bound: bool,
    pub ready: bool,
    pub phase: Phase,
    /// When the last of its containers ended, as far as its status tells.
    pub ended_at: Option<Time>,
    pub message: SmolStr,
    /// The pod has the `TerminationTarget` condition.
    pub is_termination_target: bool,
    /// For a pod that is being deleted, the second from which it no longer counts, even if its node never reports back.
    pub presumed_gone_at: Option<i64>,
    pub(super) serving_pod: Option<Box<ServingPod>>,
    /// The JSON of only the fields that its edits touch.
    pub(super) excerpt: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Membership {
    Alone,
    Group(Group),
    /// It has yet to join a group of the StatefulSet or LeaderWorkerSet of this name.
    AwaitingGroup(ServingKind, SmolStr),
    /// It runs for an elastic job, whose first slice had this name.
    ElasticJob(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: SmolStr,
    /// This is `None` if the annotation is not a number above 0.
    pub total: Option<i32>,
    pub fast_admission: bool,
    pub serving: bool,
    pub retriable: bool,
    /// So many of its pods need not be ready.
    pub max_not_ready: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unfinished,
}

impl Pod {
    /// The condition that says why a pod is deleted.
    pub const TERMINATION_TARGET: &str = "TerminationTarget";

    /// Returns `None` for a pod that Berth does not gate. That is most pods, so this reads only the metadata.
    pub fn membership(metadata: &ObjectMeta, settings: &Settings) -> Option<Membership> {
        if label(metadata, keys::MANAGED_LABEL) == "true" && is_integration_enabled(metadata, settings) {
            return Some(Group::read(metadata, settings).map_or(Membership::Alone, Membership::Group));
        }
        if let Some(serving_pod) = ServingPod::read(metadata, settings).filter(|_| are_queued(settings)) {
            return Some(Membership::AwaitingGroup(serving_pod.kind, serving_pod.owner));
        }
        let chain = metadata.annotations.get(keys::WORKLOAD_SLICE_NAME);
        chain
            .filter(|_| settings.gates.enabled(Gate::ElasticJobsViaWorkloadSlices))
            .cloned()
            .map(Membership::ElasticJob)
    }

    pub fn read(object: &Value, membership: Membership, settings: &Settings) -> Result<Self, FieldError> {
        let (metadata, status) = (json::metadata(object)?, &object["status"]);
        let holds = |kind: &str| {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        let role = match (&membership, metadata.annotations.get(keys::ROLE_HASH)) {
            (Membership::Alone, _) => DEFAULT_POD_SET_NAME,
            (Membership::ElasticJob(_), _) => label(&metadata, keys::POD_SET_LABEL),
            (_, Some(role)) => role.to_lowercase().into(),
            (_, None) => role_hash(&object["spec"]),
        };
        let gated = has_gate(object, membership.gate());
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0).max(0);
        let mut excerpt = Value::Null;
        if gated || matches!(membership, Membership::AwaitingGroup(..)) {
            PodSetInfo::FIELDS.iter().for_each(|field| json::project(object, field, &mut excerpt));
        }
        Ok(Self {
            role,
            queue: label(&metadata, keys::QUEUE_LABEL),
            priority_class: label(&metadata, keys::PRIORITY_CLASS_LABEL),
            prebuilt_workload: prebuilt_name(&metadata, &settings.gates),
            gated_by: gated_by(&metadata, &settings.gates),
            annotations: JobAnnotations::of(&metadata.annotations),
            max_seconds: max_seconds(&metadata),
            copied_labels: copied_labels(&metadata, settings),
            measured_annotations: measured_annotations(&metadata, settings),
            fingerprint: match gated && membership == Membership::Alone {
                true => Fingerprint { count: 1, ..job_pod_set(object).fingerprint(&settings.gates) },
                false => Fingerprint::new(1, None, object),
            },
            size: (gated && matches!(membership, Membership::Group(_))).then(|| Size::read(object)),
            created: metadata.creation_timestamp.unwrap_or_default(),
            finalizer: metadata.finalizers.iter().position(|name| name == keys::POD_FINALIZER),
            has_parent: has_parent(&metadata),
            gated,
            bound: !json::read::<SmolStr>(object, "/spec/nodeName")?.is_empty(),
            ready: holds("Ready"),
            phase: json::read(object, "/status/phase")?,
            ended_at: crate::job::latest(
                json::items(&status["containerStatuses"]).map(|it| &it["state"]["terminated"]["finishedAt"]),
            ),
            message: json::read(object, "/status/message")?,
            is_termination_target: holds(Self::TERMINATION_TARGET),
            presumed_gone_at: metadata.deletion_timestamp.map(|time| super::presumed_gone_at(time, grace)),
            serving_pod: ServingPod::read(&metadata, settings).map(Box::new),
            excerpt: excerpt.to_string().into(),
            membership,
        })
    }

    pub fn is_deleting(&self) -> bool {
        self.presumed_gone_at.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.phase != Phase::Unfinished
    }

    pub fn is_alone(&self) -> bool {
        self.membership == Membership::Alone
    }

    pub fn is_serving(&self) -> bool {
        self.group().is_some_and(|group| group.serving)
    }

    pub fn group(&self) -> Option<&Group> {
        match &self.membership {
            Membership::Group(group) => Some(group),
            _ => None,
        }
    }
}

impl Membership {
    /// Returns the scheduling gate that holds such a pod.
    pub fn gate(&self) -> &'static str {
        match self {
            Self::ElasticJob(_) => keys::ELASTIC_JOB_GATE,
            _ => keys::ADMISSION_GATE,
        }
    }
}

impl Group {
    pub(super) fn read(metadata: &ObjectMeta, settings: &Settings) -> Option<Self> {
        Some(Self {
            name: Some(group_name(metadata, &settings.gates)).filter(|name| !name.is_empty())?,
            total: annotation(metadata, keys::POD_GROUP_TOTAL_COUNT).parse().ok().filter(|total| *total > 0),
            fast_admission: annotation(metadata, keys::POD_GROUP_FAST_ADMISSION) == "true",
            serving: annotation(metadata, keys::POD_GROUP_SERVING) == "true",
            retriable: annotation(metadata, keys::RETRIABLE_IN_GROUP) != "false",
            max_not_ready: (annotation(metadata, keys::POD_GROUP_MAX_NOT_READY).parse().ok())
                .filter(|count| *count > 0 && settings.gates.enabled(Gate::WaitForPodsReadyMaxNotReady))
                .unwrap_or(0),
        })
    }
}

/// One pod does not show the size of its pod set, so the count is the largest possible, which passes every check.
pub(super) fn job_pod_set(pod: &Value) -> JobPodSet<'_> {
    let mut job_pod_set = JobPodSet::new(&DEFAULT_POD_SET_NAME, "", Cow::Borrowed(pod), i32::MAX);
    job_pod_set.ranks.index_label = Some(keys::POD_GROUP_POD_INDEX_LABEL.into());
    job_pod_set
}

/// Builds the Workload of this pod alone. A group's Workload is assembled from these.
pub fn draft_for_pod(pod: &Value, settings: &Settings) -> Result<Workload, FieldError> {
    let metadata = json::metadata(pod)?;
    let mut workload = base_workload(&POD, &metadata, settings);
    if let Some(uid) =
        metadata.annotations.get(keys::DEPLOYMENT_UID).filter(|uid| names::label_value(uid).is_ok())
    {
        workload.metadata.labels.insert(keys::JOB_UID_LABEL.into(), uid.clone());
    }
    let mut pod_set = pod_set(&job_pod_set(pod), &[], &settings.gates)?;
    crate::draft::drop_metadata(&mut pod_set.template, &settings.gates);
    workload.spec.pod_sets.push(PodSet { count: 1, ..pod_set });
    Ok(workload)
}
