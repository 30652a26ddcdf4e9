//! Whether a pod set pays for all that a member of a group asks for.
//!
//! A pod's author can write the name of its role, so that name proves nothing of its size.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::PodSet;
use berth_jobs::pods::Pod;

use super::members::Members;
use super::serving_workload_of;
use crate::store::{
    Charge, Fault, PodEntry, PodSetShape, ServingEntry, Store, WorkloadEntry, charge, to_quantity,
};

/// What one pod is charged by today's rules and defaults. So a pod always fits the template that it was made from,
/// whatever an earlier manager charged for that.
struct Price {
    charge: Charge,
    claim_templates: Vec<SmolStr>,
}

impl Price {
    /// Returns the first thing of which this asks for more than `paid`.
    fn excess(&self, paid: &Self) -> Option<String> {
        if let Some(Fault::Uncountable(cause)) = &self.charge.fault
            && (paid.charge.fault.is_none() || self.claim_templates != paid.claim_templates)
        {
            return Some(format!("devices that cannot be counted ({cause})"));
        }
        self.charge.requests.iter().find_map(|(resource, amount)| {
            let covered = paid.charge.requests.iter().find(|it| it.0 == *resource).map_or(0, |it| it.1);
            let [asked, limit] = [*amount, covered].map(|amount| to_quantity(resource, amount));
            (*amount > covered).then(|| format!("{asked} of {resource} instead of {limit}"))
        })
    }
}

fn price_of(store: &Store, namespace: &str, shape: &PodSetShape) -> Price {
    let charge = charge(0, shape, &store.demand_context(namespace, false));
    Price { charge, claim_templates: shape.claim_templates().cloned().collect() }
}

/// Returns `None` for a pod that has started. A pod of `serving` is priced by its template: whatever it has beyond
/// that was added by a webhook, which is reported and stops nothing.
fn price_of_pod(store: &Store, namespace: &str, pod: &Pod, serving: Option<&ServingEntry>) -> Option<Price> {
    let own = pod.size.as_ref()?;
    let template = serving.and_then(|it| it.serving.size(&pod.role)).unwrap_or(own).template();
    Some(price_of(store, namespace, &PodSetShape::new(&PodSet { template, ..PodSet::default() })))
}

/// Returns what a gated member asks for beyond the pod set of its role.
pub(super) fn excess_of(store: &Store, pod: &Pod, workload: &WorkloadEntry) -> Option<String> {
    let (namespace, shape) =
        (workload.key.namespace(), workload.shapes.iter().find(|it| it.name == pod.role)?);
    let serving = serving_workload_of(store, workload).filter(|entry| is_pod_of(pod, entry));
    price_of_pod(store, namespace, pod, serving)?.excess(&price_of(store, namespace, shape))
}

/// A large group has few sizes, and each is priced once.
pub(super) fn mark_oversized(store: &Store, workload: &WorkloadEntry, members: &mut Members) {
    let (mut verdicts, serving) = (BTreeMap::new(), serving_workload_of(store, workload));
    for member in members.0.iter_mut().filter(|member| !member.live) {
        let pod = member.pod;
        let Some(size) = &pod.size else { continue };
        let case = (&pod.role, size, serving.is_some_and(|entry| is_pod_of(pod, entry)));
        member.oversized = *verdicts.entry(case).or_insert_with(|| excess_of(store, pod, workload).is_some());
    }
}

/// Returns the first pod of a role that asks for as much as any other. The error names two that differ.
pub(super) fn largest_pod<'p>(
    store: &Store,
    first: (&'p Key, &'p PodEntry),
    pods: &[(&'p Key, &'p PodEntry)],
) -> Result<(&'p Key, &'p PodEntry), String> {
    let mut sizes: Vec<_> = std::iter::once(&first).chain(pods).collect();
    sizes.dedup_by_key(|(_, entry)| &entry.pod.size);
    let price = |pod: &(&'p Key, &'p PodEntry)| {
        Some((*pod, price_of_pod(store, pod.0.namespace(), &pod.1.pod, None)?))
    };
    let prices: Vec<_> = sizes.into_iter().filter_map(price).collect();
    let larger =
        prices.iter().reduce(|best, next| if next.1.excess(&best.1).is_some() { next } else { best });
    let Some((largest, paid)) = larger else { return Ok(first) };
    match prices.iter().find_map(|((key, _), price)| Some((key, price.excess(paid)?))) {
        None => Ok(*largest),
        Some((other, excess)) => Err(format!(
            "Pods {} and {} have the role {}, but neither covers the other: the second asks for {excess}",
            largest.0.name(),
            other.name(),
            first.1.pod.role
        )),
    }
}

fn is_pod_of(pod: &Pod, entry: &ServingEntry) -> bool {
    pod.serving_owner() == Some((entry.serving.kind, entry.target.key.name()))
        && pod.group_index(&entry.uid).is_some()
}
