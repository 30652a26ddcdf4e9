//! What the users of the management cluster and the admins of the workers do.

use berth_testbed::fixtures::{self, With};
use serde_json::{Value, json};

use super::Run;
use super::checkers::is_copy;
use crate::dice::Dice;
use crate::view::{JOBS, Read, View, WORKLOADS};
use crate::world::users::{Deed, address};

/// A worker's own Job has the name of the first that is submitted.
pub(super) const NAMESAKE: &str = "j0";

pub(super) fn own_job() -> Value {
    fixtures::job(NAMESAKE, "", 1).with(json!({"metadata": {"labels": null}, "spec": {"suspend": true}}))
}

fn job(number: usize, dice: &mut Dice) -> Value {
    let runtime = if dice.percent(55) { "100h".to_owned() } else { format!("{}ms", dice.number(500..=6000)) };
    fixtures::job(&format!("j{number}"), "a", dice.one_of([1, 1, 2]))
        .labelled("kueue.x-k8s.io/priority-class", dice.one_of(["low", "low", "high"]))
        .annotated("berth/sandbox-runtime", &runtime)
}

fn at_home(view: &View, dice: &mut Dice) -> Option<Deed> {
    let workload = dice.any(view.all(WORKLOADS).filter(|it| it.is_live() && view.job_of(it).is_some()))?;
    Some(match dice.number(0..=4) {
        0 => Deed::Delete(address(view.job_of(workload)?), "Background"),
        1 => Deed::Delete(address(workload), "Background"),
        2 => Deed::Change(
            address(view.job_of(workload)?),
            json!({}).labelled("kueue.x-k8s.io/priority-class", "high"),
        ),
        _ => {
            Deed::Change(address(workload), json!({"spec": {"active": workload["spec"]["active"] == false}}))
        }
    })
}

fn on_a_worker(view: &View, dice: &mut Dice) -> Option<Deed> {
    let spec = match dice.number(0..=4) {
        0 => {
            return Some(Deed::Delete(
                address(dice.any(view.all(JOBS).filter(|it| is_copy(it)))?),
                "Background",
            ));
        }
        1 => json!({"stopPolicy": "HoldAndDrain"}),
        _ => {
            json!({"stopPolicy": "None", "resourceGroups": fixtures::quotas(&[("plain", dice.number(1..=4))])})
        }
    };
    Some(Deed::Change(fixtures::named("ClusterQueue", "a"), json!({"spec": spec})))
}

impl Run {
    pub(super) async fn do_a_deed(&mut self, turn: usize) {
        let (dice, home) = (&mut self.dice, &self.home);
        let worker = &self.workers[usize::from(dice.percent(50))].0;
        let (stage, deed) = match dice.number(0..=9) {
            roll if roll < 3 || turn < 2 => (home, Some(Deed::Create(job(turn, dice)))),
            ..7 => (home, at_home(&home.journal.lock().view, dice)),
            _ => (worker, on_a_worker(&worker.journal.lock().view, dice)),
        };
        if let Some(deed) = deed {
            stage.perform(deed).await;
        }
    }

    pub(super) async fn delete_all_jobs(&self) {
        let all = berth_testbed::reference("batch/v1", "Job", "default", "");
        self.home.perform(Deed::Delete(all, "Background")).await;
    }
}
