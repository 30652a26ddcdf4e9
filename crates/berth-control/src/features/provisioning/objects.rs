//! Configs, requests and templates in the store, and whose turn a change to them makes it.

use std::collections::BTreeMap;

use berth_api::field::FieldError;
use berth_api::meta::{Condition, ObjectMeta, OwnerReference};
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{ProvisioningRequestConfig, ProvisioningRequestConfigSpec};
use berth_api::{Map, SmolStr, Time, keys};
use serde::Deserialize;

use super::REQUIREMENTS_ANNOTATION;
use super::activity::provisioner;
use crate::base::{Action, CONFIG, Effects, Multimap, RawObject, SOURCES, Source, TURN, Target, Write};
use crate::store::{Store, WorkloadEntry};

#[derive(Default)]
pub(crate) struct ProvisioningState {
    pub(super) configs: Map<ProvisioningRequestConfigSpec>,
    /// Holds every request and template, since one that is not ours may have a name that we need.
    pub(super) objects: BTreeMap<Target, Object>,
    by_controller: Multimap<SmolStr, Target>,
    /// Says for each Workload why the API server will not create what it needs.
    pub(super) refusals: BTreeMap<Key, SmolStr>,
    /// This kind cannot be listed, most often because no autoscaler is installed.
    pub(super) unavailable: Option<Resource>,
}

