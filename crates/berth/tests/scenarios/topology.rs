//! Topology-aware placement. A scenario plays the Job controller, the scheduler and the kubelet.

use berth_testbed::fixtures::{With, flavor, job, named, pod_template, workload};
use berth_testbed::{Scene, Subject, reference};
use serde_json::{Value, json};

use crate::pods::{bare_pod, end, pod, queueing_pods, starts, stays_gated};
use crate::{leave_waiting, run, team};

crate::scenarios![
    pods_take_hosts_by_rank_and_never_overfill_one_even_across_a_restart,
    a_pod_that_was_there_before_the_topology_takes_room_until_it_ends,
    a_plain_pod_keeps_both_gates_until_a_node_has_room with queueing_pods(),
    a_failed_host_is_replaced_within_its_rack_and_else_the_job_is_evicted,
    a_pod_needs_no_label_to_belong_to_the_only_pod_set,
    a_job_that_may_start_in_part_waits_for_one_whole_slice,
    a_topology_that_is_edited_while_waiting_reaches_the_workload,
    a_prebuilt_workload_must_ask_for_its_jobs_topology,
    a_finished_pod_set_gives_its_hosts_back_and_may_lose_them,
    a_runtime_class_has_a_say_in_the_hosts,
    in_a_rack_without_hosts_a_bound_pod_counts_on_its_node,
];

const HOST: &str = "kubernetes.io/hostname";
const RACK: &str = "example.com/rack";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
pub(crate) const ONLY_HOST: &str =
    "/status/admission/podSetAssignments/0/topologyAssignment/slices/0/valuesPerLevel/0/universal";

pub(crate) fn node<'a>(scene: &'a Scene, host: &str) -> Subject<'a> {
    scene.subject(reference("v1", "Node", "", host))
}

pub(crate) async fn add_node(scene: &Scene, rack: &str, host: &str, cores: i64) {
    let status = json!({
        "allocatable": {"cpu": cores.to_string(), "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    let labels = json!({"flavor": "plain", RACK: rack, HOST: host});
    scene
        .create([
            reference("v1", "Node", "", host).with(json!({"metadata": {"labels": labels}, "status": status}))
        ])
        .await;
    // A new node is tainted until a controller sees that it is ready.
    node(scene, host).patch(json!({"spec": {"taints": null}})).await;
}

/// The flavor `plain` gets racks of hosts.
pub(crate) async fn add_topology(scene: &Scene) {
    let levels = json!({"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOST}]});
    let flavor = flavor("plain").with_spec(json!({"topologyName": "site"}));
    scene.create([named("Topology", "site").with_spec(levels), flavor]).await;
}

pub(crate) async fn site(scene: &Scene, nodes: &[(&str, &str, i64)]) {
    for (rack, host, cores) in nodes {
        add_node(scene, rack, host, *cores).await;
    }
    add_topology(scene).await;
    scene.queue(team(100)).await;
}

pub(crate) fn in_one_rack(name: &str, pods: i64) -> Value {
    job(name, "team", pods).with_spec(json!({"template": {"metadata": {"annotations": {REQUIRED: RACK}}}}))
}

pub(crate) async fn add_pod(scene: &Scene, job: &Value, name: &str, rank: usize) {
    let pod = bare_pod(name).with(job["spec"]["template"].clone());
    scene.create([pod.labelled("batch.kubernetes.io/job-completion-index", &rank.to_string())]).await;
}

pub(crate) async fn host_of(scene: &Scene, name: &str) -> Value {
    starts(scene, name).await["spec"]["nodeSelector"][HOST].take()
}

async fn pods_take_hosts_by_rank_and_never_overfill_one_even_across_a_restart(scene: &mut Scene) {
    site(scene, &[("r1", "a", 2), ("r2", "c", 2), ("r2", "d", 1)]).await;
    let train = run(scene, in_one_rack("train", 3)).await;
    for (name, rank, host) in [("last", 2, "d"), ("first", 0, "c"), ("second", 1, "c")] {
        add_pod(scene, &train, name, rank).await;
        assert_eq!(host_of(scene, name).await, host);
    }
    add_pod(scene, &train, "spare", 2).await;
    stays_gated(scene, "spare").await;

    scene.kill_manager().await;
    end(scene, "last", "Failed").await;
    scene.start_manager().await;
    assert_eq!(host_of(scene, "spare").await, "d");
    let refusal = leave_waiting(scene, in_one_rack("next", 3)).await;
    assert!(
        refusal.ends_with("needs 3 pods in one example.com/rack; the best, r1, has room for 2"),
        "{refusal}"
    );
    scene.job("train").completes().await;
    scene.job("next").runs().await;
}

async fn a_pod_that_was_there_before_the_topology_takes_room_until_it_ends(scene: &mut Scene) {
    scene.create([bare_pod("foreign").with_spec(json!({"nodeName": "a"}))]).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    site(scene, &[("r1", "a", 2)]).await;
    leave_waiting(scene, job("train", "team", 2)).await;
    end(scene, "foreign", "Succeeded").await;
    let pods = scene.job("train").runs().await["spec"]["template"].take();
    assert_eq!(pods["metadata"]["annotations"]["kueue.x-k8s.io/podset-unconstrained-topology"], "true");
}

async fn a_plain_pod_keeps_both_gates_until_a_node_has_room(scene: &mut Scene) {
    site(scene, &[]).await;
    scene
        .create([bare_pod("solo").labelled("kueue.x-k8s.io/queue-name", "team").annotated(REQUIRED, HOST)])
        .await;
    stays_gated(scene, "solo").await;
    add_node(scene, "r1", "a", 1).await;
    assert_eq!(host_of(scene, "solo").await, "a");
}

async fn a_failed_host_is_replaced_within_its_rack_and_else_the_job_is_evicted(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1), ("r1", "c", 1)]).await;
    let train = run(scene, in_one_rack("train", 2)).await;
    add_pod(scene, &train, "stranded", 0).await;
    add_pod(scene, &train, "bystander", 1).await;
    assert_eq!([host_of(scene, "stranded").await, host_of(scene, "bystander").await], ["a", "c"]);
    add_node(scene, "r0", "far", 2).await;
    add_node(scene, "r1", "near", 3).await;

    node(scene, "a").patch(json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})).await;
    pod(scene, "stranded").is("TerminatedByKueue=True/UnschedulableOnAssignedNode").await;
    add_pod(scene, &train, "successor", 0).await;
    assert_eq!(host_of(scene, "successor").await, "near");

    node(scene, "near").delete().await;
    scene.workload("train").is("Evicted=True/NodeFailures").await;
    scene.job("train").stops().await;
    scene.workload("train").has(ONLY_HOST, "far").await;
}

