//! What only some Workloads have, kept apart so that the others do not pay for it.

use berth_api::config::{Settings, SourceKind};
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::v1beta2::{CheckState, WorkloadSpec, WorkloadStatus};
use berth_api::{Map, SmolStr, keys};

use super::WorkloadEntry;

#[derive(Debug, PartialEq)]
pub(crate) struct Details {
    /// All its owners, unless the only one is its job.
    pub(crate) owners: Vec<OwnerReference>,
    /// The values of the custom metric labels.
    pub(crate) metric_labels: Vec<SmolStr>,
    /// The JSON of each pod set's template, only while it holds quota and has a Pending check.
    pub(crate) templates: Vec<Box<str>>,
    /// From its annotations; likewise.
    pub(crate) provisioning_parameters: Map<SmolStr>,
}

static NONE: Details = Details {
    owners: Vec::new(),
    metric_labels: Vec::new(),
    templates: Vec::new(),
    provisioning_parameters: Map::new(),
};

impl Details {
    pub(super) fn read(
        metadata: &ObjectMeta,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
        has_job: bool,
        settings: &Settings,
    ) -> Option<Box<Self>> {
        let owners = &metadata.owner_references;
        let awaits_check = status.admission.is_some()
            && status.admission_checks.iter().any(|check| check.state == CheckState::Pending);
        let templates =
            spec.pod_sets.iter().take_while(|_| awaits_check).map(|it| it.template.to_string().into());
        let parameters =
            metadata.annotations.iter().take_while(|_| awaits_check).filter_map(|(key, value)| {
                Some((key.strip_prefix(keys::PROVISIONING_PREFIX)?.into(), value.clone()))
            });
        let details = Self {
            owners: if has_job && owners.len() == 1 { Vec::new() } else { owners.clone() },
            metric_labels: settings
                .custom_labels(SourceKind::Workload)
                .map(|it| it.value(metadata))
                .collect(),
            templates: templates.collect(),
            provisioning_parameters: parameters.collect(),
        };
        (details != NONE).then(|| Box::new(details))
    }
}

impl WorkloadEntry {
    pub(crate) fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NONE)
    }
}
