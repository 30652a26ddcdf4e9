//! The Workloads of pods and pod groups, before they exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::gates::Gate;
use berth_api::meta::OwnerReference;
use berth_api::resource::Key;
use berth_api::v1beta2::{PodSet, Workload};
use berth_api::{Map, SmolStr, keys};
use berth_jobs::controller_reference;
use berth_jobs::pods::{Group, POD, Phase, Pod, role_hash};

use super::serving::{create_surge_workload, replace_stranded_pod};
use super::sizes::largest_pod;
use crate::base::{Action, Draft, Event, Lane, Plan, Priority, Source, Target, Write};
use crate::owners::job::{CANNOT_COMPOSE, create_from_draft, prebuilt_is_missing};
use crate::store::{PodEntry, PodGroup, Store};

const MOST_ROLES: usize = 18;

type Creator<'a> = (&'a Key, &'a PodEntry);

pub(super) fn member_reference(key: &Key, entry: &PodEntry) -> OwnerReference {
    OwnerReference {
        controller: None,
        block_owner_deletion: None,
        ..controller_reference(&POD, key.name(), &entry.uid)
    }
}

pub(crate) fn refusal(cause: impl AsRef<str>) -> Plan {
    Event::warning(CANNOT_COMPOSE, cause).into()
}

fn draft_of<'a>((key, entry): Creator<'a>) -> Result<&'a Arc<Draft>, Box<Plan>> {
    match &entry.draft {
        Some(Ok(draft)) => Ok(draft),
        Some(Err(fault)) => Err(refusal(format!("Pod {}: {fault}", key.name())).into()),
        None => Err(Box::new(Write::new(Lane::Create, Source::Pod.at(key), Action::Read).into())),
    }
}

/// `lead` creates the Workload for the whole group.
pub(super) fn plan_creation(store: &Store, pod_group: &PodGroup, target: &Target, lead: &PodEntry) -> Plan {
    let draft = match lead.pod.group() {
        _ if lead.pod.has_parent && !lead.pod.prebuilt_workload.is_empty() => {
            return create_surge_workload(store, &target.key, &lead.pod)
                .or_else(|| replace_stranded_pod(store, target, &lead.pod))
                .unwrap_or_default();
        }
        _ if !lead.pod.prebuilt_workload.is_empty() => {
            return prebuilt_is_missing(&lead.pod.prebuilt_workload).into();
        }
        Some(group) => compose(store, pod_group, (&target.key, lead), group)
            .map(|workload| Arc::new(Draft::new(&workload, &serde_json::Value::Null))),
        None => draft_of((&target.key, lead)).cloned(),
    };
    draft
        .map_or_else(|plan| *plan, |draft| create_from_draft(store, target, &draft, &lead.pod.priority_class))
}

/// Makes one pod set for each role. The error is what to do instead.
fn compose(store: &Store, pod_group: &PodGroup, lead: Creator, group: &Group) -> Result<Workload, Box<Plan>> {
    let total = group
        .total
        .ok_or_else(|| refusal(format!("{} must be a whole number above 0", keys::POD_GROUP_TOTAL_COUNT)))?;
    // The lead has ended only if no pod is left to run, and its template is bound to the flavor that it ran on.
    if group.fast_admission && lead.1.pod.has_ended() {
        return Err(Box::default());
    }
    let can_count = |entry: &PodEntry| !entry.pod.is_deleting() && entry.pod.phase != Phase::Failed;
    let mut creators: Vec<Creator> =
        pod_group.pods.iter().map(|(key, entry)| (key, &**entry)).filter(|it| can_count(it.1)).collect();
    let size = usize::try_from(total).unwrap_or(usize::MAX);
    if creators.len() < size && !group.fast_admission {
        return Err(refusal(format!("'{}' group has fewer runnable pods than expected", group.name)).into());
    }
    creators.sort_by_key(|(_, entry)| (entry.pod.finalizer.is_none(), entry.pod.gated, entry.pod.created));
    creators.truncate(size);
    // One that has been started has its flavors' node selector, and must not be its role's template.
    creators.sort_by_key(|(_, entry)| !entry.pod.gated);
    check_queue_and_size(&creators, lead).map_err(refusal)?;
    let labels = agreed(&creators, lead, |pod| &pod.copied_labels).map_err(refusal)?;
    let annotations = agreed(&creators, lead, |pod| &pod.measured_annotations).map_err(refusal)?;

    let mut roles = BTreeMap::<&SmolStr, (Creator, i32)>::new();
    match group.fast_admission {
        true => drop(roles.insert(&lead.1.pod.role, (lead, total))),
        false => creators
            .iter()
            .for_each(|creator| roles.entry(&creator.1.pod.role).or_insert((*creator, 0)).1 += 1),
    }
    if roles.len() > MOST_ROLES {
        return Err(refusal(format!(
            "A pod group can have at most {MOST_ROLES} roles, but this has {}",
            roles.len()
        ))
        .into());
    }
    let mut workload = draft_of(lead)?.workload(&Priority::default());
    workload.spec.pod_sets.clear();
    for (name, (first, count)) in roles {
        let alike: Vec<_> = creators.iter().copied().filter(|it| it.1.pod.role == *name).collect();
        let creator = largest_pod(store, first, &alike).map_err(refusal)?;
        let own = draft_of(creator)?.workload(&Priority::default()).spec.pod_sets;
        workload.spec.pod_sets.extend(own.into_iter().map(|pod_set| PodSet {
            name: name.clone(),
            count,
            ..pod_set
        }));
    }
    // Flavors are assigned in this order, so it must not hang on names that the pods' author can choose.
    if store.settings().gates.enabled(Gate::PodGroupSchedulingShapeOrdering) {
        workload.spec.pod_sets.sort_by_cached_key(|it| (role_hash(&it.template["spec"]), it.count));
    }
    let metadata = &mut workload.metadata;
    (metadata.name, metadata.labels) = (group.name.clone(), labels);
    metadata.annotations.extend(annotations);
    metadata.annotations.insert(keys::IS_GROUP_WORKLOAD.into(), "true".into());
    metadata.owner_references = creators.iter().map(|(key, entry)| member_reference(key, entry)).collect();
    Ok(workload)
}

/// The error names two pods that disagree.
fn check_queue_and_size(creators: &[Creator], (first_key, lead): Creator) -> Result<(), String> {
    let total = |entry: &PodEntry| entry.pod.group().and_then(|it| it.total);
    for (key, entry) in creators {
        let differ = |on: &str| {
            Err(format!("Pods {} and {} of one group differ in {on}", first_key.name(), key.name()))
        };
        if entry.pod.queue != lead.pod.queue {
            return differ(keys::QUEUE_LABEL);
        }
        if total(entry) != total(lead) {
            return differ(keys::POD_GROUP_TOTAL_COUNT);
        }
    }
    Ok(())
}

/// Merges the labels or annotations that the Workload copies. The error names a pod that disagrees.
fn agreed(
    creators: &[Creator],
    (_, lead): Creator,
    copied: impl Fn(&Pod) -> &Map<SmolStr>,
) -> Result<Map<SmolStr>, String> {
    let mut merged = copied(&lead.pod).clone();
    for (key, entry) in creators {
        for (name, value) in copied(&entry.pod) {
            if merged.entry(name.clone()).or_insert_with(|| value.clone()) != value {
                return Err(format!("Pod {} differs from others of its group in {name}", key.name()));
            }
        }
    }
    Ok(merged)
}
