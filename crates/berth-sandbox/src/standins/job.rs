//! The Job controller. A pod that is deleted is replaced, and does not count as failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Client, JOBS, PODS, Refused, StandIn, Synced, after, controlling_job, key_of, set_condition};
use crate::json::Json;
use crate::kinds::job::has_finished;
use crate::kinds::pod::has_ended;
use crate::{Change, Sandbox, store};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// Keeps an absurd `parallelism` or `completions` from filling memory.
const MAX_PODS: usize = 10_000;
const MAX_INDEXES: i64 = 100_000;

#[derive(Default)]
pub(super) struct JobController {
    jobs: BTreeMap<String, Arc<Value>>,
    /// By the Job's uid.
    pods: BTreeMap<String, Pods>,
}

#[derive(Default)]
struct Pods {
    unfinished: BTreeMap<String, Arc<Value>>,
    /// Ended, and not yet in the Job's status.
    uncounted: Vec<Arc<Value>>,
}

impl StandIn for JobController {
    const WATCHES: &[&str] = &[JOBS, PODS];

    fn note(&mut self, change: &Change) -> Option<String> {
        let object = change.object()?;
        if &*change.resource == JOBS {
            match &change.new {
                Some(job) => drop(self.jobs.insert(key_of(job), job.clone())),
                None => drop((self.jobs.remove(&key_of(object)), self.pods.remove(object.uid()))),
            }
            return Some(key_of(object));
        }
        let [was_of, is_of] =
            [&change.old, &change.new].map(|side| side.as_deref().and_then(controlling_job));
        let pods = was_of.and_then(|owner| self.pods.get_mut(owner["uid"].text()));
        let was_unfinished = pods.and_then(|pods| pods.unfinished.remove(object.name())).is_some();
        if let Some(uid) = was_of.map(|owner| owner["uid"].text())
            && self.pods.get(uid).is_some_and(|pods| pods.unfinished.is_empty() && pods.uncounted.is_empty())
        {
            self.pods.remove(uid);
        }
        if let Some(owner) = is_of {
            if !has_ended(object) {
                self.pods
                    .entry(owner["uid"].text().into())
                    .or_default()
                    .unfinished
                    .insert(object.name().into(), object.clone());
            } else if was_unfinished && (!object.is_deleting() || object["status"]["phase"] == "Succeeded") {
                self.pods.entry(owner["uid"].text().into()).or_default().uncounted.push(object.clone());
            }
        }
        Some(store::key(object.namespace(), is_of.or(was_of)?["name"].text()))
    }

    async fn sync(&mut self, sandbox: &Sandbox, key: &str) -> Synced {
        let Some(job) = self.jobs.get(key) else { return Ok(None) };
        let (client, now) = (Client { sandbox, manager: "kube-controller-manager" }, sandbox.now());
        if has_finished(job) {
            return expire(&client, job, now).await;
        }
        if !matches!(job["spec"]["managedBy"].text(), "" | "kubernetes.io/job-controller") {
            return Ok(None);
        }
        let pods = self.pods.entry(job.uid().into()).or_default();
        let (terminating, mut active): (Vec<&Value>, Vec<&Value>) =
            pods.unfinished.values().map(Arc::as_ref).partition(|pod| pod.is_deleting());
        let mut next = Value::clone(job);
        count(&mut next, &pods.uncounted);
        advance(&mut next, active.len(), terminating.len(), now);

        // Pods that are least far along go first.
        active.sort_by_key(|pod| (pod["spec"]["nodeName"].is_null(), !pod.has_condition("Ready")));
        let wanted = wanted_pods(&next, active.len());
        let mut outcome = Ok(());
        while active.len() > wanted && outcome.is_ok() {
            outcome = client
                .delete(active[active.len() - 1], None)
                .await
                .map(|()| active.truncate(active.len() - 1));
        }
        let stopping = pods.unfinished.len() - active.len();
        let unreplaced = if job["spec"]["podReplacementPolicy"] == "Failed" { &terminating[..] } else { &[] };
        let mut created = 0;
        for pod in new_pods(&next, &[&active, unreplaced].concat(), wanted) {
            outcome = client.create(&pod).await;
            if outcome.is_err() {
                break;
            }
            created += 1;
        }

        let status = next.slot(&["status"]);
        status.set(&["active"], Some(active.len() + created).filter(|active| *active > 0));
        status.set(&["ready"], active.iter().filter(|pod| pod.has_condition("Ready")).count());
        status.set(&["terminating"], stopping);
        status.set_default(&["uncountedTerminatedPods"], json!({}));
        if next["status"] != job["status"] {
            client.update_status(&next).await?;
        }
        pods.uncounted.clear();
        outcome.map(|()| deadline(&next).filter(|deadline| *deadline > now))
    }
}

async fn expire(client: &Client<'_>, job: &Value, now: Timestamp) -> Result<Option<Timestamp>, Refused> {
    let finished =
        job["status"]["conditions"].items().iter().find(|c| c["type"] == "Complete" || c["type"] == "Failed");
    let expiry = finished
        .and_then(|c| seconds_after(&c["lastTransitionTime"], &job["spec"]["ttlSecondsAfterFinished"]));
    if expiry.is_some_and(|expiry| expiry <= now) && !job.is_deleting() {
        client.delete(job, None).await?;
    }
    Ok(expiry.filter(|expiry| *expiry > now))
}

