//! What someone with a tenant's rights can and cannot do where everything is queued. The sandbox knows no users,
//! so this needs a real server.

use berth_testbed::fixtures::{With, cluster_queue, job, pod_template};
use berth_testbed::{Api, ApiError, Patch, Scene, reference};
use serde_json::{Value, json};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A client that may write those resources in the namespace `default`.
pub(crate) async fn account(scene: &Scene, name: &str, resources: &[&str]) -> Api {
    let verbs = ["create", "get", "list", "update", "patch", "delete"];
    let rule = json!({"apiGroups": ["", "batch", "apps", "ray.io"], "resources": resources, "verbs": verbs});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    });
    let role = reference(RBAC, "Role", "default", name).with(json!({"rules": [rule]}));
    let account = reference("v1", "ServiceAccount", "default", name);
    scene.create([account, role, reference(RBAC, "RoleBinding", "default", name).with(binding)]).await;
    let api = scene.cluster().unwrap().service_account_api("default", name).await.unwrap();
    for _ in 0..300 {
        if api.list(&pod("")).await.is_ok() {
            return api;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("{name} does not get its rights");
}

fn pod(name: &str) -> Value {
    reference("v1", "Pod", "default", name).with(pod_template())
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let owner = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].is_array()
}

#[track_caller]
fn assert_refused(result: Result<Value, ApiError>, field: &str) {
    let error = result.expect_err(field).to_string();
    assert!(error.contains("denied the request") && error.contains(field), "{error}");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_tenant_cannot_step_around_the_queue_and_controllers_go_on_working() {
    let configuration = json!({"integrations": {"frameworks": ["batch/job", "pod", "deployment"]}});
    let scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), configuration).await;
    scene.queue(cluster_queue("default", &[("plain", 1)])).await;
    let tenant = account(&scene, "tenant", &["pods", "jobs", "replicasets"]).await;
    let controller = account(
        &scene,
        "controller",
        &["pods", "jobs", "jobs/status", "replicasets/status", "statefulsets/status"],
    )
    .await;
    let running = crate::run(&scene, job("small", "default", 1).with_spec(json!({"completions": 9}))).await;
    let merge = async |object: &Value, fields| tenant.patch(object, Patch::Merge(fields)).await;

    let gated = tenant.create(&pod("gated")).await.unwrap();
    assert_refused(merge(&gated, json!({"spec": {"schedulingGates": null}})).await, "spec.schedulingGates");
    assert_refused(
        merge(&gated, json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}})).await,
        "managed",
    );
    merge(&gated, json!({}).labelled("own", "label")).await.unwrap();

    assert!(is_gated(&tenant.create(&pod("forged").with(owned_by(&running))).await.unwrap()));
    let real = pod("real").with(running["spec"]["template"].clone()).with(owned_by(&running));
    assert!(!is_gated(&controller.create(&real).await.unwrap()));
    assert_refused(
        merge(&real, json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": null}}})).await,
        "podset",
    );

    let serving = pod("db-0").annotated("kueue.x-k8s.io/pod-suspending-parent", "statefulset");
    assert_refused(tenant.create(&serving).await, "only the controller of a StatefulSet");
    assert!(is_gated(&controller.create(&serving).await.unwrap()));

    let child = job("child", "default", 1)
        .with(json!({"metadata": {"labels": {QUEUE: null}}}))
        .with(owned_by(&running));
    assert_refused(tenant.create(&child).await, "metadata.ownerReferences");
    assert_eq!(controller.create(&child).await.unwrap()["spec"]["suspend"], false);
    assert_refused(
        merge(&child, json!({"metadata": {"ownerReferences": null}})).await,
        "metadata.ownerReferences",
    );

    let waiting = tenant.create(&job("waiting", "default", 4)).await.unwrap();
    assert_refused(merge(&waiting, owned_by(&running)).await, "metadata.ownerReferences");
    assert_refused(merge(&waiting, json!({"spec": {"suspend": false}})).await, "spec.suspend");

    let labels = json!({"app": "between"});
    let template =
        pod_template().with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Always"}}));
    let between = reference("apps/v1", "ReplicaSet", "default", "between")
        .with_spec(json!({"selector": {"matchLabels": labels}, "template": template}));
    let between = tenant.create(&between.with(owned_by(&running))).await.unwrap();
    assert!(is_gated(&controller.create(&pod("replica").with(owned_by(&between))).await.unwrap()));

    // No webhook sees a ReplicaSet, so its pods pass only while they keep to the admission that they name.
    let marked = running["spec"]["template"].clone().with(json!({"spec": {"restartPolicy": "Always"}}));
    let gates_pods_of = async |template: Value| {
        let template = template.labelled("app", "between");
        merge(&between, json!({"spec": {"template": template}})).await.unwrap();
        let replica = pod("replica-2").with(template).with(owned_by(&between));
        is_gated(&controller.with("dryRun", "All").create(&replica).await.unwrap())
    };
    assert!(!gates_pods_of(marked.clone()).await);
    assert!(gates_pods_of(marked.clone().with_spec(json!({"nodeSelector": {"flavor": "other"}}))).await);
    let larger = json!({"name": "main", "image": "busybox:1", "resources": {"requests": {"cpu": "8"}}});
    assert!(gates_pods_of(marked.clone().with_spec(json!({"containers": [larger]}))).await);

    assert_refused(merge(&running, json!({"spec": {"parallelism": 9}})).await, "also suspends the job");
    merge(&running, json!({"spec": {"parallelism": 9, "suspend": true}})).await.unwrap();
}
