//! This module names the events that a stored change shows, so that coverage can be counted.

use serde_json::Value;

use crate::placement::{MOVING, Placed};
use crate::view::{CLUSTER_QUEUES, PODS, PROVISIONING_REQUESTS, RESOURCE_SLICES, Read, View, WORKLOADS};
use crate::world::provisioning::PROVISIONING_CHECK;

fn happened<const N: usize>(cases: [(&'static str, bool); N]) -> Vec<&'static str> {
    cases.into_iter().filter(|(_, happened)| *happened).map(|(name, _)| name).collect()
}

pub(crate) fn of_features(resource: &str, old: &Value, new: &Value, view: &View) -> Vec<&'static str> {
    match resource {
        WORKLOADS => [
            of_variant(old, new, view),
            of_provisioning(old, new),
            of_devices(old, new),
            of_latest(old, new),
            happened([
                (
                    "latest: placed by its devices",
                    gained(old, new, "QuotaReserved")
                        && new.claim_template().is_some()
                        && !new.places().is_empty()
                        && view.get(RESOURCE_SLICES, "n0").is_some(),
                ),
                ("a move began", gained(old, new, MOVING)),
                (
                    "a move for maintenance began",
                    gained(old, new, MOVING)
                        && new.condition(MOVING).is_some_and(|it| it["reason"] == "NodeMaintenance"),
                ),
                (
                    "a slice shrank for a preemptor",
                    !new["metadata"]["annotations"]["berth/shrunk"].is_null()
                        && new.pod_set()["count"].int() < old.pod_set()["count"].int(),
                ),
                ("a move ended", old.is(MOVING) && !new.is(MOVING) && new.places() == old.new_places()),
            ]),
            of_serving_group(old, new, view),
        ]
        .concat(),
        CLUSTER_QUEUES => {
            let [before, after] = [old, new].map(|it| &it["status"]["effectiveQuotas"]);
            happened([(
                "latest: effective quotas changed",
                before.is_object() && after.is_object() && before != after,
            )])
        }
        PODS => of_serving_pod(old, new, view),
        PROVISIONING_REQUESTS => happened([
            ("provisioning: a second attempt", old.is_null() && new.name().ends_with("-2")),
            ("provisioning: an open request was deleted", new.is_null() && old["status"].is_null()),
            (
                "provisioning: a booking expired after the admission",
                new.is("BookingExpired")
                    && !old.is("BookingExpired")
                    && view.parent_of(new).is_some_and(|it| it.is("Admitted")),
            ),
        ]),
        _ => Vec::new(),
    }
}

fn gained(old: &Value, new: &Value, condition: &str) -> bool {
    new.is(condition) && !old.is(condition)
}

fn of_variant(old: &Value, new: &Value, view: &View) -> Vec<&'static str> {
    let parent_starts = new.is_parent() && gained(old, new, "Admitted");
    let reason = new.condition("Evicted").filter(|_| !old.is("Evicted")).map_or("", |it| it["reason"].text());
    happened([
        ("variants: a parent was admitted", parent_starts),
        ("variants: a parent of pods was admitted", parent_starts && new.stands_for_pods()),
        ("variants: a parent was placed", parent_starts && !new.places().is_empty()),
        ("variants: a parent was preempted", new.is_parent() && reason == "Preempted"),
        (
            "variants: one passed a check",
            new.is_variant() && gained(old, new, "Admitted") && new.checks().len() > 0,
        ),
        ("variants: one was rejected", new.is_variant() && reason == "DeactivatedDueToAdmissionCheck"),
        (
            "variants: one was deleted while in use",
            new.is_null()
                && old.is("Admitted")
                && view.parent_of(old).is_some_and(|it| it.reservation().is_some()),
        ),
    ])
}

fn of_provisioning(old: &Value, new: &Value) -> Vec<&'static str> {
    let [before, after] = [old, new].map(|it| it.checks().find(|check| check["name"] == PROVISIONING_CHECK));
    let Some((before, after)) = before.zip(after) else { return Vec::new() };
    let became = |state: &str| after["state"] == state && before["state"] != state;
    let has_request = after["podSetUpdates"].items().len() > 0;
    happened([
        ("provisioning: Ready", became("Ready") && has_request),
        ("provisioning: Ready without a request", became("Ready") && !has_request),
        ("provisioning: Retry", became("Retry")),
        (
            "provisioning: Rejected after its retries",
            became("Rejected") && after["message"] != "CapacityRevoked",
        ),
        (
            "provisioning: Rejected with its nodes revoked",
            became("Rejected") && after["message"] == "CapacityRevoked",
        ),
        (
            "provisioning: admitted beside another check",
            gained(old, new, "Admitted") && new.checks().len() > 1,
        ),
        ("provisioning: placed once its nodes came", old.awaits_placement() && !new.places().is_empty()),
    ])
}

