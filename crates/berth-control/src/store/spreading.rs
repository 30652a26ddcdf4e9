//! How a Workload is spread, and as what it counts for others that are.

use std::sync::Arc;

use berth_api::gates::Gate;
use berth_api::keys::{JOB_UID_LABEL, TOPOLOGY_SPREADING};
use berth_api::spreading::{EnforcementMode, Rule, Spreading};
use berth_engine::{Peer, SpreadingRule, TopologyRequest};

use super::demand::PodSetShape;
use super::{Store, WorkloadEntry};

impl Store {
    /// The error says what is wrong with the pod set's annotation.
    pub(super) fn add_spreading(
        &self,
        workload: &WorkloadEntry,
        shape: &PodSetShape,
        request: &mut TopologyRequest,
    ) -> Result<(), String> {
        if !self.settings.gates.enabled(Gate::TASTopologySpreading) {
            return Ok(());
        }
        let (labels, stated) = (&workload.details().labels, shape.topology.as_deref());
        // No other Workload has the UID of a plain job, and with it no two that wait would be alike.
        let may_be_shared = workload.job.is_none() || shape.spreading.is_some();
        let counted = labels.iter().filter(|(key, _)| may_be_shared || *key != JOB_UID_LABEL);
        let peer = Peer {
            namespace: workload.key.namespace().into(),
            pod_set: match stated.and_then(|it| it.pod_set_group_name.as_ref()) {
                Some(group) => group.clone(),
                None => shape.name.clone(),
            },
            labels: counted.map(|(key, value)| (key.clone(), value.clone())).collect(),
        };
        request.peer = (!peer.labels.is_empty() || shape.spreading.is_some()).then(|| Arc::new(peer));
        let Some(text) = &shape.spreading else { return Ok(()) };
        let spreading = Spreading::parse(text, stated.is_some_and(|it| it.required.is_some()))
            .map_err(|cause| format!("pod set {}: {TOPOLOGY_SPREADING}: {cause}", shape.name))?;
        let (label, values) = match spreading.selector() {
            Some((label, values)) => (label.clone(), values.iter().cloned().collect()),
            None => (JOB_UID_LABEL.into(), labels.get(JOB_UID_LABEL).into_iter().cloned().collect()),
        };
        let rules = spreading.rules.iter().map(engine_rule).collect();
        request.spreading = Some(Arc::new(berth_engine::Spreading { label, values, rules }));
        Ok(())
    }
}

fn engine_rule(rule: &Rule) -> SpreadingRule {
    SpreadingRule {
        level: rule.topology_key.clone(),
        max_share: rule.max_share_allowing_placement.nanos().try_into().unwrap_or(u32::MAX),
        is_required: rule.enforcement_mode == EnforcementMode::Required,
    }
}
