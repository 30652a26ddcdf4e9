//! Mistakes that the API server accepts.

mod capacity;
mod references;

use std::collections::BTreeSet;

use berth_api::resource::Key;
use berth_api::{GROUP, Kind, annotations};
use berth_control::Source;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::objects::{InputError, Object, Objects};
use crate::plan::{UNKNOWN_FIELD, load, unknown_fields};

const ANNOTATION: &str = "annotation";
const COHORT_CYCLE: &str = "cohort-cycle";
const FIELD: &str = "unknown-field";
const MISSING: &str = "missing-reference";
const MISSPELT_COHORT: &str = "misspelt-cohort";
const NO_NAMESPACE: &str = "no-namespace";
const NO_NODES: &str = "no-nodes";
const OVERSOLD: &str = "quota-beyond-nodes";
const UNREACHABLE: &str = "no-local-queue";

pub const LINT_RULES: [&str; 9] = [
    ANNOTATION,
    COHORT_CYCLE,
    MISSING,
    MISSPELT_COHORT,
    UNREACHABLE,
    NO_NAMESPACE,
    NO_NODES,
    OVERSOLD,
    FIELD,
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind, and its name or `namespace/name`.
    pub object: String,
    pub rule: &'static str,
    pub field: String,
    pub problem: String,
    /// The file and document, or the cluster.
    pub origin: String,
}

/// Returns the findings, sorted by object, and warnings about what was left out. Anything that the API server or the
/// webhooks would refuse is an error.
pub fn lint(mut objects: Objects, now: Timestamp) -> Result<(Vec<Finding>, Vec<String>), InputError> {
    let mut linter = Linter { objects: &objects, findings: BTreeSet::new(), hints: Default::default() };
    linter.spelling();
    linter.references();
    linter.capacity();
    let mut findings = linter.findings;
    let annotated = annotated(&objects);
    // A faulty annotation is a finding already, and must not hide the others behind a refusal.
    for ((kind, ..), object) in &mut objects.objects {
        if let Some(all) = object.value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            all.retain(|key, text| {
                annotations::faults(kind, &[(key.into(), text.as_str().unwrap_or_default().into())].into())
                    .is_empty()
            });
        }
    }
    let (snapshot, mut warnings) = load(objects, now, |_, _| None)?;
    for (source, object) in &annotated {
        let faults = snapshot.dangling_references(*source, &object.value);
        findings.extend(
            faults.iter().map(|fault| Finding::new(object, MISSING, fault.path.as_str(), fault.body())),
        );
    }
    warnings.retain(|warning| !warning.ends_with(UNKNOWN_FIELD));
    Ok((findings.into_iter().collect(), warnings))
}

/// Returns the objects whose annotations may name others.
fn annotated(objects: &Objects) -> Vec<(Source, Object)> {
    let of_source = |source: Source| {
        let kind = source.resource().kind;
        let is_annotated = |it: &&Object| annotations::may_name_others(&kind, &it.metadata.annotations);
        objects
            .of(GROUP, &kind)
            .map(|(_, it)| it)
            .filter(is_annotated)
            .map(|it| (source, it.clone()))
            .collect::<Vec<_>>()
    };
    [Source::Cohort, Source::ClusterQueue, Source::LocalQueue, Source::Flavor]
        .into_iter()
        .flat_map(of_source)
        .collect()
}

impl Finding {
    fn new(object: &Object, rule: &'static str, field: &str, problem: impl Into<String>) -> Self {
        let (metadata, kind) = (&object.metadata, object.value["kind"].as_str().unwrap_or_default());
        Self {
            object: format!("{kind} {}", Key::new(&metadata.namespace, &metadata.name)),
            rule,
            field: field.to_owned(),
            problem: problem.into(),
            origin: object.origin.clone(),
        }
    }
}

struct Linter<'a> {
    objects: &'a Objects,
    findings: BTreeSet<Finding>,
    hints: crate::spelling::Hints,
}

impl<'a> Linter<'a> {
    fn report(&mut self, object: &Object, rule: &'static str, field: &str, problem: impl Into<String>) {
        self.findings.insert(Finding::new(object, rule, field, problem));
    }

    /// Returns each object of the kind with its spec. An unreadable one is skipped, since loading it reports that.
    fn each<Spec: serde::de::DeserializeOwned>(&self, kind: Kind) -> Vec<(&'a Key, &'a Object, Spec)> {
        let spec = |object: &Object| {
            object.value.get("spec").map_or_else(|| serde_json::from_str("{}"), Spec::deserialize).ok()
        };
        self.objects
            .of(GROUP, kind.as_str())
            .filter_map(|(key, object)| Some((key, object, spec(object)?)))
            .collect()
    }

    fn spelling(&mut self) {
        let sources = Source::all(&self.objects.kinds());
        for ((kind, ..), object) in &self.objects.objects {
            for fault in annotations::faults(kind, &object.metadata.annotations) {
                self.report(object, ANNOTATION, fault.path.as_str(), fault.body());
            }
            let source = sources.iter().find(|it| it.resource().is(&object.api_version, kind));
            for field in source.into_iter().flat_map(|source| unknown_fields(*source, &object.value)) {
                self.report(object, FIELD, &field, "there is no such field, so it has no effect");
            }
        }
    }
}
