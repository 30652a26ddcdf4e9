//! These are the users' actions on Deployments, StatefulSets and LeaderWorkerSets.

mod controller;

use berth_testbed::fixtures::With;
use berth_testbed::reference;
pub(crate) use controller::run_controller;
use serde_json::{Value, json};

use super::Setup;
use super::setup::{CLASSES, PRIORITY_LABEL, custom_resource_definition};
use super::users::{Action, address, delete};
use crate::random::Random;
use crate::view::{APP_LABEL, DEPLOYMENTS, LEADER_WORKER_SETS, PODS, Read, STATEFUL_SETS, View};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

impl Setup {
    pub(super) fn add_serving(&mut self) {
        let frameworks =
            ["batch/job", "pod", "deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"];
        self.configuration["integrations"] = json!({"frameworks": frameworks});
        self.objects.insert(0, custom_resource_definition("leaderworkerset.x-k8s.io", "LeaderWorkerSet"));
    }
}

/// Creates a serving object with the queue, priority, size and pods that a Job would have.
pub(super) fn submit(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let (resource, name) = random.one_of([
        (STATEFUL_SETS, "s0"),
        (STATEFUL_SETS, "s1"),
        (DEPLOYMENTS, "d0"),
        (LEADER_WORKER_SETS, "l0"),
    ]);
    // Each pod of a Deployment has a new Workload, so a time limit would stop and replace them for ever.
    if view.get(resource, name).is_some() || (resource == DEPLOYMENTS && setup.has_rule("default-time-limit"))
    {
        return None;
    }
    let (job, selector) = (setup.job(name, random), json!({APP_LABEL: name}));
    let size = job["spec"]["parallelism"].int().min(3);
    let mut template = job["spec"]["template"].clone().with(json!({
        "metadata": {"labels": selector},
        "spec": {"restartPolicy": "Always"},
    }));
    let (version, kind, spec) = match resource {
        STATEFUL_SETS => {
            let policy = random.one_of(["Parallel", "Parallel", "OrderedReady"]);
            let spec = json!({"replicas": size, "podManagementPolicy": policy, "selector": {"matchLabels": selector}, "template": template});
            ("apps/v1", "StatefulSet", spec)
        }
        DEPLOYMENTS => {
            // A lone pod cannot fill a slice, and one that no node suits would time out and be replaced for ever.
            template = template.with(json!({
                "metadata": {"annotations": {
                    "kueue.x-k8s.io/podset-slice-required-topology": null,
                    "kueue.x-k8s.io/podset-slice-size": null,
                }},
                "spec": {"nodeSelector": null},
            }));
            (
                "apps/v1",
                "Deployment",
                json!({"replicas": size, "selector": {"matchLabels": selector}, "template": template}),
            )
        }
        _ => {
            let group = json!({"size": size.min(2), "workerTemplate": template});
            let spec = json!({"replicas": random.number(1..=2), "leaderWorkerTemplate": group});
            ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)
        }
    };
    Some(Action::Create(with_labels_of(&job, reference(version, kind, "default", name).with_spec(spec))))
}

fn with_labels_of(model: &Value, object: Value) -> Value {
    [QUEUE_LABEL, PRIORITY_LABEL]
        .into_iter()
        .fold(object, |object, key| object.labelled(key, model.label(key)))
}

/// The webhook lets a StatefulSet scale only to or from 0.
pub(super) fn scale(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let empty = view.serving_objects().find(|it| it.replicas() == 0).filter(|_| random.percent(60));
    let object = empty.or_else(|| random.any(view.serving_objects()))?;
    let replicas = match (object["kind"].text(), object.replicas()) {
        ("StatefulSet", 1..) => 0,
        (_, 0) => random.number(1..=3),
        _ => random.number(0..=3),
    };
    Some(Action::Change(address(object), json!({"spec": {"replicas": replicas}})))
}

/// The manager may not have released the quota, or even seen the zero, before the new size comes.
pub(super) fn scale_a_stateful_set_through_zero(
    view: &View,
    _: &Setup,
    random: &mut Random,
) -> Option<Action> {
    let set = random.any(view.all(STATEFUL_SETS))?;
    let scale = |replicas: i64| Action::Change(address(set), json!({"spec": {"replicas": replicas}}));
    // The webhook refuses the new size until the pods are gone.
    Some(Action::All(vec![scale(0), Action::Wait(random.millis(0..=2000)), scale(random.number(1..=3))]))
}

pub(super) fn roll_out_an_image(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let object = random.any(view.serving_objects())?;
    let mut containers = object.serving_template()["spec"]["containers"].clone();
    containers[0]["image"] = json!(format!("busybox:{}", random.number(2..=999)));
    let template = json!({"spec": {"containers": containers}});
    let spec = match object["kind"].text() {
        "LeaderWorkerSet" => json!({"leaderWorkerTemplate": {"workerTemplate": template}}),
        _ => json!({"template": template}),
    };
    Some(Action::Change(address(object), json!({"spec": spec})))
}

pub(super) fn change_queue_or_priority(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let object = address(random.any(view.serving_objects())?);
    let labels = match random.percent(50) {
        true => json!({}).labelled(QUEUE_LABEL, random.any(setup.queues)?),
        false => json!({}).labelled(PRIORITY_LABEL, random.one_of(CLASSES)),
    };
    Some(Action::Change(object, labels))
}

pub(super) fn delete_an_object(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.serving_objects())?, random))
}

pub(super) fn delete_a_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.all(PODS).filter(|pod| pod.app().is_some()))?, random))
}

/// Users do this to change an immutable field without stopping the pods.
pub(super) fn orphan_and_recreate_a_stateful_set(
    view: &View,
    _: &Setup,
    random: &mut Random,
) -> Option<Action> {
    let set = random.any(view.all(STATEFUL_SETS))?;
    let again = with_labels_of(set, address(set).with_spec(set["spec"].clone()));
    Some(Action::All(vec![Action::Delete(address(set), "Orphan"), Action::Create(again)]))
}
