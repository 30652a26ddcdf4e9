//! The format in which a kind is described. `docs/job-kinds.md` is the reference.

mod checks;

use std::collections::BTreeMap;

use berth_api::field::{FieldError, summarize};
use berth_api::resource::Resource;
use berth_api::{SmolStr, documents};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::cel::Expression;
use crate::json;
use crate::kind::{Adapter, JobKind, Quirks, SuspendField};

/// The `apiVersion` of a description.
pub const DESCRIPTION_VERSION: &str = "berth/v1";
const KIND: &str = "JobKind";
/// The largest description that is read, in bytes.
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

/// The message names the line or the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DescriptionError(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Collection {
    api_version: SmolStr,
    kind: SmolStr,
    plural: SmolStr,
}

/// A description without its header.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Rules {
    pub(crate) suspend: Option<Suspend>,
    pub(crate) pod_sets: Vec<PodSetRule>,
    pub(crate) priority_class: Option<Field>,
    pub(crate) managed_by: Option<Field>,
    pub(crate) active: Option<Expression>,
    pub(crate) ready: Option<Expression>,
    pub(crate) finished: Vec<Ending>,
    pub(crate) on_hold: Option<Expression>,
    pub(crate) ignore: Option<Expression>,
    pub(crate) refuse: Vec<Refusal>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Suspend {
    field: Field,
    suspended: Option<Value>,
    running: Option<Value>,
    #[serde(default)]
    with_templates: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PodSetRule {
    pub(crate) name: Option<SmolStr>,
    pub(crate) each: Option<Field>,
    pub(crate) name_field: Option<Field>,
    #[serde(default)]
    pub(crate) order: Vec<String>,
    pub(crate) when: Option<Expression>,
    pub(crate) template: Field,
    pub(crate) count: Option<Expression>,
    #[serde(default)]
    pub(crate) requests: BTreeMap<String, Expression>,
    pub(crate) reclaimable: Option<Expression>,
    pub(crate) index_label: Option<SmolStr>,
    pub(crate) sub_group_label: Option<SmolStr>,
    pub(crate) sub_group_count: Option<Expression>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ending {
    pub(crate) when: Expression,
    pub(crate) succeeded: Expression,
    pub(crate) message: Option<Expression>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Refusal {
    pub(crate) when: Expression,
    pub(crate) field: Field,
    pub(crate) message: String,
}

/// A field path. It is written as `spec.jobs[0].name`, and held as a JSON pointer.
#[derive(Debug)]
pub(crate) struct Field(pub(crate) String);

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let wrong =
            || serde::de::Error::custom(format!("{text:?} is not a field such as spec.workers[0].template"));
        json::pointer_of(&text).map(Self).ok_or_else(wrong)
    }
}

/// A kind with no code of its own.
#[derive(Debug)]
pub(crate) struct Plain;

impl Adapter for Plain {}

impl JobKind {
    /// Reads an administrator's description, in YAML or JSON.
    pub fn describe(text: &[u8]) -> Result<Self, DescriptionError> {
        let document = only_document(text)?;
        read(document).map_err(|errors| DescriptionError(summarize(&errors)))
    }

    /// Builds a kind from a description without its header. Its expressions are parsed when they are needed.
    pub(crate) fn built_in(
        resource: Resource,
        text: &str,
        quirks: Quirks,
        adapter: &'static dyn Adapter,
    ) -> Self {
        let rules =
            only_document(text.as_bytes()).ok().and_then(|document| documents::decode(&document).ok());
        let kind = rules.and_then(|rules| Self::new(resource, rules, quirks, adapter).ok());
        kind.expect("a test reads every built-in description")
    }

    fn new(
        resource: Resource,
        mut rules: Rules,
        quirks: Quirks,
        adapter: &'static dyn Adapter,
    ) -> Result<Self, FieldError> {
        let suspend = rules.suspend.take().ok_or_else(|| FieldError::required("suspend", ""))?.switch()?;
        rules.each_expression(|expression, place, _, _| expression.place = place);
        Ok(Self { resource, suspend, quirks, rules, adapter })
    }
}

fn only_document(text: &[u8]) -> Result<Value, DescriptionError> {
    if text.len() > MAX_DESCRIPTION_BYTES {
        return Err(DescriptionError(format!(
            "a description may not be longer than {MAX_DESCRIPTION_BYTES} bytes"
        )));
    }
    let documents = documents::read(text).map_err(|error| DescriptionError(error.to_string()))?;
    let count = documents.len();
    let [(_, document)] = documents
        .try_into()
        .map_err(|_| DescriptionError(format!("there must be one description, not {count}")))?;
    Ok(document)
}

fn read(mut document: Value) -> Result<JobKind, Vec<FieldError>> {
    let mut take = |key| document.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default();
    for (key, wanted) in [("apiVersion", DESCRIPTION_VERSION), ("kind", KIND)] {
        match take(key) {
            given if given == wanted => {}
            given => return Err(vec![FieldError::not_supported(key, given, &[wanted])]),
        }
    }
    let job = Some(take("job"))
        .filter(|job| !job.is_null())
        .ok_or_else(|| vec![FieldError::required("job", "")])?;
    let job: Collection = documents::decode_at(&job, &"job".into()).map_err(|error| vec![error])?;
    let mut errors = job.check();
    let resource = Resource { api_version: job.api_version, kind: job.kind, plural: Some(job.plural) };
    let kind = documents::decode(&document)
        .and_then(|rules| JobKind::new(resource, rules, Quirks::default(), &Plain));
    let mut kind = kind.map_err(|error| vec![error])?;
    if kind.rules.pod_sets.is_empty() {
        errors.push(FieldError::required("podSets", ""));
    }
    errors.extend(kind.rules.check());
    if errors.is_empty() { Ok(kind) } else { Err(errors) }
}

impl Suspend {
    fn switch(self) -> Result<SuspendField, FieldError> {
        let is_scalar = |value: &Value| !value.is_object() && !value.is_array();
        let with_templates = self.with_templates;
        match (self.suspended, self.running) {
            _ if self.field.0.starts_with("/status/") => {
                Err(FieldError::forbidden("suspend.field", "a status cannot be set when a job is created"))
            }
            (None, None) => Ok(SuspendField { with_templates, ..SuspendField::flag(&self.field.0) }),
            (Some(suspended), Some(running))
                if suspended != running && is_scalar(&suspended) && is_scalar(&running) =>
            {
                Ok(SuspendField { pointer: self.field.0.into(), suspended, running, with_templates })
            }
            _ => Err(FieldError::malformed(
                "suspend",
                "suspended and running must be two different plain values, or both left out",
            )),
        }
    }
}
