//! Failure recovery: a pod that may be forced out, and whose node cannot confirm its end, is ended for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::{SmolStr, Time, keys};
use jiff::Timestamp;
use serde_json::json;

use crate::agenda::{Lane, later};
use crate::control::Control;
use crate::events::Event;
use crate::ingest::{Arrival, Head, put};
use crate::reconcile::{Action, Cluster, Plan, Write};
use crate::source::{Source, Target};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const CONDITION: &str = "KueueFailureRecovery";
const REASON: &str = "KueueForcefullyDeleted";
const FIELD_MANAGER: &str = "kueue-failure-recovery";
/// Beyond the pod's own grace period.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Recovery {
    /// The pods that have opted in and are being deleted.
    leaving: BTreeMap<Key, Leaving>,
    unreachable: BTreeSet<SmolStr>,
}

struct Leaving {
    node: SmolStr,
    due: Timestamp,
    grace_seconds: u64,
    succeeded: bool,
    /// It has the condition.
    marked: bool,
}

impl Leaving {
    fn read(arrival: &Arrival) -> Result<Option<Self>, FieldError> {
        if arrival.decode::<Head>()?.metadata.deletion_timestamp.is_none() {
            return Ok(None);
        }
        let pod = arrival.value()?;
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let read = || {
            Some(Self {
                node: pod["spec"]["nodeName"].as_str()?.into(),
                due: later(metadata["deletionTimestamp"].as_str()?.parse().ok()?, GRACE),
                grace_seconds: metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0),
                succeeded: status["phase"] == "Succeeded",
                marked: conditions.any(|condition| condition["type"] == CONDITION),
            })
        };
        Ok((metadata["annotations"][keys::SAFE_TO_FORCEFULLY_DELETE] == "true").then(read).flatten())
    }
}

impl Control {
    /// A pod or a node has been stored, or has gone.
    pub(crate) fn follow_for_recovery(&mut self, target: &Target, arrival: Option<&Arrival>) {
        if !self.settings.gates.enabled(Gate::FailureRecoveryPolicy) {
            return;
        }
        let (recovery, name) = (&mut self.index.recovery, target.key.text());
        // Nothing is forced on the word of an object that cannot be read.
        match target.source {
            Source::Pod => {
                put(
                    &mut recovery.leaving,
                    target.key.clone(),
                    arrival.and_then(|it| Leaving::read(it).ok()?),
                );
            }
            Source::Node => {
                let node = arrival.and_then(|it| it.value().ok()).unwrap_or_default();
                let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
                let changed = match taints.any(|taint| taint["key"] == UNREACHABLE) {
                    true => recovery.unreachable.insert(name.clone()),
                    false => recovery.unreachable.remove(name),
                };
                let on_it =
                    recovery.leaving.iter().take_while(|_| changed).filter(|(_, pod)| pod.node == *name);
                let pods: Vec<_> = on_it.map(|(key, _)| Source::Pod.at(key)).collect();
                pods.into_iter().for_each(|pod| self.touch(pod));
            }
            _ => {}
        }
    }
}

impl Cluster<'_> {
    pub(crate) fn plan_recovery(&self, target: &Target) -> Plan {
        let Recovery { leaving, unreachable } = &self.index.recovery;
        let write = |action| Write::new(Lane::Decide, target.clone(), action);
        match leaving.get(&target.key).filter(|pod| unreachable.contains(&pod.node)) {
            Some(pod) if !pod.marked => self.not_before(pod.due, || {
                let message = format!(
                    "Pod forcefully terminated after {}s grace period due to unreachable node `{}` \
                     (triggered by `{}` annotation)",
                    pod.grace_seconds.saturating_add(GRACE.as_secs()),
                    pod.node,
                    keys::SAFE_TO_FORCEFULLY_DELETE,
                );
                let condition = json!({
                    "type": CONDITION, "status": "True", "reason": REASON,
                    "message": message, "lastTransitionTime": Time::truncated(self.now),
                });
                let phase = if pod.succeeded { "Succeeded" } else { "Failed" };
                let status = json!({"phase": phase, "conditions": [condition]});
                write(Action::ApplyPart { manager: FIELD_MANAGER, status })
                    .with(target, Event::warning(REASON, message))
            }),
            Some(pod) if pod.grace_seconds > 0 => self.not_before(pod.due, || write(Action::DeleteWithin(0))),
            _ => Plan::default(),
        }
    }
}
