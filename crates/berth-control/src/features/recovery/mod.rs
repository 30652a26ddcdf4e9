//! Failure recovery: a pod that may be forced out, and whose node cannot confirm its end, is ended for it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::{SmolStr, Time, keys};
use jiff::Timestamp;
use serde_json::json;

use crate::base::{
    Action, Effects, Event, Head, Lane, Plan, RawObject, Source, Target, Write, later, not_before, put,
};
use crate::store::Store;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const CONDITION: &str = "KueueFailureRecovery";
const REASON: &str = "KueueForcefullyDeleted";
const FIELD_MANAGER: &str = "kueue-failure-recovery";
/// A pod gets this long beyond its own grace period.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Recovery {
    /// Holds the pods that have opted in and are being deleted.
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
    fn read(raw: &RawObject) -> Result<Option<Self>, FieldError> {
        if raw.decode::<Head>()?.metadata.deletion_timestamp.is_none() {
            return Ok(None);
        }
        let pod = raw.value()?;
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

impl Recovery {
    /// A pod or a node has been stored, or has gone.
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) {
        if !store.settings().gates.enabled(Gate::FailureRecoveryPolicy) {
            return;
        }
        let name = target.key.text();
        // Nothing is forced on the word of an object that cannot be read.
        match target.source {
            Source::Pod => {
                put(&mut self.leaving, target.key.clone(), raw.and_then(|it| Leaving::read(it).ok()?));
            }
            Source::Node => {
                let node = raw.and_then(|it| it.value().ok()).unwrap_or_default();
                let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
                let changed = match taints.any(|taint| taint["key"] == UNREACHABLE) {
                    true => self.unreachable.insert(name.clone()),
                    false => self.unreachable.remove(name),
                };
                let on_it = self.leaving.iter().take_while(|_| changed).filter(|(_, pod)| pod.node == *name);
                let pods: Vec<_> = on_it.map(|(key, _)| Source::Pod.at(key)).collect();
                pods.into_iter().for_each(|pod| effects.enqueue(pod));
            }
            _ => {}
        }
    }

    pub(crate) fn plan(&self, target: &Target, now: Timestamp) -> Plan {
        let write = |action| Write::new(Lane::Decide, target.clone(), action);
        match self.leaving.get(&target.key).filter(|pod| self.unreachable.contains(&pod.node)) {
            Some(pod) if !pod.marked => not_before(pod.due, now, || {
                let message = format!(
                    "Pod forcefully terminated after {}s grace period due to unreachable node `{}` \
                     (triggered by `{}` annotation)",
                    pod.grace_seconds.saturating_add(GRACE.as_secs()),
                    pod.node,
                    keys::SAFE_TO_FORCEFULLY_DELETE,
                );
                let condition = json!({
                    "type": CONDITION, "status": "True", "reason": REASON,
                    "message": message, "lastTransitionTime": Time::truncated(now),
                });
                let phase = if pod.succeeded { "Succeeded" } else { "Failed" };
                let status = json!({"phase": phase, "conditions": [condition]});
                write(Action::ApplyPart { manager: FIELD_MANAGER, status })
                    .with(target, Event::warning(REASON, message))
            }),
            Some(pod) if pod.grace_seconds > 0 => not_before(pod.due, now, || write(Action::DeleteWithin(0))),
            _ => Plan::default(),
        }
    }
}
