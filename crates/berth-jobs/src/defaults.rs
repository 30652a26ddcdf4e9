//! What the mutating webhook does to a new job.

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::{Map, SmolStr, keys};
use serde_json::Value;

use crate::ancestors::is_managed_kind;
use crate::dependency::Dependency;
use crate::job::label;
use crate::json;
use crate::kind::{Elastic, JobInput, JobKind};
use crate::kinds::Kinds;
use crate::run::Grant;

const DEFAULT: &str = "default";

/// What the webhook knows about the cluster around a job.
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

/// Returns true if Berth manages jobs in a namespace with these labels.
pub fn in_scope(settings: &Settings, namespace_labels: &Map<SmolStr>) -> bool {
    settings.managed_jobs_namespace_selector.matches(namespace_labels)
}

pub fn apply_defaults(
    kind: &JobKind,
    job: &mut Value,
    context: WebhookContext,
    kinds: &Kinds,
) -> Result<(), FieldError> {
    let (metadata, settings) = (json::metadata(job)?, kinds.settings());
    ungate_cleanup(job, &metadata);
    let it = JobInput { kind, job, dependency: None, gates: &settings.gates };
    if kind.adapter.is_ignored(it) {
        return Ok(());
    }
    let job_pod_sets = match it.job_pod_sets() {
        Err(fault) if kind.quirks.always_checked => return Err(fault),
        job_pod_sets => job_pod_sets.unwrap_or_default(),
    };
    let is_gated = it.is_elastic() && kind.quirks.elastic == Elastic::Gated;
    let places: Vec<_> = job_pod_sets.into_iter().map(|job_pod_set| job_pod_set.place).collect();
    let is_top_level = !metadata.controller().is_some_and(|owner| is_managed_kind(owner, kinds));
    let queued = default_labels(job, &metadata, is_top_level, context, settings);
    if queued && !context.has_managed_ancestor {
        kind.suspend.suspend(job);
        if context.is_dispatched {
            crate::copies::delegate(kind, job);
        }
    }
    if queued || context.has_managed_ancestor {
        kind.adapter.add_defaults(job, &settings.gates);
        let gate = Grant { scheduling_gates: vec![keys::ELASTIC_JOB_GATE.into()], ..Grant::default() };
        for place in places.iter().filter(|_| is_gated) {
            kind.adapter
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

/// KubeRay makes the Job that clears Redis from the head's template. By then no Workload is left to open its gates.
fn ungate_cleanup(job: &mut Value, metadata: &ObjectMeta) {
    let (cluster, (label, cleanup)) = (Dependency::RayCluster.resource(), keys::REDIS_CLEANUP_LABEL);
    if metadata.controller().is_some_and(|owner| cluster.is(&owner.api_version, &owner.kind))
        && job["spec"]["template"]["metadata"]["labels"][label] == cleanup
        && let Some(Value::Array(gates)) = job.pointer_mut("/spec/template/spec/schedulingGates")
    {
        gates.retain(|gate| keys::SCHEDULING_GATES.iter().all(|own| gate["name"] != *own));
    }
}

/// Adds the default queue and priority class, unless another job controls this one. Returns true if it is to be queued.
pub(crate) fn default_labels(
    job: &mut Value,
    metadata: &ObjectMeta,
    is_top_level: bool,
    context: WebhookContext,
    settings: &Settings,
) -> bool {
    let mut default_label = |key, applies: bool| {
        let missing = label(metadata, key).is_empty();
        if missing && applies && is_top_level {
            json::set(job, &json::pointer_to("/metadata/labels", key), DEFAULT.into());
        }
        !missing || (applies && is_top_level)
    };
    let has_queue = default_label(keys::QUEUE_LABEL, context.has_default_queue && context.namespace_in_scope);
    let queued = has_queue || (settings.manage_jobs_without_queue_name && context.namespace_in_scope);
    let class_defaults =
        settings.gates.enabled(Gate::WorkloadPriorityClassDefaulting) && context.namespace_in_scope;
    default_label(keys::PRIORITY_CLASS_LABEL, queued && class_defaults && context.has_default_class);
    queued
}
