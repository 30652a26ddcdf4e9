//! Keeps a Workload's spec in step with its job and its priority class.

use berth_api::annotations::{AFTER_MET, JOB_DIGEST, JobAnnotations};
use berth_api::meta::OwnerReference;
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{PriorityClassKind, PriorityClassRef, ReclaimablePod, Workload, WorkloadSpec};
use berth_api::{SmolStr, keys};
use berth_jobs::{Job, RunState, controller_reference, pointer_to};
use serde_json::{Value, json};

use super::job::{with_draft, with_priority};
use super::slices::{resize_slice, set_minimums};
use crate::base::conditions::{ADMITTED, Conditions, QUOTA_RESERVED};
use crate::base::{Action, Event, Lane, Plan, Target, Write, add, remove};
use crate::store::{GroupStatus, JobEntry, PodSetShape, Store, WorkloadEntry};

pub(super) const UPDATED: &str = "UpdatedWorkload";

/// What a job, a pod or a serving workload says of its Workload.
#[derive(Clone, Copy)]
pub(super) struct OwnerSpec<'a> {
    pub(super) of: &'a Target,
    /// It is `None` while it may not move.
    pub(super) queue: Option<&'a SmolStr>,
    pub(super) gated_by: &'a SmolStr,
    pub(super) annotations: &'a JobAnnotations,
    pub(super) priority_class: &'a SmolStr,
    /// It is false for a prebuilt Workload, which has a gate and a priority of its own.
    pub(super) follows: bool,
}

/// Follows what a job may change without needing another Workload.
pub(crate) fn follow_job(store: &Store, workload: &WorkloadEntry, entry: &JobEntry) -> Plan {
    let job = &entry.job;
    let owner_spec = OwnerSpec {
        of: &entry.target,
        queue: (job.state == RunState::Suspended).then_some(&job.queue),
        gated_by: &job.gated_by,
        annotations: &job.annotations,
        priority_class: &job.priority_class,
        follows: job.prebuilt_workload.is_empty(),
    };
    let mut plan = follow_spec(store, workload, owner_spec);
    plan.write = plan.write.or_else(|| resize_slice(store, workload, entry)).or_else(|| {
        let within = |it: &ReclaimablePod| {
            let own = job.pod_set_names().zip(&job.pod_sets).find(|(name, _)| **name == it.name);
            let stored = workload.shapes.iter().find(|shape| shape.name == it.name);
            let beyond = own.zip(stored).map_or(0, |((_, own), stored)| match own.count - stored.count {
                // A job that has started in part does not need the pods that it went without.
                fewer if stored.min_count.is_some() && !job.is_elastic() => fewer,
                // What it has beyond this Workload, as an elastic job may, is the first to go.
                beyond => beyond.max(0),
            });
            ReclaimablePod { name: it.name.clone(), count: it.count.saturating_sub(beyond) }
        };
        let reclaimable: Vec<_> =
            job.progress.reclaimable.iter().filter(|_| !job.progress.may_restart).map(within).collect();
        (job.state != RunState::Stopping).then(|| report_reclaimable(store, workload, &reclaimable))?
    });
    plan.write =
        plan.write.or_else(|| note_digest(store, workload, job)).or_else(|| follow_timeouts(workload, job));
    plan
}

fn follow_timeouts(workload: &WorkloadEntry, job: &Job) -> Option<Write> {
    let own = Some(&job.pods_ready_timeouts).filter(|own| **own != workload.details().pods_ready_timeouts)?;
    let operation = match own.is_empty() {
        true => remove(&pointer_to("/metadata/annotations", keys::WAIT_FOR_PODS_READY)),
        false => add_annotation(workload, keys::WAIT_FOR_PODS_READY, own),
    };
    job.prebuilt_workload
        .is_empty()
        .then(|| Write::new(Lane::Create, workload.target(), Action::Patch(vec![operation])))
}

/// Notes the digest on a Workload that another manager has made, so that an edit of its job shows even after a
/// restart.
fn note_digest(store: &Store, workload: &WorkloadEntry, job: &Job) -> Option<Write> {
    let is_due = store.is_live() && workload.status.holds(ADMITTED) && job.state != RunState::Stopping;
    let digest = is_due.then(|| job.digest())?.filter(|own| workload.job_digest != Some(*own))?;
    let note = digest.note(workload.pod_sets.iter().map(|pod_set| pod_set.fingerprint));
    Some(Write::new(
        Lane::Tidy,
        workload.target(),
        Action::Patch(vec![add_annotation(workload, JOB_DIGEST, &note)]),
    ))
}

