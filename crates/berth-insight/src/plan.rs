//! What a freshly started scheduler would do with a set of objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::field::{FieldError, summarize};
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_api::v1alpha1::{self, AlphaKind};
use berth_api::{Kind, Map, SmolStr, Time, admission, keys, v1beta2};
use berth_control::{Forecast, Outcome, Snapshot, Source};
use berth_jobs::{Kinds, Owner, WebhookContext, pods};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::objects::{InputError, Object, Objects};
use crate::schemas::Schemas;

pub(crate) const UNKNOWN_FIELD: &str = "unknown field";

#[derive(Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The first step, in which every victim still has its quota.
    #[serde(flatten)]
    pub forecast: Forecast,
    pub outcome: Outcome,
    /// What was left out or may have been misread.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// `read_owner` is asked for the owner of a job when that is not among the objects.
pub fn plan(
    objects: Objects,
    now: Timestamp,
    read_owner: impl FnMut(&Resource, &Key) -> Option<ObjectMeta>,
) -> Result<Answer, InputError> {
    let (snapshot, warnings) = load(objects, now, read_owner)?;
    let (forecast, outcome) = snapshot.forecast();
    Ok(Answer { forecast, outcome, warnings })
}

/// Loads the objects into the manager's store, and returns it with warnings about them.
pub(crate) fn load(
    mut objects: Objects,
    now: Timestamp,
    mut read_owner: impl FnMut(&Resource, &Key) -> Option<ObjectMeta>,
) -> Result<(Snapshot, Vec<String>), InputError> {
    let (settings, mut warnings) =
        (Arc::new(objects.effective_settings()), std::mem::take(&mut objects.warnings));
    let mut snapshot = Snapshot::new(Arc::clone(&settings), now);
    for object in objects.descriptions(&settings) {
        let mut config_map = object.value.clone();
        config_map["metadata"]["namespace"] = json!(settings.namespace);
        match snapshot
            .add(Source::KindDescription, &config_map)
            .map_err(|error| InputError::new(&object.origin, error.cause))
        {
            Err(error) if object.is_new => return Err(error),
            Err(error) => warnings.push(error.to_string()),
            Ok(()) => {}
        }
    }
    let (mut sources, mut namespaces) = (snapshot.sources(), BTreeSet::new());
    sources.retain(|source| *source != Source::KindDescription);
    let (mut schemas, mut unmanaged) = (Schemas::of(settings.version()), BTreeMap::<_, Vec<_>>::new());
    for ((kind, _, key), object) in &objects.objects {
        let Some(source) =
            sources.iter().copied().find(|source| source.resource().is(&object.api_version, kind))
        else {
            if object.metadata.labels.contains_key(keys::QUEUE_LABEL) {
                let cause = match kind.as_str() {
                    "Deployment" => "only its pods are queued",
                    _ => "its kind is neither enabled nor described",
                };
                warnings.push(format!("{} is left out: {cause}", object.origin));
            } else if let Some(kind) = AlphaKind::parse(kind) {
                warnings.push(format!("{} is left out: the gate {} is off", object.origin, kind.gate()));
            }
            continue;
        };
        if source == Source::Workload && objects.is_resubmitted(key, object) {
            continue;
        }
        namespaces.extend(source.is_namespaced().then(|| key.namespace()));
        warnings.extend(
            unknown_fields(source, &object.value)
                .iter()
                .map(|field| format!("{}: {field}: {UNKNOWN_FIELD}", object.origin)),
        );
        if source != Source::Workload
            && object.metadata.labels.contains_key(keys::QUEUE_LABEL)
            && !berth_jobs::in_scope(&settings, &objects.namespace_labels(key.namespace()))
        {
            unmanaged.entry(key.namespace()).or_default().push(&object.origin);
        }
        let stored = objects
            .as_stored(source, key, object, now, &snapshot.kinds())
            .map_err(|errors| summarize(&errors));
        let added = stored.and_then(|value| {
            object.is_new.then(|| schemas.check(&object.value)).transpose()?;
            snapshot.add(source, &value).map_err(|error| summarize(&[error]))
        });
        match added.map_err(|cause| InputError::new(&object.origin, cause)) {
            Err(error) if object.from_file => return Err(error),
            Err(error) => warnings.push(error.to_string()),
            Ok(()) => {}
        }
    }
    for (namespace, origins) in unmanaged {
        let others =
            if origins.len() > 1 { format!(", with {} more", origins.len() - 1) } else { String::new() };
        warnings.push(format!(
            "{} is left out{others}: managedJobsNamespaceSelector does not match namespace {namespace:?}, so nothing there is queued",
            origins[0]
        ));
    }
    for name in namespaces.into_iter().filter(|name| objects.find("Namespace", "", "", name).is_none()) {
        let implied =
            json!({"metadata": {"name": name, "uid": name, "labels": objects.namespace_labels(name)}});
        snapshot.add(Source::Namespace, &implied).map_err(|error| InputError::new(name, error))?;
    }
    let kinds = objects.kinds();
    snapshot.resolve_owners(|resource, key| {
        match objects.find(&resource.kind, resource.group(), key.namespace(), key.name()) {
            Some(owner) => Some(Owner::read(&owner.value, &kinds)),
            None => read_owner(resource, key).as_ref().map(Owner::from),
        }
    });
    Ok((snapshot, warnings))
}