/// It needs paused time, since a busy machine could take over a second for two requests.
#[tokio::test(start_paused = true)]
async fn a_failed_host_is_listed_first_and_keeps_its_pods_if_it_is_back_within_a_second() {
    let scene = &Scene::in_sandbox(json!({})).await;
    site(scene, &[("r1", "a", 1)]).await;
    run(scene, in_one_rack("train", 1)).await;
    add_node(scene, "r1", "spare", 1).await;
    node(scene, "a").patch(json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})).await;
    scene.workload("train").has("/status/unhealthyNodes/0/name", "a").await;
    node(scene, "a").patch(json!({"spec": {"taints": null}})).await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert_eq!(scene.workload("train").has(ONLY_HOST, "a").await["status"]["unhealthyNodes"], Value::Null);
}

async fn a_job_that_may_start_in_part_waits_for_one_whole_slice(scene: &mut Scene) {
    site(scene, &[("r1", "a", 4)]).await;
    let queue = scene.object("ClusterQueue", "team");
    queue.patch(team(1)).await;
    queue.has("/status/conditions/0/observedGeneration", 2).await;
    let slices = json!({
        "kueue.x-k8s.io/podset-slice-required-topology": HOST,
        "kueue.x-k8s.io/podset-slice-size": "2",
    });
    let train = in_one_rack("train", 4).with_spec(json!({"template": {"metadata": {"annotations": slices}}}));
    leave_waiting(scene, train.annotated("kueue.x-k8s.io/job-min-parallelism", "1")).await;
    queue.patch(team(2)).await;
    scene.job("train").has("/spec/parallelism", 2).await;

    // Also when it starts again with only one pod to go.
    scene.job("train").runs().await;
    scene.job("train").patch_status(json!({"active": 1, "ready": 1, "succeeded": 3})).await;
    scene.workload("train").patch(json!({"spec": {"active": false}})).await;
    crate::see_evicted(scene, "train", "Deactivated").await;
    scene.workload("train").has("/status/reclaimablePods/0/count", 3).await;
    scene.workload("train").patch(json!({"spec": {"active": true}})).await;
    assert_eq!(scene.job("train").runs().await["spec"]["parallelism"], 2);
}

