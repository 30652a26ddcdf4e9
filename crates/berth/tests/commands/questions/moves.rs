//! `maintenance`, and what `plan` and `explain` say of moves, shrinks and windows on a cluster.

use berth_testbed::fixtures::{With, cluster_queue, flavor, job, named, priority_class};
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::Shell;

const HOST: &str = "kubernetes.io/hostname";
const PRIORITY: &str = "kueue.x-k8s.io/priority-class";

async fn add_node(scene: &Scene, name: &str, flavor: &str, cores: &str) {
    let status = json!({"allocatable": {"cpu": cores, "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
    let node = reference("v1", "Node", "", name).labelled(HOST, name).labelled("flavor", flavor);
    scene.create([node.clone().with(json!({"status": status}))]).await;
    scene.subject(node).patch(json!({"spec": {"taints": null}})).await;
}

fn team(cores: i64) -> Value {
    cluster_queue("team", &[("plain", cores)])
        .with_spec(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))
}

pub(crate) async fn windows_are_set_and_lifted_and_moves_are_foreseen(scene: &Scene, shell: &mut Shell) {
    add_node(scene, "a", "plain", "2").await;
    let topology = named("Topology", "site").with_spec(json!({"levels": [{"nodeLabel": HOST}]}));
    scene.create([topology, flavor("plain").with_spec(json!({"topologyName": "site"}))]).await;
    let queue = team(9).annotated("berth/preemption-notice", "10m");
    scene.queue(queue.clone()).await;
    scene.create([job("small", "team", 1)]).await;
    scene.job("small").runs().await;
    add_node(scene, "b", "plain", "1").await;
    add_node(scene, "c", "other", "1").await;
    let on_one_host =
        json!({"template": {"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": HOST}}}});
    scene.create([job("gang", "team", 2).with_spec(on_one_host)]).await;
    scene.workload("gang").is("QuotaReserved=False").await;
    let defragmenting =
        queue.annotated("berth/defragment", "true").annotated("berth/checkpoint-interval", "1s");
    shell.save("defragment.json", &[defragmenting]);
    shell.write("c.json", berth_api::config::blank().to_string());
    shell
        .run(
            r#"
        berth maintenance --config c.json
        berth plan --live --config c.json -f defragment.json --now 2100-01-01T00:00:00Z
        berth snapshot --config c.json saved.json; berth plan -f saved.json -f defragment.json --now 2100-01-01T00:00:00Z | cut -c1-40
        berth maintenance --config c.json set a z --from 2100-03-01T08:00:00Z
        berth maintenance --config c.json set -l rack=none --from now
        berth maintenance --config c.json set a --from 2100-03-01T08:00:00Z --until 2100-03-01T07:00:00Z
        berth maintenance --config c.json set c --from 2100-03-01T08:00:00Z --dry-run
        berth maintenance --config c.json set -l flavor=plain --from 2100-03-01T08:00:00Z --for 4h
        berth explain --config c.json job/small | grep maintenance
        berth explain --config c.json job/gang | grep 'maintenance\|job/gang'
        berth maintenance --config c.json lift b -o json
        berth plan --now 2100-03-01T07:49:29Z --config c.json | cut -c1-40
        berth plan --now 2100-03-01T07:49:30Z --config c.json | grep -v ^wait
        berth maintenance --config c.json lift -l flavor
    "#,
        )
        .await;
    shell.check(expect_file!["../transcripts/maintenance.txt"]);
}

pub(crate) async fn a_shrink_is_foreseen(scene: &Scene, shell: &mut Shell) {
    scene.create([priority_class("high", 9)]).await;
    scene.queue(team(4).annotated("berth/victim-choice", "LeastWaste")).await;
    let elastic = job("train", "team", 4).annotated("kueue.x-k8s.io/elastic-job", "true");
    scene.create([elastic.annotated("berth/min-pods", "2")]).await;
    scene.job("train").runs().await;
    for pods in [2, 3] {
        let urgent = job("urgent", "team", pods).labelled(PRIORITY, "high");
        shell.save(&format!("{pods}.json"), &[urgent]);
    }
    shell.write("c.json", berth_api::config::blank().to_string());
    shell
        .run(
            r#"
        berth plan --live --config c.json -f 2.json
        berth snapshot --config c.json saved.json; berth plan -f saved.json -f 2.json | cut -c1-40
        berth plan --live --config c.json -f 3.json | cut -c1-40
        berth explain --config c.json -f 2.json | grep 'Gets\|would'
    "#,
        )
        .await;
    shell.check(expect_file!["../transcripts/shrink.txt"]);
}

#[tokio::test]
async fn a_job_that_is_stopped_while_it_waits_to_grow_waits_for_its_whole_size() {
    let scene = Scene::in_sandbox(json!({})).await;
    scene.create([priority_class("high", 9)]).await;
    scene.queue(team(4)).await;
    let elastic = job("train", "team", 2).annotated("kueue.x-k8s.io/elastic-job", "true");
    scene
        .create([
            elastic.with_spec(json!({"completions": 9})),
            job("other", "team", 2).labelled(PRIORITY, "high"),
        ])
        .await;
    scene.job("train").runs().await;
    scene.job("other").runs().await;
    scene.job("train").patch(json!({"spec": {"parallelism": 3}})).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 1).await;
    let shell = Shell::on(&scene).await;
    let told = shell.output("berth explain job/train").await;
    assert!(told.contains("The job runs on with 2 of its pods meanwhile"), "{told}");

    shell.save("urgent.json", &[job("urgent", "team", 1).labelled(PRIORITY, "high")]);
    let plan: Value =
        serde_json::from_str(&shell.output("berth plan --live -f urgent.json -o json 2>/dev/null").await)
            .unwrap();
    let counts = ["start", "stop", "waiting"].map(|list| plan["outcome"][list].as_array().unwrap().len());
    assert_eq!(counts, [1, 1, 1], "{plan}");
    assert!(plan["outcome"]["waiting"][0]["reason"].as_str().unwrap().contains("2 more needed"), "{plan}");
}

#[tokio::test]
async fn gates_in_the_managers_arguments_count_like_those_of_its_configuration() {
    let scene = Scene::in_sandbox(json!({})).await;
    super::configure(&scene).await;
    let manager =
        json!({"name": "manager", "image": "berth", "args": ["--feature-gates", "PartialAdmission=false"]});
    let deployment = reference("apps/v1", "Deployment", "kueue-system", "kueue-controller-manager");
    scene
        .api
        .apply(&deployment.with_spec(json!({"template": {"spec": {"containers": [manager]}}})))
        .await
        .unwrap();
    let saved =
        Shell::on(&scene).await.output("berth snapshot saved.json; grep featureGates saved.json").await;
    assert!(saved.contains(r#""featureGates":{"PartialAdmission":false}"#), "{saved}");
}
