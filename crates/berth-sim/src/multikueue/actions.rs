//! These are the actions of the management cluster's users and of the workers' admins.

use berth_testbed::fixtures::{self, With};
use serde_json::{Value, json};

use super::Run;
use super::checkers::is_copy;
use crate::random::Random;
use crate::view::{JOBS, Read, View, WORKLOADS};
use crate::world::users::{Action, address};

/// A worker's own Job has the name of the first submitted one, so that the two collide.
pub(super) const SHARED_NAME: &str = "j0";

pub(super) fn own_job() -> Value {
    fixtures::job(SHARED_NAME, "", 1).with(json!({"metadata": {"labels": null}, "spec": {"suspend": true}}))
}

fn job(number: usize, random: &mut Random) -> Value {
    let runtime =
        if random.percent(55) { "100h".to_owned() } else { format!("{}ms", random.number(500..=6000)) };
    fixtures::job(&format!("j{number}"), "a", random.one_of([1, 1, 2]))
        .labelled("kueue.x-k8s.io/priority-class", random.one_of(["low", "low", "high"]))
        .annotated("berth/sandbox-runtime", &runtime)
}

fn on_the_management_cluster(view: &View, random: &mut Random) -> Option<Action> {
    let workload = random.any(view.all(WORKLOADS).filter(|it| it.is_live() && view.job_of(it).is_some()))?;
    Some(match random.number(0..=4) {
        0 => Action::Delete(address(view.job_of(workload)?), "Background"),
        1 => Action::Delete(address(workload), "Background"),
        2 => Action::Change(
            address(view.job_of(workload)?),
            json!({}).labelled("kueue.x-k8s.io/priority-class", "high"),
        ),
        _ => Action::Change(
            address(workload),
            json!({"spec": {"active": workload["spec"]["active"] == false}}),
        ),
    })
}

fn on_a_worker(view: &View, random: &mut Random) -> Option<Action> {
    let spec = match random.number(0..=4) {
        0 => {
            return Some(Action::Delete(
                address(random.any(view.all(JOBS).filter(|it| is_copy(it)))?),
                "Background",
            ));
        }
        1 => json!({"stopPolicy": "HoldAndDrain"}),
        _ => {
            json!({"stopPolicy": "None", "resourceGroups": fixtures::quotas(&[("plain", random.number(1..=4))])})
        }
    };
    Some(Action::Change(fixtures::named("ClusterQueue", "a"), json!({"spec": spec})))
}

impl Run {
    pub(super) async fn act(&mut self, turn: usize) {
        let (random, management) = (&mut self.random, &self.management);
        let worker = &self.workers[usize::from(random.percent(50))].0;
        let (cluster, action) = match random.number(0..=9) {
            roll if roll < 3 || turn < 2 => (management, Some(Action::Create(job(turn, random)))),
            ..7 => (management, on_the_management_cluster(&management.journal.lock().view, random)),
            _ => (worker, on_a_worker(&worker.journal.lock().view, random)),
        };
        if let Some(action) = action {
            cluster.perform(action).await;
        }
    }

    pub(super) async fn delete_all_jobs(&self) {
        let all = berth_testbed::reference("batch/v1", "Job", "default", "");
        self.management.perform(Action::Delete(all, "Background")).await;
    }
}
