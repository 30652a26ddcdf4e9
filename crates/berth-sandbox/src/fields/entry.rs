//! `metadata.managedFields`. Entries are kept beside an object, already parsed, and join it on the wire.

use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use smol_str::SmolStr;

use super::set::FieldSet;
use crate::json::Json;

#[derive(Clone)]
pub(crate) struct Entry {
    pub(super) manager: SmolStr,
    pub(super) applied: bool,
    pub(super) api_version: SmolStr,
    pub(super) subresource: SmolStr,
    pub(super) time: Option<Timestamp>,
    pub(super) fields: Arc<FieldSet>,
}

impl Entry {
    /// An applier is the same whichever version it uses; an updater is not.
    pub(super) fn is_same_manager(&self, other: &Entry) -> bool {
        (&self.manager, self.applied, &self.subresource)
            == (&other.manager, other.applied, &other.subresource)
            && (self.applied || self.api_version == other.api_version)
    }

    pub(super) fn describe(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if !self.applied {
            text += &format!(" using {}", self.api_version);
        }
        text
    }

    fn from_json(value: &Value) -> Option<Entry> {
        let known =
            matches!(value["operation"].text(), "Apply" | "Update") && value["fieldsType"] == "FieldsV1";
        Some(Entry {
            manager: value["manager"].text().into(),
            applied: value["operation"] == "Apply",
            api_version: value["apiVersion"].as_str().filter(|_| known)?.into(),
            subresource: value["subresource"].text().into(),
            time: value["time"].text().parse().ok(),
            fields: Arc::new(FieldSet { member: false, ..FieldSet::from_json(&value["fieldsV1"])? }),
        })
    }
}

/// Removes `managedFields` from a request's object. `None` means that the live ones stay in force.
pub(crate) fn take_entries(object: &mut Value) -> Option<Vec<Entry>> {
    let sent = object.unset(&["metadata", "managedFields"])?;
    match sent.as_array()?.as_slice() {
        [only] if only.entries().next().is_none() => Some(Vec::new()),
        entries => entries.iter().map(Entry::from_json).collect(),
    }
}

pub(crate) fn same_ownership(a: &[Entry], b: &[Entry]) -> bool {
    let same =
        |a: &Entry, b: &Entry| a.is_same_manager(b) && a.api_version == b.api_version && a.fields == b.fields;
    a.len() == b.len() && a.iter().all(|a| b.iter().any(|b| same(a, b)))
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("manager", &self.manager)?;
        map.serialize_entry("operation", if self.applied { "Apply" } else { "Update" })?;
        map.serialize_entry("apiVersion", &self.api_version)?;
        if let Some(time) = &self.time {
            map.serialize_entry("time", time)?;
        }
        map.serialize_entry("fieldsType", "FieldsV1")?;
        map.serialize_entry("fieldsV1", &self.fields)?;
        if !self.subresource.is_empty() {
            map.serialize_entry("subresource", &self.subresource)?;
        }
        map.end()
    }
}

/// Serializes an object with its managed fields in place.
#[derive(Clone, Copy)]
pub(crate) struct Managed<'a>(pub &'a Value, pub &'a [Entry]);

struct ManagedMetadata<'a>(&'a Value, &'a [Entry]);

impl Serialize for Managed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in self.0.entries() {
            if name == "metadata" && !self.1.is_empty() {
                map.serialize_entry(name, &ManagedMetadata(value, self.1))?;
            } else {
                map.serialize_entry(name, value)?;
            }
        }
        map.end()
    }
}

impl Serialize for ManagedMetadata<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in self.0.entries() {
            map.serialize_entry(name, value)?;
        }
        map.serialize_entry("managedFields", self.1)?;
        map.end()
    }
}
