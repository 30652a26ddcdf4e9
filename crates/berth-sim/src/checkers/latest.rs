//! These checkers are for the alpha features of Kueue 0.20.

use serde_json::Value;

use super::{Rest, SeenRevisions, Step, Verdict, require};
use crate::placement::{Placed, node_name};
use crate::view::{CLUSTER_QUEUES, COHORTS, FLAVORS, NODES, PROVIDERS, Read, WORKLOADS};
use crate::world::latest::{NAME, SERVICE};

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

/// The manager may still count a peer that has just left, or one whose reservation is under way. So the share is taken
/// of all the peers that there have been.
pub(super) fn no_block_is_crowded(step: &Step) -> Verdict {
    let is_peer = |it: &Value| !it.label(SERVICE).is_empty() && !it.is_variant();
    if step.resource != WORKLOADS || !is_peer(step.new) || step.old.reservation().is_some() {
        return Ok(());
    }
    // A node that has changed its block, or its flavors, may be counted either way.
    let block_of = |workload: &Value| {
        let host = workload.places().into_keys().next()?;
        let versions = step.history.known(NODES, &node_name(&host), SeenRevisions::default());
        let labels = &versions.first().copied()??["metadata"]["labels"];
        let is_steady = versions.iter().all(|it| it.is_some_and(|it| it["metadata"]["labels"] == *labels));
        let flavor = workload.reservation()?.flavor.to_owned();
        is_steady.then(|| (flavor, labels["block"].clone()))
    };
    let Some(block) = block_of(step.new) else { return Ok(()) };
    let is_beside =
        |it: &&Value| is_peer(it) && it.name() != step.new.name() && block_of(it).as_ref() == Some(&block);
    let beside = step.view.holders().map(|(it, _)| it).filter(is_beside).count();
    let others = step.history.peers.len() - 1;
    require!(
        2 * beside <= others,
        "{} went to {block:?}, which has {beside} of its {others} peers",
        step.new.name()
    );
    Ok(())
}

pub(super) fn a_slice_admitted_in_part_adds_pods(step: &Step) -> Verdict {
    let new =
        step.new.reservation().filter(|_| step.resource == WORKLOADS && step.old.reservation().is_none());
    let in_part = new.filter(|it| step.new.is_elastic() && it.pods < step.new.needed_pods());
    let Some((new, old)) = in_part.zip(step.view.inheritance(step.new)) else { return Ok(()) };
    require!(new.pods > old.pods, "{} went from {old:?} to {new:?}", step.new.name());
    Ok(())
}
