//! Create and update, in the real server's order: decode, field manager, mutating admission, the kind's own
//! rules, validation, validating admission, storage.

use std::sync::Arc;

use http::Response;
use serde_json::Value;

use super::body::check_size;
use super::patch::Patch;
use super::{Body, Call};
use crate::admission::{Admission, Operation};
use crate::catalog::Resource;
use crate::deletion::is_released;
use crate::error::{Error, Fault, Problems, Result};
use crate::fields::entry::{Entry, same_ownership, take_entries};
use crate::fields::manager::FieldManager;
use crate::json::{Json, equal_except};
use crate::kinds::pod;
use crate::kinds::{DEFINITIONS, definition};
use crate::names::check_metadata;
use crate::schema::decode::decode_applied;
use crate::schema::validate::validate;
use crate::store::{self, Stored};

const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";
/// A mutating webhook that itself writes the object would otherwise make a patch start over for ever.
const MAX_ATTEMPTS: usize = 1000;

/// An object on its way to the store, in the version of the request.
#[derive(Clone)]
pub(super) struct Draft {
    pub object: Value,
    /// `None` until the field manager has run, unless the client sent its own.
    pub entries: Option<Vec<Entry>>,
}

pub(super) enum Edit {
    Replace(Draft),
    Patch(Patch),
}

impl Call {
    pub(super) async fn post(&self, body: &[u8]) -> Result<Response<Body>> {
        self.check_options("CreateOptions", Problems::default())?;
        let mut draft = self.draft_from(body)?;
        forget_system_fields(&mut draft.object);
        let draft = self.track(None, draft).await?;
        self.reply_with(201, &self.create(draft).await?).await
    }

    pub(super) async fn put(&self, body: &[u8]) -> Result<Response<Body>> {
        self.check_options("UpdateOptions", Problems::default())?;
        self.edit(&Edit::Replace(self.draft_from(body)?)).await
    }

    pub(super) fn check_options(&self, kind: &str, mut problems: Problems) -> Result<()> {
        if self.dry_run {
            problems.one_of("dryRun", &self.parameter("dryRun").into(), &["All"]);
        }
        problems.one_of(
            "fieldValidation",
            &self.parameter("fieldValidation").into(),
            &["", "Ignore", "Strict", "Warn"],
        );
        if self.parameter("fieldManager").len() > 128 {
            problems.add(Fault::TooLong, "fieldManager", "may not be more than 128 bytes");
        }
        problems.check("meta.k8s.io", kind, "")
    }

    fn draft_from(&self, body: &[u8]) -> Result<Draft> {
        let mut object = self.parse(body, self.endpoint.schema())?;
        self.check_type(&mut object)?;
        let entries = take_entries(&mut object);
        if let Some(why) = self.objection(self.endpoint.decode(&mut object)) {
            let (kind, version) = (&self.endpoint.resource.kind, self.endpoint.version_name());
            return Err(Error::bad_request(format_args!(
                "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
            )));
        }
        self.check_identity(&mut object)?;
        drop_repeated_owners(&mut object);
        Ok(Draft { object, entries })
    }

