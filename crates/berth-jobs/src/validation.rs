//! What the validating webhook refuses, for every kind.

use berth_api::config::Settings;
use berth_api::field::{ErrorKind, FieldError, Path};
use berth_api::gates::{Gate, Gates};
use berth_api::meta::ObjectMeta;
use berth_api::resource::Resource;
use berth_api::{PodsReadyTimeouts, admission, keys, names};
use serde_json::Value;

use crate::job::{
    RunState, label, max_seconds, pods_ready_timeouts, prebuilt_annotation, prebuilt_name, run_state,
};
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kind::{JobInput, JobKind};
use crate::topology::{check_topology, topology_request};

/// `old` is given for an update. `has_default_queue`: the namespace has a LocalQueue named `default`.
pub fn validate(
    kind: &JobKind,
    new: &Value,
    old: Option<&Value>,
    dependency: Option<&Value>,
    has_default_queue: bool,
    settings: &Settings,
) -> Vec<FieldError> {
    let it = JobInput { kind, job: new, dependency, gates: &settings.gates };
    let check = || {
        let after = Version::read(kind, new)?;
        let mut errors = check_keys(&after.metadata, settings);
        errors.extend(check_supported(it, &after.metadata));
        if kind.quirks.always_checked || after.is_queued(settings) {
            errors.extend(kind.adapter.validate(it, old)?);
            errors.extend(check_pod_sets(it, after.suspended));
        }
        let skips_update_checks = !settings.gates.enabled(Gate::ValidateRayAndSparkJobUpdates)
            && matches!(kind.resource.group(), "ray.io" | "sparkoperator.k8s.io")
            && !after.is_queued(settings);
        let Some(old) = old.filter(|_| !skips_update_checks) else { return Ok(errors) };
        // A job that slipped past the webhook must still be able to stop and go away.
        if !errors.is_empty() {
            let inherited = validate(kind, old, None, dependency, has_default_queue, settings);
            errors.retain(|error| !inherited.contains(error));
        }
        errors.extend(check_change(&Version::read(kind, old)?, &after, has_default_queue, settings));
        Ok(errors)
    };
    check().unwrap_or_else(|malformed| vec![malformed])
}

fn check_supported(it: JobInput, metadata: &ObjectMeta) -> Vec<FieldError> {
    let (mut errors, kind) = (Vec::new(), &it.kind.resource.kind);
    let is_copy = metadata.labels.contains_key(keys::MULTIKUEUE_ORIGIN_LABEL);
    if it.kind.quirks.refuses_prebuilt && !is_copy && !prebuilt_name(metadata, it.gates).is_empty() {
        errors.push(FieldError::forbidden(
            prebuilt_path(metadata, it.gates),
            format!("is not supported for a {kind}"),
        ));
    }
    errors
        .extend(refuse_elastic(&it.kind.resource, metadata, it.gates).filter(|_| !it.kind.can_be_elastic()));
    let strategy = Path::root("metadata.annotations").key(keys::SCALE_UP_STRATEGY);
    match it.scale_up_strategy() {
        Some(other) if other != "atomic" && !it.grows_in_part() => {
            errors.push(FieldError::invalid(strategy, other, "must be atomic or partial"))
        }
        Some(_) if !it.is_elastic() => {
            errors.push(FieldError::forbidden(strategy, format!("needs {}=true", keys::ELASTIC_JOB)))
        }
        _ => {}
    }
    errors
}

pub(crate) fn refuse_elastic(
    resource: &Resource,
    metadata: &ObjectMeta,
    gates: &Gates,
) -> Option<FieldError> {
    let asks = metadata.annotations.get(keys::ELASTIC_JOB).is_some_and(|value| value == "true");
    (asks && gates.enabled(Gate::ElasticJobsViaWorkloadSlices)).then(|| {
        let path = Path::root("metadata.annotations").key(keys::ELASTIC_JOB);
        FieldError::forbidden(path, format!("a {} cannot be elastic", resource.kind))
    })
}

