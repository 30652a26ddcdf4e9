//! What the mutating webhook does to a new job.

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::{Map, SmolStr, keys};
use serde_json::Value;

use crate::ancestors::is_managed_kind;
use crate::job::label;
use crate::json;
use crate::kind::{Elastic, JobKind, Reading};
use crate::kinds::Kinds;
use crate::run::Grant;

const DEFAULT: &str = "default";

/// What the cluster holds around a job.
#[derive(Clone, Copy, Debug, Default)]
pub struct WebhookContext {
    /// See [`in_scope`].
    pub namespace_in_scope: bool,
    /// Its namespace has a LocalQueue named `default`.
    pub has_default_queue: bool,
    /// There is a WorkloadPriorityClass named `default`.
    pub has_default_class: bool,
    /// See [`ancestry`](crate::ancestry).
    pub has_managed_ancestor: bool,
    /// Its queue sends jobs to worker clusters.
    pub is_dispatched: bool,
}

/// Whether Berth manages jobs in a namespace with these labels.
pub fn in_scope(settings: &Settings, namespace_labels: &Map<SmolStr>) -> bool {
    settings.managed_jobs_namespace_selector.matches(namespace_labels)
}

pub fn apply_defaults(
    kind: &JobKind,
    job: &mut Value,
    around: WebhookContext,
    kinds: &Kinds,
) -> Result<(), FieldError> {
    let (metadata, settings) = (json::metadata(job)?, kinds.settings());
    let it = Reading { kind, job, dependency: None, gates: &settings.gates };
    if kind.shape.is_ignored(it) {
        return Ok(());
    }
    let slots = match it.slots() {
        Err(fault) if kind.habits.always_checked => return Err(fault),
        slots => slots.unwrap_or_default(),
    };
    let is_gated = it.is_elastic() && kind.habits.elastic == Elastic::Gated;
    let places: Vec<_> = slots.into_iter().map(|slot| slot.place).collect();
    let stands_alone = !metadata.controller().is_some_and(|owner| is_managed_kind(owner, kinds));
    let queued = default_labels(job, &metadata, stands_alone, around, settings);
    if queued && !around.has_managed_ancestor {
        kind.suspend.suspend(job);
        if around.is_dispatched {
            crate::copies::delegate(kind, job);
        }
    }
    if queued || around.has_managed_ancestor {
        kind.shape.add_defaults(job, &settings.gates);
        let gate = Grant { scheduling_gates: vec![keys::ELASTIC_JOB_GATE.into()], ..Grant::default() };
        for place in places.iter().filter(|_| is_gated) {
            kind.shape
                .grant(job, place, &gate)
                .map_err(|cause| FieldError::malformed(json::path(&place.pointer), cause))?;
        }
    } else if metadata.controller().is_none() {
        // The pods of a copy of a running job must not be taken for those of the original.
        for place in &places {
            json::remove(
                job,
                &json::pointer_to(&format!("{}/metadata/labels", place.pointer), keys::POD_SET_LABEL),
            );
        }
    }
    Ok(())
}

/// Adds the default queue and priority class, unless another job controls it. Returns whether it is to be queued.
pub(crate) fn default_labels(
    job: &mut Value,
    metadata: &ObjectMeta,
    stands_alone: bool,
    around: WebhookContext,
    settings: &Settings,
) -> bool {
    let mut default_label = |key, applies: bool| {
        let missing = label(metadata, key).is_empty();
        if missing && applies && stands_alone {
            json::set(job, &json::pointer_to("/metadata/labels", key), DEFAULT.into());
        }
        !missing || (applies && stands_alone)
    };
    let has_queue = default_label(keys::QUEUE_LABEL, around.has_default_queue && around.namespace_in_scope);
    let queued = has_queue || (settings.manage_jobs_without_queue_name && around.namespace_in_scope);
    let class_defaults = settings.gates.enabled(Gate::WorkloadPriorityClassDefaulting);
    default_label(keys::PRIORITY_CLASS_LABEL, queued && class_defaults && around.has_default_class);
    queued
}
