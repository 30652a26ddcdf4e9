//! Keeps a Workload's spec in step with its job and its priority class.

use berth_api::gates::Gate;
use berth_api::keys;
use berth_api::v1beta2::{PriorityClassKind, ReclaimablePod};
use berth_jobs::RunState;
use serde_json::{Value, json};

use super::write::{add, remove};
use super::{Action, Cluster, Plan, Write};
use crate::agenda::Lane;
use crate::events::Event;
use crate::index::{JobEntry, WorkloadEntry};
use crate::lifecycle::conditions::{Conditions, QUOTA_RESERVED};

const UPDATED: &str = "UpdatedWorkload";

fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('/', "~1"))
}

impl Cluster<'_> {
    /// What a job may change without needing another Workload.
    pub(super) fn follow_job(&self, workload: &WorkloadEntry, entry: &JobEntry) -> Plan {
        let (job, reserved) = (&entry.job, workload.status.holds(QUOTA_RESERVED));
        let (mut operations, mut notes, mut remark) = (Vec::new(), Vec::new(), None);
        if !reserved && job.state == RunState::Suspended && job.queue != workload.local_queue.name() {
            operations.push(if job.queue.is_empty() {
                remove("/spec/queueName")
            } else {
                add("/spec/queueName", &job.queue)
            });
        }
        let follows = job.prebuilt_workload.is_empty();
        // Gates can only be lifted.
        if follows && !workload.gated_by.is_empty() && job.gated_by != workload.gated_by {
            let path = pointer("/metadata/annotations", keys::ADMISSION_GATED_BY);
            operations.push(if job.gated_by.is_empty() { remove(&path) } else { add(&path, &job.gated_by) });
            notes.push(format!("Updated workload AdmissionGatedBy to {:?}", job.gated_by));
        }
        let class_may_change = match &workload.priority_class {
            Some(class) => {
                class.kind == PriorityClassKind::WorkloadPriorityClass && class.name != job.priority_class
            }
            None => !reserved,
        };
        if follows && class_may_change && !job.priority_class.is_empty() {
            match self.index.priority(&job.priority_class, &Default::default()) {
                Ok(priority) => {
                    operations.extend([
                        add("/spec/priority", priority.value),
                        add("/spec/priorityClassRef", priority.class),
                    ]);
                    notes.push(format!("Updated workload priority class: {}", workload.key));
                }
                Err(missing) => remark = Some(Event::warning("PriorityClassNotFound", missing)),
            }
        }
        let write = (!operations.is_empty()).then(|| {
            let write = Write::new(Lane::Create, workload.target(), Action::Patch(operations));
            notes.iter().fold(write, |write, note| write.with(&entry.target, Event::normal(UPDATED, note)))
        });
        Plan { write: write.or_else(|| self.report_reclaimable(workload, entry)), wake_at: None, remark }
    }

    fn report_reclaimable(&self, workload: &WorkloadEntry, entry: &JobEntry) -> Option<Write> {
        if !self.settings.gates.enabled(Gate::ReclaimablePods) || entry.job.state == RunState::Stopping {
            return None;
        }
        let (stored, reserved) = (&workload.status.reclaimable_pods, workload.status.holds(QUOTA_RESERVED));
        let count_in = |list: &[ReclaimablePod], name: &str| {
            list.iter().find(|it| it.name == name).map_or(0, |it| it.count)
        };
        let counts = workload.shapes.iter().map(|shape| {
            // Quota that was given back may be in use again, so the count cannot fall until the next reservation.
            let least = if reserved { count_in(stored, &shape.name) } else { 0 };
            ReclaimablePod {
                name: shape.name.clone(),
                count: count_in(&entry.job.progress.reclaimable, &shape.name).min(shape.count).max(least),
            }
        });
        let mut counts: Vec<_> = counts.collect();
        // Zero is written out: another manager may own the entry, and leaving it out would not remove it.
        let changed = counts.iter().any(|it| it.count != count_in(stored, &it.name));
        counts.retain(|it| it.count > 0 || count_in(stored, &it.name) > 0);
        changed.then(|| Write::new(Lane::Decide, workload.target(), Action::ApplyReclaimable(counts)))
    }

    /// Passes on a new value of its WorkloadPriorityClass.
    pub(crate) fn reprice(&self, workload: &WorkloadEntry) -> Option<Write> {
        let class = workload.priority_class.as_ref().filter(|_| workload.marks.repriced)?;
        let value = self
            .index
            .workload_classes
            .get(&class.name)
            .filter(|_| class.kind == PriorityClassKind::WorkloadPriorityClass)?
            .value;
        (value != workload.priority).then(|| {
            Write::new(Lane::Create, workload.target(), Action::Patch(vec![add("/spec/priority", value)]))
        })
    }

    /// Corrects a waiting Workload in place, so that it keeps its age.
    pub(super) fn rewrite(&self, workload: &WorkloadEntry, entry: &JobEntry) -> Plan {
        if entry.prebuilt().is_some() {
            return Plan::default();
        }
        self.with_draft(entry, |draft, mut priority| {
            if priority.class.as_ref() == workload.priority_class.as_deref() {
                priority.value = workload.priority;
            }
            let mut spec = draft.workload(&priority).spec;
            spec.active = workload.active;
            let event = Event::normal(
                UPDATED,
                format!("Updated not matching Workload for suspended job: {}", workload.key),
            );
            Write::new(Lane::Create, workload.target(), Action::Patch(vec![add("/spec", spec)]))
                .with(&entry.target, event)
                .into()
        })
    }

    pub(super) fn adopt(&self, workload: &WorkloadEntry, entry: &JobEntry) -> Write {
        let owner = entry.job.kind.controller_reference(entry.target.key.name(), &entry.uid);
        let operations: Vec<Value> = vec![
            match workload.has_owners {
                true => add("/metadata/ownerReferences/-", owner),
                false => add("/metadata/ownerReferences", [owner]),
            },
            match workload.has_labels {
                true => add(&pointer("/metadata/labels", keys::JOB_UID_LABEL), &entry.uid),
                false => add("/metadata/labels", json!({keys::JOB_UID_LABEL: entry.uid})),
            },
        ];
        Write::new(Lane::Create, workload.target(), Action::Patch(operations))
    }
}
