//! A pod that runs for a Workload, reduced to its rank and where it is aimed.

use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::{Map, SmolStr, keys};
use berth_engine::PodRequests;
use serde::Deserialize;

use crate::index::Sent;
use crate::ingest::Arrival;
use crate::live_pods::workload_named;

#[derive(Debug)]
pub(super) struct Tenant {
    /// For an elastic job, its first slice.
    pub(super) workload: Key,
    pub(super) pod_set: SmolStr,
    /// Those of its labels that could give a rank.
    pub(super) numbers: Vec<(SmolStr, u32)>,
    pub(super) offset: u32,
    pub(super) selector: Map<SmolStr>,
    /// The place of the topology gate among its gates.
    pub(super) gate: Option<usize>,
    /// It has another of our gates, which opens first.
    pub(super) held: bool,
    /// Once it is bound: its node, and what it takes there.
    pub(super) room: Option<(SmolStr, PodRequests)>,
    /// Its Workload's assignment accounts for that room.
    pub(super) covered: bool,
    pub(super) deleting: bool,
    pub(super) in_group: bool,
    pub(super) stop_at: Option<SmolStr>,
    pub(super) duty: Duty,
    /// The selector of the domain that it was given. It counts there while `sent` may land.
    pub(super) aim: Map<SmolStr>,
    pub(super) sent: Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    None,
    Ungate,
    /// It is aimed at a host that has failed.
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
    /// `None` for one that has ended.
    pub(super) fn read(arrival: &Arrival) -> Result<Option<Self>, FieldError> {
        let pod: Self = arrival.decode()?;
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        Ok((!matches!(phase, Some("Succeeded" | "Failed"))).then_some(pod))
    }

    pub(super) fn node(&self) -> Option<&SmolStr> {
        self.spec.as_ref()?.node_name.as_ref().filter(|node| !node.is_empty())
    }

    pub(super) fn into_tenant(self, key: &Key, room: Option<(SmolStr, PodRequests)>) -> Option<Tenant> {
        let (ObjectMeta { labels, annotations, .. }, spec) = (&self.metadata, self.spec.unwrap_or_default());
        let gates = spec.scheduling_gates.unwrap_or_default();
        let number = |(name, value): (&SmolStr, &SmolStr)| Some((name.clone(), value.parse().ok()?));
        Some(Tenant {
            workload: workload_named(key, &self.metadata)?,
            pod_set: labels.get(keys::POD_SET_LABEL)?.clone(),
            numbers: labels.iter().filter_map(number).collect(),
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
            duty: Duty::None,
            aim: Map::new(),
            sent: Sent::Nothing,
        })
    }
}

impl Tenant {
    /// The selector by which it takes a place, or may be about to.
    pub(super) fn seat(&self) -> Option<&Map<SmolStr>> {
        match self.gate {
            None => Some(&self.selector),
            Some(_) => self.sent.may_land().then_some(&self.aim),
        }
    }

    /// The values of the domain in which it has its seat.
    pub(super) fn domain(&self, levels: &[SmolStr]) -> Option<Vec<SmolStr>> {
        levels.iter().map(|level| self.seat()?.get(level).cloned()).collect()
    }

    pub(super) fn host(&self) -> Option<&SmolStr> {
        self.seat()?.get(keys::HOSTNAME_LABEL)
    }

    pub(super) fn number(&self, label: &str) -> Option<i64> {
        self.numbers.iter().find(|(name, _)| name == label).map(|(_, number)| i64::from(*number))
    }
}
