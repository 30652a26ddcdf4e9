//! Which Workloads are variants of which, and on which of them a parent runs.

use berth_api::keys::{CONCURRENT_ADMISSION_PARENT_LABEL, WORKLOAD_ALLOWED_FLAVORS};
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::{WorkloadSpec, WorkloadStatus};
use berth_engine::WorkloadId;
use serde_json::json;

use super::workload::WorkloadEntry;
use super::workloads::Workloads;
use crate::base::Source;
use crate::base::conditions::{ADMITTED, Conditions, FINISHED};

/// The message of a parent's Admitted condition has the variant's name between these. It is the only record of that.
pub(crate) const ADMITTED_AS: [&str; 2] = ["The variant ", " is admitted"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum VariantLink {
    /// `variant_template` is the JSON that its variants are made from, until it has finished.
    Parent {
        variant_template: Box<str>,
    },
    Variant {
        parent: Key,
    },
}

impl VariantLink {
    /// It is read whatever the gate, so that the variants are removed when that is switched off.
    pub(super) fn read(
        key: &Key,
        metadata: &ObjectMeta,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
    ) -> Option<Self> {
        let ObjectMeta { labels, annotations, .. } = metadata;
        let controller = metadata.controller().filter(|_| annotations.contains_key(WORKLOAD_ALLOWED_FLAVORS));
        if let Some(owner) = controller.filter(|it| Source::Workload.resource().is(&it.api_version, &it.kind))
        {
            return Some(Self::Variant { parent: key.sibling(&owner.name) });
        }
        labels.get(CONCURRENT_ADMISSION_PARENT_LABEL).filter(|value| *value == "true")?;
        let variant_template = (!status.holds(FINISHED)).then(|| {
            json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}).to_string()
        });
        Some(Self::Parent { variant_template: variant_template.unwrap_or_default().into() })
    }
}

impl WorkloadEntry {
    pub(crate) fn is_parent(&self) -> bool {
        matches!(self.details().variant_link, Some(VariantLink::Parent { .. }))
    }

    pub(crate) fn is_variant(&self) -> bool {
        self.parent_key().is_some()
    }

    pub(crate) fn parent_key(&self) -> Option<&Key> {
        if let Some(VariantLink::Variant { parent }) = &self.details().variant_link {
            Some(parent)
        } else {
            None
        }
    }

    /// Returns whether the quota that it holds was taken over from that variant.
    pub(crate) fn runs_on(&self, variant: &Self) -> bool {
        let admitted = self.reservation().and_then(|_| self.status.affirmed(ADMITTED));
        admitted.and_then(|it| it.message.strip_prefix(ADMITTED_AS[0])?.strip_suffix(ADMITTED_AS[1]))
            == Some(variant.key.name())
    }
}

impl Workloads {
    pub(crate) fn parent_of(&self, variant: &WorkloadEntry) -> Option<(WorkloadId, &WorkloadEntry)> {
        self.find(variant.parent_key()?)
            .filter(|(_, parent)| variant.controller_uid.as_ref() == Some(&parent.uid))
    }

    pub(crate) fn variants_of<'a>(
        &'a self,
        parent: &'a WorkloadEntry,
    ) -> impl Iterator<Item = (WorkloadId, &'a WorkloadEntry)> {
        let controlled = parent.is_parent().then(|| self.controlled_by(&parent.uid));
        controlled.into_iter().flatten().filter(|(_, it)| it.parent_key() == Some(&parent.key))
    }

    pub(crate) fn variant_in_use<'a>(&'a self, parent: &'a WorkloadEntry) -> Option<&'a WorkloadEntry> {
        self.variants_of(parent).map(|(_, variant)| variant).find(|variant| parent.runs_on(variant))
    }

    /// Returns a variant's parent, whose needs and age are its own, or else the Workload itself.
    pub(crate) fn parent_or_self<'a>(&'a self, workload: &'a WorkloadEntry) -> &'a WorkloadEntry {
        self.parent_of(workload).map_or(workload, |(_, parent)| parent)
    }
}
