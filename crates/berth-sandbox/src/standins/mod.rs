//! Stand-ins for the Job controller, the scheduler and the kubelets. Each wakes only for a change or for a
//! deadline of its own.

mod job;
mod kubelet;
mod scheduler;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::json::Json;
use crate::{Change, Sandbox, store};

const PODS: &str = "pods";
const JOBS: &str = "jobs.batch";
const FIRST_RETRY: Duration = Duration::from_millis(250);

/// Which stand-ins to run, and how pods behave.
///
/// A pod runs for the duration in the annotation `berth/sandbox-runtime` (such as `90s` or `1h30m`), its own
/// or else its Job's. It then succeeds, unless `berth/sandbox-exit-code` is set to something other than `0`.
/// Once it is deleted, it takes as long as `berth/sandbox-shutdown` says to stop, within its grace period.
#[derive(Clone, Debug)]
pub struct StandIns {
    pub job_controller: bool,
    /// Binds pods to Nodes, which somebody has to create.
    pub scheduler: bool,
    /// While there is no Node at all, every pod is bound to one of this name.
    pub imaginary_node: Option<&'static str>,
    pub kubelet: bool,
    /// For pods without the annotation, except that those with `restartPolicy: Always` run until deleted.
    pub default_runtime: Duration,
    /// From being bound to running and ready.
    pub start_delay: Duration,
    /// From being deleted to having stopped, within the pod's grace period.
    pub stop_delay: Duration,
}

impl Default for StandIns {
    fn default() -> Self {
        Self {
            job_controller: true,
            scheduler: true,
            imaginary_node: None,
            kubelet: true,
            default_runtime: Duration::from_secs(10),
            start_delay: Duration::ZERO,
            stop_delay: Duration::ZERO,
        }
    }
}

/// The stand-ins' tasks, which end when this is dropped.
#[must_use = "the stand-ins stop when this is dropped"]
pub struct RunningStandIns {
    _tasks: JoinSet<()>,
}

impl Sandbox {
    /// Spawns the stand-ins on the current tokio runtime. Their writes pass through webhooks like any other.
    pub fn start_stand_ins(&self, settings: StandIns) -> RunningStandIns {
        let mut tasks = JoinSet::new();
        if settings.job_controller {
            tasks.spawn(run(self, job::JobController::default()));
        }
        if settings.scheduler {
            tasks.spawn(run(self, scheduler::Scheduler::new(settings.imaginary_node)));
        }
        if settings.kubelet {
            tasks.spawn(run(self, kubelet::Kubelet::new(settings)));
        }
        RunningStandIns { _tasks: tasks }
    }
}

/// A write was refused, and the step is to be tried again later.
struct Refused;

/// When to look at the same key again, if nothing changes first.
type Synced = Result<Option<Timestamp>, Refused>;

trait StandIn: Send + 'static {
    const WATCHES: &[&str];

    /// Takes in a change, and names what needs a look. A stand-in sees its own writes before its next step.
    fn note(&mut self, change: &Change) -> Option<String>;

    fn sync(&mut self, sandbox: &Sandbox, key: &str) -> impl Future<Output = Synced> + Send;
}

#[derive(Default)]
struct WorkQueue {
    due: BTreeSet<(Timestamp, String)>,
    by_key: BTreeMap<String, Timestamp>,
}

impl WorkQueue {
    /// Keeps the earlier of two times for one key.
    fn plan(&mut self, key: String, time: Timestamp) {
        let planned = self.by_key.entry(key.clone()).or_insert(time);
        self.due.remove(&(*planned, key.clone()));
        *planned = time.min(*planned);
        self.due.insert((*planned, key));
    }

