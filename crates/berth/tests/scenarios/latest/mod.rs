//! What Kueue 0.20 adds, under its own install. The manager is never told the version on a real server.

mod devices;
mod flavor_change;
mod growth;
mod pods_ready;
mod preemption;
mod quota;
mod reviews;
mod sharing;
mod spreading;
mod upgrade;

use std::time::Duration;

use berth_api::gates::Gate;
use berth_testbed::fixtures::{With, admission_check, job, pod_template, workload};
use berth_testbed::{Scene, reference};
use serde_json::{Value, json};

use crate::pods::{bare_pod, queueing_pods, single};
use crate::topology::{add_node, add_topology, in_one_rack};
use crate::{full_queue, run, team};

crate::scenarios![
    a_job_says_what_it_lacks with latest(&[]),
    a_job_runs_with_every_gate_on with latest(&["AllAlpha", "AllBeta"]),
    a_job_runs_with_every_new_gate_off with latest(&[]).with(new_gates_off()),
    a_minimum_of_no_pods_starts_nothing_without_quota with latest(&[]),
    a_topology_and_its_flavor_can_be_edited_under_a_running_job with latest(&[]),
    two_failed_hosts_are_listed_until_they_are_replaced with
        latest(&["TASReplaceMultipleFailedNodes"]).with(json!({"featureGates": {"TASFailedNodeReplacementFailFast": false}})),
    usage_counts_from_the_reservation with
        latest(&[]).with(json!({"admissionFairSharing": {"usageHalfLifeTime": "1s", "usageSamplingInterval": "1s"}})),
    the_names_of_roles_do_not_order_the_pod_sets with latest(&[]).with(queueing_pods()),
    alternatives_are_charged_once_and_admin_access_not_at_all with latest(&["KueueDRAIntegrationPrioritizedList"])
        .with(json!({"resources": {"deviceClassMappings": [{"name": "example.com/gpu", "deviceClassNames": ["new", "old"]}]}})),
];

pub(crate) fn latest(gates: &[&str]) -> Value {
    let gates: Value = gates.iter().map(|name| (*name, true)).collect();
    json!({Scene::KUEUE_VERSION: "0.20", "featureGates": gates})
}

fn new_gates_off() -> Value {
    let [older, newer] =
        [berth_api::KueueVersion::V0_19, berth_api::KueueVersion::V0_20].map(berth_api::gates::Gates::of);
    let new = Gate::ALL.iter().filter(|gate| newer.enabled(**gate) && !older.enabled(**gate));
    json!({"featureGates": new.map(|gate| (gate.as_str(), false)).collect::<Value>()})
}