impl Objects {
    /// Returns true if a manifest submits this stored Workload's job again, which gives the job a new Workload.
    fn is_resubmitted(&self, key: &Key, workload: &Object) -> bool {
        workload.metadata.controller().filter(|_| !workload.is_new).is_some_and(|owner| {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            let job = self.find(&owner.kind, group, key.namespace(), &owner.name);
            job.is_some_and(|job| job.is_new) && owner.uid != *key.sibling(&owner.name).text()
        })
    }

    /// Returns the value that a manifest gives the class. The manager would pass it on to the stored Workloads.
    fn new_priority(&self, class: &Value) -> Option<&Value> {
        let kind = class["kind"].as_str().filter(|kind| *kind == Kind::WorkloadPriorityClass.as_str())?;
        let class = self.find(kind, berth_api::GROUP, "", class["name"].as_str()?)?;
        class.value.get("value").filter(|_| class.is_new)
    }

    /// Returns true if the manager would make the AdmissionCheck with this spec active.
    fn can_provision(&self, spec: &Value) -> bool {
        let (parameters, kind) = (&spec["parameters"], Kind::ProvisioningRequestConfig.as_str());
        spec["controllerName"] == keys::PROVISIONING_CONTROLLER
            && (parameters["apiGroup"] == berth_api::GROUP && parameters["kind"] == kind)
            && self.of(berth_api::GROUP, kind).any(|(key, _)| parameters["name"] == key.name())
    }

    pub(crate) fn find(&self, kind: &str, group: &str, namespace: &str, name: &str) -> Option<&Object> {
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        self.objects.get(&(kind.into(), group.into(), Key::new(namespace, name)))
    }

    pub(crate) fn namespace_labels(&self, name: &str) -> Map<SmolStr> {
        let mut labels =
            self.find("Namespace", "", "", name).map(|it| it.metadata.labels.clone()).unwrap_or_default();
        labels.insert(keys::NAMESPACE_NAME_LABEL.into(), name.into());
        labels
    }

