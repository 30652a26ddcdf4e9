//! kueuectl's commands.

use std::os::unix::fs::PermissionsExt;

use berth_testbed::fixtures::{With, cluster_queue, pod_template, workload};
use berth_testbed::{Scene, reference};
use expect_test::expect_file;
use serde_json::{Value, json};

use crate::{Shell, busy_queue};

pub(crate) async fn queues_are_created_listed_stopped_and_resumed(scene: &Scene, shell: &mut Shell) {
    shell.run(r#"
        berth list cq
        berth list lq
        berth create rf plain
        berth create resourceflavor spot --node-labels b=2,a=1 --node-taints spot=yes:NoSchedule --tolerations spot,:NoExecute
        berth create cq team --cohort lab --nominal-quota 'plain:cpu=1.5;memory=1Gi,spot:memory=2Gi;cpu=4' --lending-limit spot:cpu=1
        berth create cq lost --nominal-quota gone:cpu=1 --queuing-strategy StrictFIFO -o name
        berth create cq trial --dry-run=server
        berth create cq team
        berth create lq a -c taem
        berth create lq a -c team
        berth create lq b -c later -i
    "#).await;
    scene.object("LocalQueue", "a").is("Active=True").await;
    shell.run(r#"
        KUEUECTL_LIST_REQUEST_LIMIT=1 berth list cq
        berth list cq --active=false -o name
        berth list rf
        berth list localqueue -A -c team
        berth list cq --field-selector metadata.name=team -o jsonpath='{.items[0].spec.resourceGroups}'
        berth list rf -o go-template='{{range .items}}{{if eq .metadata.name "spot"}}{{.spec.tolerations}}{{end}}{{end}}'
        berth list lq -o json | grep -c managedFields
        berth list lq -o yaml --show-managed-fields | grep -c managedFields
        berth stop cq team --dry-run=server
        berth stop cq team --dry-run=client -o jsonpath='{.spec.stopPolicy}'
        berth stop lq a --keep-already-running
        berth stop cq tema
        berth stop cq ''
    "#).await;
    scene.object("LocalQueue", "a").has("/spec/stopPolicy", "Hold").await;
    assert_eq!(scene.object("ClusterQueue", "team").now().await["spec"]["stopPolicy"], "None");
    shell.run("berth resume lq a \n berth stop clusterqueue team").await;
    scene.object("LocalQueue", "a").has("/spec/stopPolicy", "None").await;
    scene.object("ClusterQueue", "team").has("/spec/stopPolicy", "HoldAndDrain").await;
    shell.run("berth resume cq team").await;
    scene.object("ClusterQueue", "team").is("Active=True").await;
    shell.check(expect_file!["transcripts/queues.txt"]);
}

pub(crate) async fn workloads_are_listed_stopped_and_deleted_with_their_jobs(
    scene: &Scene,
    shell: &mut Shell,
) {
    busy_queue(scene).await;
    let pod = |name, job| {
        reference("v1", "Pod", "default", name)
            .with(pod_template())
            .labelled("batch.kubernetes.io/job-name", job)
    };
    scene.create([pod("train-0", "train"), pod("other-0", "other"), workload("bare", "nowhere", 1)]).await;
    let (group, loner) = ("kueue.x-k8s.io/pod-group-name", |name| pod(name, "none"));
    let elsewhere = loner("c").labelled(group, "crew").annotated(group, "other");
    scene.create([loner("a").annotated(group, "crew"), loner("b").labelled(group, "crew"), elsewhere]).await;
    // Only a real server has the visibility API, and a full table of pods.
    shell
        .run(
            r#"
        berth list workload | cut -c-79,100-
        berth list kwl -A --status=Admitted
        berth list kwl --status pending -q team -o name
        berth list kwl -c team -o name
        berth list kwl -c team --status pending -o name
        berth list kwl --for jobs.batch/tune -o name
        berth list kwl --for job/tuen
        berth list kwl --for jbo/tune
        berth list kwl --for tune
        berth list kwl -l stage=never
        berth list pods --for job/train | cut -c-15
        berth list po --for job/train -A -o name
        berth list pods --for job/tune
        berth list pods --for pod/a | cut -c-4
        berth list pods --for pod/b -o 'jsonpath={.kind}: {.items[*].metadata.name}{"\n"}'
        berth list pods --for pod/b -o json | grep -c '^{'
        berth list pods --for pod/train-0 -o name
        berth stop workload bare
    "#,
        )
        .await;
    scene.object("Workload", "bare").has("/spec/active", false).await;
    shell
        .run(
            r#"
        berth resume kwl bare
        berth delete workload --all --dry-run=server
        berth delete workload bare baer
        echo n | berth delete workload --all
    "#,
        )
        .await;
    assert_eq!(scene.object("Workload", "bare").now().await["spec"]["active"], true);
    assert!(scene.job("train").now().await.is_object());
    shell.run("berth delete workload bare").await;
    scene.object("Workload", "bare").is_gone().await;
    shell.run("echo y | berth delete kwl $(berth list kwl --for job/tune -o jsonpath='{.items[0].metadata.name}')").await;
    scene.job("tune").is_gone().await;
    assert!(scene.job("train").now().await.is_object());
    shell.run("berth delete workload --all -A --yes=true | grep train").await;
    scene.job("train").is_gone().await;
    shell.check(expect_file!["transcripts/workloads.txt"]);
}

pub(crate) async fn connection_flags_override_the_kubeconfig(_: &Scene, shell: &mut Shell) {
    let mut config = berth_testbed::parse_yaml(&std::fs::read_to_string(shell.path("kubeconfig")).unwrap())
        .unwrap()
        .remove(0);
    let (cluster, user) = (config["clusters"][0]["cluster"].clone(), config["users"][0]["user"].clone());
    let context =
        |name, user| json!({"name": name, "context": {"cluster": "it", "user": user, "namespace": name}});
    config = config.with(json!({
        "current-context": "first",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}, {"name": "stale", "user": {"token": "expired"}}],
        "contexts": [context("first", "admin"), context("second", "stale")],
    }));
    shell.write("kubeconfig", config.to_string());
    for (name, value) in [("server", &cluster["server"]), ("token", &user["token"])] {
        shell.write(name, Value::as_str(value).unwrap());
    }
    shell.run(r#"
        berth list lq
        berth -n third --request-timeout=20 list lq
        KUBECONFIG=absent:kubeconfig berth list -nthird lq
        berth list lq --context second
        berth list lq --context second --user admin
        berth list lq --context second --token "$(cat token)"
        berth list lq --token -dash
        berth list lq --context fourth
        KUBECONFIG= berth list lq -s "$(cat server)" --token "$(cat token)" --insecure-skip-tls-verify
        KUBECONFIG= berth list lq -s "$(cat server)" --token "$(cat token)" 2>&1 | grep -o 'invalid peer certificate'
    "#).await;
    shell.check(expect_file!["transcripts/connection.txt"]);
}

pub(crate) async fn a_plugin_completes_names_and_hands_the_rest_to_kubectl(scene: &Scene, shell: &mut Shell) {
    scene.queue(cluster_queue("team", &[("plain", 2)])).await;
    let labels = json!({"app": "manager"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "berth:1"}]}});
    let deployment = reference("apps/v1", "Deployment", "kueue-system", "kueue-controller-manager");
    scene
        .create([deployment.with_spec(json!({"selector": {"matchLabels": labels}, "template": template}))])
        .await;
    shell.write("kubectl", "#!/bin/sh\necho \"kubectl $*\"; exit 3\n");
    std::fs::set_permissions(shell.path("kubectl"), PermissionsExt::from_mode(0o755)).unwrap();
    shell.run(r#"
        kubectl-kueue version | cut -d. -f1
        kubectl-kueue 2>&1 | grep Usage
        kubectl-kueue -n default list lq -o name
        kubectl-kueue -n x get kwl -o wide --watch
        kubectl-kueue describe cq team
        kubectl-kueue edit lq team
        kubectl-kueue patch rf plain --type merge -p {}
        kubectl-kueue delete cq team --wait=false
        PATH=absent ./kubectl-kueue get cq
        kubectl_complete-kueue stop cq ''
        kubectl_complete-kueue list lq -n kueue-
        KUBECONFIG= kubectl_complete-kueue --kubeconfig kubeconfig list kwl -q ''
        bash -c '. <(berth completion bash); COMP_WORDS=(berth resume lq t); COMP_CWORD=3; $(complete -p berth | grep -o "_clap\S*") berth t; echo $COMPREPLY' | tail -1
    "#).await;
    shell.check(expect_file!["transcripts/plugin.txt"]);
}
