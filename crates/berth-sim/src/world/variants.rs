//! This module gives queues a concurrent admission policy, and has the actions that make a job move.

use berth_testbed::fixtures::With;
use serde_json::json;

use super::Setup;
use super::users::{Action, address, delete};
use crate::random::Random;
use crate::view::{CLUSTER_QUEUES, Read, View, WORKLOADS};

impl Setup {
    /// The first queue always gets a policy. The others may not, so that jobs can move between the two sorts.
    pub(super) fn add_variants(&mut self, forbids_moves: bool, random: &mut Random) {
        self.configuration["featureGates"]["ConcurrentAdmission"] = json!(true);
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            let policy = if forbids_moves { 0 } else { random.number(0..=4) };
            let migration = match policy {
                0 => json!({"mode": "RetainFirstAdmission"}),
                1 => {
                    json!({"mode": "TryPreferredFlavors", "constraints": {"lastAcceptableFlavorName": "fast"}})
                }
                _ => json!({"mode": "TryPreferredFlavors"}),
            };
            if queue.name() == "a" || random.percent(70) {
                *queue = queue.take().with_spec(json!({
                    "queueingStrategy": "BestEffortFIFO",
                    "concurrentAdmissionPolicy": {"migration": migration},
                }));
            }
        }
    }
}

pub(super) fn enlarge_the_best_flavor(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let queue = random.any(view.all(CLUSTER_QUEUES).filter(|queue| !queue.migration().is_null()))?;
    let mut groups = queue["spec"]["resourceGroups"].clone();
    let quota = &mut groups[0]["flavors"][0]["resources"][0]["nominalQuota"];
    *quota = json!((quota.int() + random.number(1..=4)).to_string());
    Some(Action::Change(address(queue), json!({"spec": {"resourceGroups": groups}})))
}

/// The next edit of the queue's quota brings the flavor back.
pub(super) fn remove_a_flavor_from_a_queue(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let queue = random.any(view.all(CLUSTER_QUEUES).filter(|queue| queue.quotas().count() > 1))?;
    let mut groups = queue["spec"]["resourceGroups"].clone();
    let flavors = groups[0]["flavors"].as_array_mut()?;
    flavors.remove(random.any(0..flavors.len())?);
    Some(Action::Change(address(queue), json!({"spec": {"resourceGroups": groups}})))
}

pub(super) fn disturb_a_reserved_variant(view: &View, _: &Setup, random: &mut Random) -> Option<Action> {
    let variant =
        random.any(view.all(WORKLOADS).filter(|it| it.is_variant() && it.reservation().is_some()))?;
    Some(match random.percent(50) {
        true => delete(variant, random),
        false => Action::Change(address(variant), json!({"spec": {"active": false}})),
    })
}
