//! These checkers work out what a claim costs, and that the cost fits the quota.

use serde_json::Value;

use super::admissible::pending;
use super::quota::QuotaTree;
use super::{Rest, Step, Verdict, require};
use crate::view::{
    CLAIM_TEMPLATES, CLUSTER_QUEUES, DEVICE_CLASSES, GPU, RESOURCE_SLICES, Read, View, WORKLOADS,
};
use crate::world::devices::{DEVICE_CLASS, RESOURCE_SLICE, WANTED_MODEL};

/// Returns the devices that one pod is charged, or `None` if the claim cannot be counted.
fn price(template: &Value, has_class: bool, slice: Option<&Value>) -> Option<i64> {
    let request = &template["spec"]["spec"]["devices"]["requests"][0]["exactly"];
    let count = request["count"].number().filter(|_| request["deviceClassName"] == DEVICE_CLASS)?;
    let devices = slice.into_iter().flat_map(|slice| slice["spec"]["devices"].items());
    let matching: i64 =
        devices.map(|it| i64::from(it["attributes"]["model"]["string"] == WANTED_MODEL)).sum();
    (request["selectors"].is_null() || (has_class && matching >= count)).then_some(count)
}

/// Returns the price of one of the Workload's pods, by the objects as they are stored now.
pub(super) fn devices_per_pod(view: &View, workload: &Value) -> Option<i64> {
    let Some(template) = workload.claim_template() else { return Some(0) };
    let has_class = view.get(DEVICE_CLASSES, DEVICE_CLASS).is_some();
    price(view.get(CLAIM_TEMPLATES, template)?, has_class, view.get(RESOURCE_SLICES, RESOURCE_SLICE))
}

/// Returns each price that the sender of this write may have known.
fn possible_prices(step: &Step) -> Vec<i64> {
    let Some(template) = step.new.claim_template() else { return vec![0] };
    let known = |resource, name| step.history.known(resource, name, step.seen);
    let has_class = known(DEVICE_CLASSES, DEVICE_CLASS).iter().any(Option::is_some);
    let mut slices = known(RESOURCE_SLICES, RESOURCE_SLICE);
    // A run whose devices are on nodes never has that slice.
    slices.extend(slices.is_empty().then_some(None));
    let templates = known(CLAIM_TEMPLATES, template).into_iter().flatten();
    templates.flat_map(|it| slices.iter().filter_map(move |slice| price(it, has_class, *slice))).collect()
}

pub(super) fn a_reservation_pays_for_its_claims(step: &Step) -> Verdict {
    let Some(new) = step.new.reservation().filter(|_| step.resource == WORKLOADS) else { return Ok(()) };
    let name = step.new.name();
    if let Some(old) = step.old.reservation() {
        require!(new.devices * old.pods == old.devices * new.pods, "{name} went from {old:?} to {new:?}");
        return Ok(());
    }
    let (assignment, prices) = (step.new.assignment(), possible_prices(step));
    let (pods, charged) = (assignment["count"].int(), assignment["resourceUsage"][GPU].int());
    // A parent keeps the charge of its variant, whatever the claim costs by then.
    require!(
        step.new.is_parent() || prices.iter().any(|price| price * pods == charged),
        "{name} is charged {charged} devices for {pods} pods, which cost {prices:?} each"
    );
    if new.devices <= step.view.inheritance(step.new).map_or(0, |old| old.devices) {
        return Ok(());
    }
    let others = step.view.holders().filter(|(workload, _)| workload.name() != name);
    let reservations: Vec<_> = others.map(|(_, reservation)| reservation).collect();
    let fits = |objects: &Vec<&Value>| {
        QuotaTree { objects, reservations: reservations.clone(), flavor: new.flavor, resource: GPU }
            .admits(new)
    };
    require!(
        step.history.combinations(step.seen).iter().any(fits),
        "{name} took {new:?} beside {reservations:?}"
    );
    Ok(())
}

pub(super) fn an_uncountable_claim_is_reported(Rest { view, setup, .. }: &Rest) -> Verdict {
    let queues = view.all(CLUSTER_QUEUES).filter(|queue| queue.is("Active"));
    for workload in queues.flat_map(|queue| pending(view, queue)).filter(|it| !setup.is_unwritable(it)) {
        let (message, price) = (workload.reason_for_waiting(), devices_per_pod(view, workload));
        require!(
            message.contains("resourceClaims") == price.is_none() || workload.is_variant(),
            "{} costs {price:?} devices a pod, and says {message:?}",
            workload.name()
        );
    }
    Ok(())
}
