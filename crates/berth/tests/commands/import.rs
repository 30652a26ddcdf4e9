//! `berth import`.

use berth_testbed::fixtures::{With, cluster_queue, job, pod_template};
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::Shell;

const MAPPING: &str = "
- {match: {labels: {owner: ops}}, skip: true}
- {match: {priorityClassName: urgent}, toLocalQueue: team}
- {match: {labels: {owner: lab}}, toLocalQueue: team}
";

fn pod(name: &str, owner: &str) -> Value {
    reference("v1", "Pod", "default", name).with(pod_template()).labelled("owner", owner)
}

pub(crate) async fn running_pods_are_checked_and_then_charged(scene: &mut Scene, shell: &mut Shell) {
    scene.queue(cluster_queue("team", &[("plain", 1), ("spot", 0)])).await;
    let mut hungry = pod("b", "guest").with_spec(json!({"priorityClassName": "urgent"}));
    hungry["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/licence": "1"});
    let class = reference("scheduling.k8s.io/v1", "PriorityClass", "", "urgent").with(json!({"value": 7}));
    let done = pod("done", "nobody").with(json!({"status": {"phase": "Succeeded"}}));
    let queued = pod("queued", "lab").labelled("kueue.x-k8s.io/podset", "main");
    scene.create([class, pod("a", "lab"), hungry, pod("c", "ops"), done, queued]).await;
    shell.write("mapping.yaml", MAPPING);
    shell.run("
        berth import -n defualt --queuelabel owner --queuemapping lab=team
        berth import -n default --queuelabel owner --queuemapping lab=taem --dry-run=false
        berth import -n default --queuemapping-file mapping.yaml --dry-run=false
        berth import -n default -n kube-public --queuemapping-file mapping.yaml --exclude-resource-prefixes example.com -v
        berth list workload
    ").await;
    let subject = |name| scene.subject(reference("v1", "Pod", "default", name));
    assert_eq!(subject("a").now().await["metadata"]["labels"], json!({"owner": "lab"}));
    let import = "berth import -n default --queuemapping-file mapping.yaml --exclude-resource-prefixes example.com --add-labels from=old --dry-run=false";
    shell.run(&format!("{import}\n{import}\nberth list workload -l from=old")).await;

    let labels = json!({"owner": "lab", "from": "old", "kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/managed": "true"});
    subject("a").has("/metadata/labels", labels).await;
    subject("c").has("/metadata/labels", json!({"owner": "ops"})).await;
    scene.workload("b").has("/spec/priority", 7).await;
    // The manager may have admitted the first itself, but there is no quota for the second.
    scene.object("ClusterQueue", "team").has("/status/flavorsReservation/0/resources/0/total", "2").await;
    scene.create([job("late", "team", 1)]).await;
    scene.workload("late").is("QuotaReserved=False").await;
    let workloads = scene.api.list(&berth_testbed::fixtures::named("Workload", "")).await.unwrap();
    assert!(workloads.iter().any(|it| it["status"]["conditions"][0]["reason"] == "Imported"));

    scene.reconfigure(json!({"integrations": {"frameworks": ["batch/job", "pod"]}})).await;
    shell.run("berth import -n default --queuelabel owner --queuemapping lab=team,guest=team,ops=team --exclude-resource-prefixes example.com").await;
    shell.check(expect_file!["transcripts/import.txt"]);
    for name in ["a", "b"] {
        scene.workload(name).is("Admitted=True").await;
        scene.subject(pod(name, "")).patch_status(json!({"phase": "Succeeded"})).await;
        scene.workload(name).is("Finished=True").await;
        // The next scenario's manager does not queue pods, so nothing of theirs may be left to it.
        scene.subject(pod(name, "")).delete().await;
        scene.subject(pod(name, "")).is_gone().await;
    }
    scene.workload("late").is("Admitted=True").await;
}
