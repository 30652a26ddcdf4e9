//! The resources being served.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::kinds::Behavior;
use crate::schema::Schema;
use crate::schema::decode::{Decoded, decode};
use crate::webhook::WebhookTarget;

/// By [`Resource::name`].
pub(crate) type Catalog = BTreeMap<Arc<str>, Arc<Resource>>;

/// One collection of objects, in all its versions.
pub(crate) struct Resource {
    /// `pods`, `jobs.batch`.
    pub name: Arc<str>,
    pub plural: String,
    pub singular: String,
    pub kind: String,
    pub namespaced: bool,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub versions: Arc<[Version]>,
    pub storage: usize,
    pub conversion: Conversion,
    pub behavior: &'static Behavior,
}

pub(crate) struct Version {
    pub api_version: String,
    pub served: bool,
    pub has_status: bool,
    pub schema: Arc<Schema>,
    /// Field selector labels, each with the path it reads in the stored object.
    pub selectable: Vec<(String, String)>,
    /// The CRD's entry for this version; null for a built-in kind.
    pub definition: Value,
}

pub(crate) enum Conversion {
    /// Only `apiVersion` changes.
    None,
    Event,
    Webhook(WebhookTarget),
}

/// A resource in one version.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub resource: Arc<Resource>,
    index: usize,
}

pub(crate) fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

pub(crate) fn endpoints(catalog: &Catalog) -> impl Iterator<Item = Endpoint> {
    catalog.values().flat_map(Endpoint::all_of).filter(|endpoint| endpoint.version().served)
}

pub(crate) fn find(catalog: &Catalog, api_version: &str, plural: &str) -> Option<Endpoint> {
    let named = catalog.values().filter(|resource| resource.plural == plural);
    named
        .flat_map(Endpoint::all_of)
        .find(|endpoint| endpoint.api_version() == api_version && endpoint.version().served)
}

impl Endpoint {
    pub(crate) fn all_of(resource: &Arc<Resource>) -> impl Iterator<Item = Endpoint> {
        (0..resource.versions.len()).map(|index| Endpoint { resource: resource.clone(), index })
    }

    pub(crate) fn version(&self) -> &Version {
        &self.resource.versions[self.index]
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.version().api_version
    }

    pub(crate) fn group(&self) -> &str {
        split_api_version(self.api_version()).0
    }

    pub(crate) fn version_name(&self) -> &str {
        split_api_version(self.api_version()).1
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.version().schema
    }

    pub(crate) fn is_custom(&self) -> bool {
        !self.version().definition.is_null()
    }

    pub(crate) fn in_version(&self, api_version: &str) -> Option<Endpoint> {
        Self::all_of(&self.resource).find(|endpoint| endpoint.api_version() == api_version)
    }

    pub(crate) fn storage(&self) -> Endpoint {
        Endpoint { resource: self.resource.clone(), index: self.resource.storage }
    }

    pub(crate) fn group_version_kind(&self) -> Value {
        json!({"group": self.group(), "version": self.version_name(), "kind": self.resource.kind})
    }

    /// Prunes and defaults an object of this version.
    pub(crate) fn decode(&self, object: &mut Value) -> Decoded {
        let decoded = decode(self.schema(), object);
        (self.resource.behavior.defaults)(object);
        decoded
    }

    /// What a new object is compared with, to find the fields that its creator set.
    pub(crate) fn blank(&self) -> Value {
        let mut blank = json!({"apiVersion": self.api_version(), "kind": self.resource.kind});
        if !self.is_custom() {
            decode(self.schema(), &mut blank);
        }
        blank
    }
}
