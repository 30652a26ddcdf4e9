//! Every node's kubelet. Pods only pretend to run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Client, JOBS, PODS, StandIn, StandIns, Synced, after, controlling_job, key_of, set_condition};
use crate::json::Json;
use crate::kinds::pod::has_ended;
use crate::{Change, Sandbox, store};

const RUNTIME: &str = "berth/sandbox-runtime";
const SHUTDOWN: &str = "berth/sandbox-shutdown";
const EXIT_CODE: &str = "berth/sandbox-exit-code";

pub(super) struct Kubelet {
    settings: StandIns,
    /// Bound pods, each with the time that it entered its stage.
    pods: BTreeMap<String, (Arc<Value>, Timestamp)>,
}

#[derive(PartialEq)]
enum Stage {
    Starting,
    Running,
    Stopping,
    Stopped,
    Done,
}

fn stage(pod: &Value) -> Stage {
    let in_grace_period = pod.meta("deletionGracePeriodSeconds").int() > 0;
    match has_ended(pod) {
        true if in_grace_period => Stage::Stopped,
        true => Stage::Done,
        false if pod.is_deleting() => Stage::Stopping,
        false if pod["status"]["phase"] == "Running" => Stage::Running,
        false => Stage::Starting,
    }
}

impl Kubelet {
    pub(super) fn new(settings: StandIns) -> Self {
        Self { settings, pods: BTreeMap::new() }
    }

    /// How long the pod stays in its stage, if it ever leaves, and its phase and message afterwards.
    fn outlook(&self, sandbox: &Sandbox, pod: &Value) -> Option<(Duration, &'static str, Option<String>)> {
        match stage(pod) {
            Stage::Starting => Some((self.settings.start_delay, "Running", None)),
            Stage::Stopping => {
                let grace = Duration::from_secs(pod.meta("deletionGracePeriodSeconds").as_u64().unwrap_or(0));
                Some(match annotation(sandbox, pod, SHUTDOWN).map(|text| duration(SHUTDOWN, &text)) {
                    None => (self.settings.stop_delay.min(grace), "Failed", None),
                    Some(Ok(delay)) => (delay.min(grace), "Failed", None),
                    Some(Err(message)) => (Duration::ZERO, "Failed", Some(message)),
                })
            }
            Stage::Running => {
                let phase = if annotation(sandbox, pod, EXIT_CODE).is_none_or(|code| code == "0") {
                    "Succeeded"
                } else {
                    "Failed"
                };
                let Some(text) = annotation(sandbox, pod, RUNTIME) else {
                    return (pod["spec"]["restartPolicy"] != "Always").then_some((
                        self.settings.default_runtime,
                        phase,
                        None,
                    ));
                };
                Some(match duration(RUNTIME, &text) {
                    Ok(runtime) => (runtime, phase, None),
                    Err(message) => (Duration::ZERO, "Failed", Some(message)),
                })
            }
            Stage::Stopped | Stage::Done => None,
        }
    }
}

fn duration(annotation: &str, text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().and_then(Duration::try_from);
    parsed.map_err(|_| format!("{annotation}: {text:?} is not a duration such as 90s"))
}

fn annotation(sandbox: &Sandbox, pod: &Value, name: &str) -> Option<String> {
    let read = |object: &Value| object.meta("annotations")[name].as_str().map(String::from);
    read(pod).or_else(|| {
        read(
            &sandbox
                .state()
                .get(JOBS, &store::key(pod.namespace(), controlling_job(pod)?["name"].text()))?
                .value,
        )
    })
}

impl StandIn for Kubelet {
    const WATCHES: &[&str] = &[PODS];

    fn note(&mut self, change: &Change) -> Option<String> {
        let key = key_of(change.object()?);
        let known = self.pods.remove(&key);
        let pod = change
            .new
            .as_ref()
            .filter(|pod| !pod["spec"]["nodeName"].is_null() && stage(pod) != Stage::Done)?;
        let since = known.filter(|(old, _)| stage(old) == stage(pod)).map_or(change.time, |(_, since)| since);
        self.pods.insert(key.clone(), (pod.clone(), since));
        Some(key)
    }

    async fn sync(&mut self, sandbox: &Sandbox, key: &str) -> Synced {
        let Some((pod, since)) = self.pods.get(key) else { return Ok(None) };
        let (client, now) = (Client { sandbox, manager: "kubelet" }, sandbox.now());
        if stage(pod) == Stage::Stopped {
            return client.delete(pod, Some(0)).await.map(|()| None);
        }
        let Some((stay, phase, message)) = self.outlook(sandbox, pod) else { return Ok(None) };
        if now < after(*since, stay) {
            return Ok(Some(after(*since, stay)));
        }
        let mut next = Value::clone(pod);
        next.set(&["status", "phase"], phase);
        next.set(&["status", "message"], message);
        next.set_default(&["status", "startTime"], format!("{now:.0}"));
        let runs = phase == "Running";
        for kind in ["ContainersReady", "Ready"] {
            set_condition(&mut next, kind, runs, if runs { "" } else { "PodCompleted" }, now);
        }
        client.update_status(&next).await.map(|()| None)
    }
}