fn check_pod_sets(it: JobInput, suspended: bool) -> Vec<FieldError> {
    let job_pod_sets = match it.job_pod_sets() {
        Ok(job_pod_sets) => job_pod_sets,
        // The missing object may still be created. Until then the job stays suspended, and an event says why.
        Err(fault) if fault.kind == ErrorKind::Required && suspended => return Vec::new(),
        Err(_) if it.kind.adapter.is_ignored(it) => return Vec::new(),
        Err(fault) => return vec![fault],
    };
    for job_pod_set in &job_pod_sets {
        if let Err(cause) = berth_api::limits::check_pod_template(&job_pod_set.template) {
            return vec![FieldError::forbidden(json::path(&job_pod_set.place.pointer), cause)];
        }
    }
    let pod_sets: Vec<_> = job_pod_sets.iter().map(JobPodSet::topology).collect();
    match (it.gates.enabled(Gate::TopologyAwareScheduling), it.kind.quirks.any_groups) {
        (false, _) => Vec::new(),
        (true, false) => check_topology(&pod_sets, it.gates),
        (true, true) => {
            pod_sets.iter().filter_map(|each| topology_request(each, it.gates).err()).flatten().collect()
        }
    }
}

/// Refuses a queue label on a kind whose description is not in force, since such a job would bypass its queue.
pub fn validate_undescribed(new: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let queue = |object| json::metadata(object).map(|metadata| label(&metadata, keys::QUEUE_LABEL));
    match queue(new) {
        Err(malformed) => vec![malformed],
        // An object that is already stored may still be edited, or it could never be deleted.
        Ok(name) if name.is_empty() || old.is_some_and(|old| queue(old).as_ref() == Ok(&name)) => Vec::new(),
        Ok(_) => {
            let cause = "no description of this kind is in force; `berth kinds` shows why";
            vec![FieldError::forbidden(label_path(keys::QUEUE_LABEL), cause)]
        }
    }
}

pub(crate) struct Version {
    pub(crate) metadata: ObjectMeta,
    pub(crate) suspended: bool,
}

impl Version {
    fn read(kind: &JobKind, job: &Value) -> Result<Self, FieldError> {
        Ok(Self { metadata: json::metadata(job)?, suspended: run_state(kind, job)? == RunState::Suspended })
    }

    fn is_queued(&self, settings: &Settings) -> bool {
        settings.manage_jobs_without_queue_name || !label(&self.metadata, keys::QUEUE_LABEL).is_empty()
    }

    fn is_elastic(&self) -> bool {
        self.metadata.annotations.get(keys::ELASTIC_JOB).is_some_and(|value| value == "true")
    }
}

fn gates(metadata: &ObjectMeta) -> Option<&str> {
    metadata.annotations.get(keys::ADMISSION_GATED_BY).map(|gates| gates.as_str())
}

fn timeouts_path() -> Path {
    Path::root("metadata.annotations").key(keys::WAIT_FOR_PODS_READY)
}

pub(crate) fn label_path(key: &str) -> Path {
    Path::root("metadata.labels").key(key)
}

pub(crate) fn prebuilt_path(metadata: &ObjectMeta, gates: &Gates) -> Path {
    match prebuilt_annotation(metadata, gates).is_some() {
        true => Path::root("metadata.annotations").key(keys::PREBUILT_WORKLOAD),
        false => label_path(keys::PREBUILT_WORKLOAD),
    }
}