/// Each Workload follows on its own, so no sibling has a say in its priority.
pub(super) fn follow_spec(store: &Store, workload: &WorkloadEntry, job: OwnerSpec) -> Plan {
    let (follows, reserved) = (job.follows, workload.status.holds(QUOTA_RESERVED));
    let (mut operations, mut notes, mut blocking_event) = (Vec::new(), Vec::new(), None);
    if let Some(queue) = job.queue.filter(|queue| !reserved && *queue != workload.local_queue.name()) {
        operations.push(if queue.is_empty() {
            remove("/spec/queueName")
        } else {
            add("/spec/queueName", queue)
        });
    }
    // Gates can only be lifted.
    if follows && !workload.gated_by.is_empty() && *job.gated_by != workload.gated_by {
        let path = pointer_to("/metadata/annotations", keys::ADMISSION_GATED_BY);
        operations.push(if job.gated_by.is_empty() { remove(&path) } else { add(&path, job.gated_by) });
        notes.push(format!("Updated workload AdmissionGatedBy to {:?}", job.gated_by));
    }
    if store.is_live() && !workload.details().is_copy {
        operations.extend(follow_annotations(store, workload, job.annotations));
    }
    let class_may_change = match &workload.priority_class {
        Some(class) => {
            class.kind == PriorityClassKind::WorkloadPriorityClass && class.name != *job.priority_class
        }
        None => !reserved,
    };
    if follows && class_may_change && !job.priority_class.is_empty() {
        // One that waits takes any class, and is then kept from its queue. One that has quota would escape that.
        let class = PriorityClassRef::workload_class(job.priority_class.clone());
        let breach = store.check_class(&store.limits_of(workload), &class).err().filter(|_| reserved);
        match store.priority(job.priority_class, &Default::default()) {
            Ok(_) if breach.is_some() => {
                blocking_event = breach.map(|it| Event::warning("PriorityClassNotAllowed", it))
            }
            Ok(priority) => {
                operations.extend([
                    add("/spec/priority", priority.value),
                    add("/spec/priorityClassRef", priority.class),
                ]);
                notes.push(format!("Updated workload priority class: {}", workload.key));
            }
            Err(missing) => blocking_event = Some(Event::warning("PriorityClassNotFound", missing)),
        }
    }
    let write = (!operations.is_empty()).then(|| {
        let write = Write::new(Lane::Create, workload.target(), Action::Patch(operations));
        notes.iter().fold(write, |write, note| write.with(job.of, Event::normal(UPDATED, note)))
    });
    Plan { write, wake_at: None, blocking_event }
}

/// A Workload asks for quota only once this has nothing left to write, so it cannot slip past a hold.
fn follow_annotations(store: &Store, workload: &WorkloadEntry, of_job: &JobAnnotations) -> Vec<Value> {
    let own = &workload.details().annotations;
    if own.is_empty() && of_job.is_empty() {
        return Vec::new();
    }
    let path = |key| pointer_to("/metadata/annotations", key);
    let changed = JobAnnotations::KEYS.iter().filter(|key| own.get(key) != of_job.get(key));
    let changed =
        changed.map(|key| of_job.get(key).map_or_else(|| remove(&path(key)), |it| add(&path(key), it)));
    let met = store.unrecorded_prerequisites(workload).map(|text| add(&path(AFTER_MET), text));
    let mut operations: Vec<_> = changed.chain(met).collect();
    if !operations.is_empty() && !workload.has_annotations {
        operations.insert(0, add("/metadata/annotations", json!({})));
    }
    operations
}

pub(super) fn report_reclaimable(
    store: &Store,
    workload: &WorkloadEntry,
    reclaimable: &[ReclaimablePod],
) -> Option<Write> {
    if !store.reclaims_pods() {
        return None;
    }
    let (stored, reserved) = (&workload.status.reclaimable_pods, workload.status.holds(QUOTA_RESERVED));
    let count_in =
        |list: &[ReclaimablePod], name: &str| list.iter().find(|it| it.name == name).map_or(0, |it| it.count);
    let counts = workload.shapes.iter().map(|shape| {
        // Quota that was given back may be in use again, so the count cannot fall until the next reservation.
        let least = if reserved { count_in(stored, &shape.name) } else { 0 };
        let most = shape.count.saturating_sub(store.live_pods().of(workload).live_pods(&shape.name));
        ReclaimablePod {
            name: shape.name.clone(),
            count: count_in(reclaimable, &shape.name).min(most).max(least),
        }
    });
    let mut counts: Vec<_> = counts.collect();
    // Zero is written out: another manager may own the entry, and leaving it out would not remove it.
    let changed = counts.iter().any(|it| it.count != count_in(stored, &it.name));
    counts.retain(|it| it.count > 0 || count_in(stored, &it.name) > 0);
    let apply = || Action::ApplyPart {
        manager: keys::RECLAIMABLE_PODS_MANAGER,
        status: json!({"reclaimablePods": counts}),
    };
    changed.then(|| Write::new(Lane::Decide, workload.target(), apply()))
}

