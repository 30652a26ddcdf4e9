//! These are the actions of users and admins. Any may be refused, as happens while no webhook answers.

use std::time::Duration;

use berth_testbed::fixtures::With;
use berth_testbed::{Api, ApiError, Patch, reference};
use serde_json::{Value, json};

use super::setup::{CLASSES, PRIORITY_LABEL};
use super::{Setup, devices, nodes, pods, provisioning, serving, variants, waste};
use crate::random::Random;
use crate::view::{
    self, CHECKS, CLAIM_TEMPLATES, CLUSTER_QUEUES, COHORTS, DEVICE_CLASSES, FLAVORS, JOBS, LOCAL_QUEUES,
    PROVISIONING_CONFIGS, RESOURCE_SLICES, Read, TOPOLOGIES, View, WORKLOADS,
};

pub(crate) enum Action {
    Create(Value),
    /// The actions run in order, until one is refused.
    All(Vec<Action>),
    /// This is a merge patch of the object.
    Change(Value, Value),
    /// This is a merge patch of its status.
    Report(Value, Value),
    /// This resizes a pod in place to so many cores.
    Resize(Value, i64),
    Delete(Value, &'static str),
    Wait(Duration),
}

pub(super) type Choice = fn(&View, &Setup, &mut Random) -> Option<Action>;

/// Each action is drawn in proportion to its weight.
const CHOICES: &[(usize, Choice)] = &[
    (20, submit),
    (4, delete_a_job),
    (2, orphan_a_jobs_pods),
    (2, pods::resize_a_pod),
    (1, pods::delete_a_jobs_pod),
    (2, delete_a_workload),
    (5, edit_a_job),
    (6, switch_a_workload),
    (6, edit_a_quota),
    (3, rearrange_a_queue),
    (6, stop_or_restart_a_queue),
    (1, reprice_a_class),
    (2, delete_part_of_the_setup),
    (4, restore_part_of_the_setup),
];
/// In runs that have them, these make up half of all actions.
const WITH_GATES: &[(usize, Choice)] =
    &[(4, pods::submit), (4, pods::add_members), (2, pods::delete_a_pod), (7, pods::resize_an_elastic_job)];
/// In runs with a topology, these make up two in five of all actions.
const WITH_TOPOLOGY: &[(usize, Choice)] = &[
    (7, nodes::fail_a_node),
    (3, nodes::repair_a_node),
    (3, nodes::add_a_node),
    (3, nodes::alter_a_node),
    (5, nodes::add_a_foreign_pod),
    (2, nodes::delete_a_foreign_pod),
    (2, nodes::force_out_a_flavor_or_topology),
];
const WITH_VARIANTS: &[(usize, Choice)] = &[
    (4, submit),
    (4, variants::enlarge_the_best_flavor),
    (1, variants::remove_a_flavor_from_a_queue),
    (2, variants::disturb_a_reserved_variant),
];
const WITH_PROVISIONING: &[(usize, Choice)] = &[
    (4, submit),
    (2, provisioning::edit_the_config),
    (2, provisioning::delete_a_request),
    (3, provisioning::expire_or_revoke_a_request),
];
const WITH_DEVICES: &[(usize, Choice)] =
    &[(4, submit), (3, devices::replace_a_template), (2, devices::change_the_devices)];
const WITH_SERVING: &[(usize, Choice)] = &[
    (4, serving::submit),
    (4, serving::scale),
    (3, serving::scale_a_stateful_set_through_zero),
    (3, serving::roll_out_an_image),
    (2, serving::change_queue_or_priority),
    (2, serving::delete_a_pod),
    (1, serving::delete_an_object),
    (1, serving::orphan_and_recreate_a_stateful_set),
];

const WITH_USERS: &[(usize, Choice)] = &[(6, submit), (2, hold_or_release_a_job), (2, requeue_a_job)];

const WITH_WASTE: &[(usize, Choice)] = &[(4, submit), (3, waste::set_a_window), (1, waste::lift_a_window)];

fn hold_or_release_a_job(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let job = random.any(view.all(JOBS).filter(|job| job.is_live()))?;
    let hold = job["metadata"]["annotations"]["berth/hold"].is_null().then_some("true");
    Some(Action::Change(address(job), json!({"metadata": {"annotations": {"berth/hold": hold}}})))
}

fn requeue_a_job(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let (workload, _) = random.any(view.holders())?;
    let evictions: i64 =
        workload["status"]["schedulingStats"]["evictions"].items().map(|it| it["count"].int()).sum();
    let token = format!("run {} of {}", evictions + 1, workload["metadata"]["uid"].text());
    Some(Action::Change(
        address(view.get(JOBS, workload.owner()["name"].text())?),
        json!({}).annotated("berth/requeue", &token),
    ))
}

pub(crate) fn choose(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let features = [
        (setup.features.variants, WITH_VARIANTS),
        (setup.features.provisioning, WITH_PROVISIONING),
        (setup.features.devices && !setup.has_node_devices, WITH_DEVICES),
        (setup.features.serving, WITH_SERVING),
        (setup.features.users, WITH_USERS),
        (setup.features.waste, WITH_WASTE),
    ];
    let feature = random.any(features.into_iter().filter(|(is_on, _)| *is_on));
    if let Some((_, choices)) = feature.filter(|_| random.percent(35)) {
        return random.weighted(choices)?(view, setup, random);
    }
    if setup.features.time && random.percent(25) {
        return if random.percent(25) {
            Some(super::time::edit_live_settings(setup, random))
        } else {
            submit(view, setup, random)
        };
    }
    let choices = if setup.has_topology() && random.percent(40) {
        if let Some(restoring) = restore_part_of_the_setup(view, setup, random).filter(|_| random.percent(50))
        {
            return Some(restoring);
        }
        WITH_TOPOLOGY
    } else if setup.has_gates && random.percent(50) {
        WITH_GATES
    } else {
        CHOICES
    };
    random.weighted(choices)?(view, setup, random)
}

impl Action {
    pub(crate) async fn perform(&self, api: &Api) -> Result<Value, ApiError> {
        match self {
            Self::Create(object) => match (api.create(object).await?, object.get("status")) {
                (_, Some(status)) => {
                    api.status().patch(object, Patch::Merge(json!({"status": status}))).await
                }
                (created, None) => Ok(created),
            },
            Self::All(actions) => {
                for action in actions {
                    Box::pin(action.perform(api)).await?;
                }
                Ok(Value::Null)
            }
            Self::Change(object, fields) => api.patch(object, Patch::Merge(fields.clone())).await,
            Self::Report(object, fields) => api.status().patch(object, Patch::Merge(fields.clone())).await,
            Self::Resize(pod, cores) => {
                let path = "/spec/containers/0/resources/requests/cpu";
                let change = json!([{"op": "replace", "path": path, "value": cores.to_string()}]);
                api.subresource("resize").patch(pod, Patch::Json(change)).await
            }
            Self::Wait(pause) => {
                tokio::time::sleep(*pause).await;
                Ok(Value::Null)
            }
            Self::Delete(object, policy) => {
                api.delete_with(object, json!({"propagationPolicy": policy})).await
            }
        }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Create(object) => write!(formatter, "create {object}"),
            Self::All(actions) => actions.iter().try_for_each(|action| write!(formatter, "{action}; ")),
            Self::Change(it, fields) | Self::Report(it, fields) => {
                write!(formatter, "patch {} {} {fields}", it["kind"].text(), it.name())
            }
            Self::Resize(pod, cores) => write!(formatter, "resize {} to {cores}", pod.name()),
            Self::Wait(pause) => write!(formatter, "wait {pause:?}"),
            Self::Delete(it, policy) => {
                write!(formatter, "delete {} {} {policy}", it["kind"].text(), it.name())
            }
        }
    }
}