pub(crate) fn check_keys(metadata: &ObjectMeta, settings: &Settings) -> Vec<FieldError> {
    let mut errors = Vec::new();
    let prebuilt = Some(prebuilt_name(metadata, &settings.gates)).filter(|name| !name.is_empty());
    let queue = metadata.labels.get(keys::QUEUE_LABEL).cloned();
    for (name, path) in
        [(queue, label_path(keys::QUEUE_LABEL)), (prebuilt, prebuilt_path(metadata, &settings.gates))]
    {
        if let Some(Err(cause)) = name.as_deref().map(names::dns_subdomain) {
            errors.push(FieldError::invalid(path, name, cause));
        }
    }
    if let Some(text) =
        metadata.labels.get(keys::MAX_EXEC_TIME_LABEL).filter(|_| max_seconds(metadata).is_none())
    {
        errors.push(FieldError::invalid(
            label_path(keys::MAX_EXEC_TIME_LABEL),
            text,
            "must be a whole number from 1 to 2147483647",
        ));
    }
    if settings.gates.enabled(Gate::AdmissionGatedBy) {
        errors.extend(admission::validate_gated_by(gates(metadata)));
    }
    // A copy was checked against the limit of its management cluster.
    let is_copy = metadata.labels.contains_key(keys::MULTIKUEUE_ORIGIN_LABEL);
    let timeouts = pods_ready_timeouts(metadata, &settings.gates);
    if let Some(policy) = settings.wait_for_pods_ready.as_ref().filter(|_| !timeouts.is_empty() && !is_copy)
        && let Err(cause) = PodsReadyTimeouts::parse(&timeouts, policy.max_timeout_on_workload)
    {
        errors.push(FieldError::invalid(timeouts_path(), timeouts, cause));
    }
    errors
}

pub(crate) fn check_change(
    old: &Version,
    new: &Version,
    has_default_queue: bool,
    settings: &Settings,
) -> Vec<FieldError> {
    let (mut errors, labels) = (Vec::new(), |key| (label(&old.metadata, key), label(&new.metadata, key)));
    let mut refuse =
        |key, value: &str, cause: &str| errors.push(FieldError::invalid(label_path(key), value, cause));

    let (before, after) = labels(keys::QUEUE_LABEL);
    if before != after && !new.suspended {
        refuse(keys::QUEUE_LABEL, &after, "field is immutable while the job is not suspended");
    } else if before != after && after.is_empty() && has_default_queue {
        refuse(keys::QUEUE_LABEL, &after, "cannot be removed in a namespace that has a default LocalQueue");
    }
    let (before, after) = labels(keys::MAX_EXEC_TIME_LABEL);
    if before != after && !(old.suspended && new.suspended) {
        refuse(keys::MAX_EXEC_TIME_LABEL, &after, "field is immutable while the job is not suspended");
    }
    let (before, after) = labels(keys::PRIORITY_CLASS_LABEL);
    if before != after && after.is_empty() {
        refuse(keys::PRIORITY_CLASS_LABEL, &after, "cannot be removed");
    } else if before != after && before.is_empty() && !new.suspended {
        refuse(keys::PRIORITY_CLASS_LABEL, &after, "cannot be added while the job is not suspended");
    }
    let [before, after] = [old, new].map(|it| pods_ready_timeouts(&it.metadata, &settings.gates));
    if before != after && !new.suspended {
        errors.push(FieldError::invalid(
            timeouts_path(),
            after,
            "field is immutable while the job is not suspended",
        ));
    }
    let prebuilt = prebuilt_name(&new.metadata, &settings.gates);
    if prebuilt != prebuilt_name(&old.metadata, &settings.gates) && !new.suspended && !old.is_elastic() {
        errors.push(FieldError::immutable(prebuilt_path(&new.metadata, &settings.gates), prebuilt));
    }
    if old.is_elastic() != new.is_elastic() && settings.gates.enabled(Gate::ElasticJobsViaWorkloadSlices) {
        errors.push(FieldError::immutable(
            Path::root("metadata.annotations").key(keys::ELASTIC_JOB),
            new.is_elastic(),
        ));
    }
    if settings.gates.enabled(Gate::AdmissionGatedBy) && gates(&new.metadata) != gates(&old.metadata) {
        errors.extend(admission::validate_gated_by_update(gates(&new.metadata), gates(&old.metadata)));
    }
    errors
}