fn of_devices(old: &Value, new: &Value) -> Vec<&'static str> {
    let [before, after] = [old, new].map(|it| it.reservation().map_or(0, |it| it.devices));
    let reserves = gained(old, new, "QuotaReserved") && after > 0;
    let is_told =
        |words| new.reason_for_waiting().contains(words) && !old.reason_for_waiting().contains(words);
    happened([
        ("devices: reserved", reserves),
        ("devices: reserved for pods", reserves && new.stands_for_pods()),
        ("devices: reserved for a larger slice", reserves && new.replaces().is_some()),
        (
            "devices: reserved once they could be counted",
            reserves && old.reason_for_waiting().contains("resourceClaims"),
        ),
        ("devices: reclaimed", (1..before).contains(&after)),
        ("devices: a holder was preempted", after > 0 && gained(old, new, "Preempted")),
        ("devices: refused for quota", is_told("example.com/gpu in flavor")),
        ("devices: refused for a selector", is_told("device(s) match")),
        ("devices: refused for a missing object", is_told("resourceClaims") && is_told("doesn't exist")),
    ])
}

fn of_latest(old: &Value, new: &Value) -> Vec<&'static str> {
    let reason =
        |kind| new.condition(kind).filter(|_| gained(old, new, kind)).map_or("", |it| it["reason"].text());
    let awaited_nodes = old.condition("PodsScheduled").is_none()
        && new["status"]["conditions"].items().any(|it| it["reason"] == "WaitForScheduling");
    happened([
        ("latest: preempted by a rule", reason("Preempted") == "ConfigurablePreemption"),
        (
            "latest: kept from a crowded domain",
            [old, new].map(|it| {
                it["status"]["conditions"]
                    .items()
                    .any(|it| it["message"].text().contains("topology spreading excluded"))
            }) == [false, true],
        ),
        (
            "latest: grew in part",
            gained(old, new, "QuotaReserved")
                && new.is_elastic()
                && new.assignment()["count"].int() < new.needed_pods(),
        ),
        ("latest: evicted while unscheduled", reason("Evicted") == "PodsReadyTimeout" && awaited_nodes),
    ])
}

fn of_serving_group(old: &Value, new: &Value, view: &View) -> Vec<&'static str> {
    if !new.is_for_serving_group() {
        return Vec::new();
    }
    let (owner, releases) = (view.serving_owner(new), gained(new, old, "QuotaReserved"));
    happened([
        ("serving: a group was preempted", gained(old, new, "Preempted")),
        ("serving: a group was placed", gained(old, new, "Admitted") && !new.places().is_empty()),
        (
            "serving: quota was released at zero replicas",
            releases && owner.is_some_and(|it| it.replicas() == 0),
        ),
        ("serving: a group was resized", !old.is_null() && old.pod_set()["count"] != new.pod_set()["count"]),
        (
            "serving: a Workload was taken over",
            !old.is_null() && owner.is_some() && view.serving_owner(old).is_none(),
        ),
    ])
}

fn of_serving_pod(old: &Value, new: &Value, view: &View) -> Vec<&'static str> {
    if new.app().is_none() || !old.is_gated() || new.is_gated() {
        return Vec::new();
    }
    let image = |pod: &Value| pod["spec"]["containers"][0]["image"].clone();
    let workload = new.group().and_then(|name| view.get(WORKLOADS, name));
    happened([
        ("serving: a Deployment's pod started", new.owner()["kind"] == "Deployment"),
        ("serving: a StatefulSet's pod started", new.owner()["kind"] == "StatefulSet"),
        ("serving: a LeaderWorkerSet's pod started", new.owner()["kind"] == "LeaderWorkerSet"),
        (
            "serving: a new image started within an admission",
            workload.is_some_and(|it| image(&it.pod_set()["template"]) != image(new)),
        ),
    ])
}
