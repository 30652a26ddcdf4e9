//! What Kubernetes accepts as a name, and the checks on every object's metadata.

use serde_json::Value;

use crate::error::{Fault, Problems};
use crate::json::Json;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

fn is_word(text: &str, edge: impl Fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(|c| edge(*c))
        && bytes.last().is_some_and(|c| edge(*c))
        && bytes.iter().all(|c| edge(*c) || inner.contains(c))
}

fn is_dns_part(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), b"-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_part)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), b"-_."))
}

pub(crate) fn is_qualified(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

#[derive(Clone, Copy)]
pub(crate) enum NameRule {
    Subdomain,
    Label,
    PathSegment,
}

impl NameRule {
    pub(crate) fn check(self, field: impl std::fmt::Display, name: &Value, problems: &mut Problems) {
        let text = name.text();
        let why = match self {
            _ if text.is_empty() => return problems.add(Fault::Required, field, ""),
            Self::Subdomain if !is_subdomain(text) => {
                "a lowercase RFC 1123 subdomain must consist of at most 253 lower case alphanumeric characters, '-' or '.'"
            }
            Self::Label if text.len() > 63 || !is_dns_part(text) => {
                "a lowercase RFC 1123 label must consist of at most 63 lower case alphanumeric characters or '-'"
            }
            Self::PathSegment if text == "." || text == ".." || text.contains(['/', '%']) => {
                "may not be '.' or '..', or contain '/' or '%'"
            }
            _ => return,
        };
        problems.invalid(field, name, why);
    }
}

const QUALIFIED: &str =
    "must be at most 63 alphanumeric characters, '-', '_' or '.', after an optional DNS prefix and '/'";

pub(crate) fn check_labels(field: impl std::fmt::Display, labels: &Value, problems: &mut Problems) {
    for (key, value) in labels.entries() {
        if !is_qualified(key) {
            problems.invalid(&field, &key.as_str().into(), QUALIFIED);
        }
        if value.text().len() > 63 {
            problems.invalid(&field, value, "must be no more than 63 bytes");
        } else if !is_label_value(value.text()) {
            problems.invalid(
                &field,
                value,
                "a valid label must be empty or consist of alphanumeric characters, '-', '_' or '.'",
            );
        }
    }
}

pub(crate) fn check_metadata(object: &Value, old: Option<&Value>, rule: NameRule, problems: &mut Problems) {
    match old {
        None if object.name().is_empty() => {
            problems.add(Fault::Required, "metadata.name", "name or generateName is required");
        }
        None => rule.check("metadata.name", object.meta("name"), problems),
        Some(old) => check_metadata_change(object, old, problems),
    }
    check_labels("metadata.labels", object.meta("labels"), problems);
    check_annotations(object.meta("annotations"), problems);
    check_owners(object.meta("ownerReferences"), problems);
    let finalizers = object.meta("finalizers");
    for finalizer in finalizers.items().iter().filter(|finalizer| !is_qualified(finalizer.text())) {
        problems.invalid("metadata.finalizers", finalizer, QUALIFIED);
    }
    if finalizers.lists("orphan") && finalizers.lists("foregroundDeletion") {
        problems.invalid(
            "metadata.finalizers",
            finalizers,
            "finalizer orphan and foregroundDeletion cannot be both set",
        );
    }
}

fn check_metadata_change(object: &Value, old: &Value, problems: &mut Problems) {
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        problems.immutable(object, old, &["metadata", field]);
    }
    let added: Vec<_> =
        object.meta("finalizers").texts().filter(|f| !old.meta("finalizers").lists(f)).collect();
    if old.is_deleting() && !added.is_empty() {
        let why = format!(
            "no new finalizers can be added if the object is being deleted, found new finalizers {added:?}"
        );
        problems.add(Fault::Forbidden, "metadata.finalizers", why);
    }
}

fn check_annotations(annotations: &Value, problems: &mut Problems) {
    for (key, _) in annotations.entries().filter(|(key, _)| !is_qualified(&key.to_lowercase())) {
        problems.invalid("metadata.annotations", &key.as_str().into(), QUALIFIED);
    }
    if annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        let why = format_args!("may not be more than {MAX_ANNOTATION_BYTES} bytes");
        problems.add(Fault::TooLong, "metadata.annotations", why);
    }
}

fn check_owners(owners: &Value, problems: &mut Problems) {
    for owner in owners.items() {
        for field in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|f| owner[*f].text().is_empty())
        {
            problems.invalid(
                format_args!("metadata.ownerReferences.{field}"),
                &owner[field],
                "must not be empty",
            );
        }
    }
    if owners.items().iter().filter(|owner| owner["controller"] == true).count() > 1 {
        problems.invalid(
            "metadata.ownerReferences",
            owners,
            "Only one reference can have Controller set to true",
        );
    }
}
