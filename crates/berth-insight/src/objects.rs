//! The objects of a cluster or of a user's files, as the API server would store them.

use std::collections::BTreeMap;

use berth_api::config::{self, Settings};
use berth_api::convert::convert;
use berth_api::frameworks::Framework;
use berth_api::gates::Gates;
use berth_api::manifests::CONFIG_FILE;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1alpha1::{self, AlphaKind};
use berth_api::v1beta2::API_VERSION;
use berth_api::{GROUP, Kind, KueueVersion, SmolStr, documents};
use serde_json::{Value, json};

/// The message names the file, the document and the field.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct InputError {
    origin: String,
    cause: String,
}

impl InputError {
    pub(crate) fn new(origin: &str, cause: impl ToString) -> Self {
        Self { origin: origin.to_owned(), cause: cause.to_string() }
    }
}

#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) origin: String,
    pub(crate) api_version: SmolStr,
    /// It has not been through an API server, so it still lacks defaults and validation.
    pub(crate) is_new: bool,
    pub(crate) from_file: bool,
    pub(crate) metadata: ObjectMeta,
    pub(crate) value: Value,
}

impl Object {
    /// Applying a manifest leaves an object its age and its status. Returns a warning about the settings that it drops.
    fn inherit(&mut self, mut stored: Self) -> Option<String> {
        self.metadata.creation_timestamp =
            self.metadata.creation_timestamp.or(stored.metadata.creation_timestamp);
        if let Some(status) = stored.value.get_mut("status").filter(|_| self.value["status"].is_null()) {
            self.value["status"] = status.take();
        }
        let is_dropped =
            |key: &&SmolStr| key.starts_with("berth/") && !self.metadata.annotations.contains_key(*key);
        let dropped: Vec<_> =
            stored.metadata.annotations.keys().filter(is_dropped).map(SmolStr::as_str).collect();
        (!dropped.is_empty()).then(|| {
            format!(
                "{} is taken without {}, which kubectl apply would keep if it did not set it",
                self.origin,
                dropped.join(" and ")
            )
        })
    }
}

/// The order in which objects are added changes nothing, except that a later copy replaces an earlier one.
#[derive(Default)]
pub struct Objects {
    /// The map is keyed by kind, group and key. The key is as given, since it is not known here which kinds are
    /// namespaced.
    pub(crate) objects: BTreeMap<(SmolStr, SmolStr, Key), Object>,
    pub(crate) settings: Option<Settings>,
    pub(crate) warnings: Vec<String>,
    /// The document that `settings` were read from.
    pub(crate) configuration: Value,
    /// The namespace of the ConfigMap that held it.
    configuration_namespace: Option<String>,
    /// The user's choice goes before that of a snapshot or a cluster.
    given_version: Option<KueueVersion>,
    found_version: Option<KueueVersion>,
    /// A snapshot's Configuration gives way to any other.
    pub(crate) settings_are_fallback: bool,
    pub(crate) taken_at: Option<jiff::Timestamp>,
    generated_names: usize,
    /// Where the manager was found. It holds without any Configuration too.
    pub(crate) manager_namespace: Option<SmolStr>,
}

impl Objects {
    pub fn new(given_version: Option<KueueVersion>) -> Self {
        Self { given_version, ..Self::default() }
    }

    pub fn version(&self) -> KueueVersion {
        self.given_version.or(self.found_version).unwrap_or(KueueVersion::LATEST)
    }

    /// Takes the version of the snapshot or cluster that the objects come from, and reads their Configuration by it.
    pub fn set_found_version(&mut self, version: KueueVersion) -> Result<(), config::ConfigError> {
        self.found_version = Some(version);
        self.resolve_settings()
    }

    /// Takes the manager's `--feature-gates` into its Configuration, so that a snapshot keeps them too.
    pub fn set_gates_flag(&mut self, flag: &str) -> Result<(), config::ConfigError> {
        let gates = Gates::from_flag(self.version(), flag).map_err(config::ConfigError::Gates)?;
        if let Some(fields) = self.configuration.as_object_mut() {
            fields.insert(
                "featureGates".into(),
                gates.changed().map(|(gate, is_on)| (gate.as_str(), is_on)).collect(),
            );
        }
        self.resolve_settings()
    }

    fn resolve_settings(&mut self) -> Result<(), config::ConfigError> {
        if !self.configuration.is_null() {
            let namespace = self.configuration_namespace.as_deref();
            self.settings =
                Some(Settings::from_value(self.version(), self.configuration.clone(), None, namespace)?);
        }
        Ok(())
    }

