//! Label selectors.

use crate::field::{FieldError, Path};
use crate::record::record;
use crate::{Map, SmolStr, names};

record! {
    /// Picks objects by their labels. Every term must hold, so an empty selector picks everything.
    pub struct LabelSelector {
        /// Labels that must have exactly these values.
        match_labels?: Map<SmolStr>,
        /// Further tests on labels.
        match_expressions?: Vec<LabelSelectorRequirement>,
    }

    /// A test on one label.
    pub struct LabelSelectorRequirement {
        /// The label's key.
        key: SmolStr,
        /// In, NotIn, Exists or DoesNotExist.
        operator: SmolStr,
        /// The values for In and NotIn.
        values?: Vec<SmolStr>,
    }
}

impl LabelSelector {
    /// A term with an unknown operator matches nothing.
    pub fn matches(&self, labels: &Map<SmolStr>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|term| term.matches(labels))
    }

    pub fn validate(&self, path: &Path) -> Vec<FieldError> {
        let mut errors = validate_labels(&self.match_labels, &path.child("matchLabels"));
        for (index, term) in self.match_expressions.iter().enumerate() {
            term.validate(&path.child("matchExpressions").index(index), &mut errors);
        }
        errors
    }
}

impl LabelSelectorRequirement {
    fn matches(&self, labels: &Map<SmolStr>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }

    fn validate(&self, path: &Path, errors: &mut Vec<FieldError>) {
        let values = path.child("values");
        match (self.operator.as_str(), self.values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => errors.push(FieldError::required(&values, "In and NotIn need values")),
            ("Exists" | "DoesNotExist", false) => {
                errors.push(FieldError::forbidden(&values, "Exists and DoesNotExist take no values"));
            }
            (other, _) => errors.push(FieldError::invalid(
                path.child("operator"),
                other,
                "not a valid selector operator: use In, NotIn, Exists or DoesNotExist",
            )),
        }
        if let Err(cause) = names::qualified_name(&self.key) {
            errors.push(FieldError::invalid(path.child("key"), &self.key, cause));
        }
        for (index, value) in self.values.iter().enumerate() {
            if let Err(cause) = names::label_value(value) {
                errors.push(FieldError::invalid(values.index(index), value, cause));
            }
        }
    }
}

/// Checks the keys and values of a set of labels.
pub fn validate_labels(labels: &Map<SmolStr>, path: &Path) -> Vec<FieldError> {
    let checks = labels
        .iter()
        .flat_map(|(key, value)| [(key, names::qualified_name(key)), (value, names::label_value(value))]);
    checks.filter_map(|(text, check)| Some(FieldError::invalid(path, text, check.err()?))).collect()
}
