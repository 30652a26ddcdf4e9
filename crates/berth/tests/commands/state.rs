//! `snapshot`, `top` and `lint` on a cluster.

use std::io::{BufRead, BufReader};

use berth_testbed::fixtures::{
    With, admission_check, cluster_queue, job, local_queue, named, priority_class, quotas,
};
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::{Shell, busy_queue};

fn node(cores: &str) -> Value {
    let status = json!({"allocatable": {"cpu": cores, "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]});
    reference("v1", "Node", "", "only").labelled("flavor", "plain").with(json!({"status": status}))
}

pub(crate) async fn a_snapshot_keeps_no_secret_and_plans_a_change(scene: &Scene, shell: &mut Shell) {
    busy_queue(scene).await;
    // Workloads of the same second queue in any order, unless their priorities differ.
    scene.create([priority_class("low", -1)]).await;
    let mut secretive = job("vault", "team", 3)
        .labelled("kueue.x-k8s.io/priority-class", "low")
        .annotated("provreq.kueue.x-k8s.io/key", "hunter2");
    let template = &mut secretive["spec"]["template"];
    template["metadata"] = json!({"annotations": {"note": "hunter2"}});
    template["spec"]["volumes"] = json!([{"name": "keys", "secret": {"secretName": "hunter2"}}]);
    template["spec"]["containers"][0] = template["spec"]["containers"][0].take().with(json!({
        "image": "hunter2", "command": ["hunter2"], "args": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}],
        "livenessProbe": {"exec": {"command": ["hunter2"]}},
    }));
    let pod = reference("v1", "Pod", "default", "tenant")
        .with(template.clone())
        .with_spec(json!({"nodeName": "only", "terminationGracePeriodSeconds": 0}));
    let topology = named("Topology", "flat").with_spec(json!({"levels": [{"nodeLabel": "flavor"}]}));
    let class =
        priority_class("high", 9).annotated("kubectl.kubernetes.io/last-applied-configuration", "hunter2");
    scene.create([secretive, node("8"), pod, topology, class, admission_check("scan")]).await;
    scene.workload("vault").is("QuotaReserved=False").await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 2).await;

    let configuration = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
    let exclusion = json!({"resources": {"excludeResourcePrefixes": ["cpu"]}});
    let preempting = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let urgent = job("tune", "team", 2).labelled("kueue.x-k8s.io/priority-class", "high");
    let checked = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}});
    let larger = cluster_queue("team", &[("plain", 3)]).with_spec(checked);
    shell.write(
        "config.json",
        configuration.clone().with(json!({"leaderElection": {"resourceName": "hunter2"}})).to_string(),
    );
    shell.write("free.json", configuration.with(exclusion).to_string());
    shell
        .write("larger.json", format!("{larger}\n{}", admission_check("scan").with(json!({"status": null}))));
    shell.write(
        "urgent.json",
        format!("{}\n{urgent}", cluster_queue("team", &[("plain", 2)]).with_spec(preempting)),
    );
    shell
        .run(
            r#"
        berth snapshot --config config.json saved.json
        grep -c hunter2 saved.json
        grep -o '"kind":"Snapshot","kueueVersion":"[0-9.]*"' saved.json
        grep -o '"kind":"\(Job\|Node\|Pod\|Workload\)","m' saved.json
        berth plan --config config.json > live.txt; berth plan -f saved.json | diff live.txt -; cat live.txt
        berth plan -f saved.json -f larger.json | tee offline.txt
        berth plan --config config.json --live -f larger.json | diff offline.txt -
        berth plan -f saved.json -f urgent.json
        berth plan -f saved.json -f free.json | cut -c-25
        berth top -f saved.json
        head -4 saved.json | berth plan -f -
        sed 's,berth/v1,berth/v2,' saved.json | berth plan -f -
        berth snapshot --config config.json absent/saved.json
    "#,
        )
        .await;
    shell.check(expect_file!["transcripts/snapshot.txt"]);
}

pub(crate) async fn lint_reads_the_cluster(scene: &Scene, shell: &mut Shell) {
    scene.queue(cluster_queue("team", &[("plain", 2)])).await;
    shell.run("berth lint").await;
    let closed = json!({"namespaceSelector": {"matchLabels": {"team": "none"}}});
    scene
        .create([
            node("1500m"),
            cluster_queue("shut", &[("plian", 1)]).with_spec(closed),
            local_queue("shut"),
        ])
        .await;
    shell.run("berth lint").await;
    shell.check(expect_file!["transcripts/lint.txt"]);
}

pub(crate) async fn top_follows_the_tree(scene: &Scene, shell: &mut Shell) {
    shell.run("berth top").await;
    let member = |name, cohort, cores| cluster_queue(name, cores).with_spec(json!({"cohortName": cohort}));
    let lab = named("Cohort", "lab")
        .with_spec(json!({"parentName": "org", "resourceGroups": quotas(&[("plain", 2)])}));
    scene.create([lab, cluster_queue("alone", &[("gone", 1)])]).await;
    for queue in [
        member("a", "lab", &[("plain", 2), ("spot", 1)]),
        member("b", "lab", &[("plain", 2)]),
        member("c", "org", &[("plain", 2)]),
    ] {
        scene.queue(queue).await;
    }
    scene.create([job("big", "a", 7), job("huge", "b", 9), job("vast", "b", 9)]).await;
    scene.object("ClusterQueue", "a").has("/status/reservingWorkloads", 1).await;
    scene.object("ClusterQueue", "b").has("/status/pendingWorkloads", 2).await;
    scene.object("Cohort", "lab").has("/status/fairSharing/weightedShare", 112).await;
    shell.run("berth top \n berth top -o yaml | tail -15").await;
    shell.check(expect_file!["transcripts/top.txt"]);

    let mut watching = shell.command("exec berth top -w").spawn().unwrap();
    let lines = BufReader::new(watching.stdout.take().unwrap()).lines().map(Result::unwrap);
    let read_until = async |mut lines: Box<dyn Iterator<Item = String> + Send>, wanted: &'static str| {
        let found =
            tokio::task::spawn_blocking(move || lines.any(|line| line.contains(wanted)).then_some(lines));
        found.await.unwrap().unwrap()
    };
    let lines = read_until(Box::new(lines), "alone").await;
    scene.object("ClusterQueue", "c").patch(json!({"spec": {"stopPolicy": "Hold"}})).await;
    drop(read_until(lines, "c (Stopped)").await);
    // With its reader gone, it ends quietly at the next change.
    scene.object("ClusterQueue", "alone").delete().await;
    assert!(tokio::task::spawn_blocking(move || watching.wait().unwrap()).await.unwrap().success());
}