pub(crate) fn address(object: &Value) -> Value {
    reference(
        object["apiVersion"].text(),
        object["kind"].text(),
        object["metadata"]["namespace"].text(),
        object.name(),
    )
}

fn change_spec(object: &Value, fields: Value) -> Action {
    Action::Change(address(object), json!({"spec": fields}))
}

pub(super) fn delete(object: &Value, random: &mut Random) -> Action {
    Action::Delete(address(object), random.one_of(["Background", "Background", "Foreground"]))
}

/// There are few names, so that a deleted job's name is soon reused.
pub(crate) fn submit(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    if setup.features.serving
        && random.percent(60)
        && let Some(action) = serving::submit(view, setup, random)
    {
        return Some(action);
    }
    if setup.has_gates && random.percent(40) {
        return pods::submit(view, setup, random);
    }
    let name = (0..6).map(|number| format!("j{number}")).find(|name| view.get(JOBS, name).is_none())?;
    Some(Action::Create(setup.job(&name, random)))
}

fn delete_a_job(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.all(JOBS))?, random))
}

fn orphan_a_jobs_pods(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(Action::Delete(address(random.any(view.all(JOBS).filter(|job| !job.is_suspended()))?), "Orphan"))
}

fn delete_a_workload(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.all(WORKLOADS))?, random))
}

fn edit_a_job(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let job = random.any(view.all(JOBS).filter(|job| job.is_live()))?;
    let fields = match random.number(0..=3) {
        0 => json!({}).labelled(PRIORITY_LABEL, random.one_of(CLASSES)),
        1 => json!({}).labelled("kueue.x-k8s.io/queue-name", random.any(setup.queues)?),
        2 => json!({"spec": {"parallelism": random.number(1..=3)}}),
        _ => json!({"spec": {"suspend": true}}),
    };
    Some(Action::Change(address(job), fields))
}