async fn a_job_says_what_it_lacks(scene: &mut Scene) {
    full_queue(scene).await;
    scene.create([job("next", "team", 1), job("huge", "team", 3)]).await;
    scene.workload("next").is("QuotaReserved=False/WaitingForQuota").await;
    scene.workload("huge").is("QuotaReserved=False/ExceedsMaxQuota").await;
    scene.job("train").completes().await;
    scene.job("next").runs().await;
    if scene.embedded().is_some() {
        let seen = crate::metrics::scrape(scene).await;
        assert_eq!(seen.sum("kueue_execution_time_seconds_count", r#"cluster_queue="team""#), Some(1.0));
        assert_eq!(seen.sum("kueue_pending_scheduling_hashes", r#"status="inadmissible""#), Some(1.0));
        assert_eq!(seen.sum("kueue_cluster_queue_info", r#"dynamic_quota_orchestrator="""#), Some(1.0));
    }
}

async fn a_job_runs_with_every_gate_on(scene: &mut Scene) {
    full_queue(scene).await;
    scene.job("train").completes().await;
    run(scene, job("next", "team", 2)).await;
}

async fn a_job_runs_with_every_new_gate_off(scene: &mut Scene) {
    full_queue(scene).await;
    crate::leave_waiting(scene, job("next", "team", 1)).await;
}

async fn a_minimum_of_no_pods_starts_nothing_without_quota(scene: &mut Scene) {
    full_queue(scene).await;
    let mut flexible = workload("flexible", "team", 4);
    flexible["spec"]["podSets"][0]["minCount"] = 0.into();
    scene.create([flexible]).await;
    scene.object("Workload", "flexible").is("QuotaReserved=False").await;
    scene.job("train").completes().await;
    scene.object("Workload", "flexible").has("/status/admission/podSetAssignments/0/count", 2).await;
}

async fn a_topology_and_its_flavor_can_be_edited_under_a_running_job(scene: &mut Scene) {
    add_node(scene, "r1", "a", 2).await;
    add_topology(scene).await;
    scene.queue(team(100)).await;
    run(scene, in_one_rack("train", 2)).await;
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "flavor"});
    scene
        .create([
            job("wide", "team", 1).with_spec(json!({"template": {"metadata": {"annotations": annotations}}}))
        ])
        .await;
    scene.workload("wide").is("QuotaReserved=False").await;

    let levels = ["flavor", "example.com/rack", "kubernetes.io/hostname"].map(|it| json!({"nodeLabel": it}));
    scene.object("Topology", "site").patch(json!({"spec": {"levels": levels}})).await;
    scene
        .object("ResourceFlavor", "plain")
        .patch(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
        .await;
    // The running job still fills its host.
    scene.workload("wide").is("QuotaReserved=False/TopologyPlacementFailed").await;
    add_node(scene, "r2", "b", 1).await;
    scene.workload("wide").has(crate::topology::ONLY_HOST, "b").await;
    scene.workload("train").has("/status/schedulingStats", Value::Null).await;
}

async fn two_failed_hosts_are_listed_until_they_are_replaced(scene: &mut Scene) {
    for host in ["a", "b", "c"] {
        add_node(scene, "r1", host, 1).await;
    }
    add_topology(scene).await;
    scene.queue(team(100)).await;
    run(scene, in_one_rack("train", 3)).await;
    for host in ["a", "b"] {
        scene.subject(reference("v1", "Node", "", host)).delete().await;
    }
    let train = scene.workload("train");
    train.has("/status/unhealthyNodes", json!([{"name": "a"}, {"name": "b"}])).await;
    add_node(scene, "r1", "d", 1).await;
    train.has("/status/unhealthyNodes", json!([{"name": "b"}])).await;
    add_node(scene, "r1", "e", 1).await;
    let is_mended = |it: &Value| {
        it["status"]["admission"].to_string().contains(r#""e""#) && it["status"]["unhealthyNodes"].is_null()
    };
    assert!(train.until("both hosts to be replaced", is_mended).await["status"]["schedulingStats"].is_null());
}

async fn usage_counts_from_the_reservation(scene: &mut Scene) {
    scene.create([admission_check("scan")]).await;
    let spec = json!({
        "admissionChecksStrategy": {"admissionChecks": [{"name": "scan"}]},
        "admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"},
    });
    scene.queue(team(2).with_spec(spec)).await;
    let idle = "/status/fairSharing/admissionFairSharingStatus/consumedResources/cpu";
    scene.object("LocalQueue", "team").has(idle, "0").await;
    scene.create([job("train", "team", 2)]).await;
    scene.workload("train").is("QuotaReserved=True").await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    let is_used = |queue: &Value| {
        let used = &queue["status"]["fairSharing"]["admissionFairSharingStatus"]["consumedResources"]["cpu"];
        serde_json::from_value(used.clone()).is_ok_and(|it: berth_api::Quantity| it.to_f64() > 1.5)
    };
    scene.object("LocalQueue", "team").until("the reservation to count", is_used).await;
}

async fn the_names_of_roles_do_not_order_the_pod_sets(scene: &mut Scene) {
    let mut firsts = Vec::new();
    for (group, roles) in [("one", ["a", "z"]), ("two", ["z", "a"])] {
        let pods = roles.into_iter().zip(["3", "2"]).map(|(role, cpu)| {
            let mut pod = single(&format!("{group}-{role}"))
                .labelled("kueue.x-k8s.io/pod-group-name", group)
                .annotated("kueue.x-k8s.io/pod-group-total-count", "2")
                .annotated("kueue.x-k8s.io/role-hash", role);
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
            pod
        });
        scene.create(pods).await;
        let workload = scene.object("Workload", group).exists().await;
        firsts.push(workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"].clone());
    }
    assert_eq!(firsts[0], firsts[1]);
}

/// The sandbox has no ReplicaSets.
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_deployments_workloads_have_its_uid() {
    let scene =
        Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), latest(&[]).with(queueing_pods())).await;
    let below = |owner: &Value| {
        let reference = json!({"apiVersion": "apps/v1", "kind": owner["kind"], "name": "web", "uid": owner["metadata"]["uid"], "controller": true});
        json!({"metadata": {"ownerReferences": [reference]}})
    };
    let template = pod_template().labelled("app", "web").with_spec(json!({"restartPolicy": "Always"}));
    let deployment = reference("apps/v1", "Deployment", "default", "web")
        .labelled("kueue.x-k8s.io/queue-name", "team")
        .with_spec(json!({"selector": {"matchLabels": {"app": "web"}}, "template": template}));
    let deployment = scene.api.create(&deployment).await.unwrap();
    let spec =
        json!({"selector": deployment["spec"]["selector"], "template": deployment["spec"]["template"]});
    let replica_set =
        reference("apps/v1", "ReplicaSet", "default", "web").with(below(&deployment)).with_spec(spec);
    let replica_set = scene.api.create(&replica_set).await.unwrap();
    scene
        .create([bare_pod("web-a").with(deployment["spec"]["template"].clone()).with(below(&replica_set))])
        .await;
    let uid = deployment["metadata"]["uid"].clone();
    scene.workload("web-a").has("/metadata/labels/kueue.x-k8s.io~1job-uid", uid).await;
}

async fn alternatives_are_charged_once_and_admin_access_not_at_all(scene: &mut Scene) {
    let mut queue = team(9);
    let group = &mut queue["spec"]["resourceGroups"][0];
    group["coveredResources"] = json!(["cpu", "example.com/gpu"]);
    group["flavors"][0]["resources"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "example.com/gpu", "nominalQuota": 9}));
    scene.queue(queue).await;
    let namespace = scene.subject(reference("v1", "Namespace", "", "default"));
    namespace.patch(json!({}).labelled("resource.kubernetes.io/admin-access", "true")).await;
    for (name, old_count) in [("even", 2), ("uneven", 3)] {
        let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]});
        scene.create([job(name, "team", 1).with_spec(json!({"template": {"spec": claims}}))]).await;
        scene.workload(name).is("QuotaReserved=False/DRAResourcesUnresolved").await;
        let alternatives = [("new", 2), ("old", old_count)]
            .map(|(class, count)| json!({"name": class, "deviceClassName": class, "count": count}));
        let watching = json!({"deviceClassName": "new", "adminAccess": true, "allocationMode": "All"});
        let requests =
            json!([{"name": "gpu", "firstAvailable": alternatives}, {"name": "watch", "exactly": watching}]);
        let template = reference("resource.k8s.io/v1", "ResourceClaimTemplate", "default", name);
        scene.create([template.with_spec(json!({"spec": {"devices": {"requests": requests}}}))]).await;
    }
    scene
        .workload("even")
        .has("/status/admission/podSetAssignments/0/resourceUsage/example.com~1gpu", "2")
        .await;
    let is_told =
        |it: &Value| it["status"]["conditions"].to_string().contains("firstAvailable[1]: every alternative");
    scene.workload("uneven").until("the alternative to be named", is_told).await;
}