fn seconds_after(time: &Value, seconds: &Value) -> Option<Timestamp> {
    Some(after(time.text().parse().ok()?, Duration::from_secs(seconds.as_u64()?)))
}

fn deadline(job: &Value) -> Option<Timestamp> {
    seconds_after(&job["status"]["startTime"], &job["spec"]["activeDeadlineSeconds"])
        .filter(|_| job["spec"]["suspend"] != true)
}

fn index_of(pod: &Value) -> Option<i64> {
    pod.meta("annotations")[INDEX].text().parse().ok()
}

fn completed_indexes(job: &Value) -> BTreeSet<i64> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<i64>().ok()?.min(MAX_INDEXES))
    };
    job["status"]["completedIndexes"].text().split(',').filter_map(range).flatten().collect()
}

/// Such as `0-2,5`.
fn spell_indexes(indexes: BTreeSet<i64>) -> String {
    let indexes: Vec<_> = indexes.into_iter().collect();
    let runs = indexes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().map(i64::to_string).collect::<Vec<_>>().join(","),
    });
    runs.collect::<Vec<_>>().join(",")
}

fn count(job: &mut Value, ended: &[Arc<Value>]) {
    for pod in ended {
        let counter = if pod["status"]["phase"] == "Succeeded" { "succeeded" } else { "failed" };
        let mut total = job["status"][counter].int() + 1;
        if let Some(index) = index_of(pod).filter(|_| counter == "succeeded") {
            let mut indexes = completed_indexes(job);
            total -= i64::from(!indexes.insert(index));
            job.set(&["status", "completedIndexes"], spell_indexes(indexes));
        }
        job.set(&["status", counter], total);
    }
}

/// Moves the start time and the conditions on.
fn advance(job: &mut Value, active: usize, terminating: usize, now: Timestamp) {
    let time = format!("{now:.0}");
    if job["spec"]["suspend"] == true {
        set_condition(job, "Suspended", true, "JobSuspended", now);
    } else if job.has_condition("Suspended") {
        set_condition(job, "Suspended", false, "JobResumed", now);
        job.set(&["status", "startTime"], time.as_str());
    } else {
        job.set_default(&["status", "startTime"], time.as_str());
    }
    let (spec, status) = (&job["spec"], &job["status"]);
    let earlier = status["conditions"]
        .items()
        .iter()
        .find(|c| c["type"] == "FailureTarget" || c["type"] == "SuccessCriteriaMet");
    let succeeded = status["succeeded"].int();
    let (failed, reason) = if let Some(earlier) = earlier {
        (earlier["type"] == "FailureTarget", earlier["reason"].text().to_owned())
    } else if status["failed"].int() > spec["backoffLimit"].int() {
        (true, "BackoffLimitExceeded".into())
    } else if deadline(job).is_some_and(|deadline| deadline <= now) {
        (true, "DeadlineExceeded".into())
    } else if spec["completions"].as_i64().map_or(succeeded > 0 && active == 0, |all| succeeded >= all) {
        (false, "CompletionsReached".into())
    } else {
        return;
    };
    set_condition(job, if failed { "FailureTarget" } else { "SuccessCriteriaMet" }, true, &reason, now);
    if active + terminating == 0 {
        set_condition(job, if failed { "Failed" } else { "Complete" }, true, &reason, now);
        job.set_default(&["status", "startTime"], time.as_str());
        job.set(&["status", "completionTime"], (!failed).then_some(time));
    }
}

fn wanted_pods(job: &Value, active: usize) -> usize {
    let (spec, succeeded) = (&job["spec"], job["status"]["succeeded"].int());
    let parallelism = usize::try_from(spec["parallelism"].int()).unwrap_or(0).min(MAX_PODS);
    match spec["completions"].as_i64() {
        _ if job.is_deleting() => active,
        _ if spec["suspend"] == true || job.has_condition("FailureTarget") => 0,
        _ if job.has_condition("SuccessCriteriaMet") => 0,
        Some(all) => parallelism.min(usize::try_from(all - succeeded).unwrap_or(0)),
        None if succeeded > 0 => parallelism.min(active),
        None => parallelism,
    }
}

fn new_pods(job: &Value, existing: &[&Value], wanted: usize) -> Vec<Value> {
    let missing = wanted.saturating_sub(existing.len());
    if missing == 0 || job["spec"]["completionMode"] != "Indexed" {
        return (0..missing).map(|_| new_pod(job, None)).collect();
    }
    let mut taken = completed_indexes(job);
    taken.extend(existing.iter().filter_map(|pod| index_of(pod)));
    let free = (0..job["spec"]["completions"].int().min(MAX_INDEXES)).filter(|index| !taken.contains(index));
    free.take(missing).map(|index| new_pod(job, Some(index))).collect()
}

fn new_pod(job: &Value, index: Option<i64>) -> Value {
    let template = &job["spec"]["template"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job.name(), "uid": job.uid(), "controller": true, "blockOwnerDeletion": true});
    let prefix = index.map_or(format!("{}-", job.name()), |index| format!("{}-{index}-", job.name()));
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
        "metadata": {"generateName": prefix, "namespace": job.namespace(), "ownerReferences": [owner]}});
    pod.copy_from(template, &["metadata", "finalizers"]);
    for field in ["labels", "annotations"] {
        pod.copy_from(template, &["metadata", field]);
        pod.set(&["metadata", field, INDEX], index.map(|index| index.to_string()));
    }
    pod
}