/// Passes on a new value of its WorkloadPriorityClass.
pub(crate) fn reprice(store: &Store, workload: &WorkloadEntry) -> Option<Write> {
    let class =
        workload.priority_class.as_ref().filter(|_| workload.marks.repriced && !workload.is_variant())?;
    let value = store
        .workload_classes()
        .get(&class.name)
        .filter(|_| class.kind == PriorityClassKind::WorkloadPriorityClass)?
        .value;
    (value != workload.priority).then(|| {
        Write::new(Lane::Create, workload.target(), Action::Patch(vec![add("/spec/priority", value)]))
    })
}

/// Corrects a waiting Workload in place, so that it keeps its age.
pub(crate) fn rewrite_outdated(store: &Store, workload: &WorkloadEntry, entry: &JobEntry) -> Plan {
    if entry.prebuilt().is_some() {
        return Plan::default();
    }
    // They are counted against the old pod sets, and the webhook refuses more than the new ones have.
    if !workload.status.reclaimable_pods.is_empty() && !workload.status.holds(QUOTA_RESERVED) {
        let removal = Action::PatchStatus(vec![remove("/status/reclaimablePods")]);
        return Write::new(Lane::Create, workload.target(), removal).into();
    }
    with_draft(entry, |draft| {
        with_priority(store, draft, &entry.job.priority_class, |mut priority| {
            if priority.class.as_ref() == workload.priority_class.as_deref() {
                priority.value = workload.priority;
            }
            let Workload { metadata, mut spec, .. } = draft.workload(&priority);
            set_minimums(&mut spec, entry, Some(workload));
            let mut operations = replace_fields(&spec);
            operations.extend(
                metadata.annotations.get(JOB_DIGEST).map(|note| add_annotation(workload, JOB_DIGEST, note)),
            );
            let event = Event::normal(
                UPDATED,
                format!("Updated not matching Workload for suspended job: {}", workload.key),
            );
            Write::new(Lane::Create, workload.target(), Action::Patch(operations))
                .with(&entry.target, event)
                .into()
        })
    })
}

/// Sets the fields that come from the job one by one, so that any which Berth does not know stay.
fn replace_fields(spec: &WorkloadSpec) -> Vec<Value> {
    let (spec, mut operations) = (json!(spec), Vec::new());
    for field in ["podSets", "queueName", "priorityClassRef", "priority", "maximumExecutionTimeSeconds"] {
        let path = pointer_to("/spec", field);
        operations.push(add(&path, &spec[field]));
        // Only a field that exists can be removed.
        operations.extend(spec[field].is_null().then(|| remove(&path)));
    }
    operations
}

pub(super) fn add_owners(workload: &WorkloadEntry, owners: &[OwnerReference]) -> Vec<Value> {
    match workload.has_owners {
        true => owners.iter().map(|owner| add("/metadata/ownerReferences/-", owner)).collect(),
        false => vec![add("/metadata/ownerReferences", owners)],
    }
}

pub(super) fn add_label(workload: &WorkloadEntry, key: &str, value: &str) -> Value {
    match workload.has_labels {
        true => add(&pointer_to("/metadata/labels", key), value),
        false => add("/metadata/labels", json!({key: value})),
    }
}

pub(super) fn add_annotation(workload: &WorkloadEntry, key: &str, value: &str) -> Value {
    match workload.has_annotations {
        true => add(&pointer_to("/metadata/annotations", key), value),
        false => add("/metadata/annotations", json!({key: value})),
    }
}

/// Makes an object the controller of the prebuilt Workload that it names.
pub(crate) fn adopt(workload: &WorkloadEntry, resource: &Resource, key: &Key, uid: &str) -> Write {
    let mut operations = add_owners(workload, &[controller_reference(resource, key.name(), uid)]);
    operations.push(add_label(workload, keys::JOB_UID_LABEL, uid));
    Write::new(Lane::Create, workload.target(), Action::Patch(operations))
}

/// Gives the pod sets these counts. With quota they can only fall, and only once the pods beyond them are gone.
pub(super) fn resize(workload: &WorkloadEntry, wanted: &[i32], pods: &GroupStatus) -> Option<Write> {
    let holds = workload.status.holds(QUOTA_RESERVED);
    let next = |(shape, wanted): (&PodSetShape, &i32)| match holds {
        // What has been given back is taken off the new count too.
        true if pods.live(&shape.name)
            > wanted.saturating_sub(shape.count - workload.needed_pods(shape, true)).max(0) =>
        {
            shape.count
        }
        true => shape.count.min(*wanted),
        false => *wanted,
    };
    let counts: Vec<_> = match holds && workload.sent.may_land() {
        // It had no answer. No pod is ungated until it is known to have landed.
        true => workload.sent_counts.to_vec(),
        false => workload.shapes.iter().zip(wanted).map(next).collect(),
    };
    let changes = counts.iter().zip(workload.shapes.iter()).any(|(count, shape)| *count != shape.count);
    changes.then(|| Write::new(Lane::Decide, workload.target(), Action::Resize(counts)))
}
