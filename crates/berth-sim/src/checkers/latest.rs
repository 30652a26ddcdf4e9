//! These checkers are for the alpha features of Kueue 0.20.

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::placement::Placed;
use crate::view::{CLUSTER_QUEUES, COHORTS, FLAVORS, NODES, PROVIDERS, Read, WORKLOADS};
use crate::world::latest::NAME;

pub(super) fn a_rule_takes_only_its_candidates(step: &Step) -> Verdict {
    let preempted =
        step.new.condition("Preempted").filter(|_| step.resource == WORKLOADS && !step.old.is("Preempted"));
    let Some(preempted) = preempted.filter(|it| it["reason"] == "ConfigurablePreemption") else {
        return Ok(());
    };
    let class = |it: &Value| it["metadata"]["labels"]["kueue.x-k8s.io/priority-class"].clone();
    let is_named = |it: &&Value| {
        preempted["message"].text().contains(&format!("(UID: {}", it["metadata"]["uid"].text()))
    };
    let (victim, preemptor) = (step.new, step.view.all(WORKLOADS).find(is_named));
    require!(victim.is_variant() || class(victim) == "low", "{} is not a candidate", victim.name());
    require!(
        preemptor.is_none_or(|it| it.is_variant() || class(it) == "high"),
        "{}'s preemptor has no rule",
        victim.name()
    );
    Ok(())
}

/// Each member is less than one unit from its exact share, and together they have the capacity.
pub(super) fn capacity_is_shared_by_weight(Rest { view, .. }: &Rest) -> Verdict {
    let Some((provider, root)) =
        view.get(PROVIDERS, NAME).filter(|it| it.is("CapacitySynchronized")).zip(view.get(COHORTS, "lab"))
    else {
        return Ok(());
    };
    let members: Vec<_> =
        view.all(CLUSTER_QUEUES).filter(|it| it["spec"]["cohortName"] == "lab").chain([root]).collect();
    for flavor in provider["status"]["capacity"]["flavors"].items() {
        let cores_in = |part: &Value| {
            let own = part["resourceGroups"][0]["flavors"].items().find(|it| it["name"] == flavor["name"]);
            own.and_then(|it| it["resources"][0]["nominalQuota"].thousandths()).unwrap_or(0)
        };
        let weights: Vec<_> = members.iter().map(|it| cores_in(&it["spec"])).collect();
        let shares: Vec<_> = members.iter().map(|it| cores_in(&it["status"]["effectiveQuotas"])).collect();
        let (capacity, sum) = (flavor["resources"]["cpu"].int() * 1000, weights.iter().sum::<i64>());
        let is_fair = weights
            .iter()
            .zip(&shares)
            .all(|(weight, share)| (share * sum - capacity * weight).abs() < sum.max(1));
        require!(
            is_fair && shares.iter().sum::<i64>() == capacity * sum.signum(),
            "{capacity}m of {} went by {weights:?} to {shares:?}",
            flavor["name"]
        );
    }
    Ok(())
}

pub(super) fn the_usable_nodes_are_reported(Rest { view, .. }: &Rest) -> Verdict {
    let Some(provider) = view.get(PROVIDERS, NAME).filter(|it| it["spec"]["controllerName"] == "berth/nodes")
    else {
        return Ok(());
    };
    let names = || provider["spec"]["orchestratedFlavors"].items().map(|it| it["name"].text());
    let has_flavors = names().all(|name| view.get(FLAVORS, name).is_some());
    require!(provider.is("CapacitySynchronized") == has_flavors, "the provider says {}", provider["status"]);
    for name in names().filter(|_| has_flavors) {
        let usable = view
            .all(NODES)
            .filter(|it| it.takes_pods() && !it.is_out_for_good() && !it.label(name).is_empty());
        let cores: i64 = usable.map(|node| node["status"]["allocatable"]["cpu"].int()).sum();
        let reported = provider["status"]["capacity"]["flavors"].items().find(|it| it["name"] == name);
        require!(
            reported.map(|it| it["resources"]["cpu"].int()) == Some(cores),
            "{name} has {cores} cores, and not {reported:?}"
        );
    }
    Ok(())
}
