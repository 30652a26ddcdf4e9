//! On a real server the manager answers. On the sandbox, as beside Kueue, the command works it out itself.

use berth_api::KueueVersion;
use berth_api::resource::Key;
use berth_control::NoAnswer;
use berth_control::explain::Audience;
use berth_testbed::fixtures::{
    With, admission_check, cluster_queue, job, local_queue, pod_template, priority_class,
};
use berth_testbed::{Patch, Scene, reference};
use expect_test::expect;
use serde_json::{Value, json};

use super::{PRIORITY, configure, grant, within};
use crate::Shell;

async fn full_queue(scene: &Scene) {
    configure(scene).await;
    let policy = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    scene.queue(cluster_queue("team", &[("plain", 8)]).with_spec(policy)).await;
    scene.create([priority_class("high", 100), job("old", "team", 6)]).await;
    scene.job("old").runs().await;
}

pub(crate) async fn a_suggestion_that_is_followed_starts_the_job(scene: &Scene, shell: &mut Shell) {
    full_queue(scene).await;
    scene.create([job("train", "team", 4)]).await;
    scene.workload("train").is("QuotaReserved=False").await;
    expect![[r#"
        job/train is waiting.
          Queue: default/team, ClusterQueue team
          Asks: 4 cpu for 4 pods, at priority 0
          Position: 1 of 1
          Starts: unknown

        Why:
          Flavor plain is 2 cpu short: it needs 4, with 2 free.
            The limit is the quota of ClusterQueue team.
            6 held in ClusterQueue team by job/old.
              It may not preempt there: its priority is not higher.

        What would help:
          With 2 pods, it would start now on plain.
            kubectl patch job train -n default -p '{"spec":{"parallelism":2}}'
          With priority class high, it would start now on plain, preempting job/old.
            kubectl label job train -n default --overwrite kueue.x-k8s.io/priority-class=high
          If an administrator added 2 cpu of plain to team, it would start now on plain.
            kubectl patch clusterqueue team --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"10"}]'
    "#]]
    .assert_eq(&shell.ask("explain job/train").await);

    scene.job("train").patch(json!({}).labelled(PRIORITY, "high")).await;
    scene.workload("old").is("Evicted=True").await;
    expect![[r#"
        job/train starts once the jobs that it preempts have stopped.
          Queue: default/team, ClusterQueue team
          Asks: 4 cpu for 4 pods, at priority 100
          Gets: 4 pods on plain, preempting job/old
    "#]]
    .assert_eq(&shell.ask("explain jobs.batch train").await);

    scene.job("old").stops().await;
    scene.job("train").runs().await;
    let victim = scene.workload("old").now().await;
    let by_name = format!("explain wl/{}", victim["metadata"]["name"].as_str().unwrap());
    expect![[r#"
        job/old is waiting.
          Queue: default/team, ClusterQueue team
          Asks: 6 cpu for 6 pods, at priority 0
          Position: 1 of 1
          Starts: unknown

        It was preempted at TIME by job/train, which goes first in their ClusterQueue.

        Why:
          Flavor plain is 2 cpu short: it needs 6, with 4 free.
            The limit is the quota of ClusterQueue team.
            4 held in ClusterQueue team by job/train.
              It may not preempt there: its priority is not higher.

        What would help:
          With 4 pods, it would start now on plain.
            kubectl patch job old -n default -p '{"spec":{"parallelism":4}}'
          If an administrator added 2 cpu of plain to team, it would start now on plain.
            kubectl patch clusterqueue team --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"10"}]'
    "#]]
    .assert_eq(&shell.ask(&by_name).await);

    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": true,
        "uid": scene.job("train").now().await["metadata"]["uid"]});
    let pod = reference("v1", "Pod", "default", "train-0").with(pod_template());
    scene.create([pod.with(json!({"metadata": {"ownerReferences": [owner]}}))]).await;
    assert!(shell.ask("explain pod/train-0").await.starts_with("job/train has been admitted"));

    scene.job("old").patch(json!({"spec": {"parallelism": 4}})).await;
    scene.job("old").runs().await;
}

