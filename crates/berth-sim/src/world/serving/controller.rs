//! This task stands in for the controllers of the three serving kinds.
//!
//! The sandbox has no ReplicaSets, so every object controls its pods directly.

use berth_testbed::fixtures::With;
use berth_testbed::{Api, reference};
use serde_json::{Value, json};

use crate::journal::SharedJournal;
use crate::random::Random;
use crate::view::{GROUP_INDEX_LABEL, PODS, Read, View};
use crate::world::users::{Action, address};

pub(crate) async fn run_controller(api: Api, journal: SharedJournal, mut random: Random) {
    loop {
        tokio::time::sleep(random.millis(20..=500)).await;
        let actions: Vec<_> = {
            let view = &journal.lock().view;
            let objects = view.serving_objects().filter(|object| !object.is_deleting());
            objects.flat_map(|object| reconcile(view, object, &mut random)).collect()
        };
        for action in actions {
            journal.lock().note(format_args!("serving controller: {action}"));
            // A refused write is made again in the next round.
            if let Err(error) = action.perform(&api).await {
                journal.lock().note(format_args!("serving controller is refused: {error}"));
            }
        }
    }
}

fn reconcile(view: &View, object: &Value, random: &mut Random) -> Vec<Action> {
    let pods: Vec<_> = view.owned_by(PODS, object).collect();
    let wanted = wanted_pods(object, &pods, random);
    let is_wanted = |pod: &Value| wanted.iter().any(|it| it.name() == pod.name());
    let delete = |pod: &Value| Action::Delete(address(pod), "Background");
    let unwanted = pods.iter().filter(|pod| !pod.is_deleting() && (pod.has_ended() || !is_wanted(pod)));
    let mut actions: Vec<_> = unwanted.map(|pod| delete(pod)).collect();

    let orphans = view.all(PODS).filter(|pod| pod.app() == Some(object.name()) && pod.owner().is_null());
    let adoption = json!({"metadata": {"ownerReferences": [owner_reference(object)]}});
    actions.extend(orphans.map(|pod| Action::Change(address(pod), adoption.clone())));

    for pod in &wanted {
        let stored = view.get(PODS, pod.name());
        actions.extend(stored.is_none().then(|| Action::Create(pod.clone())));
        if object["spec"]["podManagementPolicy"] == "OrderedReady" && !stored.is_some_and(is_ready) {
            break;
        }
    }

    // A rollout replaces one pod at a time, and only while all are ready.
    if actions.is_empty() && pods.len() == wanted.len() && pods.iter().all(|pod| is_ready(pod)) {
        let outdated = pods.iter().rfind(|pod| image(pod) != image(object.serving_template()));
        actions.extend(outdated.map(|pod| delete(pod)));
    }

    let ready = pods.iter().filter(|pod| is_ready(pod)).count();
    let per_replica =
        usize::try_from(object["spec"]["leaderWorkerTemplate"]["size"].int()).unwrap_or(0).max(1);
    let replicas = pods.len().div_ceil(per_replica);
    let status =
        json!({"replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready / per_replica});
    if ["replicas", "readyReplicas"].iter().any(|key| object["status"][key].int() != status[key].int()) {
        actions.push(Action::Report(address(object), json!({"status": status})));
    }
    actions
}

fn is_ready(pod: &Value) -> bool {
    pod.is("Ready") && !pod.is_deleting()
}

fn image(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["image"]
}

fn owner_reference(object: &Value) -> Value {
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object.name(),
        "uid": object["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true})
}

fn wanted_pods(object: &Value, pods: &[&Value], random: &mut Random) -> Vec<Value> {
    let (name, replicas) = (object.name(), 0..object.replicas());
    let pod = |name: &str| {
        reference("v1", "Pod", "default", name)
            .with(object.serving_template().clone())
            .with(json!({"metadata": {"ownerReferences": [owner_reference(object)]}}))
    };
    match object["kind"].text() {
        "StatefulSet" => replicas
            .map(|index| {
                pod(&format!("{name}-{index}")).labelled("apps.kubernetes.io/pod-index", &index.to_string())
            })
            .collect(),
        // A Deployment replaces a pod at once, under a new name.
        "Deployment" => {
            let mut kept =
                pods.iter().filter(|pod| !pod.needs_replacement()).map(|pod| pod.name().to_owned());
            let mut next_name =
                || kept.next().unwrap_or_else(|| format!("{name}-{}", random.number(0..=999_999)));
            replicas.map(|_| pod(&next_name())).collect()
        }
        _ => {
            let member = |group: i64, worker: i64| {
                let leader = format!("{name}-{group}");
                let pod = match worker {
                    0 => pod(&leader),
                    _ => pod(&format!("{leader}-{worker}"))
                        .annotated("leaderworkerset.sigs.k8s.io/leader-name", &leader),
                };
                pod.labelled("leaderworkerset.sigs.k8s.io/name", name)
                    .labelled(GROUP_INDEX_LABEL, &group.to_string())
                    .labelled("leaderworkerset.sigs.k8s.io/worker-index", &worker.to_string())
            };
            let size = object["spec"]["leaderWorkerTemplate"]["size"].int();
            replicas.flat_map(|group| (0..size).map(move |worker| member(group, worker))).collect()
        }
    }
}