    /// Reads YAML or JSON: one or many documents, Lists too.
    pub fn add_file(&mut self, name: &str, content: &[u8]) -> Result<(), InputError> {
        let documents = documents::read(content).map_err(|error| InputError::new(name, error))?;
        self.warnings.extend(documents.is_empty().then(|| format!("{name} holds no object")));
        // A snapshot cannot fix what its cluster holds, so an error in one is only a warning.
        let from_file = !documents.first().is_some_and(|(_, first)| crate::snapshot::is_header(first));
        documents
            .into_iter()
            .try_for_each(|(number, value)| self.add(format!("{name}: document {number}"), value, from_file))
    }

    /// Takes an object that was read from a cluster. One that makes no sense is left out, with a warning.
    pub fn add_stored(&mut self, value: Value) {
        if let Err(error) = self.add("the cluster".to_owned(), value, false) {
            self.warnings.push(error.to_string());
        }
    }

    /// The objects of one kind. Their keys have a namespace even if the kind has none.
    pub(crate) fn of<'a>(
        &'a self,
        group: &'a str,
        kind: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a Object)> {
        let from_there = self.objects.range((kind.into(), group.into(), Key::default())..);
        from_there
            .take_while(move |(id, _)| id.0 == kind && id.1 == group)
            .map(|(id, object)| (&id.2, object))
    }

    /// Returns the objects of a kind by name, without any that cannot be read.
    pub(crate) fn decoded<T: serde::de::DeserializeOwned>(&self, kind: Kind) -> berth_api::Map<T> {
        self.of(GROUP, kind.as_str())
            .filter_map(|(key, it)| Some((key.name().into(), T::deserialize(&it.value).ok()?)))
            .collect()
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.settings.as_ref()
    }

    pub fn settings_or_default(&self) -> Settings {
        self.in_manager_namespace(self.settings.clone().unwrap_or_else(|| Settings::of(self.version())))
    }

    pub(crate) fn in_manager_namespace(&self, mut settings: Settings) -> Settings {
        settings.namespace = self.manager_namespace.clone().unwrap_or(settings.namespace);
        settings
    }

    pub fn set_manager_namespace(&mut self, namespace: &str) {
        self.manager_namespace = Some(namespace.into());
    }

    /// The document that the settings were read from, or null.
    pub fn configuration(&self) -> &Value {
        &self.configuration
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.settings.is_none()
    }

    /// Adds the objects of `base` that these do not replace.
    pub fn laid_over(mut self, base: &Self) -> Self {
        if let Some(version) = base.found_version.filter(|_| self.found_version.is_none()) {
            let outcome = self.set_found_version(version);
            self.warnings
                .extend(outcome.err().map(|error| format!("the Configuration, under {version}: {error}")));
        }
        for (id, object) in &base.objects {
            self.objects.entry(id.clone()).or_insert_with(|| object.clone());
        }
        self.settings = self.settings.or_else(|| base.settings.clone());
        self
    }

    /// Returns true if any object is a Workload or names a queue.
    pub fn has_jobs(&self) -> bool {
        let is_job = |it: &Object| it.metadata.labels.contains_key(berth_api::keys::QUEUE_LABEL);
        self.has_kind("Workload") || self.objects.values().any(is_job)
    }

    /// Takes in a change to these objects, as if its files had been added.
    pub fn apply(&mut self, change: Self) {
        for (id, mut object) in change.objects {
            if let Some(stored) = self.objects.remove(&id).filter(|_| object.is_new && id.1 == GROUP) {
                self.warnings.extend(object.inherit(stored));
            }
            self.objects.insert(id, object);
        }
        self.warnings.extend(change.warnings);
    }

    /// Returns no objects but the Configuration.
    pub fn settings_alone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            configuration: self.configuration.clone(),
            configuration_namespace: self.configuration_namespace.clone(),
            ..Self::new(self.given_version)
        }
    }

    /// Returns true if some queue or cohort has `berth/defragment`.
    pub fn defragments(&self) -> bool {
        let queues =
            [Kind::Cohort, Kind::ClusterQueue].into_iter().flat_map(|kind| self.of(GROUP, kind.as_str()));
        queues.map(|(_, it)| &it.metadata.annotations).any(|it| it.contains_key("berth/defragment"))
    }

    pub fn faulty_node_annotations(&self) -> impl Iterator<Item = (&str, berth_api::field::FieldError)> {
        self.of("", "Node").flat_map(|(key, node)| {
            let faults = berth_api::annotations::faults("Node", &node.metadata.annotations);
            faults.into_iter().map(|fault| (key.name(), fault))
        })
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.objects.keys().any(|(own, ..)| own == kind)
    }

    /// Without a Configuration, every kind is enabled, since a job that names a queue is meant to be queued.
    pub(crate) fn effective_settings(&self) -> Settings {
        self.in_manager_namespace(self.settings.clone().unwrap_or_else(|| {
            let mut settings = Settings::of(self.version());
            settings.integrations.frameworks = Framework::ALL.iter().map(|it| it.name.into()).collect();
            settings
        }))
    }

    pub(crate) fn add(&mut self, place: String, mut value: Value, from_file: bool) -> Result<(), InputError> {
        let required = |field: &str| match value[field].as_str().filter(|text| !text.is_empty()) {
            Some(text) => Ok(SmolStr::from(text)),
            None => Err(InputError::new(&place, format!("{field}: Required value"))),
        };
        let (api_version, kind) = (required("apiVersion")?, required("kind")?);
        let group = SmolStr::from(api_version.rsplit_once('/').map_or("", |(group, _)| group));
        if crate::snapshot::is_header(&value) {
            return self.take_header(&value).map_err(|cause| InputError::new(&place, cause));
        }
        if api_version == berth_jobs::DESCRIPTION_VERSION {
            berth_jobs::JobKind::describe(value.to_string().as_bytes())
                .map_err(|error| InputError::new(&place, error))?;
            return self.add(place, crate::kinds::as_config_map(&value), from_file);
        }
        if group == config::GROUP {
            return self.configure(
                &place,
                Settings::from_value(self.version(), value.clone(), None, None),
                value,
            );
        }
        if let Some(text) = value["data"][CONFIG_FILE]
            .as_str()
            .filter(|text| kind == "ConfigMap" && text.contains(config::GROUP))
        {
            let namespace = value["metadata"]["namespace"].as_str();
            let settings = Settings::load(self.version(), Some(text), None, namespace);
            self.configuration_namespace = namespace.map(str::to_owned);
            let document =
                documents::read_values(text.as_bytes()).ok().and_then(|all| all.into_iter().next());
            return self.configure(&place, settings, document.unwrap_or_default());
        }
        if value["metadata"].is_array() {
            return Err(InputError::new(&place, "metadata: must be an object, not a list"));
        }
        let metadata = documents::decode_at::<Option<ObjectMeta>>(&value["metadata"], &"metadata".into());
        let mut metadata = metadata.map_err(|error| InputError::new(&place, error))?.unwrap_or_default();
        if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
            self.generated_names += 1;
            metadata.name = format!("{}{:05}", metadata.generate_name, self.generated_names).into();
            value["metadata"]["name"] = json!(metadata.name);
        }
        let origin = format!("{place} ({kind} {:?})", metadata.name);
        if AlphaKind::parse(&kind).is_some() && group == GROUP {
            if api_version != v1alpha1::API_VERSION {
                return Err(InputError::new(
                    &origin,
                    format!("apiVersion: must be {}", v1alpha1::API_VERSION),
                ));
            }
        } else if group == GROUP {
            Kind::parse(&kind)
                .ok_or_else(|| InputError::new(&place, format!("kind: {GROUP} has no kind {kind:?}")))?;
            value = convert(value, API_VERSION).map_err(|error| InputError::new(&origin, error))?;
        }
        if let Some(fields) = value.get_mut("metadata").and_then(Value::as_object_mut) {
            fields.remove("managedFields");
        }
        let namespace = if metadata.namespace.is_empty() { "default" } else { &metadata.namespace };
        let id = (kind, group, Key::new(namespace, &metadata.name));
        let mut object =
            Object { origin, api_version, is_new: metadata.uid.is_empty(), from_file, metadata, value };
        match self.objects.remove(&id) {
            Some(earlier) if earlier.is_new => {
                self.warnings.push(format!("{} replaces {}", object.origin, earlier.origin))
            }
            Some(stored) if object.is_new && id.1 == GROUP => self.warnings.extend(object.inherit(stored)),
            _ => {}
        }
        self.objects.insert(id, object);
        Ok(())
    }

    fn configure(
        &mut self,
        place: &str,
        settings: Result<Settings, config::ConfigError>,
        document: Value,
    ) -> Result<(), InputError> {
        let settings = settings.map_err(|error| InputError::new(place, error))?;
        if self.settings.is_some() && !self.settings_are_fallback {
            return Err(InputError::new(place, "there is more than one Configuration"));
        }
        (self.settings, self.configuration, self.settings_are_fallback) = (Some(settings), document, false);
        Ok(())
    }
}
