//! A script is a user who works towards one event that random actions seldom produce.
//!
//! It runs beside the random actions and the faults, so it may be thwarted at any step.

use std::sync::Arc;

use berth_testbed::Api;
use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use super::setup::PRIORITY_LABEL;
use super::users::{Action, Choice, address};
use super::{Setup, devices, nodes, pods, waste};
use crate::journal::SharedJournal;
use crate::placement::{HOST, Placed};
use crate::random::Random;
use crate::view::{ELASTIC, GROUP_LABEL, JOBS, NODES, PODS, Read, View, WORKLOADS};

/// The script's Job or pod group has this name.
const NAME: &str = "scripted";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Script {
    ResizeAnElasticJob,
    ReplaceAGroupsPod,
    EvictOrphanedPods,
    PreemptForFairSharing,
    FailTheHostOfAnUnboundPod,
    MoveAJob,
    ShrinkAJob,
    TakeANodeOut,
}

impl Script {
    /// Half of the seeds have no script, so that purely random runs remain.
    pub(super) fn choose(seed: u64, has_topology: bool) -> Option<Self> {
        let scripts = [
            (3, Self::ResizeAnElasticJob),
            (1, Self::ReplaceAGroupsPod),
            (1, Self::EvictOrphanedPods),
            (2, Self::PreemptForFairSharing),
            (if has_topology { 3 } else { 0 }, Self::FailTheHostOfAnUnboundPod),
        ];
        Random::new(seed.rotate_left(32) ^ 3).weighted(&scripts).filter(|_| seed % 4 < 2)
    }

    /// A step returns `None` until the one before it has had its effect.
    fn steps(self) -> &'static [Choice] {
        match self {
            Self::ResizeAnElasticJob => &[raise_the_quota, submit_an_elastic_job, grow, shrink],
            Self::ReplaceAGroupsPod => {
                &[raise_the_quota, submit_a_group, delete_a_member, replace_the_member]
            }
            Self::EvictOrphanedPods => {
                &[raise_the_quota, submit_a_job, orphan_the_pods, deactivate_the_orphan]
            }
            Self::PreemptForFairSharing => {
                &[lend_most_of_the_quota, submit_borrowers, submit_a_smaller_borrower]
            }
            Self::FailTheHostOfAnUnboundPod => {
                &[raise_the_quota, submit_a_job, cordon_the_node_and_delete_the_pod, fail_the_host]
            }
            Self::MoveAJob => &[add_the_largest_node, submit_a_job_for_that_node, submit_a_larger_gang],
            Self::ShrinkAJob => &[allow_preemption, submit_a_job_that_can_shrink, submit_two_urgent_jobs],
            Self::TakeANodeOut => &[raise_the_quota, submit_a_job, give_its_node_a_window],
        }
    }

    pub(crate) async fn run(self, api: Api, journal: SharedJournal, setup: Arc<Setup>, mut random: Random) {
        let mut steps = self.steps();
        while let [step, later @ ..] = steps {
            tokio::time::sleep(random.millis(50..=600)).await;
            if !journal.lock().injects_faults {
                return;
            }
            let Some(action) = step(&journal.lock().view, &setup, &mut random) else { continue };
            journal.lock().note(format_args!("script: {action}"));
            if action.perform(&api).await.is_ok() {
                steps = later;
            }
        }
    }
}

/// Gives the queue so much of every resource in every flavor.
fn set_quota(queue: &str, amount: i64, setup: &Setup, random: &mut Random) -> Action {
    let mut groups = setup.quotas(false, random);
    for flavor in groups[0]["flavors"].as_array_mut().into_iter().flatten() {
        for quota in flavor["resources"].as_array_mut().into_iter().flatten() {
            quota["nominalQuota"] = json!(amount.to_string());
        }
    }
    Action::Change(named("ClusterQueue", queue), json!({"spec": {"resourceGroups": groups}}))
}

fn raise_the_quota(_: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    Some(set_quota("a", 6, setup, random))
}

fn job(name: &str, queue: &str, pods: i64) -> Value {
    fixtures::job(name, queue, pods)
        .labelled(PRIORITY_LABEL, "high")
        .annotated("berth/sandbox-runtime", "100h")
}

fn running_pod(view: &View) -> Option<&Value> {
    let is_own = |pod: &&Value| pod.owner()["name"] == NAME || pod.group() == Some(NAME);
    view.all(PODS).filter(is_own).find(|pod| pod.is("Ready") && !pod.is_deleting())
}

fn submit_a_job(_: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    Some(Action::Create(job(NAME, "a", 1)))
}

fn submit_an_elastic_job(_: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let claims = setup.features.devices.then(|| devices::resource_claims(random));
    let spec = json!({"completions": 4, "template": {"spec": {"resourceClaims": claims}}});
    let job = job(NAME, "a", 1).annotated(ELASTIC, "true").with_spec(spec);
    Some(Action::Create(if setup.features.latest { super::latest::grow_in_part(job) } else { job }))
}

fn resize_once_admitted(view: &View, from: i64, to: i64) -> Option<Action> {
    let job = view.get(JOBS, NAME)?;
    let mut slices = view.owned_by(WORKLOADS, job);
    slices.find(|slice| slice.is("Admitted") && slice.reservation().is_some_and(|it| it.pods == from))?;
    Some(Action::Change(address(job), json!({"spec": {"parallelism": to}})))
}

