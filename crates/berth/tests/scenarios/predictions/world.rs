//! A random cluster of Jobs on a running manager, and what its users can read of it.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::Settings;
use berth_control::mirror::Mirror;
use berth_control::{Change, Outcome};
use berth_insight::Objects;
use berth_testbed::fixtures::{With, cluster_queue, flavor, job, named, priority_class};
use berth_testbed::{Patch, Scene, reference};
use jiff::Timestamp;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::PRIORITY;

pub(super) const QUEUES: [&str; 3] = ["a", "b", "c"];
const KINDS: [&str; 5] =
    ["ResourceFlavor", "WorkloadPriorityClass", "ClusterQueue", "LocalQueue", "Workload"];
/// A scene's manager follows this version. The commands would learn it from the cluster.
const VERSION: KueueVersion = KueueVersion::V0_19;
const PATIENCE: Duration = Duration::from_secs(60);

/// For each Workload, whether it is admitted, and how often it has been evicted.
pub(super) type Runs = BTreeMap<String, (bool, i64)>;

pub(super) fn pick<T: Copy>(dice: &mut ChaCha8Rng, options: &[T]) -> T {
    *options.choose(dice).unwrap()
}

pub(super) fn random_preemption(dice: &mut ChaCha8Rng) -> Value {
    json!({"preemption": {
        "withinClusterQueue": pick(dice, &["Never", "LowerPriority"]),
        "reclaimWithinCohort": pick(dice, &["Never", "LowerPriority", "Any", "Any"]),
    }})
}

pub(super) fn random_job(dice: &mut ChaCha8Rng, name: &str) -> Value {
    let mut job = job(name, pick(dice, &QUEUES), dice.random_range(1..4));
    let pod = &mut job["spec"]["template"]["spec"];
    pod["containers"][0]["resources"]["requests"]["cpu"] = json!(pick(dice, &["1", "1", "2"]));
    if dice.random_bool(0.6) {
        pod["tolerations"] = json!([{"operator": "Exists"}]);
    }
    let job = job.labelled("kueue.x-k8s.io/max-exec-time-seconds", pick(dice, &["3600", "7200", "36000"]));
    job.labelled(PRIORITY, pick(dice, &["low", "low", "middle"]))
}

pub(super) struct World<'a>(pub(super) &'a Scene);

impl World<'_> {
    pub(super) async fn populate(&self, dice: &mut ChaCha8Rng) {
        let spot = flavor("spot").with_spec(json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
        self.0.create([spot]).await;
        self.0
            .create([("low", 1), ("middle", 2), ("high", 3)].map(|(name, value)| priority_class(name, value)))
            .await;
        for name in QUEUES {
            let cores = [("plain", dice.random_range(0..6)), ("spot", dice.random_range(0..4))];
            let queue = cluster_queue(name, &cores).with_spec(random_preemption(dice)).with_spec(json!({
                "cohortName": "lab", "queueingStrategy": pick(dice, &["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
            }));
            let backfills = dice.random_bool(0.3);
            self.0.queue(if backfills { queue.annotated("berth/backfill", "true") } else { queue }).await;
        }
        let jobs: Vec<_> =
            (0..dice.random_range(5..12)).map(|number| random_job(dice, &format!("j{number}"))).collect();
        self.submit(jobs).await;
    }

    /// Creates the Jobs, and waits until `plan` has nothing more to tell.
    pub(super) async fn submit(&self, jobs: Vec<Value>) {
        self.0.create(jobs.clone()).await;
        for job in &jobs {
            self.0.workload(job["metadata"]["name"].as_str().unwrap()).exists().await;
        }
        let is_at_rest = async || {
            let outcome = self.outcome(None).await;
            outcome.start.is_empty() && outcome.stop.is_empty()
        };
        assert!(
            self.play_until(is_at_rest).await,
            "the manager does not do what is planned: {}",
            json!(self.outcome(None).await)
        );
    }

    /// Plays the Job controller until `holds` has stayed true for some seconds. Returns false if it never does.
    pub(super) async fn play_until(&self, holds: impl AsyncFn() -> bool) -> bool {
        let (began, mut streak) = (Instant::now(), 0);
        while streak < 4 && began.elapsed() < PATIENCE {
            let mut has_acted = false;
            for job in self.list(reference("batch/v1", "Job", "default", "")).await {
                let pods = if job["spec"]["suspend"] == true {
                    0
                } else {
                    job["spec"]["parallelism"].as_i64().unwrap()
                };
                if job["status"]["active"].as_i64().unwrap_or(0) != pods {
                    let status = json!({"status": {"active": pods, "ready": pods}});
                    self.0.api.status().patch(&job, Patch::Merge(status)).await.unwrap();
                    has_acted = true;
                }
            }
            streak = if !has_acted && holds().await { streak + 1 } else { 0 };
            sleep(Duration::from_millis(if streak == 0 { 200 } else { 800 })).await;
        }
        streak == 4
    }

    async fn list(&self, like: Value) -> Vec<Value> {
        let typed = json!({"apiVersion": like["apiVersion"], "kind": like["kind"]});
        self.0.api.list(&like).await.unwrap().into_iter().map(|it| it.with(typed.clone())).collect()
    }

    async fn stored(&self) -> Vec<Value> {
        let mut all = self.list(reference("v1", "Namespace", "", "")).await;
        for kind in KINDS {
            all.extend(self.list(named(kind, "")).await);
        }
        all
    }

    pub(super) async fn objects(&self) -> Objects {
        let mut objects = Objects::new(Some(VERSION));
        self.stored().await.into_iter().for_each(|object| objects.add_stored(object));
        objects
    }

    /// The server's clock is read from an object that it would create now.
    pub(super) async fn now(&self) -> Timestamp {
        let probe =
            self.0.api.with("dryRun", "All").create(&reference("v1", "ConfigMap", "default", "clock")).await;
        probe.unwrap()["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap()
    }

    pub(super) async fn outcome(&self, change: Option<&Value>) -> Outcome {
        let mut objects = self.objects().await;
        change.into_iter().for_each(|it| objects.add_file("change", it.to_string().as_bytes()).unwrap());
        berth_insight::plan(objects, self.now().await, |_, _| None).unwrap().outcome
    }

    /// Returns what a dashboard that starts now would know.
    pub(super) async fn mirror(&self) -> Mirror {
        let (mut mirror, now, stored) =
            (Mirror::new(&Settings::of(VERSION)), self.now().await, self.stored().await);
        for source in mirror.control().sources() {
            mirror.observe(now, source, Change::<&[u8]>::ListBegan);
            for object in stored.iter().filter(|it| it["kind"] == source.resource().kind.as_str()) {
                mirror.observe(now, source, Change::Stored(object.to_string()));
            }
            mirror.observe(now, source, Change::<&[u8]>::ListEnded { version: 1 });
        }
        assert!(mirror.refresh(now));
        mirror
    }

    pub(super) async fn runs(&self) -> Runs {
        let run = |workload: Value| {
            let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
            let conditions = each(&workload["status"]["conditions"]);
            let holds = |kind| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
            let evictions = each(&workload["status"]["schedulingStats"]["evictions"]);
            let name = format!("default/{}", workload["metadata"]["name"].as_str().unwrap());
            (
                name,
                (
                    holds("Admitted") && !holds("Evicted"),
                    evictions.iter().filter_map(|it| it["count"].as_i64()).sum(),
                ),
            )
        };
        self.list(named("Workload", "")).await.into_iter().map(run).collect()
    }
}
