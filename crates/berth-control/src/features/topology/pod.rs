//! A pod that runs for a Workload, reduced to its rank and its domain.

use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::{Map, SmolStr, keys};
use berth_engine::PodRequests;
use serde::Deserialize;

use crate::base::{RawObject, Sent};
use crate::scheduler::Scheduler;
use crate::store::{RunningPod, WorkloadEntry, workload_annotated};

#[derive(Debug)]
pub(super) struct WorkloadPod {
    /// For an elastic job, this is its first slice.
    pub(super) workload: Key,
    pod_set: Option<SmolStr>,
    /// Holds those of its labels that could give a rank.
    pub(super) numbers: Vec<(SmolStr, u32)>,
    /// They are kept only while disruption budgets are followed.
    pub(super) labels: Option<Map<SmolStr>>,
    pub(super) offset: u32,
    pub(super) selector: Map<SmolStr>,
    /// Holds the place of the topology gate among its gates.
    pub(super) gate: Option<usize>,
    /// It has another of our gates, which opens first.
    pub(super) held: bool,
    /// Once the pod is bound, this holds its node and what it takes there.
    pub(super) room: Option<(SmolStr, PodRequests)>,
    /// Its Workload's assignment accounts for that room.
    pub(super) covered: bool,
    pub(super) deleting: bool,
    pub(super) in_group: bool,
    pub(super) stop_at: Option<SmolStr>,
    pub(super) action: GateAction,
    /// Holds the selector of the domain that it was given. It counts there while `sent` may land.
    pub(super) domain_selector: Map<SmolStr>,
    pub(super) sent: Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GateAction {
    None,
    Ungate,
    /// It is assigned to a host that has failed.
    Fail,
}

#[derive(Deserialize)]
pub(super) struct Pod {
    metadata: ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<SmolStr>,
    node_selector: Option<Map<SmolStr>>,
    scheduling_gates: Option<Vec<Gate>>,
}

#[derive(Deserialize)]
struct Gate {
    name: SmolStr,
}

#[derive(Deserialize)]
struct Status {
    phase: Option<SmolStr>,
}

impl Pod {
    /// Returns `None` for one that has ended.
    pub(super) fn read(raw: &RawObject) -> Result<Option<Self>, FieldError> {
        let pod: Self = raw.decode()?;
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        Ok((!matches!(phase, Some("Succeeded" | "Failed"))).then_some(pod))
    }

    pub(super) fn node(&self) -> Option<&SmolStr> {
        self.spec.as_ref()?.node_name.as_ref().filter(|node| !node.is_empty())
    }

    pub(super) fn labels(&self) -> Map<SmolStr> {
        self.metadata.labels.clone()
    }

    pub(super) fn into_workload_pod(
        self,
        key: &Key,
        keeps_labels: bool,
        room: Option<(SmolStr, PodRequests)>,
    ) -> Option<WorkloadPod> {
        let kept_labels = keeps_labels.then(|| self.labels());
        let (ObjectMeta { labels, annotations, .. }, spec) = (&self.metadata, self.spec.unwrap_or_default());
        let gates = spec.scheduling_gates.unwrap_or_default();
        let number = |(name, value): (&SmolStr, &SmolStr)| Some((name.clone(), value.parse().ok()?));
        Some(WorkloadPod {
            workload: workload_annotated(key, &self.metadata)?,
            pod_set: labels.get(keys::POD_SET_LABEL).cloned(),
            numbers: labels.iter().filter_map(number).collect(),
            labels: kept_labels,
            offset: annotations.get(keys::POD_INDEX_OFFSET).and_then(|text| text.parse().ok()).unwrap_or(0),
            selector: spec.node_selector.unwrap_or_default(),
            gate: gates.iter().position(|gate| gate.name == keys::TOPOLOGY_GATE),
            held: gates
                .iter()
                .any(|gate| gate.name == keys::ADMISSION_GATE || gate.name == keys::ELASTIC_JOB_GATE),
            room,
            covered: false,
            deleting: self.metadata.deletion_timestamp.is_some(),
            in_group: [labels, annotations].iter().any(|map| map.contains_key(keys::POD_GROUP_NAME)),
            stop_at: annotations.get(berth_api::annotations::STOP_AT).cloned(),
            action: GateAction::None,
            domain_selector: Map::new(),
            sent: Sent::Nothing,
        })
    }
}

impl WorkloadPod {
    pub(super) fn as_running<'a>(&'a self, key: &'a Key) -> RunningPod<'a> {
        RunningPod { key, workload: &self.workload, stop_at: self.stop_at.as_ref(), deleting: self.deleting }
    }

    /// A Workload that has one pod set needs no label to tell its pods apart.
    pub(super) fn is_of(&self, workload: &WorkloadEntry, pod_set: &str) -> bool {
        self.pod_set.as_ref().map_or(workload.shapes.len() == 1, |own| own == pod_set)
    }

    /// Returns the selector by which it takes a place, or may be about to.
    pub(super) fn assigned_selector(&self) -> Option<&Map<SmolStr>> {
        match self.gate {
            None => Some(&self.selector),
            Some(_) => self.sent.may_land().then_some(&self.domain_selector),
        }
    }

    /// Returns the values of the domain to which it is assigned.
    pub(super) fn domain(&self, levels: &[SmolStr]) -> Option<Vec<SmolStr>> {
        levels.iter().map(|level| self.assigned_selector()?.get(level).cloned()).collect()
    }

    pub(super) fn host(&self) -> Option<&SmolStr> {
        self.assigned_selector()?.get(keys::HOSTNAME_LABEL)
    }

    /// Returns the host that it runs on. Its selector still names that once the node has gone.
    pub(super) fn bound_host<'a>(&'a self, scheduler: &'a Scheduler) -> Option<&'a SmolStr> {
        let (node, _) = self.room.as_ref()?;
        scheduler.engine().hostname(node).or(self.host())
    }

    pub(super) fn number(&self, label: &str) -> Option<i64> {
        self.numbers.iter().find(|(name, _)| name == label).map(|(_, number)| i64::from(*number))
    }
}