fn switch_a_workload(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let workload = random.any(view.all(WORKLOADS).filter(|workload| workload.is_live()))?;
    Some(change_spec(workload, json!({"active": workload["spec"]["active"] == false})))
}

fn edit_a_quota(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let object = random.any(view.all(CLUSTER_QUEUES).chain(view.all(COHORTS)))?;
    let has_parent = object["kind"] == "Cohort" || !object["spec"]["cohortName"].is_null();
    Some(change_spec(object, json!({"resourceGroups": setup.quotas(has_parent, random)})))
}

fn rearrange_a_queue(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let queue = random.any(view.all(CLUSTER_QUEUES))?;
    let fields = match random.number(0..=2) {
        0 => json!({"cohortName": setup.cohort_name(random).filter(|_| random.percent(70))}),
        1 => json!({"queueingStrategy": random.one_of(["StrictFIFO", "BestEffortFIFO"])}),
        _ => json!({"admissionChecksStrategy": setup.checks(random)}),
    };
    Some(change_spec(queue, fields))
}

fn queues(view: &View) -> impl Iterator<Item = &Value> {
    view.all(CLUSTER_QUEUES).chain(view.all(LOCAL_QUEUES))
}

fn stop_or_restart_a_queue(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let (queue, policy) = match queues(view).find(|queue| queue.is_stopped()).filter(|_| random.percent(80)) {
        Some(stopped) => (stopped, "None"),
        None => (random.any(queues(view))?, random.one_of(["Hold", "HoldAndDrain", "HoldAndDrain"])),
    };
    Some(change_spec(queue, json!({"stopPolicy": policy})))
}

fn reprice_a_class(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(Action::Change(
        address(random.any(view.all(view::CLASSES))?),
        json!({"value": random.number(0..=25)}),
    ))
}

const REMOVABLE: [&str; 10] = [
    CLUSTER_QUEUES,
    LOCAL_QUEUES,
    COHORTS,
    FLAVORS,
    TOPOLOGIES,
    CHECKS,
    PROVISIONING_CONFIGS,
    DEVICE_CLASSES,
    CLAIM_TEMPLATES,
    RESOURCE_SLICES,
];

fn delete_part_of_the_setup(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let may_go = |resource: &&&str| !(setup.has_node_devices && resource.ends_with(".resource.k8s.io"));
    Some(delete(random.any(REMOVABLE.iter().filter(may_go).flat_map(|resource| view.all(resource)))?, random))
}

fn missing<'a>(view: &'a View, setup: &'a Setup) -> impl Iterator<Item = Action> {
    let is_missing = |object: &&Value| {
        let stem = object["kind"].text().to_lowercase().replace("gy", "gie").replace("class", "classe");
        let resource = REMOVABLE.iter().find(|it| it.starts_with(&format!("{stem}s.")));
        resource.is_some_and(|resource| view.get(resource, object.name()).is_none())
    };
    setup.objects.iter().filter(is_missing).cloned().map(Action::Create)
}

fn restore_part_of_the_setup(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    random.any(missing(view, setup))
}

/// Takes away whatever holds work back, to show that no state is a dead end.
pub(crate) fn unblock_everything(view: &View, setup: &Setup) -> Vec<Action> {
    let stopped = queues(view).filter(|queue| queue.is_stopped());
    let inactive = view.all(WORKLOADS).filter(|workload| workload["spec"]["active"] == false);
    missing(view, setup)
        .chain(stopped.map(|queue| change_spec(queue, json!({"stopPolicy": "None"}))))
        .chain(inactive.map(|workload| change_spec(workload, json!({"active": true}))))
        .collect()
}

pub(crate) fn delete_everything(view: &View, random: &mut Random) -> Vec<Action> {
    let objects = REMOVABLE.iter().chain(&[JOBS]).flat_map(|resource| view.all(resource));
    let objects =
        objects.chain(view.serving_objects()).chain(pods::to_delete(view)).chain(nodes::foreign_pods(view));
    let mut actions: Vec<_> = objects.map(|object| delete(object, random)).collect();
    random.shuffle(&mut actions);
    actions
}

pub(crate) fn delete_new_groups(view: &View, random: &mut Random) -> Vec<Action> {
    let is_group = |it: &&Value| it["metadata"]["annotations"]["kueue.x-k8s.io/is-group-workload"] == "true";
    view.all(WORKLOADS).filter(is_group).filter(|it| !it.is_deleting()).map(|it| delete(it, random)).collect()
}
