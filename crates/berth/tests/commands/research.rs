//! A researcher's commands: on the sandbox, and their guide on a real server with rights in one namespace.

use berth_testbed::fixtures::{With, cluster_queue, job, local_queue, pod_template, priority_class};
use berth_testbed::{Kubelet, Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::shell::{BERTH, Shell};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Eight cores, four GPUs, a cap and a budget.
fn team() -> Value {
    let quotas = [("cpu", "8"), ("memory", "256Gi"), ("nvidia.com/gpu", "4")];
    let resources = quotas.map(|(name, quota)| json!({"name": name, "nominalQuota": quota}));
    let group = json!({"coveredResources": quotas.map(|it| it.0), "flavors": [{"name": "a100", "resources": resources}]});
    cluster_queue("team", &[])
        .with_spec(json!({"resourceGroups": [group], "cohortName": "lab"}))
        .annotated("berth/max-running-jobs-per-user", "3")
        .annotated("berth/max-time-limit", "1d")
        .annotated("berth/budget-per-month", "nvidia.com/gpu: 5000")
}

#[tokio::test]
async fn jobs_are_submitted_refused_listed_and_acted_on() {
    let scene = Scene::in_sandbox(json!({})).await;
    let (embedded, replica) = scene.embedded().unwrap();
    embedded.serve_visibility(replica, None);
    scene.queue(team()).await;
    let template =
        reference("v1", "PodTemplate", "default", "usual").with(json!({"template": pod_template()}));
    scene.create([priority_class("high", 9), template]).await;
    let mut shell = Shell::on(&scene).await;
    let commands = r#"
        berth capacity
        berth run big --image i --gpus 8 -- true
        berth run wide --image i --gpus 2 --nodes 3 -- true
        berth run long --image i --time 2d -- true
        berth run odd --image i --priority hihg -- true
        berth run odd --image i --flavor a10 -- true
        berth run odd --image i --after nothing -- true
        berth run odd --image i --memory 64 -- true 2>&1 | head -1
        berth run pair --template usual --nodes 2 --gpus 2 --flavor a100 --volume data:/data:ro --env 'A=$(B)' --dry-run=client -o yaml -- sh -c 'echo $$' --wait=true
        berth run train --image i --gpus 99 --time 1h --test-only -- true > /dev/null
        berth run train --image i --gpus 3 --time 1h --test-only -- true
        berth run train --image i --gpus 3 --time 1h -- true
        berth run sweep --image i --array 0-2%1 --after train -- true | head -1
        berth explain job/sweep-1 | grep -v Starts
        sleep 1; berth queue -o json | grep likely | grep -v unknown | sort -u | wc -l
        berth hold sweep < /dev/null
        berth hold sweep --yes
        berth release job/sweep-0
        berth requeue sweep-0
        sleep 1; berth queue -o json | grep -E '"(name|state|held|reason)"'
        berth cancel -l berth/array=sweep --dry-run
        echo y | berth cancel --all
    "#;
    shell.run(commands).await;
    shell.check(expect_file!["transcripts/research.txt"]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kube-controller-manager"]
async fn the_guide_works_with_rights_in_one_namespace() {
    let scene = Scene::on_cluster(BERTH.as_ref(), json!({Scene::KUEUE_VERSION: "0.20"})).await;
    let cluster = scene.cluster().unwrap();
    let _nodes = (cluster.start_controllers().unwrap(), Kubelet::start(cluster.api(), "a100").await.unwrap());
    scene.queue(team()).await;
    let elsewhere = |object: Value| object.with(json!({"metadata": {"namespace": "secret-lab"}}));
    scene.create([reference("v1", "Namespace", "", "secret-lab"), elsewhere(local_queue("team"))]).await;
    scene
        .create([elsewhere(job("secret-job", "team", 1)), cluster_queue("secret-queue", &[("a100", 1)])])
        .await;
    let binding = |role: &str| {
        let subject = json!({"kind": "ServiceAccount", "name": "ada", "namespace": "default"});
        let fields = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, "subjects": [subject]});
        reference(&format!("{RBAC}/v1"), "RoleBinding", "default", role).with(fields)
    };
    scene
        .create([
            reference("v1", "ServiceAccount", "default", "ada"),
            binding("edit"),
            binding("kueue-batch-user-role"),
        ])
        .await;
    let shell = Shell::without_cluster();
    shell.write(
        "kubeconfig",
        std::fs::read(cluster.service_account_kubeconfig("default", "ada").await.unwrap()).unwrap(),
    );
    // The roles are aggregated, and the visibility API is reached, only after a moment.
    let ready = "berth run probe --image i --nodes 2 --dry-run=server && berth capacity";
    shell.output(&format!("for _ in $(seq 90); do {ready} && break; sleep 1; done")).await;

    let guide = include_str!("../../../../docs/researchers.md");
    let lines = guide.split("```").filter_map(|block| block.strip_prefix("sh\n")).flat_map(str::lines);
    let mut all = String::new();
    for line in lines.filter(|line| line.starts_with("berth ")) {
        let output = shell.output(&format!("timeout 120 {line}")).await;
        assert!(
            !output.contains("exit status") && !output.contains("secret"),
            "$ {line}\n{output}\n{}",
            scene.log()
        );
        all += &output;
    }
    let line = Kubelet::LINE;
    for expected in
        [&format!("\n{line}\n"), &format!("[1] {line}"), &format!("[sweep-5] {line}"), "which must succeed"]
    {
        assert!(all.contains(expected), "no {expected:?} in {all}");
    }
    let failed = shell.output("berth run broken --image i --wait -- false").await;
    assert!(failed.contains("job/broken has failed") && failed.contains("exit status: 1"), "{failed}");
    let denied = shell.output("berth queue -n secret-lab").await;
    assert!(denied.contains("may not list workloads"), "{denied}");
}

#[tokio::test]
async fn a_job_that_has_failed_at_its_limit_is_not_requeued() {
    let scene = Scene::in_sandbox(json!({})).await;
    scene.queue(cluster_queue("team", &[("plain", 1)]).annotated("berth/on-timeout", "Fail")).await;
    scene.create([job("train", "team", 1).labelled("kueue.x-k8s.io/max-exec-time-seconds", "1")]).await;
    scene.workload("train").is("Finished=True").await;
    let shell = Shell::on(&scene).await;
    let output = shell.output("berth requeue job/train").await;
    assert!(output.contains("is not requeued: it has timed out and failed"), "{output}");
    let listed = shell.output("berth queue -o json").await;
    assert!(listed.contains(r#""usedSeconds": 1,"#), "{listed}");
}

#[tokio::test]
async fn a_release_is_not_promised_to_start_a_job_that_also_waits_for_another() {
    let scene = Scene::in_sandbox(json!({})).await;
    scene.queue(cluster_queue("team", &[("plain", 4)])).await;
    let held = |name| job(name, "team", 1).annotated("berth/hold", "true");
    scene.create([held("first"), held("second").annotated("berth/after", "job/first")]).await;
    scene.workload("second").is("QuotaReserved=False").await;
    let shell = Shell::on(&scene).await;
    for (name, would_start) in [("first", true), ("second", false)] {
        let told = shell.output(&format!("berth explain job/{name}")).await;
        assert_eq!(told.contains("it would start now"), would_start, "{told}");
        assert!(!told.contains("administrator"), "{told}");
    }
}

#[tokio::test]
async fn what_a_victim_holds_through_its_notice_is_not_offered() {
    let scene = Scene::in_sandbox(json!({})).await;
    let (embedded, replica) = scene.embedded().unwrap();
    embedded.serve_visibility(replica, None);
    let preempting = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = cluster_queue("team", &[("plain", 4)]).with_spec(preempting);
    scene.queue(team.annotated("berth/preemption-notice", "1h")).await;
    scene.create([priority_class("high", 9), job("train", "team", 4)]).await;
    scene.job("train").runs().await;
    scene.create([job("urgent", "team", 1).labelled("kueue.x-k8s.io/priority-class", "high")]).await;
    scene.workload("train").is("Evicted=True").await;
    let output = Shell::on(&scene).await.output("berth capacity -o json | grep -A3 largestJob").await;
    assert!(output.contains(r#""total": "0""#), "{output}");
}

#[tokio::test]
async fn the_queue_shows_the_pods_that_run_and_no_slice_that_was_given_up() {
    let scene = Scene::in_sandbox(json!({})).await;
    scene.queue(cluster_queue("team", &[("plain", 4)])).await;
    let elastic = job("grows", "team", 1).annotated("kueue.x-k8s.io/elastic-job", "true");
    scene.create([elastic.with_spec(json!({"completions": 9}))]).await;
    scene.job("grows").runs().await;
    scene.create([job("partial", "team", 5).annotated("kueue.x-k8s.io/job-min-parallelism", "1")]).await;
    scene.job("partial").runs().await;
    scene.job("grows").patch(json!({"spec": {"parallelism": 2}})).await;
    let waiting = scene.object("ClusterQueue", "team");
    waiting.has("/status/pendingWorkloads", 1).await;
    scene.job("grows").patch(json!({"spec": {"parallelism": 1}})).await;
    waiting.has("/status/pendingWorkloads", 0).await;

    let listed = Shell::on(&scene).await.output("berth queue -o json 2>/dev/null").await;
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let rows = listed["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["pods"], it["requests"]["cpu"]]));
    assert_eq!(rows.collect::<Vec<_>>(), [json!(["grows", 1, "1"]), json!(["partial", 3, "3"])]);
}
