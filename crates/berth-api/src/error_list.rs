//! Collects the faults of one object.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::field::{FieldError, Path};

pub(crate) const NEGATIVE: &str = "must be greater than or equal to 0";

#[derive(Default)]
pub(crate) struct ErrorList(pub(crate) Vec<FieldError>);

impl ErrorList {
    pub(crate) fn push(&mut self, error: FieldError) {
        self.0.push(error);
    }

    pub(crate) fn extend(&mut self, errors: impl IntoIterator<Item = FieldError>) {
        self.0.extend(errors);
    }

    pub(crate) fn invalid(&mut self, path: impl Into<Path>, value: impl Serialize, cause: impl Into<String>) {
        self.push(FieldError::invalid(path, value, cause));
    }

    /// Applies one of the checks in [`names`](crate::names).
    pub(crate) fn name(&mut self, path: impl Into<Path>, text: &str, check: fn(&str) -> Result<(), String>) {
        if let Err(cause) = check(text) {
            self.invalid(path, text, cause);
        }
    }

    pub(crate) fn non_empty(&mut self, path: impl Into<Path>, is_empty: bool) {
        if is_empty {
            self.push(FieldError::required(path, "must be specified"));
        }
    }

    pub(crate) fn at_most(&mut self, path: impl Into<Path>, count: usize, max_count: usize) {
        if count > max_count {
            self.push(FieldError::too_many(path, count, max_count));
        }
    }

    /// Refuses each value that an earlier one equals. `path` gives the place of the nth.
    pub(crate) fn distinct<T: Ord + Serialize + Copy>(
        &mut self,
        values: impl IntoIterator<Item = T>,
        path: impl Fn(usize) -> Path,
    ) {
        let mut seen = BTreeSet::new();
        let repeats = values.into_iter().enumerate().filter(|(_, value)| !seen.insert(*value));
        self.extend(repeats.map(|(index, value)| FieldError::duplicate(path(index), value)));
    }
}
