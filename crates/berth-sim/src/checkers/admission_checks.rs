//! These checkers cover the part of a Workload's status that other controllers share.

use serde_json::Value;

use super::{Step, Verdict, require};
use crate::view::{CLUSTER_QUEUES, Read, WORKLOADS};
use crate::world::check_controller::{CONDITION, MESSAGE};

pub(super) fn applies_on(rule: &Value, flavor: &str) -> bool {
    rule["onFlavors"].is_null() || rule["onFlavors"].items().any(|it| it == flavor)
}

/// Returns the checks on a Workload's flavor or, before it has one, those on all of the queue's flavors.
pub(super) fn wanted<'a>(queue: &'a Value, workload: &Value) -> Vec<&'a str> {
    // A parent's variants pass its checks.
    if workload.is_parent() {
        return Vec::new();
    }
    let applies = |rule: &&Value| match workload.assignment()["flavors"]["cpu"].as_str() {
        Some(flavor) => applies_on(rule, flavor),
        None => queue.quotas().all(|(flavor, _)| applies_on(rule, flavor)),
    };
    queue.check_rules().filter(applies).map(|rule| rule["name"].text()).collect()
}

/// Returns the checks of each version of the queue that the writer may know. A LocalQueue has its
/// ClusterQueue's name.
fn possibly_wanted<'a>(step: &Step<'a>) -> Vec<Vec<&'a str>> {
    let queue = step.new["status"]["admission"]["clusterQueue"]
        .as_str()
        .unwrap_or(step.new["spec"]["queueName"].text());
    let versions = step.history.known(CLUSTER_QUEUES, queue, step.seen);
    versions.into_iter().map(|queue| queue.map(|queue| wanted(queue, step.new)).unwrap_or_default()).collect()
}

pub(super) fn admission_waits_for_them(step: &Step) -> Verdict {
    let (old, new, name) = (step.old, step.new, step.new.name());
    if step.resource != WORKLOADS {
        return Ok(());
    }
    let is_ready =
        |name: &&str| new.checks().any(|check| check["name"] == *name && check["state"] == "Ready");
    if new.is("QuotaReserved") && !old.is("QuotaReserved") {
        require!(
            new.checks().all(|check| check["state"] == "Pending"),
            "{name} kept a check's state from an earlier reservation"
        );
    }
    if new.is("Admitted") && !old.is("Admitted") {
        require!(new.reservation().is_some(), "{name} is admitted without quota");
        require!(
            possibly_wanted(step).iter().any(|all| all.iter().all(is_ready)),
            "{name} is admitted before its checks"
        );
    }
    Ok(())
}

pub(super) fn foreign_fields_stay(step: &Step) -> Verdict {
    let (old, new, name) = (step.old, step.new, step.new.name());
    if step.resource != WORKLOADS || new.is_null() {
        return Ok(());
    }
    require!(new.is(CONDITION) || !old.is(CONDITION), "{name} lost another controller's condition");
    let is_reset = new.is("Evicted") || (old.is("QuotaReserved") && !new.is("QuotaReserved"));
    for before in old.checks() {
        let check = before["name"].text();
        match new.checks().find(|it| it["name"] == check) {
            None => {
                let may_go = possibly_wanted(step).iter().any(|wanted| !wanted.contains(&check));
                require!(may_go, "{name} lost its check {check}");
            }
            Some(after) if before["message"] == MESSAGE && after["message"] != MESSAGE => {
                require!(is_reset && before["state"] != "Pending", "{name}: {before} became {after}");
            }
            Some(_) => {}
        }
    }
    Ok(())
}