/// A request, or a template without its pods.
pub(super) struct Object {
    pub(super) uid: SmolStr,
    pub(super) created: Time,
    pub(super) deleting: bool,
    pub(super) managed: bool,
    /// Holds the controller, and its place among the owners.
    pub(super) controller: Option<(usize, OwnerReference)>,
    /// It is `None` for one that Kueue made.
    pub(super) requirements: Option<SmolStr>,
    pub(super) spec: RequestSpec,
    pub(super) status: RequestStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: ObjectMeta,
    spec: RequestSpec,
    status: RequestStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestSpec {
    pub(super) provisioning_class_name: SmolStr,
    pub(super) parameters: Map<SmolStr>,
    pod_sets: Vec<RequestedPods>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestedPods {
    pod_template_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: SmolStr,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestStatus {
    pub(super) conditions: Vec<Condition>,
    pub(super) provisioning_class_details: Map<SmolStr>,
}

impl From<Stored> for Object {
    fn from(Stored { metadata, spec, status }: Stored) -> Self {
        Self {
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            managed: metadata.labels.get(keys::MANAGED_LABEL).is_some_and(|value| value == "true"),
            requirements: metadata.annotations.get(REQUIREMENTS_ANNOTATION).cloned(),
            controller: metadata
                .owner_references
                .into_iter()
                .enumerate()
                .find(|(_, it)| it.controller == Some(true)),
            uid: metadata.uid,
            spec,
            status,
        }
    }
}

impl Object {
    /// Its controller, if that is of this kind.
    pub(super) fn controller(&self, source: Source) -> Option<&OwnerReference> {
        let (_, owner) = self.controller.as_ref()?;
        source.resource().is(&owner.api_version, &owner.kind).then_some(owner)
    }

    pub(super) fn names_template(&self, name: &str) -> bool {
        self.spec.pod_sets.iter().any(|pods| pods.pod_template_ref.name == name)
    }
}

impl ProvisioningState {
    /// Returns the requests and templates that the Workload controls.
    pub(super) fn of<'a>(
        &'a self,
        workload: &'a WorkloadEntry,
    ) -> impl Iterator<Item = (&'a Target, &'a Object)> {
        let claimed = self.by_controller.get(&workload.uid).filter_map(|it| self.objects.get_key_value(it));
        claimed.filter(|(target, _)| target.key.namespace() == workload.key.namespace())
    }

    fn set_provisioning(
        &mut self,
        store: &Store,
        raw: &RawObject,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        if raw.target.source == CONFIG {
            let config: ProvisioningRequestConfig = raw.decode()?;
            self.configs.insert(raw.target.key.text().clone(), config.spec);
            self.review(store, effects);
        } else {
            self.put_object(raw.target, Some(raw.decode::<Stored>()?.into()), effects);
        }
        Ok(())
    }

    fn remove_provisioning(&mut self, store: &Store, target: &Target, effects: &mut Effects) {
        if target.source == CONFIG {
            self.configs.remove(target.key.text());
            self.review(store, effects);
        } else {
            self.put_object(target, None, effects);
        }
    }

    fn put_object(&mut self, target: &Target, object: Option<Object>, effects: &mut Effects) {
        let before = self.objects.remove(target);
        for (version, present) in [(&before, false), (&object, true)] {
            let Some(owner) = version.as_ref().and_then(|it| it.controller(Source::Workload)) else {
                continue;
            };
            let workload = target.key.sibling(&owner.name);
            self.by_controller.set(&owner.uid, target.clone(), present);
            if before.is_none() {
                self.refusals.remove(&workload);
            }
            effects.enqueue(TURN.at(&workload));
        }
        self.objects.extend(object.map(|object| (target.clone(), object)));
    }

    /// An object has been stored or has gone.
    pub(crate) fn on_change(
        &mut self,
        store: &Store,
        target: &Target,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        match target.source {
            Source::Provisioning(_) => match raw {
                Some(raw) => self.set_provisioning(store, raw, effects)?,
                None => self.remove_provisioning(store, target, effects),
            },
            Source::AdmissionCheck if provisioner(store, target.key.name()).is_some() => {
                self.review(store, effects)
            }
            Source::Workload => {
                let workload = store.workloads().find(&target.key).map(|(_, workload)| workload);
                let (holds, concerned) = (
                    workload.and_then(WorkloadEntry::held).is_some(),
                    workload.is_some_and(|it| self.provisions_for(store, it)),
                );
                if !holds {
                    self.refusals.remove(&target.key);
                }
                if concerned {
                    effects.enqueue(TURN.at(&target.key));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn provisions_for(&self, store: &Store, workload: &WorkloadEntry) -> bool {
        let mut checks = workload.status.admission_checks.iter();
        (checks.any(|check| provisioner(store, &check.name).is_some()) && workload.held().is_some())
            || self.of(workload).next().is_some()
    }

    /// Something that all such checks may depend on has changed, or a list has ended.
    pub(crate) fn review(&mut self, store: &Store, effects: &mut Effects) {
        let is_unavailable = |source: &Source| store.is_unavailable(*source);
        self.unavailable = SOURCES.into_iter().find(is_unavailable).map(Source::resource);
        if !store.is_current() {
            return;
        }
        let checks = store.checks().keys().filter(|name| provisioner(store, name).is_some());
        let mut targets: Vec<_> = checks.map(|name| Source::AdmissionCheck.named(name)).collect();
        if !targets.is_empty() || !self.objects.is_empty() {
            let concerned =
                store.workloads().all().filter(|(_, workload)| self.provisions_for(store, workload));
            targets.extend(concerned.map(|(_, workload)| TURN.at(&workload.key)));
        }
        targets.into_iter().for_each(|target| effects.enqueue(target));
    }

    /// Keeps why a request or template was refused, for the check's message.
    pub(crate) fn on_refusal(&mut self, actor: &Target, write: &Write, message: &str, failures: u32) {
        // Writing the message ends the backoff, so a cause that is worded anew each time is seldom passed on.
        const FULLY_BACKED_OFF: u32 = 10;
        let refusals = &mut self.refusals;
        if actor.source == TURN
            && matches!(write.action, Action::CreateObject(_))
            && (!refusals.contains_key(&actor.key) || failures >= FULLY_BACKED_OFF)
        {
            let (kind, name) = (write.subject.source.resource().kind, write.subject.key.name());
            refusals.insert(actor.key.clone(), format!("Error creating {kind} {name:?}: {message}").into());
        }
    }
}