async fn a_topology_that_is_edited_while_waiting_reaches_the_workload(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1), ("r1", "c", 1)]).await;
    let asking = |level| json!({"template": {"metadata": {"annotations": {REQUIRED: level}}}});
    leave_waiting(scene, job("train", "team", 2).with_spec(asking(HOST))).await;
    scene.job("train").patch(json!({"spec": asking(RACK)})).await;
    scene.job("train").runs().await;
    scene.workload("train").has("/spec/podSets/0/topologyRequest/required", RACK).await;
}

async fn a_prebuilt_workload_must_ask_for_its_jobs_topology(scene: &mut Scene) {
    site(scene, &[("r1", "a", 2), ("r2", "c", 1), ("r3", "d", 1)]).await;
    let naming = |name: &str| in_one_rack(name, 2).labelled("kueue.x-k8s.io/prebuilt-workload-name", name);
    let stored = scene.api.with("dryRun", "All").create(&naming("tight")).await.unwrap();
    for (name, request) in [("tight", json!({"required": RACK})), ("loose", json!({}))] {
        let mut prebuilt = workload(name, "team", 2);
        prebuilt["spec"]["podSets"][0]["template"]["spec"] = stored["spec"]["template"]["spec"].clone();
        prebuilt["spec"]["podSets"][0]["topologyRequest"] = request;
        scene.create([prebuilt]).await;
        scene.object("Workload", name).is("Admitted=True").await;
        scene.create([naming(name)]).await;
    }
    scene.object("Workload", "loose").is("Finished=True/OutOfSync").await;
    scene.job("loose").has("/spec/suspend", true).await;

    // The one that matches also does after a stop.
    scene.job("tight").runs().await;
    scene.workload("tight").patch(json!({"spec": {"active": false}})).await;
    crate::see_evicted(scene, "tight", "Deactivated").await;
    scene.workload("tight").patch(json!({"spec": {"active": true}})).await;
    scene.job("tight").runs().await;
}

async fn a_finished_pod_set_gives_its_hosts_back_and_may_lose_them(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1), ("r1", "c", 1)]).await;
    let pod_sets =
        ["quick", "slow"].map(|name| json!({"name": name, "count": 1, "template": pod_template()}));
    scene.create([workload("steps", "team", 1).with_spec(json!({"podSets": pod_sets}))]).await;
    let steps = scene.object("Workload", "steps");
    let admission = steps.has(ONLY_HOST, "a").await["status"]["admission"].take();
    leave_waiting(scene, job("next", "team", 1)).await;

    steps.patch_status(json!({"reclaimablePods": [{"name": "quick", "count": 1}]})).await;
    scene.workload("next").has(ONLY_HOST, "a").await;
    node(scene, "a").delete().await;
    scene.workload("next").is("Evicted=True/NodeFailures").await;
    let status = steps.now().await["status"].take();
    assert!(status["admission"] == admission && !status.to_string().contains("Evicted"), "{status}");
}

async fn a_runtime_class_has_a_say_in_the_hosts(scene: &mut Scene) {
    site(scene, &[("r1", "a", 1), ("r1", "c", 2)]).await;
    let boxed = json!({"metadata": {"labels": {"boxed": "yes"}}, "spec": {"taints": [{"key": "boxed", "effect": "NoSchedule"}]}});
    node(scene, "c").patch(boxed).await;
    let scheduling =
        json!({"nodeSelector": {"boxed": "yes"}, "tolerations": [{"key": "boxed", "operator": "Exists"}]});
    let class = reference("node.k8s.io/v1", "RuntimeClass", "", "cage");
    scene.create([class.with(json!({"handler": "runc", "scheduling": scheduling}))]).await;
    run(
        scene,
        job("train", "team", 1).with_spec(json!({"template": {"spec": {"runtimeClassName": "cage"}}})),
    )
    .await;
    scene.workload("train").has(ONLY_HOST, "c").await;
}

