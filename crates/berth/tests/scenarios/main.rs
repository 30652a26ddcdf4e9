//! Each feature of the manager from end to end. Every scenario runs on the sandbox, and with `--ignored` on a
//! real kube-apiserver, against the `berth` binary under its own install.
#![allow(clippy::unwrap_used)]

mod after;
mod budgets;
mod charge;
mod checks;
mod cohorts;
mod devices;
mod elastic;
mod failing_writes;
mod gates;
mod image;
mod jobs;
mod kinds;
mod latest;
mod lifecycle;
mod limits;
mod live_pods;
mod log;
mod maintenance;
mod metrics;
mod multikueue;
mod operators;
mod outages;
mod pods;
mod predictions;
mod process;
mod provisioning;
mod queues;
mod recovery;
mod serving;
mod shrinking;
mod stepping_down;
mod tenants;
mod time;
mod topology;
mod users;
mod variants;
mod visibility;
mod waste;
mod webhooks;

use berth_testbed::Scene;
use berth_testbed::fixtures::{With, cluster_queue, job};
use serde_json::{Value, json};

/// Makes each `scenario`, or `scenario with configuration`, a test on the sandbox, and all of them one test on a
/// real server.
macro_rules! scenarios {
    ($($scenario:ident $(with $configuration:expr)?),+ $(,)?) => {
        mod in_sandbox {
            $(#[tokio::test(start_paused = true)]
            async fn $scenario() {
                use super::*;
                let configuration = crate::scenarios!(@ $($configuration)?);
                super::$scenario(&mut Scene::in_sandbox(configuration).await).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs etcd and kube-apiserver"]
        async fn on_a_real_server() {
            let configurations = [$(crate::scenarios!(@ $($configuration)?)),+];
            let install = json!({Scene::KUEUE_VERSION: configurations[0][Scene::KUEUE_VERSION]});
            let install = berth_testbed::fixtures::With::with(json!({}), install);
            let mut scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), install).await;
            $(
                println!("{}", stringify!($scenario));
                scene.clear(crate::scenarios!(@ $($configuration)?)).await;
                $scenario(&mut scene).await;
            )+
        }
    };
    (@) => { json!({}) };
    (@ $configuration:expr) => { $configuration };
}
use scenarios;

const PRIORITY: &str = "kueue.x-k8s.io/priority-class";

/// The queue `team`, with so many cores of the flavor `plain`.
fn team(cores: i64) -> Value {
    cluster_queue("team", &[("plain", cores)])
}

fn preempting(queue: Value) -> Value {
    queue.with_spec(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))
}

/// Submits a Job, and sees it start.
async fn run(scene: &Scene, job: Value) -> Value {
    let name = job["metadata"]["name"].as_str().unwrap().to_owned();
    scene.create([job]).await;
    scene.job(&name).runs().await
}

/// Submits a Job, and sees it refused. Returns the reason given.
async fn leave_waiting(scene: &Scene, job: Value) -> String {
    leave_waiting_as(scene, job, "Pending").await
}

/// Kueue 0.20 has a reason for each cause of waiting.
async fn leave_waiting_as(scene: &Scene, job: Value, reason: &str) -> String {
    let name = job["metadata"]["name"].as_str().unwrap().to_owned();
    scene.create([job]).await;
    let verdict = scene.workload(&name).is(&format!("QuotaReserved=False/{reason}")).await;
    scene.job(&name).has("/spec/suspend", true).await;
    verdict["message"].as_str().unwrap().to_owned()
}

/// Sees a running Job evicted for `reason`, and its quota released once its pods are gone.
async fn see_evicted(scene: &Scene, name: &str, reason: &str) {
    scene.workload(name).is(&format!("Evicted=True/{reason}")).await;
    scene.job(name).stops().await;
    scene.workload(name).is("QuotaReserved=False").await;
}

/// The queue `team`, full with the running Job `train`.
async fn full_queue(scene: &Scene) {
    scene.queue(team(2)).await;
    run(scene, job("train", "team", 2)).await;
}

/// Returns the message of an Event with that reason, once there is one.
async fn is_told(scene: &Scene, reason: &str) -> String {
    for _ in 0..300 {
        let events = scene.api.list(&berth_testbed::reference("v1", "Event", "default", "")).await.unwrap();
        if let Some(event) = events.iter().find(|it| it["reason"] == reason) {
            return event["message"].as_str().unwrap().to_owned();
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("there is no Event {reason}");
}

async fn was_never_told(scene: &Scene, reason: &str) {
    let events = scene.api.list(&berth_testbed::reference("v1", "Event", "default", "")).await.unwrap();
    assert!(!events.is_empty() && events.iter().all(|it| it["reason"] != reason), "{events:?}");
}
