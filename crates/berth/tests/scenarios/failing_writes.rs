//! A write that keeps failing harms only its own object.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_api::KueueVersion;
use berth_embedded::{Direct, Replica};
use berth_runtime::{BoxError, Client, ResponseBody, Transport};
use berth_testbed::Scene;
use berth_testbed::fixtures::{With, job, priority_class};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::pods::{queueing_pods, single, starts, stays_gated};
use crate::serving::{serve, spawn};
use crate::{PRIORITY, preempting, run, team};

/// A status, and its message.
type Refusal = (u16, &'static str);
const BY_POLICY: Refusal = (422, "not approved");
const BY_WEBHOOK: Refusal = (500, "Internal error occurred: failed calling webhook \"a.example\"");
/// After this one the write may still land.
const TIMEOUT: Refusal = (504, "the request has timed out");
const TOO_LARGE: Refusal = (500, "etcdserver: request is too large");

const HOUR: Duration = Duration::from_secs(3600);

/// The patches and deletions whose path and body have these two parts get that refusal.
type Rule = Arc<Mutex<Option<([&'static str; 2], Refusal)>>>;

struct Barrier(Direct, Rule);

impl Transport for Barrier {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        let applies = |([path, body], _): &([&str; 2], Refusal)| {
            matches!(*request.method(), http::Method::PATCH | http::Method::DELETE)
                && request.uri().path().contains(path)
                && String::from_utf8_lossy(request.body()).contains(body)
        };
        let Some((_, (status, message))) = self.1.lock().unwrap().filter(applies) else {
            return self.0.send(request);
        };
        let body = Full::new(Bytes::from(json!({"message": message}).to_string())).map_err(BoxError::from);
        Box::pin(async move { Ok(http::Response::builder().status(status).body(body.boxed_unsync())?) })
    }
}

/// The queue `team`, in which jobs of the class `urgent` preempt.
async fn open(queue: Value) -> (Scene, Replica, Rule) {
    open_with(json!({}), queue).await
}

async fn open_with(configuration: Value, queue: Value) -> (Scene, Replica, Rule) {
    let (mut scene, rule) = (Scene::in_sandbox(json!({})).await, Rule::default());
    let embedded = scene.embedded().unwrap().0.clone();
    scene.kill_manager().await;
    let client = Client::new(Barrier(Direct(embedded.sandbox().clone()), Arc::clone(&rule)));
    let configuration = berth_api::config::blank().with(configuration);
    let settings =
        berth_api::config::Settings::from_value(KueueVersion::V0_19, configuration, None, None).unwrap();
    let replica = embedded.start_over(Arc::new(settings), client);
    scene.create([priority_class("urgent", 100)]).await;
    scene.queue(preempting(queue)).await;
    (scene, replica, rule)
}

fn urgent(name: &str) -> Value {
    job(name, "team", 1).labelled(PRIORITY, "urgent")
}

async fn evictions(scene: &Scene, job: &str) -> i64 {
    scene.workload(job).now().await["status"]["schedulingStats"]["evictions"][0]["count"]
        .as_i64()
        .unwrap_or(0)
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_reservation_fails_has_one_victim_and_comes_back_once_that_is_mended() {
    for refusal in [BY_POLICY, BY_WEBHOOK, TIMEOUT, TOO_LARGE] {
        let (scene, _replica, rule) =
            open(team(1).with_spec(json!({"queueingStrategy": "StrictFIFO"}))).await;
        run(&scene, job("victim", "team", 1)).await;
        *rule.lock().unwrap() = Some((["/job-barred-", "podSetAssignments"], refusal));
        scene.create([urgent("barred")]).await;
        scene.job("victim").stops().await;
        scene.job("victim").runs().await;
        sleep(HOUR).await;
        assert_eq!(evictions(&scene, "victim").await, 1, "{refusal:?}");
        let told = scene.workload("barred").is("QuotaReserved=False").await;
        assert!(told["message"].as_str().unwrap().ends_with(refusal.1), "{told}");

        *rule.lock().unwrap() = None;
        sleep(Duration::from_secs(125)).await;
        if refusal == TOO_LARGE {
            assert_eq!(evictions(&scene, "victim").await, 1, "a dry run tells nothing about size");
            continue;
        }
        scene.job("victim").stops().await;
        scene.job("barred").runs().await;
    }
}

#[tokio::test(start_paused = true)]
async fn quota_that_a_write_may_still_take_is_held_for_a_while_and_no_longer() {
    let (scene, _replica, rule) = open(team(1)).await;
    *rule.lock().unwrap() = Some((["/job-barred-", ""], TIMEOUT));
    scene.create([job("barred", "team", 1)]).await;
    sleep(Duration::from_secs(1)).await;
    scene.create([urgent("next")]).await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(scene.job("next").now().await["spec"]["suspend"], true);
    scene.job("next").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_start_never_gets_an_answer_can_be_preempted() {
    let (scene, _replica, rule) = open(team(1)).await;
    *rule.lock().unwrap() = Some((["/jobs/barred", ""], TIMEOUT));
    scene.create([job("barred", "team", 1)]).await;
    scene.workload("barred").is("Admitted=True").await;
    scene.create([urgent("next")]).await;
    sleep(Duration::from_secs(40)).await;
    scene.job("next").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_preemptor_turns_from_a_victim_that_cannot_be_stopped_to_another() {
    for path in ["/job-barred-", "/jobs/barred"] {
        let (scene, _replica, rule) = open(team(2)).await;
        run(&scene, job("older", "team", 1)).await;
        sleep(Duration::from_secs(2)).await;
        run(&scene, job("barred", "team", 1)).await;
        *rule.lock().unwrap() = Some(([path, ""], BY_WEBHOOK));
        scene.create([urgent("next")]).await;
        scene.job("older").stops().await;
        scene.job("next").runs().await;
        assert_eq!(scene.job("barred").now().await["spec"]["suspend"], false);

        *rule.lock().unwrap() = None;
        sleep(Duration::from_secs(125)).await;
        scene.create([urgent("last")]).await;
        scene.job("barred").stops().await;
        scene.job("last").runs().await;
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_of_a_namespace_whose_writes_fail_have_one_victim_between_them() {
    for parts in [["/job-barred-", "podSetAssignments"], ["/jobs/barred", ""]] {
        let (scene, _replica, rule) = open(team(1)).await;
        run(&scene, job("victim", "team", 1)).await;
        *rule.lock().unwrap() = Some((parts, BY_POLICY));
        for name in ["barred", "barred-2", "barred-3"] {
            scene.create([urgent(name)]).await;
            if name == "barred" {
                scene.job("victim").stops().await;
            }
            sleep(Duration::from_secs(600)).await;
            scene.job("victim").runs().await;
        }
        assert_eq!(evictions(&scene, "victim").await, 1, "{parts:?}");
        let told = scene.workload("barred-3").is("QuotaReserved=False").await;
        assert!(told["message"].as_str().unwrap().ends_with(BY_POLICY.1), "{told}");

        scene.create([urgent("sound")]).await;
        scene.job("victim").stops().await;
        scene.job("sound").runs().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_start_is_refused_gives_its_quota_back_until_that_is_mended() {
    let (scene, _replica, rule) = open(team(1)).await;
    *rule.lock().unwrap() = Some((["/jobs/barred", ""], BY_POLICY));
    scene.create([urgent("barred")]).await;
    scene.workload("barred").is("Admitted=True").await;
    scene.create([job("next", "team", 1)]).await;
    scene.job("next").runs().await;
    sleep(HOUR).await;
    assert_eq!(scene.workload("barred").is("Evicted=True").await["reason"], "StartRefused");
    assert_eq!(evictions(&scene, "next").await, 0);

    *rule.lock().unwrap() = None;
    sleep(Duration::from_secs(125)).await;
    scene.job("next").stops().await;
    scene.job("barred").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_arrives_while_its_neighbours_start_is_being_refused_has_no_victim() {
    let (scene, _replica, rule) = open(team(2)).await;
    run(&scene, job("victim", "team", 1)).await;
    *rule.lock().unwrap() = Some((["/jobs/barred", ""], BY_POLICY));
    scene.create([urgent("barred")]).await;
    sleep(Duration::from_secs(3)).await;
    scene.create([urgent("barred-2")]).await;
    sleep(HOUR).await;
    assert_eq!(evictions(&scene, "victim").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_workload_whose_end_cannot_be_stored_gives_its_quota_back() {
    let (scene, _replica, rule) = open(team(1)).await;
    run(&scene, job("barred", "team", 1)).await;
    *rule.lock().unwrap() = Some((["/job-barred-", "Finished"], TOO_LARGE));
    let workload = scene.workload("barred").now().await;
    scene.job("barred").delete().await;
    scene.api.delete(&workload).await.unwrap();
    scene.create([job("next", "team", 1)]).await;
    scene.job("next").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_preemptor_turns_from_a_pod_that_cannot_be_deleted_to_another_victim() {
    let (scene, _replica, rule) = open_with(queueing_pods(), team(2)).await;
    run(&scene, job("older", "team", 1)).await;
    sleep(Duration::from_secs(2)).await;
    scene.create([single("barred")]).await;
    starts(&scene, "barred").await;
    *rule.lock().unwrap() = Some((["/pods/barred", ""], BY_POLICY));
    scene.create([urgent("next")]).await;
    scene.job("older").stops().await;
    scene.job("next").runs().await;
}

/// Scales an admitted StatefulSet without pods from 1 through 0 to `replicas`, while the release of its quota gets
/// that refusal. Its first pod must wait until the release is stored.
async fn scale_through_zero(refusal: Refusal, replicas: i64) {
    let (scene, _replica, rule) = open_with(queueing_pods(), team(3)).await;
    let set = serve(&scene, "StatefulSet", 1).await;
    scene.workload("web").is("Admitted=True").await;
    *rule.lock().unwrap() = Some((["/statefulset-web-", "OnHold"], refusal));
    for replicas in [0, replicas] {
        set.patch(json!({"spec": {"replicas": replicas}})).await;
        sleep(Duration::from_secs(1)).await;
    }
    spawn(&scene, &set, &["web-0"]).await;
    stays_gated(&scene, "web-0").await;
    *rule.lock().unwrap() = None;
    starts(&scene, "web-0").await;
    scene.workload("web").has("/status/admission/podSetAssignments/0/count", replicas).await;
}

#[tokio::test(start_paused = true)]
async fn no_pod_starts_while_the_release_of_an_empty_statefulset_may_land() {
    scale_through_zero(TIMEOUT, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_statefulset_that_has_grown_through_zero_does_not_start_on_its_old_quota() {
    scale_through_zero(BY_POLICY, 3).await;
}
