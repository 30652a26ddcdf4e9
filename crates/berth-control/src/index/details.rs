//! What only some Workloads have, kept apart so that the others do not pay for it.

use berth_api::SmolStr;
use berth_api::config::{Settings, SourceKind};
use berth_api::meta::{ObjectMeta, OwnerReference};

use super::WorkloadEntry;

#[derive(Debug, PartialEq)]
pub(crate) struct Details {
    /// All its owners, unless the only one is its job.
    pub(crate) owners: Vec<OwnerReference>,
    /// The values of the custom metric labels.
    pub(crate) metric_labels: Vec<SmolStr>,
}

static NONE: Details = Details { owners: Vec::new(), metric_labels: Vec::new() };

impl Details {
    pub(super) fn read(metadata: &ObjectMeta, has_job: bool, settings: &Settings) -> Option<Box<Self>> {
        let owners = &metadata.owner_references;
        let details = Self {
            owners: if has_job && owners.len() == 1 { Vec::new() } else { owners.clone() },
            metric_labels: settings
                .custom_labels(SourceKind::Workload)
                .map(|it| it.value(metadata))
                .collect(),
        };
        (details != NONE).then(|| Box::new(details))
    }
}

impl WorkloadEntry {
    pub(crate) fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NONE)
    }
}