pub(crate) async fn a_job_is_followed_through_its_check_until_it_starts(scene: &Scene, shell: &mut Shell) {
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]}});
    configure(scene).await;
    scene.create([admission_check("scan")]).await;
    scene.queue(cluster_queue("team", &[("plain", 8)]).with_spec(checks)).await;
    scene.create([job("train", "team", 4)]).await;
    scene.workload("train").is("QuotaReserved=True").await;
    let (mut watch, mut output) = shell.start("explain train -w");
    expect![[r#"
        job/train has had its quota since TIME, but may not start yet.
          Queue: default/team, ClusterQueue team
          Asks: 4 cpu for 4 pods, at priority 0
          Gets: 4 pods on plain

        Why:
          Admission check scan says Pending.
    "#]]
    .assert_eq(&output.until("says Pending").await);

    let check = scene.workload("train").now().await["status"]["admissionChecks"][0].take();
    scene
        .workload("train")
        .patch_status(json!({"admissionChecks": [check.with(json!({"state": "Ready"}))]}))
        .await;
    output.until("job/train has been admitted since").await;
    assert!(tokio::task::spawn_blocking(move || watch.wait()).await.unwrap().unwrap().success());
}

pub(crate) async fn a_job_from_a_file_is_judged_and_not_created(scene: &Scene, shell: &mut Shell) {
    full_queue(scene).await;
    shell.save("new.json", &[job("new", "team", 9).with(json!({"metadata": {"namespace": null}}))]);
    expect![[r#"
        job/new can never start as it is, even if nothing else ran.
          Queue: default/team, ClusterQueue team
          Asks: 9 cpu for 9 pods, at priority 0
          Position: 1 of 1

        Why:
          Flavor plain can never give it 9 cpu, only 8.
            The limit is the quota of ClusterQueue team.

        What would help:
          With 2 pods, it would start now on plain.
          If an administrator added 7 cpu of plain to team, it would start now on plain.
            kubectl patch clusterqueue team --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"15"}]'
    "#]]
    .assert_eq(&shell.ask("explain -f new.json").await);

    shell.save("new.json", &[job("new", "team", 3).labelled(PRIORITY, "high")]);
    let answer: Value = serde_json::from_str(&shell.ask("explain -f new.json -o json").await).unwrap();
    assert_eq!((&answer["state"], &answer["stored"]), (&json!("starting"), &json!(false)));
    assert_eq!(
        answer["start"]["preempts"]["named"],
        json!([{"kind": "Job", "namespace": "default", "name": "old"}])
    );
    assert_eq!(scene.job("new").now().await, Value::Null);
}

pub(crate) async fn what_cannot_be_explained_gets_one_line(scene: &Scene, shell: &mut Shell) {
    full_queue(scene).await;
    let free = job("free", "", 1).with(json!({"metadata": {"labels": null}}));
    scene.create([free, job("classy", "team", 1).labelled(PRIORITY, "hihg")]).await;
    shell.write("bad.yaml", "kind: Job\n  name: [");
    let mut text = String::new();
    for arguments in ["job/odl", "rayjob/old", "job/", "-f bad.yaml", "-f absent.yaml", "free", "classy"] {
        text += &shell.ask(&format!("explain {arguments}")).await;
    }
    text += &Shell::without_cluster().ask("explain job/old").await;
    expect![[r#"
        error: namespace default has no job/odl; did you mean "job/old"?
        [exit status: 1]
        error: namespace default has no rayjob/old; did you mean "job/old"?
        [exit status: 1]
        error: "job/" is not of the form KIND/NAME, such as job/train
        [exit status: 1]
        error: bad.yaml: document 1: mapping values are not allowed in this context at line 2, column 7
        [exit status: 1]
        error: cannot read absent.yaml: No such file or directory (os error 2)
        [exit status: 1]
        job/free is not queued.

        Why:
          It has no label kueue.x-k8s.io/queue-name.
        job/classy has no Workload.
          Queue: default/team

        Why:
          WorkloadPriorityClass hihg doesn't exist.
        error: cannot load credentials from --kubeconfig, KUBECONFIG, ~/.kube/config or the pod: no cluster is named there
        [exit status: 1]
    "#]].assert_eq(&text);
}

/// The rules that the aggregation controller would gather.
fn batch_user_rules() -> Vec<Value> {
    let mut roles = berth_api::manifests::install("kueue-system", KueueVersion::V0_19);
    roles.retain(|role| role["metadata"]["labels"]["rbac.kueue.x-k8s.io/batch-user"] == "true");
    roles.iter().flat_map(|role| role["rules"].as_array().unwrap().clone()).collect()
}

pub(crate) async fn a_batch_user_hears_of_no_job_of_another_namespace(scene: &Scene, shell: &mut Shell) {
    full_queue(scene).await;
    let theirs = |name, pods| within("rivals", job(name, "team", pods).labelled(PRIORITY, "high"));
    let their_job = |name| scene.subject(reference("batch/v1", "Job", "rivals", name));
    scene.create([reference("v1", "Namespace", "", "rivals"), within("rivals", local_queue("team"))]).await;
    scene.create([theirs("secret-a", 5)]).await;
    scene.job("old").stops().await;
    their_job("secret-a").runs().await;
    scene.create([theirs("secret-b", 7)]).await;
    scene.object("ClusterQueue", "team").has("/status/pendingWorkloads", 2).await;
    assert_eq!(shell.ask("explain job/old").await.matches("job/secret-").count(), 3);

    let name = scene.workload("old").now().await["metadata"]["name"].as_str().unwrap().to_owned();
    if let Some((embedded, replica)) = scene.embedded() {
        let now = embedded.sandbox().now();
        let ask = async |queue: &str| {
            let (queue, name) = (Key::new("default", queue), name.clone());
            replica
                .handle()
                .ask(move |control| control.explainer_for(now, &queue, &name, Audience::OwnNamespace))
                .await
                .unwrap()
        };
        let answer = json!(ask("team").await.ok().unwrap().answer());
        assert!(
            answer["position"]["ahead"]["count"] == 1 && !answer.to_string().contains("secret"),
            "{answer}"
        );
        assert_eq!(ask("another").await.err(), Some(NoAnswer::NoSuchWorkload));
    }
    if scene.cluster().is_none() {
        return;
    }
    grant(scene, "uma", batch_user_rules(), "default").await;
    let service =
        reference("apiregistration.k8s.io/v1", "APIService", "", "v1beta2.visibility.kueue.x-k8s.io");
    scene.subject(service.clone()).is("Available=True").await;
    expect![[r#"
        job/old is waiting.
          Queue: default/team, ClusterQueue team
          Asks: 6 cpu for 6 pods, at priority 0
          Position: 2 of 2, behind a job of another namespace
          Starts: unknown

        It was preempted at TIME by a job of another namespace, which goes first in their ClusterQueue.

        Why:
          Flavor plain is 3 cpu short: it needs 6, with 3 free.
            The limit is the quota of ClusterQueue team.
            5 held in ClusterQueue team by a job of another namespace.
              It may not preempt there: its priority is not higher.

        What would help:
          With 3 pods, it would start now on plain.
            kubectl patch job old -n default -p '{"spec":{"parallelism":3}}'
          If an administrator added 3 cpu of plain to team, it would start now on plain.
            kubectl patch clusterqueue team --type=json -p '[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":"11"}]'
    "#]]
    .assert_eq(&shell.ask("explain job/old --as uma").await);
    scene.create([job("typo", "team", 1).labelled(PRIORITY, "hihg")]).await;
    let (mut watcher, mut output) = shell.start("explain job/typo --watch --as uma");
    output.until("WorkloadPriorityClass hihg doesn't exist").await;
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert!(!shell.ask("explain job/old -o json --as uma").await.contains("secret"));
    shell.save("new.json", &[job("new", "team", 1)]);
    expect![[r#"
        job/new would start now.
          Queue: default/team, ClusterQueue team
          Asks: 1 cpu for 1 pod, at priority 0
          Gets: 1 pod on plain
    "#]]
    .assert_eq(&shell.ask("explain -f new.json --as uma").await);
    expect![[r#"
        error: cannot list the cluster's Workload objects: refused with status 403: workloads.kueue.x-k8s.io is forbidden: User "uma" cannot list resource "workloads" in API group "kueue.x-k8s.io" in the namespace "rivals"
        [exit status: 1]
    "#]].assert_eq(&shell.ask("explain job/secret-a -n rivals --as uma").await);

    scene.api.patch(&service, Patch::Merge(json!({"spec": {"service": {"name": "gone"}}}))).await.unwrap();
    scene.subject(service).is("Available=False").await;
    expect![[r#"
        job/old is waiting.
          Queue: default/team, ClusterQueue team
          Asks: 6 cpu for 6 pods, at priority 0

        It was preempted at TIME by a job that is gone or out of sight, which goes first in their ClusterQueue.

        Why:
          Couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor plain, 3 more needed.

        More cannot be told:
          cannot list the cluster's ClusterQueue objects: refused with status 403: clusterqueues.kueue.x-k8s.io is forbidden: User "uma" cannot list resource "clusterqueues" in API group "kueue.x-k8s.io" at the cluster scope
    "#]].assert_eq(&shell.ask("explain job/old --as uma").await);
}
