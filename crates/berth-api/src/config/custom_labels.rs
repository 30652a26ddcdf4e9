//! Metric labels whose values come from objects.

use super::{CustomLabel, Settings, SourceKind};
use crate::SmolStr;
use crate::gates::Gate;
use crate::meta::ObjectMeta;

const UNTRACKED: SmolStr = SmolStr::new_static("kueue.x-k8s.io/_UNTRACKED_VALUE_");

impl Settings {
    /// Returns the custom labels that are read from one kind of object. There are none while their gate is off.
    pub fn custom_labels(&self, kind: SourceKind) -> impl Iterator<Item = &CustomLabel> {
        let enabled = self.gates.enabled(Gate::CustomMetricLabels);
        self.metrics.custom_labels.iter().filter(move |label| enabled && label.source_kind == kind)
    }
}

impl CustomLabel {
    /// Returns the label that the value is read from, unless it is read from an annotation.
    pub fn label_key(&self) -> Option<&SmolStr> {
        self.source_annotation_key.is_none().then(|| self.source_label_key.as_ref().unwrap_or(&self.name))
    }

    pub fn value(&self, metadata: &ObjectMeta) -> SmolStr {
        let found = match &self.source_annotation_key {
            Some(key) => metadata.annotations.get(key),
            None => self.label_key().and_then(|key| metadata.labels.get(key)),
        };
        let value = found.cloned().unwrap_or_default();
        if self.tracked_values.is_empty() || self.tracked_values.contains(&value) { value } else { UNTRACKED }
    }
}
