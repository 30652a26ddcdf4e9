//! Submitters, the settings for each user, and the history.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::annotations::SUBMITTER;
use berth_api::config::Settings;
use berth_testbed::fixtures::{With, job, local_queue, pod_template, workload};
use berth_testbed::{Api, Patch, Postgres, Scene, reference};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{leave_waiting, run, team};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const RBAC: &str = "rbac.authorization.k8s.io";
const ADA: &str = "system:serviceaccount:default:ada";
const BOB: &str = "system:serviceaccount:other:bob";

#[tokio::test(start_paused = true)]
async fn past_use_orders_users_also_after_a_restart_and_without_the_jobs() {
    let mut scene = Scene::in_sandbox(json!({})).await;
    let embedded = scene.embedded().unwrap().0.clone();
    scene.kill_manager().await;
    let configuration = berth_api::config::blank().with(json!({"leaderElection": {"leaderElect": false}}));
    let mut settings = Settings::from_value(KueueVersion::V0_19, configuration, None, None).unwrap();
    settings.extras.trusted_submitters = vec![berth_sandbox::USER.to_owned()];
    let (settings, of) = (Arc::new(settings), |user, name| job(name, "team", 1).annotated(SUBMITTER, user));
    let manager = embedded.start(settings.clone());
    scene.queue(team(1).annotated("berth/fair-share-by", "User")).await;
    run(&scene, of("ada", "long")).await;
    sleep(Duration::from_secs(600)).await;
    scene.job("long").completes_at(&json!(berth_api::Time::truncated(embedded.sandbox().now()))).await;
    sleep(Duration::from_secs(30)).await;
    scene.job("long").delete().await;
    scene.workload("long").delete().await;
    scene.workload("long").is_gone().await;
    run(&scene, of("eve", "holder")).await;
    leave_waiting(&scene, of("ada", "earlier")).await;
    sleep(Duration::from_secs(2)).await;
    leave_waiting(&scene, of("bob", "later")).await;
    drop(manager);
    let _manager = embedded.start(settings);
    scene.job("holder").completes().await;
    scene.job("later").runs().await;
    scene.job("earlier").has("/spec/suspend", true).await;
}

#[tokio::test(start_paused = true)]
async fn without_a_setting_that_needs_it_no_submitter_is_stored() {
    let scene = Scene::in_sandbox(json!({})).await;
    scene.queue(team(2)).await;
    let submitter = |it: &Value| it["metadata"]["annotations"][SUBMITTER].clone();
    assert_eq!(
        submitter(&run(&scene, job("plain", "team", 1).annotated(SUBMITTER, "eve")).await),
        Value::Null
    );
    scene
        .object("ClusterQueue", "team")
        .patch(json!({}).annotated("berth/max-running-jobs-per-user", "5"))
        .await;
    sleep(Duration::from_secs(1)).await;
    run(&scene, job("known", "team", 1)).await;
    assert_eq!(submitter(&scene.workload("known").now().await), berth_sandbox::USER);
}

/// Returns a client that may write jobs and Workloads in its own namespace only.
async fn tenant(scene: &Scene, namespace: &str, name: &str) -> Api {
    let rule = json!({"apiGroups": ["batch", "kueue.x-k8s.io"], "resources": ["jobs", "cronjobs", "workloads", "localqueues"], "verbs": ["*"]});
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    });
    let of_kind = |kind| reference(&format!("{RBAC}/v1"), kind, namespace, name);
    let account = reference("v1", "ServiceAccount", namespace, name);
    scene
        .create([
            account,
            of_kind("Role").with(json!({"rules": [rule]})),
            of_kind("RoleBinding").with(binding),
        ])
        .await;
    scene.cluster().unwrap().service_account_api(namespace, name).await.unwrap()
}

