//! What an API server would refuse in a new object: its name and labels, and the schemas of Kueue's kinds.

use std::collections::BTreeMap;

use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::{KueueVersion, v1alpha1, v1beta2};
use berth_sandbox::Validator;
use serde_json::Value;

const MAX_TOLD: usize = 8;

/// Each kind's schema is compiled when it is first needed.
#[derive(Default)]
pub(crate) struct Schemas {
    version: KueueVersion,
    definitions: Vec<Value>,
    by_kind: BTreeMap<String, Validator>,
}

impl Schemas {
    pub(crate) fn of(version: KueueVersion) -> Self {
        Self { version, ..Self::default() }
    }

    /// An object of Kueue's group must be in its stored version.
    pub(crate) fn check(&mut self, object: &Value) -> Result<(), String> {
        let is_own =
            [v1beta2::API_VERSION, v1alpha1::API_VERSION].iter().any(|it| object["apiVersion"] == *it);
        let faults = match object["kind"].as_str().filter(|_| is_own) {
            Some(kind) => self.validator(kind).faults(object),
            None => Validator::default().faults(object),
        };
        if faults.is_empty() { Ok(()) } else { Err(faults[..faults.len().min(MAX_TOLD)].join("; ")) }
    }

    fn validator(&mut self, kind: &str) -> &Validator {
        if self.definitions.is_empty() {
            self.definitions = berth_api::manifests::crds(DEFAULT_NAMESPACE, self.version);
        }
        self.by_kind.entry(kind.to_owned()).or_insert_with(|| {
            let definition = self.definitions.iter().find(|it| it["spec"]["names"]["kind"] == kind);
            let mut versions =
                definition.and_then(|it| it["spec"]["versions"].as_array()).into_iter().flatten();
            let stored = versions.find(|it| it["storage"] == true);
            stored.map(|it| Validator::new(&it["schema"]["openAPIV3Schema"])).unwrap_or_default()
        })
    }
}