fn grow(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    resize_once_admitted(view, 1, 2)
}

fn shrink(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    resize_once_admitted(view, 2, 1)
}

fn member(random: &mut Random) -> Action {
    let pod = fixtures::pod_template()
        .labelled("kueue.x-k8s.io/queue-name", "a")
        .labelled(PRIORITY_LABEL, "high")
        .labelled(GROUP_LABEL, NAME)
        .annotated("kueue.x-k8s.io/pod-group-total-count", "2")
        .annotated("berth/sandbox-runtime", "100h");
    pods::create_anew(&pod, random)
}

fn submit_a_group(_: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(Action::All(vec![member(random), member(random)]))
}

fn delete_a_member(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    Some(Action::Delete(address(running_pod(view)?), "Background"))
}

fn replace_the_member(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    view.get(WORKLOADS, NAME)?.is("WaitingForReplacementPods").then(|| member(random))
}

fn orphan_the_pods(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    running_pod(view).map(|_| Action::Delete(reference("batch/v1", "Job", "default", NAME), "Orphan"))
}

fn deactivate_the_orphan(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    let orphan = view.all(WORKLOADS).find(|it| it.owner().is_null() && it.reservation().is_some())?;
    Some(Action::Change(address(orphan), json!({"spec": {"active": false}})))
}

/// Both `a` and `b` must then borrow from `c`, so only their shares decide between them.
fn lend_most_of_the_quota(_: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let equal = json!({"spec": {"fairSharing": null, "preemption": {"reclaimWithinCohort": "Any"}}});
    let edits = [("a", 0), ("b", 0), ("c", 3)].into_iter().flat_map(|(queue, amount)| {
        [set_quota(queue, amount, setup, random), Action::Change(named("ClusterQueue", queue), equal.clone())]
    });
    Some(Action::All(edits.collect()))
}

fn submit_borrowers(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    let names =
        (0..3).map(|number| format!("borrower{number}")).filter(|name| view.get(JOBS, name).is_none());
    Some(Action::All(names.map(|name| Action::Create(job(&name, "a", 1))).collect()))
}

fn submit_a_smaller_borrower(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    let borrowed: i64 = view.holders().filter(|(_, it)| it.queue == "a").map(|(_, it)| it.cores).sum();
    (borrowed >= 2).then(|| Action::Create(job(NAME, "b", 1)))
}

/// The Job's next pod is ungated towards the same host, and cannot be bound there.
fn cordon_the_node_and_delete_the_pod(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    let pod = running_pod(view)?;
    let node = view.get(NODES, pod["spec"]["nodeName"].text())?;
    let cordon = Action::Change(address(node), json!({"spec": {"unschedulable": true}}));
    Some(Action::All(vec![cordon, Action::Delete(address(pod), "Background")]))
}

fn fail_the_host(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    let mut pods = view.owned_by(PODS, view.get(JOBS, NAME)?);
    let unbound = pods.find(|pod| !pod.is_gated() && pod["spec"]["nodeName"].is_null())?;
    Some(Action::Report(address(view.node(unbound.selected_host())?), nodes::readiness(false)))
}

/// No other node has over four cores.
fn add_the_largest_node(_: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    Some(Action::All(vec![
        set_quota("a", 20, setup, random),
        Action::Create(nodes::large(8, 6, setup, random)),
    ]))
}

fn on_one_host(name: &str, pods: i64) -> Action {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": HOST});
    Action::Create(
        job(name, "a", pods).with_spec(json!({"template": {"metadata": {"annotations": annotations}}})),
    )
}

fn submit_a_job_for_that_node(_: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    Some(on_one_host(NAME, 5))
}

fn submit_a_larger_gang(view: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    running_pod(view)?;
    Some(Action::All(vec![Action::Create(nodes::large(9, 5, setup, random)), on_one_host("gang", 6)]))
}

fn allow_preemption(_: &View, setup: &Setup, random: &mut Random) -> Option<Action> {
    let policy = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
    Some(Action::All(vec![
        set_quota("a", 4, setup, random),
        Action::Change(named("ClusterQueue", "a"), policy),
    ]))
}

fn submit_a_job_that_can_shrink(_: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let job = job(NAME, "a", 4).labelled(PRIORITY_LABEL, "low").annotated(ELASTIC, "true");
    let shutdown = json!({"berth/sandbox-shutdown": random.one_of(["0s", "3s"])});
    let spec = json!({"completions": 6, "template": {"metadata": {"annotations": shutdown}}});
    Some(Action::Create(job.annotated("berth/min-pods", "2").with_spec(spec)))
}

/// They end soon, so that the other job grows again.
fn submit_two_urgent_jobs(view: &View, _: &Setup, _: &mut Random) -> Option<Action> {
    running_pod(view)?;
    let names = ["urgent0", "urgent1"].into_iter().filter(|name| view.get(JOBS, name).is_none());
    let jobs = names.map(|name| job(name, "a", 1).annotated("berth/sandbox-runtime", "3s"));
    Some(Action::All(jobs.map(Action::Create).collect()))
}

fn give_its_node_a_window(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(waste::window_on(view.get(NODES, running_pod(view)?["spec"]["nodeName"].text())?, random))
}
