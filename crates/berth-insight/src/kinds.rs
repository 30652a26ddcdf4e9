//! Which job kinds are known, and what a description would do to a job.

use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::field::summarize;
use berth_api::frameworks::Framework;
use berth_api::resource::Resource;
use berth_api::v1beta2::{PodSet, PodSetUpdate};
use berth_api::{SmolStr, keys};
use berth_jobs::{
    Catalog, DESCRIPTION_LABEL, Grant, Job, JobKind, Kinds, PodSetInfo, Progress, WebhookContext,
};
use serde_json::{Value, json};

use crate::objects::{Object, Objects};

#[non_exhaustive]
pub struct KnownKind {
    /// This is `None` for a ConfigMap with no description in force.
    pub resource: Option<Resource>,
    /// Its name in the Configuration, or the ConfigMap that describes it.
    pub source: String,
    pub is_queued: bool,
    pub problem: Option<String>,
}

impl Objects {
    /// The ConfigMaps that the manager would read.
    pub(crate) fn descriptions<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = &'a Object> {
        let config_maps =
            self.objects.iter().filter(|((kind, group, _), _)| kind == "ConfigMap" && group.is_empty());
        config_maps.map(|(_, object)| object).filter(|object| {
            let namespace = &object.metadata.namespace;
            object.metadata.labels.contains_key(DESCRIPTION_LABEL)
                && (namespace.is_empty() || *namespace == settings.namespace)
        })
    }

    fn catalog(&self, settings: &Settings) -> Catalog {
        let mut catalog = Catalog::default();
        self.descriptions(settings).for_each(|object| catalog.store(&object.metadata.name, &object.value));
        catalog
    }

    /// Returns the kinds that the Configuration and the descriptions among the objects enable.
    pub fn kinds(&self) -> Kinds {
        let settings = Arc::new(self.effective_settings());
        let described = self.catalog(&settings).in_force();
        Kinds::new(settings).with_described(described)
    }

    pub fn known_kinds(&self) -> Vec<KnownKind> {
        let settings = self.effective_settings();
        let built_in = Framework::ALL.iter().map(|framework| KnownKind {
            resource: Some(framework.resource()),
            source: framework.name.to_owned(),
            is_queued: settings.integrations.enables(framework.name),
            problem: None,
        });
        let catalog = self.catalog(&settings);
        let described = catalog.names().filter_map(|name| {
            let status = catalog.status(name)?;
            Some(KnownKind {
                is_queued: status.in_force.is_some(),
                resource: status.in_force.map(|kind| kind.resource.clone()),
                source: format!("ConfigMap {name}"),
                problem: status.problem,
            })
        });
        built_in.chain(described).collect()
    }
}

/// The ConfigMap that a bare description among a user's files stands for.
pub(crate) fn as_config_map(description: &Value) -> Value {
    let job = &description["job"];
    let group = job["apiVersion"].as_str().and_then(|it| it.split('/').next()).unwrap_or_default();
    let name = format!("{}.{group}", job["plural"].as_str().unwrap_or_default());
    let metadata = json!({"name": name, "labels": {DESCRIPTION_LABEL: "true"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"kind.yaml": description.to_string()}})
}

/// The result of admitting and evicting one sample job.
#[non_exhaustive]
pub struct TrialRun {
    /// The progress that the sample's own status shows.
    pub progress: Progress,
    pub pod_sets: Vec<PodSet>,
    /// JSON patches, in the order in which they are sent.
    pub on_creation: Value,
    pub start: Vec<Value>,
    pub stop: Vec<Value>,
}

/// Admits `sample` to an imaginary flavor and evicts it again. The error says why it could not be queued.
pub fn trial_run(kind: &Arc<JobKind>, sample: &Value) -> Result<TrialRun, String> {
    let kinds = Kinds::new(Arc::default()).with_described(vec![Arc::clone(kind)]);
    let (settings, mut job) = (kinds.settings(), sample.clone());
    let read = |job: &Value| Job::read(kind, job, None, &settings.gates).map_err(|fault| fault.to_string());
    if read(&job)?.ignored {
        return Err("the description's ignore holds for it".to_owned());
    }
    let context =
        WebhookContext { namespace_in_scope: true, has_default_queue: true, ..WebhookContext::default() };
    berth_jobs::apply_defaults(kind, &mut job, context, &kinds).map_err(|fault| fault.to_string())?;
    let on_creation = json!(json_patch::diff(sample, &job));
    let (refusals, created) = (berth_jobs::validate(kind, &job, None, None, false, settings), read(&job)?);
    if !refusals.is_empty() {
        return Err(summarize(&refusals));
    }
    let workload =
        berth_jobs::draft_workload(kind, &job, None, settings).map_err(|fault| fault.to_string())?;
    let pod_sets = workload.spec.pod_sets;

    let start = created
        .start(&pod_sets.iter().map(example_grant).collect::<Vec<_>>())
        .map_err(|error| error.to_string())?;
    let original: Vec<_> = pod_sets.iter().map(|it| PodSetInfo::new(it.count, &it.template)).collect();
    let (mut patches, mut next) = (Vec::new(), Some(start));
    // There are three patches: a start, and the two steps of a stop.
    while let Some(edit) = next.filter(|_| patches.len() < 3) {
        json_patch::patch(&mut job, &edit.patch).map_err(|error| error.to_string())?;
        patches.push(json!(edit.patch));
        next = read(&job)?.stop(Some(&original));
    }
    let stop = patches.split_off(1);
    Ok(TrialRun { progress: created.progress, pod_sets, on_creation, start: patches, stop })
}

fn example_grant(pod_set: &PodSet) -> Grant {
    let entry = |key: &str, value: &str| [(SmolStr::from(key), SmolStr::from(value))].into();
    let update = PodSetUpdate {
        labels: entry(keys::POD_SET_LABEL, &pod_set.name),
        node_selector: entry("example.com/flavor", "spot"),
        ..PodSetUpdate::default()
    };
    Grant { count: pod_set.count, updates: vec![update], ..Grant::default() }
}
