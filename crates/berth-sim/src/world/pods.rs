//! These are the users' actions on pods, pod groups and elastic Jobs.

use berth_testbed::fixtures::With;
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::{Action, address, delete};
use crate::random::Random;
use crate::view::{GROUP_LABEL, JOBS, PODS, Read, View, WORKLOADS};

/// Submits a single pod or a group. There are few names, so that a finished group's name is soon reused.
pub(super) fn submit(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let name = ["g0", "g1", "g2"].into_iter().find(|name| view.members(name).next().is_none())?;
    let (job, size) = (setup.job(name, random), random.one_of([0, 2, 2, 3]));
    let (labels, annotations) = (&job["metadata"]["labels"], &job["metadata"]["annotations"]);
    let behavior =
        ["berth/sandbox-runtime", "berth/sandbox-exit-code"].map(|key| json!({key: annotations[key]}));
    let mut pod = job["spec"]["template"].clone().with(json!({"metadata": {"labels": labels}}));
    pod = behavior.into_iter().fold(pod, |pod, each| pod.with(json!({"metadata": {"annotations": each}})));
    if size > 0 {
        pod = pod
            .labelled(GROUP_LABEL, name)
            .annotated("kueue.x-k8s.io/pod-group-total-count", &size.to_string());
        for (key, value) in [("pod-group-fast-admission", "true"), ("retriable-in-group", "false")] {
            if random.percent(15) {
                pod = pod.annotated(&format!("kueue.x-k8s.io/{key}"), value);
            }
        }
    }
    Some(Action::All((0..size.max(1)).map(|_| create_anew(&pod, random)).collect()))
}

pub(super) fn create_anew(pod: &Value, random: &mut Random) -> Action {
    Action::Create(
        reference("v1", "Pod", "default", &format!("p{}", random.number(0..=999_999))).with(pod.clone()),
    )
}

/// Adds as many pods as a group lacks, or else one too many.
pub(super) fn add_members(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let model = random.any(view.all(PODS).filter(|pod| pod.group().is_some() && pod.app().is_none()))?;
    let present = view.members(model.group()?).filter(|pod| !pod.needs_replacement()).map(|_| 1).sum::<i64>();
    let (metadata, spec) = (&model["metadata"], &model["spec"]);
    // The new pod must not inherit the node selector and node of a started one.
    let mut pod = json!({
        "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
        "spec": {"restartPolicy": "Never", "containers": spec["containers"]},
    });
    if !spec["nodeSelector"]["nowhere"].is_null() {
        pod["spec"]["nodeSelector"] = json!({"nowhere": "true"});
    }
    if let Some(claims) = spec.get("resourceClaims") {
        pod["spec"]["resourceClaims"] = claims.clone();
    }
    Some(Action::All((0..(model.group_size() - present).max(1)).map(|_| create_anew(&pod, random)).collect()))
}

pub(super) fn delete_a_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(view.all(PODS).filter(|pod| pod.is_queued_pod()))?, random))
}

fn of_jobs(view: &View) -> impl Iterator<Item = &Value> {
    view.all(PODS).filter(|pod| pod.owner()["kind"] == "Job" && !pod.has_ended())
}

/// The Job replaces the pod while it is still shutting down, so the two overlap.
pub(super) fn delete_a_jobs_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(delete(random.any(of_jobs(view))?, random))
}

pub(super) fn resize_a_pod(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(Action::Resize(address(random.any(of_jobs(view))?), random.number(1..=3)))
}

pub(super) fn resize_an_elastic_job(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let job = random.any(view.all(JOBS).filter(|job| job.is_live() && job.is_elastic()))?;
    Some(Action::Change(address(job), json!({"spec": {"parallelism": random.number(1..=4)}})))
}

/// Returns what the teardown must delete. A group waits for replacements until its Workload is deleted.
pub(super) fn to_delete(view: &View) -> impl Iterator<Item = &Value> {
    let is_orphan = |object: &Value| object.owner().is_null();
    let groups =
        view.all(WORKLOADS).filter(move |workload| workload.stands_for_pods() || is_orphan(workload));
    let pods = view.all(PODS).filter(move |pod| {
        pod.is_queued_pod() || pod.app().is_some() || (pod.workload_name().is_some() && is_orphan(pod))
    });
    groups.chain(pods)
}