    /// Returns the object with what the API server and the webhooks would add, or their reasons to refuse it.
    fn as_stored(
        &self,
        source: Source,
        key: &Key,
        object: &Object,
        now: Timestamp,
        kinds: &Kinds,
    ) -> Result<Value, Vec<FieldError>> {
        let (settings, resource) = (kinds.settings(), source.resource());
        if key.name().is_empty() {
            return Err(vec![FieldError::required("metadata.name", "")]);
        }
        let mut value = object.value.clone();
        let metadata = &mut value["metadata"];
        metadata["namespace"] = json!(if source.is_namespaced() { key.namespace() } else { "" });
        metadata["creationTimestamp"] =
            json!(object.metadata.creation_timestamp.unwrap_or(Time::truncated(now)));
        if source == Source::Namespace {
            metadata["labels"] = json!(self.namespace_labels(key.name()));
        }
        if source == Source::Workload
            && let Some(priority) =
                self.new_priority(&value["spec"]["priorityClassRef"]).filter(|_| !object.is_new)
        {
            value["spec"]["priority"] = priority.clone();
        }
        if !object.is_new {
            return Ok(value);
        }
        // UIDs break ties, so that objects of the same age queue by name.
        value["metadata"]["uid"] = json!(key.text());
        if source == Source::AdmissionCheck && value["status"].is_null() && self.can_provision(&value["spec"])
        {
            value["status"] = json!({"conditions": [{"type": "Active", "status": "True"}]});
        }
        let context = WebhookContext {
            namespace_in_scope: berth_jobs::in_scope(settings, &self.namespace_labels(key.namespace())),
            has_default_queue: self
                .find("LocalQueue", berth_api::GROUP, key.namespace(), "default")
                .is_some(),
            has_default_class: self.find("WorkloadPriorityClass", berth_api::GROUP, "", "default").is_some(),
            has_managed_ancestor: false,
            is_dispatched: false,
        };
        let errors =
            match (source, kinds.find(&resource.api_version, &resource.kind), Kind::parse(&resource.kind)) {
                // A bound pod has already been through the webhook, whatever was left out of its manifest.
                (Source::Pod, ..) if value["spec"]["nodeName"].is_null() => {
                    let context = WebhookContext {
                        has_managed_ancestor: object.metadata.controller().is_some(),
                        ..context
                    };
                    pods::default_pod(&mut value, context, settings).map_err(|error| vec![error])?;
                    pods::validate_pod(&value, None, context.has_default_queue, settings)
                }
                (Source::Serving(kind), ..) => {
                    pods::default_serving(kind, &mut value, context, kinds).map_err(|error| vec![error])?;
                    pods::validate_serving(kind, &value, None, settings)
                }
                (_, Some(kind), _) => {
                    berth_jobs::apply_defaults(kind, &mut value, context, kinds)
                        .map_err(|error| vec![error])?;
                    let dependency =
                        kind.dependency(&value, &settings.gates).and_then(|(dependency, key)| {
                            let resource = dependency.resource();
                            Some(
                                &self
                                    .find(&resource.kind, resource.group(), key.namespace(), key.name())?
                                    .value,
                            )
                        });
                    berth_jobs::validate(kind, &value, None, dependency, context.has_default_queue, settings)
                }
                (_, None, Some(kind)) => admission::validate(kind, &value, None, &settings.gates),
                (_, None, None) => Vec::new(),
            };
        if errors.is_empty() { Ok(value) } else { Err(errors) }
    }
}

/// Finds unknown fields, since a misspelt limit would otherwise silently be no limit.
pub(crate) fn unknown_fields(source: Source, object: &Value) -> Vec<String> {
    fn of<Spec: DeserializeOwned>(spec: &Value) -> Vec<String> {
        let mut fields = Vec::new();
        // A spec that does not decode is reported elsewhere.
        let _ = serde_ignored::deserialize::<_, _, Spec>(spec, |path| {
            fields.push(format!("spec.{}", path.to_string().replace(".?", "")))
        });
        fields
    }
    let spec = &object["spec"];
    match source {
        Source::ClusterQueue => of::<v1beta2::ClusterQueueSpec>(spec),
        Source::Cohort => of::<v1beta2::CohortSpec>(spec),
        Source::LocalQueue => of::<v1beta2::LocalQueueSpec>(spec),
        Source::Flavor => of::<v1beta2::ResourceFlavorSpec>(spec),
        Source::Workload => of::<v1beta2::WorkloadSpec>(spec),
        Source::Alpha(AlphaKind::DynamicQuotaOrchestrator) => {
            of::<v1alpha1::DynamicQuotaOrchestratorSpec>(spec)
        }
        Source::Alpha(AlphaKind::PreemptionConfig) => of::<v1alpha1::PreemptionConfigSpec>(spec),
        _ => Vec::new(),
    }
}
