//! This module has every queue take the cheapest victims and move jobs for gangs, and gives nodes windows of maintenance.

use berth_testbed::fixtures::With;
use serde_json::{Value, json};

use super::Setup;
use super::nodes::some_node;
use super::users::{Action, address};
use crate::placement::{MAINTENANCE, Placed};
use crate::random::Random;
use crate::view::{NODES, Read, View};

impl Setup {
    /// A stop loses at most a second, so that a move pays within a run.
    pub(super) fn add_waste(&mut self, random: &mut Random) {
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            *queue = queue
                .take()
                .annotated("berth/victim-choice", "LeastWaste")
                .annotated("berth/defragment", "true")
                .annotated("berth/checkpoint-interval", random.one_of(["1s", "1s", "2s"]))
                .annotated("berth/preemption-notice", random.one_of(["0s", "0s", "2s"]));
        }
    }
}

/// With a short grace period, a job stays until shortly before a window.
pub(super) fn let_yield(mut job: Value) -> Value {
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(1);
    if job.is_elastic() { job.annotated("berth/min-pods", "1") } else { job }
}

/// A run begins at this midnight, and has faults for some 20 seconds.
pub(super) fn window_on(node: &Value, random: &mut Random) -> Action {
    let from = random.number(2..=28);
    let until =
        random.percent(60).then(|| format!(", until: 2026-01-01T00:00:{:02}Z", from + random.number(2..=12)));
    let window = format!("from: 2026-01-01T00:00:{from:02}Z{}", until.unwrap_or_default());
    Action::Change(address(node), json!({}).annotated(MAINTENANCE, &window))
}

pub(super) fn set_a_window(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    Some(window_on(some_node(view, random)?, random))
}

pub(super) fn lift_a_window(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let node = random.any(view.all(NODES).filter(|node| node.end_of_maintenance().is_some()))?;
    Some(Action::Change(address(node), json!({"metadata": {"annotations": {MAINTENANCE: null}}})))
}