/// Repeats a tenant's command until its output has the phrase.
async fn ask(scene: &Scene, (namespace, name): (&str, &str), words: &str, phrase: &str) -> String {
    let kubeconfig = scene.cluster().unwrap().service_account_kubeconfig(namespace, name).await.unwrap();
    let mut text = String::new();
    for _ in 0..120 {
        let output =
            Command::new(BERTH).args(words.split(' ')).env("KUBECONFIG", &kubeconfig).output().unwrap();
        text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if text.contains(phrase) {
            return text;
        }
        sleep(Duration::from_millis(500)).await;
    }
    panic!("no {phrase:?} from {words}: {text}\n{}", scene.log());
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and PostgreSQL"]
async fn two_users_neither_see_forge_nor_use_up_anything_of_each_other() {
    let (mut scene, database) =
        (Scene::on_cluster(BERTH.as_ref(), json!({})).await, Postgres::start().unwrap());
    scene.restart_with_flag(&format!("--history={}", database.url())).await;
    let elsewhere = |object: Value| object.with(json!({"metadata": {"namespace": "other"}}));
    scene.queue(team(9).annotated("berth/max-running-jobs-per-user", "1")).await;
    scene.create([reference("v1", "Namespace", "", "other"), elsewhere(local_queue("team"))]).await;
    let (ada, bob) = (tenant(&scene, "default", "ada").await, tenant(&scene, "other", "bob").await);
    let [as_ada, as_bob] = [("default", "ada"), ("other", "bob")];
    ask(&scene, as_ada, "history", "No job was found").await;

    let first = ada.create(&job("first", "team", 1).annotated(SUBMITTER, BOB)).await.unwrap();
    assert_eq!(scene.job("first").runs().await["metadata"]["annotations"][SUBMITTER], ADA);
    ada.create(&job("second", "team", 1)).await.unwrap();
    let waits = scene.workload("second").is("QuotaReserved=False").await;
    assert!(waits["message"].as_str().unwrap().contains(ADA), "{waits}");
    let secret = bob.create(&elsewhere(job("secret", "team", 1))).await.unwrap();
    scene.subject(secret).runs().await;

    let forged = json!({}).annotated(SUBMITTER, BOB);
    for refusal in [
        ada.patch(&first, Patch::Merge(forged.clone())).await,
        ada.patch(&scene.workload("second").now().await, Patch::Merge(forged.clone())).await,
        ada.create(&workload("handmade", "team", 1).with(forged.clone())).await,
    ] {
        assert!(refusal.unwrap_err().to_string().contains(SUBMITTER));
    }
    let template = forged.with_spec(json!({"template": pod_template()}));
    let nightly = reference("batch/v1", "CronJob", "default", "nightly");
    let nightly =
        ada.create(&nightly.with_spec(json!({"schedule": "@daily", "jobTemplate": template}))).await.unwrap();
    assert_eq!(nightly["spec"]["jobTemplate"]["metadata"]["annotations"][SUBMITTER], ADA);

    // The job ends and goes while the database is down, and the next one starts all the same.
    database.stop().unwrap();
    scene.job("first").completes().await;
    scene.job("second").runs().await;
    scene.job("first").delete().await;
    scene.workload("first").delete().await;
    database.resume().unwrap();
    ask(&scene, as_ada, "history --state finished", "job/first").await;
    scene.kill_manager().await;
    scene.start_manager().await;
    let own = ask(&scene, as_ada, "history -o csv", "nothing was recording").await;
    assert_eq!([",first,", ",second,", "secret"].map(|name| own.matches(name).count()), [1, 1, 0], "{own}");
    ask(&scene, as_ada, "explain job/first", "It finished").await;
    ask(&scene, as_ada, "history -n other", "may not list workloads").await;
    assert!(!ask(&scene, as_bob, "history -A", "job/secret").await.contains("first"));
    assert!(!ask(&scene, as_bob, "usage --by user", BOB).await.contains(ADA));
    assert!(!scene.log().contains(Postgres::PASSWORD));
}
