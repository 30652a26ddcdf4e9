//! Why a job waits, from a set of objects.

mod words;

use berth_api::frameworks::Framework;
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_api::{SmolStr, documents};
use berth_control::explain::{Explanation, JobName, Jobs, Subject, Unschedulable};
use berth_control::{Source, workload_named};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::words::{Line, lines};
use crate::objects::{InputError, Objects};
use crate::spelling::did_you_mean;

const MAX_NAMED_PODS: usize = 3;

const SHORT_NAMES: [(&str, &str); 5] = [
    ("wl", "Workload"),
    ("kwl", "Workload"),
    ("po", "Pod"),
    ("sts", "StatefulSet"),
    ("deploy", "Deployment"),
];

/// How much of the cluster the objects are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Cluster,
    Namespace,
}

pub struct Explained {
    /// The error says that there is no such job, and names the nearest.
    pub explanation: Result<Explanation, String>,
    pub warnings: Vec<String>,
}

pub fn explain(
    objects: Objects,
    subject: &Subject,
    extent: Extent,
    now: Timestamp,
) -> Result<Explained, InputError> {
    let subject = &objects.job_of_pod(subject).unwrap_or_else(|| subject.clone());
    let absence = objects.absence(subject);
    let (snapshot, warnings) = crate::plan::load(objects, now, |_, _| None)?;
    Ok(Explained {
        explanation: snapshot.explain(subject, extent == Extent::Cluster).ok_or(absence),
        warnings,
    })
}

/// Reads `KIND/NAME`, with a kind as kubectl takes it. A bare name is a Job's.
pub fn subject(text: &str, namespace: &str) -> Result<Subject, String> {
    let (kind, name) = text.split_once('/').unwrap_or(("job", text));
    let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
    if kind.is_empty() || name.is_empty() || name.contains('/') {
        return Err(format!("{text:?} is not of the form KIND/NAME, such as job/train"));
    }
    let is_meant = |it: &Resource| it.kind.eq_ignore_ascii_case(&kind) || it.plural.as_deref() == Some(&kind);
    let short = SHORT_NAMES.iter().find(|(short, _)| *short == kind).map(|(_, long)| SmolStr::from(*long));
    let kind = short.or_else(|| Some(built_in().find(is_meant)?.kind)).unwrap_or(kind.into());
    Ok(Subject { kind, key: Key::new(namespace, name) })
}

/// Returns those of the pods that belong to the explained Workload and have found no node.
pub fn unschedulable(answer: &Explanation, pods: &Objects) -> Option<Unschedulable> {
    let workload = Key::new(&answer.job.namespace, &answer.workload);
    let is_its = |key: &Key, pod: &ObjectMeta| {
        workload_named(key, pod).as_ref() == Some(&workload)
            || pod.controller().is_some_and(|it| (&it.kind, &it.name) == (&answer.job.kind, &answer.job.name))
    };
    let stuck =
        pods.of("", "Pod").filter(|(key, pod)| is_its(key, &pod.metadata)).filter_map(|(key, pod)| {
            let mut conditions = pod.value["status"]["conditions"].as_array()?.iter();
            let refusal =
                conditions.find(|it| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable")?;
            Some((key, refusal["message"].as_str().unwrap_or("kube-scheduler gives no reason")))
        });
    let stuck: Vec<_> = stuck.collect();
    let name = |(key, _): &(&Key, _)| JobName {
        kind: "Pod".into(),
        namespace: key.namespace().into(),
        name: key.name().into(),
    };
    let pods = Jobs { count: stuck.len(), named: stuck.iter().take(MAX_NAMED_PODS).map(name).collect() };
    Some(Unschedulable { pods, message: stuck.first()?.1.to_owned() })
}

/// Returns `None` for a kind that is not built in.
pub fn resource(subject: &Subject) -> Option<Resource> {
    built_in().find(|resource| resource.kind == subject.kind)
}

fn built_in() -> impl Iterator<Item = Resource> {
    Framework::ALL.iter().map(Framework::resource).chain([Source::Workload.resource()])
}

impl Objects {
    /// Like [`Self::add_file`], with each job in it as if it were created now. Returns those jobs.
    pub fn add_submission(
        &mut self,
        name: &str,
        content: &[u8],
        namespace: &str,
    ) -> Result<Vec<Subject>, InputError> {
        let mut subjects = Vec::new();
        for (number, mut value) in documents::read(content).map_err(|error| InputError::new(name, error))? {
            let text = |value: &Value| SmolStr::from(value.as_str().unwrap_or_default());
            let (api_version, kind) = (text(&value["apiVersion"]), text(&value["kind"]));
            let is_job = built_in().any(|it| it.is(&api_version, &kind))
                || self.kinds().find(&api_version, &kind).is_some();
            if let Some(metadata) =
                value.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| is_job)
            {
                metadata.retain(|field, _| !matches!(field.as_str(), "uid" | "creationTimestamp"));
                let mut given = |field, default: SmolStr| match metadata.get(field).map(text) {
                    Some(given) if !given.is_empty() => given,
                    _ => text(
                        metadata.entry(field).and_modify(|it| *it = json!(default)).or_insert(json!(default)),
                    ),
                };
                let (namespace, stem) =
                    (given("namespace", namespace.into()), given("generateName", SmolStr::default()));
                let name =
                    given("name", if stem.is_empty() { stem } else { format!("{stem}{number:05}").into() });
                subjects.push(Subject { kind, key: Key::new(&namespace, &name) });
                value.as_object_mut().and_then(|fields| fields.remove("status"));
            }
            self.add(format!("{name}: document {number}"), value, true)?;
        }
        Ok(subjects)
    }

    /// Returns the job that a pod belongs to, if the pod has no Workload of its own.
    fn job_of_pod(&self, pod: &Subject) -> Option<Subject> {
        let owner = self.find(&pod.kind, "", pod.key.namespace(), pod.key.name())?.metadata.controller()?;
        self.kinds().find(&owner.api_version, &owner.kind)?;
        Some(Subject { kind: owner.kind.clone(), key: pod.key.sibling(&owner.name) })
    }

    fn absence(&self, subject: &Subject) -> String {
        let (namespace, kind) = (subject.key.namespace(), subject.kind.to_lowercase());
        let wanted = format!("{kind}/{}", subject.key.name());
        let near = self.objects.iter().filter(|((.., key), _)| key.namespace() == namespace);
        let names = |((kind, ..), object): (&(SmolStr, _, _), &crate::objects::Object)| {
            let ObjectMeta { name, owner_references, .. } = &object.metadata;
            let own = built_in().any(|it| it.kind == *kind).then_some((kind, name));
            let all = own.into_iter().chain(owner_references.iter().map(|owner| (&owner.kind, &owner.name)));
            all.map(|(kind, name)| format!("{}/{name}", kind.to_lowercase())).collect::<Vec<_>>()
        };
        let known: Vec<_> = near.flat_map(names).collect();
        if known.contains(&wanted) {
            return format!("{wanted} in namespace {namespace} has no Workload, so it is not queued");
        }
        let namesake =
            known.iter().find(|it| it.split_once('/').is_some_and(|(_, name)| name == subject.key.name()));
        let hint = match namesake {
            Some(namesake) => format!("; did you mean {namesake:?}?"),
            None => did_you_mean(&wanted, &known),
        };
        format!("namespace {namespace} has no {wanted}{hint}")
    }
}
