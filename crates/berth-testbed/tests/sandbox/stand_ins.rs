//! Jobs running on the stand-ins, in paused time.

use std::time::Duration;

use berth_sandbox::{RunningStandIns, Sandbox, StandIns};
use berth_testbed::{Api, Patch, reference};
use serde_json::{Value, json};

use crate::{assert_refused, job, pod_spec, sandbox, with};

struct Bench {
    sandbox: Sandbox,
    api: Api,
    _running: RunningStandIns,
}

impl Bench {
    /// One node with two CPUs.
    async fn new() -> Self {
        let sandbox = sandbox(|_| {});
        let running =
            sandbox.start_stand_ins(StandIns { stop_delay: Duration::from_secs(3), ..StandIns::default() });
        let bench = Self { api: Api::in_process(&sandbox), sandbox, _running: running };
        bench.add_node("small", json!({})).await;
        bench
    }

    async fn add_node(&self, name: &str, fields: Value) {
        let node = with(reference("v1", "Node", "", name), json!({"status": {"capacity": {"cpu": "2"}}}));
        self.api.create(&with(node, fields)).await.unwrap();
    }

    /// Lets time pass, and sums up the object's status.
    async fn after(&self, seconds: u64, object: &Value) -> String {
        tokio::time::sleep(Duration::from_secs(seconds) + Duration::from_millis(1)).await;
        let status = self.api.get(object).await.unwrap()["status"].take();
        let counters = ["active", "ready", "terminating", "succeeded", "failed"].into_iter();
        let counters = counters
            .filter(|name| status[name].as_i64() > Some(0))
            .map(|name| format!("{name}={}", status[name]));
        let conditions =
            status["conditions"].as_array().into_iter().flatten().filter(|c| c["status"] == "True");
        counters.chain(conditions.map(|c| c["type"].as_str().unwrap().into())).collect::<Vec<_>>().join(" ")
    }

    async fn assert_quiet(&self) {
        let revision = self.sandbox.revision();
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(self.sandbox.revision(), revision);
    }
}

fn annotated(object: Value, name: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {format!("berth/sandbox-{name}"): value}}}))
}

#[tokio::test(start_paused = true)]
async fn pods_take_turns_on_a_node_until_the_job_is_complete() {
    for mode in ["NonIndexed", "Indexed"] {
        let bench = Bench::new().await;
        let job = annotated(
            job("a", json!({"parallelism": 3, "completions": 4, "completionMode": mode})),
            "runtime",
            "1m",
        );
        bench.api.create(&job).await.unwrap();
        assert_eq!(bench.after(59, &job).await, "active=3 ready=2");
        assert_eq!(bench.after(1, &job).await, "active=2 ready=2 succeeded=2");
        assert_eq!(bench.after(60, &job).await, "succeeded=4 SuccessCriteriaMet Complete");
        let status = bench.api.get(&job).await.unwrap()["status"].take();
        assert_eq!(status["completionTime"], "2026-01-01T00:02:00Z");
        assert_eq!(status["completedIndexes"].as_str(), (mode == "Indexed").then_some("0-3"));
        bench.assert_quiet().await;
        bench.api.delete(&job).await.unwrap();
        assert!(bench.sandbox.objects("pods").is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn suspending_stops_pods_and_resuming_starts_afresh() {
    let bench = Bench::new().await;
    let job = bench.api.create(&job("a", json!({"suspend": true}))).await.unwrap();
    assert_eq!(bench.after(0, &job).await, "Suspended");
    bench.assert_quiet().await;
    for (suspend, seconds, expected) in [
        (false, 5, "active=1 ready=1"),
        (true, 2, "terminating=1 Suspended"),
        (true, 1, "Suspended"),
        (false, 9, "active=1 ready=1"),
        (false, 1, "succeeded=1 SuccessCriteriaMet Complete"),
    ] {
        bench.api.patch(&job, Patch::Merge(json!({"spec": {"suspend": suspend}}))).await.unwrap();
        assert_eq!(bench.after(seconds, &job).await, expected);
    }
    assert_eq!(bench.api.get(&job).await.unwrap()["status"]["startTime"], "2026-01-01T01:00:08Z");
}

#[tokio::test(start_paused = true)]
async fn a_job_fails_and_then_expires() {
    for (spec, annotation, value, expected) in [
        (json!({"backoffLimit": 1}), "exit-code", "1", "failed=2 FailureTarget Failed"),
        (json!({"backoffLimit": 0}), "runtime", "soon", "failed=1 FailureTarget Failed"),
        (json!({"activeDeadlineSeconds": 5}), "runtime", "1h", "FailureTarget Failed"),
    ] {
        let bench = Bench::new().await;
        let job = annotated(job("a", with(spec, json!({"ttlSecondsAfterFinished": 60}))), annotation, value);
        bench.api.create(&job).await.unwrap();
        assert_eq!(bench.after(20, &job).await, expected);
        tokio::time::sleep(Duration::from_secs(61)).await;
        assert_refused(bench.api.get(&job).await, 404, "NotFound");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_of_another_controller_gets_no_pods_and_still_expires() {
    let bench = Bench::new().await;
    let job = job("a", json!({"managedBy": "example.com/other", "ttlSecondsAfterFinished": 60}));
    let time = bench.api.create(&job).await.unwrap()["metadata"]["creationTimestamp"].take();
    assert_eq!(bench.after(20, &job).await, "");
    let conditions = ["FailureTarget", "Failed"]
        .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": time}));
    let status = json!({"status": {"startTime": time, "conditions": conditions}});
    bench.api.status().patch(&job, Patch::Merge(status)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(41)).await;
    assert_refused(bench.api.get(&job).await, 404, "NotFound");
}

#[tokio::test(start_paused = true)]
async fn a_pod_waits_for_its_gate_and_a_node_that_suits_it() {
    let bench = Bench::new().await;
    let spec = with(
        pod_spec("1"),
        json!({"nodeSelector": {"gpu": "yes"}, "schedulingGates": [{"name": "example.com/wait"}]}),
    );
    let pod =
        bench.api.create(&with(reference("v1", "Pod", "default", "a"), json!({"spec": spec}))).await.unwrap();
    bench.add_node("gpu", json!({"metadata": {"labels": {"gpu": "yes"}}, "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})).await;
    assert_eq!(bench.after(1, &pod).await, "");
    bench.api.patch(&pod, Patch::Merge(json!({"spec": {"schedulingGates": null}}))).await.unwrap();
    assert_eq!(bench.after(1, &pod).await, "");
    bench.assert_quiet().await;

    let tolerate =
        json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "gpu", "operator": "Exists"}}]);
    bench.api.patch(&pod, Patch::Json(tolerate)).await.unwrap();
    assert_eq!(bench.after(1, &pod).await, "PodScheduled ContainersReady Ready");
    assert_eq!(bench.api.get(&pod).await.unwrap()["spec"]["nodeName"], "gpu");
}
