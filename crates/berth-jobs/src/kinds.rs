//! The kinds that a manager queues.

use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::frameworks::Framework;
use berth_api::resource::Resource;

use crate::built_in::built_kind;
use crate::kind::JobKind;

/// The built-in kinds that the settings enable, and those that an administrator has described.
#[derive(Clone, Debug)]
pub struct Kinds {
    settings: Arc<Settings>,
    built_in: Vec<Arc<JobKind>>,
    described: Vec<Arc<JobKind>>,
}

impl Kinds {
    pub fn new(settings: Arc<Settings>) -> Self {
        let enabled = Framework::ALL.iter().filter(|it| settings.integrations.enables(it.name));
        Self {
            built_in: enabled.filter_map(|it| built_kind(it.name)).collect(),
            described: Vec::new(),
            settings,
        }
    }

    #[must_use]
    pub fn with_described(&self, described: Vec<Arc<JobKind>>) -> Self {
        Self { described, ..self.clone() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<JobKind>> {
        self.built_in.iter().chain(&self.described)
    }

    /// Returns true if the spec of such an object can make Berth ignore it.
    pub fn may_ignore(&self, resource: &Resource) -> bool {
        self.find(&resource.api_version, &resource.kind).is_some_and(|kind| kind.rules.ignore.is_some())
    }

    /// Finds a kind by group and name. The version does not matter.
    pub fn find(&self, api_version: &str, kind: &str) -> Option<&Arc<JobKind>> {
        self.all().find(|it| it.resource.is(api_version, kind))
    }
}
