//! The `admission-gated-by` annotation, which Workloads and jobs share.

use std::collections::BTreeSet;

use crate::error_list::ErrorList;
use crate::field::{FieldError, Path};
use crate::{keys, names};

const MAX_GATE_BYTES: usize = 63;

fn path() -> Path {
    Path::root("metadata.annotations").key(keys::ADMISSION_GATED_BY)
}

/// Returns the gates in the annotation's value. A blank value has none.
fn admission_gates(value: &str) -> impl Iterator<Item = &str> {
    let is_blank = value.trim().is_empty();
    value.split(',').map(str::trim).filter(move |_| !is_blank)
}

/// Checks the annotation of a new object. Call it only while the gate `AdmissionGatedBy` is on.
pub fn validate_gated_by(value: Option<&str>) -> Vec<FieldError> {
    let mut errors = ErrorList::default();
    let mut seen = BTreeSet::new();
    for gate in admission_gates(value.unwrap_or_default()) {
        if !seen.insert(gate) {
            errors.invalid(path(), gate, "duplicate gate name");
        } else if gate.len() > MAX_GATE_BYTES {
            errors.push(FieldError::too_long(path(), MAX_GATE_BYTES));
        } else {
            errors.name(path(), gate, names::domain_prefixed_path);
        }
    }
    errors.0
}

/// Checks a change of the annotation: it must be well formed, and gates can only be removed.
pub fn validate_gated_by_update(new: Option<&str>, old: Option<&str>) -> Vec<FieldError> {
    let mut errors = validate_gated_by(new);
    let before: BTreeSet<_> = admission_gates(old.unwrap_or_default()).collect();
    if admission_gates(new.unwrap_or_default()).any(|gate| !before.contains(gate)) {
        errors.push(FieldError::forbidden(path(), "cannot add a gate after creation, only remove one"));
    }
    errors
}