    pub(super) fn manager(&self) -> FieldManager<'_> {
        FieldManager {
            sandbox: &self.sandbox,
            endpoint: &self.endpoint,
            manager: self.field_manager(),
            subresource: self.subresource(),
        }
    }

    /// Records a write other than an apply with the field manager.
    pub(super) async fn track(&self, live: Option<&Arc<Stored>>, draft: Draft) -> Result<Draft> {
        let sent = draft.entries.filter(|_| !self.status);
        let entries = sent.or_else(|| live.map(|live| live.entries.clone())).unwrap_or_default();
        let entries = self.manager().update(live.map(|live| &*live.value), &draft.object, entries).await?;
        Ok(Draft { object: draft.object, entries: Some(entries) })
    }

    /// Starts over whenever another write lands first.
    pub(super) async fn edit(&self, edit: &Edit) -> Result<Response<Body>> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(stored) = self.stored() else {
                match self.create(self.first_draft(edit).await?).await {
                    Err(error) if error.reason == "AlreadyExists" => continue,
                    created => return self.reply_with(201, &created?).await,
                }
            };
            let live = self.sandbox.present(&stored, &self.endpoint).await?;
            let draft = match edit {
                Edit::Replace(draft) => {
                    self.check_precondition("UID", draft.object.meta("uid"), live.value.uid())?;
                    self.track(Some(&live), draft.clone()).await?
                }
                Edit::Patch(patch) => self.patched(Some(&live), patch).await?,
            };
            if let Some(updated) = self.update(&stored, &live, draft).await? {
                return self.reply_with(200, &updated).await;
            }
        }
        Err(Error::conflict(&self.endpoint, &self.name, MODIFIED))
    }

    pub(super) fn check_precondition(&self, what: &str, wanted: &Value, actual: &str) -> Result<()> {
        let Some(wanted) = wanted.as_str().filter(|wanted| *wanted != actual) else { return Ok(()) };
        let why = format_args!(
            "Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}"
        );
        Err(Error::conflict(&self.endpoint, &self.name, why))
    }

    /// What an edit makes of an object that does not exist.
    async fn first_draft(&self, edit: &Edit) -> Result<Draft> {
        let draft = match edit {
            _ if self.status => return Err(self.not_found()),
            Edit::Replace(draft) if self.endpoint.resource.behavior.update_creates => {
                self.check_precondition("UID", draft.object.meta("uid"), "")?;
                self.track(None, draft.clone()).await?
            }
            Edit::Patch(patch @ Patch::Apply(_)) => self.patched(None, patch).await?,
            _ => return Err(self.not_found()),
        };
        if let Some(uid) = draft.object.meta("uid").as_str() {
            let why = format_args!(
                "uid mismatch: the provided object specified UID {uid}, and no existing object was found"
            );
            return Err(Error::conflict(&self.endpoint, &self.name, why));
        }
        Ok(draft)
    }

    async fn create(&self, Draft { mut object, entries }: Draft) -> Result<Arc<Stored>> {
        let (endpoint, entries) = (&self.endpoint, entries.unwrap_or_default());
        let behavior = endpoint.resource.behavior;
        self.check_surroundings(&self.sandbox.state(), object.name())?;
        let admitted = (behavior.admit)(&self.sandbox.state(), &mut object);
        admitted.map_err(|why| Error::forbidden(endpoint, object.name(), why))?;
        let admission = Admission { call: self, operation: Operation::Create, old: None };
        admission.mutate(&mut object, &entries).await?;

        self.check_identity(&mut object)?;
        forget_system_fields(&mut object);
        drop_repeated_owners(&mut object);
        self.sandbox.state().stamp(&mut object);
        object.set(&["metadata", "generation"], behavior.has_generation.then_some(1));
        // A kubelet registers its Node complete with status.
        if endpoint.version().has_status && &*endpoint.resource.name != "nodes" {
            object.set(&["status"], endpoint.blank()["status"].clone());
        }
        (behavior.prepare)(&mut object);
        (behavior.defaults)(&mut object);
        let defined = self.validate(&mut object, None)?;
        admission.validate(&object, &entries).await?;
        // Only a POST that reaches storage minds a resourceVersion.
        if self.name.is_empty() && !self.dry_run && !object.meta("resourceVersion").is_null() {
            return Err(Error::unclassified("resourceVersion should not be set on objects to be created"));
        }
        if object["status"].is_null()
            && endpoint.schema().child("status").is_some_and(|status| status.default.is_some())
        {
            decode_applied(endpoint.schema(), &mut object);
        }

        let object = self.sandbox.convert(object, &endpoint.storage()).await?;
        let mut state = self.sandbox.state();
        self.check_surroundings(&state, object.name())?;
        if state.get(&endpoint.resource.name, &store::key(&self.namespace, object.name())).is_some() {
            return Err(Error::already_exists(endpoint, object.name()));
        }
        self.store(&mut state, object, entries, defined)
    }

    /// A new object needs its namespace and its CRD to be there, and to be staying.
    fn check_surroundings(&self, state: &store::State, name: &str) -> Result<()> {
        let resource = &self.endpoint.resource;
        if self.endpoint.is_custom()
            && state
                .get(DEFINITIONS, &store::key("", &resource.name))
                .is_none_or(|crd| crd.value.is_deleting())
        {
            return Err(Error::forbidden(
                &self.endpoint,
                name,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        match state.get("namespaces", &store::key("", &self.namespace)) {
            None if resource.namespaced => {
                let namespaces = crate::catalog::find(&state.catalog, "v1", "namespaces");
                Err(Error::not_found(namespaces.as_ref().unwrap_or(&self.endpoint), &self.namespace))
            }
            Some(namespace) if namespace.value.is_deleting() => {
                let why = format!(
                    "unable to create new content in namespace {} because it is being terminated",
                    self.namespace
                );
                let mut error = Error::forbidden(&self.endpoint, name, why);
                let cause =
                    serde_json::json!({"reason": "NamespaceTerminating", "field": "metadata.namespace"});
                error.details.append(&["causes"], cause);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// `None` if `stored` is no longer the newest.
    async fn update(
        &self,
        stored: &Arc<Stored>,
        live: &Arc<Stored>,
        Draft { mut object, entries }: Draft,
    ) -> Result<Option<Arc<Stored>>> {
        let entries = entries.unwrap_or_default();
        let admission = Admission { call: self, operation: Operation::Update, old: Some(live) };
        admission.mutate(&mut object, &entries).await?;
        self.check_identity(&mut object)?;
        drop_repeated_owners(&mut object);
        self.check_version(&object, &live.value)?;
        self.keep_protected_fields(&mut object, &live.value);
        let defined = self.validate(&mut object, Some(&live.value))?;
        admission.validate(&object, &entries).await?;

        let object = self.sandbox.convert(object, &self.endpoint.storage()).await?;
        let resource = &self.endpoint.resource.name;
        let mut state = self.sandbox.state();
        if !state.is_current(resource, stored) {
            return Ok(None);
        }
        if object == *stored.value && same_ownership(&entries, &stored.entries) {
            return Ok(Some(stored.clone()));
        }
        if is_released(resource, &object) && !self.dry_run {
            state.commit(resource, stored.key(), None);
            state.collect();
            return Ok(Some(Stored::new(object, entries)));
        }
        self.store(&mut state, object, entries, defined).map(Some)
    }

    fn check_version(&self, object: &Value, live: &Value) -> Result<()> {
        let resource = &self.endpoint.resource;
        match object.meta("resourceVersion").text() {
            "" | "0" if resource.behavior.update_needs_version => {
                let mut problems = Problems::default();
                problems.invalid("metadata.resourceVersion", &0.into(), "must be specified for an update");
                problems.check(self.endpoint.group(), &resource.plural, &self.name)
            }
            "" | "0" => Ok(()),
            sent if live.meta("resourceVersion") == sent => Ok(()),
            _ => Err(Error::conflict(&self.endpoint, &self.name, MODIFIED)),
        }
    }

    /// Restores what this endpoint may not change, and counts the generation.
    fn keep_protected_fields(&self, object: &mut Value, live: &Value) {
        let behavior = self.endpoint.resource.behavior;
        if self.status && self.endpoint.is_custom() {
            let status = object.unset(&["status"]);
            *object = live
                .entries()
                .filter(|(name, _)| *name != "status")
                .map(|(name, value)| (name, value.clone()))
                .collect();
            status.into_iter().for_each(|status| *object.slot(&["status"]) = status);
            return;
        }
        if self.resize {
            *object = pod::resized(live, object);
        } else if self.status {
            behavior.kept_by_status.iter().for_each(|path| object.copy_from(live, path));
        } else if self.endpoint.version().has_status {
            object.copy_from(live, &["status"]);
        }
        if &*self.endpoint.resource.name == "namespaces" {
            object.copy_from(live, &["spec"]);
        }
        for field in ["resourceVersion", "generation", "creationTimestamp"] {
            object.copy_from(live, &["metadata", field]);
        }
        if live.is_deleting() {
            object.copy_from(live, &["metadata", "deletionTimestamp"]);
        }
        for field in ["uid", "deletionGracePeriodSeconds"] {
            object.set_default(&["metadata", field], live.meta(field).clone());
        }
        let uncounted: &[&str] =
            if self.endpoint.version().has_status { &["metadata", "status"] } else { &["metadata"] };
        if behavior.has_generation && !equal_except(object, live, uncounted) {
            object.set(&["metadata", "generation"], live.meta("generation").int() + 1);
        }
    }

    /// For a CRD, also yields the resource that it defines.
    fn validate(&self, object: &mut Value, old: Option<&Value>) -> Result<Option<Arc<Resource>>> {
        let resource = &self.endpoint.resource;
        let mut problems = Problems::default();
        check_metadata(object, old, resource.behavior.name, &mut problems);
        match old {
            _ if self.endpoint.is_custom() => validate(self.endpoint.schema(), object, old, &mut problems),
            Some(old) if self.resize => pod::validate_resize(object, old, &mut problems),
            Some(old) if self.status => (resource.behavior.validate_status)(object, old, &mut problems),
            _ => (resource.behavior.validate)(object, old, &mut problems),
        }
        let defined = (&*resource.name == DEFINITIONS).then(|| {
            let catalog = self.sandbox.state().catalog.clone();
            definition::establish(object, &catalog, &mut problems)
        });
        problems.check(self.endpoint.group(), &resource.kind, object.name())?;
        Ok(defined)
    }

    fn store(
        &self,
        state: &mut store::State,
        object: Value,
        entries: Vec<Entry>,
        defined: Option<Arc<Resource>>,
    ) -> Result<Arc<Stored>> {
        if self.dry_run {
            return Ok(Stored::new(object, entries));
        }
        let stored = Stored::at_revision(object, entries, state.revision + 1);
        check_size(stored.json().len())?;
        defined.into_iter().for_each(|resource| state.install(resource));
        state.commit(&self.endpoint.resource.name, stored.key(), Some(stored.clone()));
        state.collect();
        Ok(stored)
    }
}

fn drop_repeated_owners(object: &mut Value) {
    if let Some(Value::Array(owners)) = object.at_mut(&["metadata", "ownerReferences"])
        && owners.len() > 1
    {
        let mut seen = std::collections::BTreeSet::new();
        owners.retain(|owner| seen.insert(owner.to_string()));
    }
}

fn forget_system_fields(object: &mut Value) {
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object.unset(&["metadata", field]);
    }
}