    fn pop(&mut self) -> Option<String> {
        let (_, key) = self.due.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

fn run<S: StandIn>(sandbox: &Sandbox, mut stand_in: S) -> impl Future<Output = ()> + use<S> {
    let (sandbox, mut changes) = (sandbox.clone(), subscribe(sandbox, S::WATCHES));
    async move {
        let (mut work_queue, mut failures) = (WorkQueue::default(), BTreeMap::<String, u32>::new());
        loop {
            let wait = work_queue
                .due
                .first()
                .map(|(time, _)| time.duration_since(sandbox.now()).try_into().unwrap_or_default());
            tokio::select! {
                biased;
                Some(change) = changes.recv() => {
                    stand_in.note(&change).into_iter().for_each(|key| work_queue.plan(key, change.time));
                    continue;
                }
                () = pause(wait) => {}
            }
            if !changes.is_empty() {
                continue;
            }
            let Some(key) = work_queue.pop() else { continue };
            let failed = failures.remove(&key).unwrap_or(0);
            let next = stand_in.sync(&sandbox, &key).await.unwrap_or_else(|Refused| {
                failures.insert(key.clone(), (failed + 1).min(8));
                Some(after(sandbox.now(), FIRST_RETRY * (1 << failed)))
            });
            if let Some(time) = next {
                work_queue.plan(key, time);
            }
        }
    }
}

async fn pause(wait: Option<Duration>) {
    match wait {
        None => std::future::pending().await,
        Some(Duration::ZERO) => tokio::task::coop::consume_budget().await,
        Some(wait) => tokio::time::sleep(wait).await,
    }
}

/// Yields what exists as creations, and then every change.
fn subscribe(sandbox: &Sandbox, resources: &'static [&str]) -> mpsc::UnboundedReceiver<Change> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let forward =
        move |change: &Change| !resources.contains(&&*change.resource) || sender.send(change.clone()).is_ok();
    let mut state = sandbox.state();
    for &resource in resources {
        for stored in state.objects(resource, "") {
            let new = Some(stored.value.clone());
            forward(&Change {
                resource: resource.into(),
                revision: state.revision,
                time: state.now(),
                old: None,
                new,
            });
        }
    }
    state.observers.push(Box::new(forward));
    receiver
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

fn key_of(object: &Value) -> String {
    store::key(object.namespace(), object.name())
}

impl Change {
    fn object(&self) -> Option<&Arc<Value>> {
        self.new.as_ref().or(self.old.as_ref())
    }
}

/// The reference to the Job that controls a pod.
fn controlling_job(pod: &Value) -> Option<&Value> {
    let is_job = |owner: &&Value| {
        owner["controller"] == true && owner["kind"] == "Job" && owner["apiVersion"] == "batch/v1"
    };
    pod.meta("ownerReferences").items().iter().find(is_job)
}

/// Sets a condition, unless it already has this status.
fn set_condition(object: &mut Value, kind: &str, holds: bool, reason: &str, now: Timestamp) {
    let status = if holds { "True" } else { "False" };
    let mut condition = json!({"type": kind, "status": status, "lastTransitionTime": format!("{now:.0}")});
    condition.set(&["reason"], (!reason.is_empty()).then_some(reason));
    match object
        .slot(&["status"])
        .items_mut("conditions")
        .iter_mut()
        .find(|existing| existing["type"] == kind)
    {
        Some(existing) if existing["status"] == status && existing["reason"].text() == reason => {}
        Some(existing) => *existing = condition,
        None => object.append(&["status", "conditions"], condition),
    }
}

/// Writes as one of Kubernetes' components would.
struct Client<'a> {
    sandbox: &'a Sandbox,
    manager: &'static str,
}

impl Client<'_> {
    async fn create(&self, object: &Value) -> Result<(), Refused> {
        self.send("POST", object, "", object).await
    }

    async fn update_status(&self, object: &Value) -> Result<(), Refused> {
        self.send("PUT", object, &format!("/{}/status", object.name()), object).await
    }

    async fn delete(&self, object: &Value, grace_seconds: Option<i64>) -> Result<(), Refused> {
        let options = json!({"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds, "preconditions": {"uid": object.uid()}});
        self.send("DELETE", object, &format!("/{}", object.name()), &options).await
    }

    async fn send(&self, method: &str, object: &Value, suffix: &str, body: &Value) -> Result<(), Refused> {
        let (prefix, plural) = if object["kind"] == "Job" { ("apis/batch", "jobs") } else { ("api", "pods") };
        let uri = format!(
            "/{prefix}/v1/namespaces/{}/{plural}{suffix}?fieldManager={}",
            object.namespace(),
            self.manager
        );
        let request =
            Request::builder().method(method).uri(uri).body(body.to_string().into()).map_err(|_| Refused)?;
        if self.sandbox.handle(request).await.status().is_success() { Ok(()) } else { Err(Refused) }
    }
}