async fn in_a_rack_without_hosts_a_bound_pod_counts_on_its_node(scene: &mut Scene) {
    add_node(scene, "r1", "a", 2).await;
    add_node(scene, "r1", "c", 2).await;
    let racks = named("Topology", "site").with_spec(json!({"levels": [{"nodeLabel": RACK}]}));
    scene.create([racks, flavor("plain").with_spec(json!({"topologyName": "site"}))]).await;
    scene.queue(team(100)).await;
    let mut template = run(scene, in_one_rack("train", 2)).await["spec"]["template"].take();
    template = template.with_spec(json!({"schedulingGates": null, "nodeSelector": {RACK: "r1"}}));
    let bound =
        |name: &str, host: &str| bare_pod(name).with(template.clone()).with_spec(json!({"nodeName": host}));
    scene.create([bound("first", "a"), bound("second", "c")]).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;

    let mut wide = in_one_rack("wide", 1);
    wide["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into();
    let refusal = leave_waiting(scene, wide).await;
    assert!(refusal.ends_with("the best, r1, has room for 0"), "{refusal}");
    end(scene, "second", "Failed").await;
    scene.create([bound("third", "a")]).await;
    scene.job("wide").runs().await;
}

#[tokio::test(start_paused = true)]
async fn a_victim_is_not_placed_again_beside_a_preemptor_with_a_short_slice() {
    let scene = Scene::in_sandbox(crate::pods::queueing_pods()).await;
    add_node(&scene, "r1", "a", 2).await;
    add_topology(&scene).await;
    let lends = json!({"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}});
    scene.queue(team(4).with_spec(lends)).await;
    let guest = berth_testbed::fixtures::cluster_queue("guest", &[("plain", 0)]);
    scene.queue(guest.with_spec(json!({"cohortName": "lab"}))).await;
    scene.create([job("old", "guest", 1)]).await;
    scene.job("old").runs().await;
    // With several layers, a short slice needs the room of a whole one.
    let layers = json!([{"topology": "example.com/rack", "size": 2}, {"topology": HOST, "size": 2}]);
    let owner = crate::pods::bare_pod("owner")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .annotated("kueue.x-k8s.io/podset-required-topology", "example.com/rack")
        .annotated("kueue.x-k8s.io/podset-slice-required-topology-constraints", &layers.to_string());
    scene.create([owner]).await;
    scene.workload("old").is("Evicted=True/Preempted").await;
    scene.create([job("new", "guest", 1)]).await;
    scene.workload("new").is("QuotaReserved=False").await;
    scene.job("old").stops().await;
    crate::pods::starts(&scene, "owner").await;
}

async fn a_pod_needs_no_label_to_belong_to_the_only_pod_set(scene: &mut Scene) {
    site(scene, &[("r1", "a", 2)]).await;
    run(scene, in_one_rack("train", 1)).await;
    let name = scene.workload("train").now().await["metadata"]["name"].take();
    let own = |it| bare_pod(it).annotated("kueue.x-k8s.io/workload", name.as_str().unwrap());
    scene.create([own("bound").with_spec(json!({"nodeName": "a"}))]).await;
    scene.create([own("late").with_spec(json!({"nodeSelector": {HOST: "elsewhere"}}))]).await;
    pod(scene, "late").is("TerminatedByKueue=True").await;
    // The bound pod is within its Workload's place, and takes no second one.
    run(scene, in_one_rack("beside", 1)).await;
    crate::pods::end(scene, "bound", "Succeeded").await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_waits_for_a_host_is_warned_for_as_long_as_it_does() {
    let scene =
        &Scene::in_sandbox(json!({"featureGates": {"TASFailedNodeReplacementFailFast": false}})).await;
    site(scene, &[("r1", "a", 1)]).await;
    run(scene, in_one_rack("train", 1)).await;
    node(scene, "a").delete().await;
    for (seconds, times) in [(3, 1), (7, 2), (1790, 2), (20, 3)] {
        tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        let events = scene.api.list(&reference("events.k8s.io/v1", "Event", "default", "")).await.unwrap();
        let warnings = events.iter().filter(|it| it["reason"] == "SecondPassFailed");
        assert_eq!(warnings.map(|it| it["series"]["count"].as_u64().unwrap_or(1)).sum::<u64>(), times);
    }
}
