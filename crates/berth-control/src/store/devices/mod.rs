//! Quota for Dynamic Resource Allocation: what a pod's devices are charged, and to which resources.
//!
//! Only a waiting Workload is priced. One that holds quota is charged what its admission says.

mod inventory;
mod objects;
mod on_nodes;
mod price;
#[cfg(test)]
mod tests;

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use berth_api::config::{DeviceClassMapping, Settings};
use berth_api::field::{FieldError, Path};
use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::{Map, Quantity, ResourceList, SmolStr};
use serde::Deserialize;

use self::inventory::Inventory;
use self::objects::{Class, Request, Slice, Specified, TaintRule, Template};
use self::on_nodes::Counts;
use super::Store;
use super::demand::add;
use crate::base::{DeviceKind, Effects, RawObject, put};

/// An entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Claim {
    #[serde(rename = "resourceClaimTemplateName")]
    pub(crate) template: Option<SmolStr>,
    #[serde(rename = "resourceClaimName")]
    pub(crate) shared: Option<SmolStr>,
}

#[derive(Default)]
pub(crate) struct Devices {
    templates: BTreeMap<Key, Vec<Request>>,
    classes: Map<Class>,
    inventory: Inventory,
    /// Equal templates are priced once, until a template, class or slice changes.
    prices: RefCell<BTreeMap<Vec<Request>, Result<ResourceList, String>>>,
    counts: OnceCell<Counts>,
    /// A rule that is served in two versions is here twice, since each has a watch of its own.
    taint_rules: BTreeMap<(DeviceKind, Key), TaintRule>,
    changes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct DeviceCharge {
    pub(crate) amounts: ResourceList,
    /// Holds the extended resources for which these stand.
    pub(crate) replaced: Vec<SmolStr>,
}

fn mappings_of<'a>(
    class: &'a SmolStr,
    settings: &'a Settings,
) -> impl Iterator<Item = &'a DeviceClassMapping> {
    settings.resources.device_class_mappings.iter().filter(|it| it.device_class_names.contains(class))
}

impl Devices {
    /// Returns the charge for one pod, whose spec is at `path`. The error names the field, the object and the cause.
    pub(crate) fn charge(
        &self,
        namespace: &str,
        claims: &[Claim],
        requests: &ResourceList,
        settings: &Settings,
        path: &impl Fn() -> Path,
    ) -> Result<DeviceCharge, String> {
        let (mut charge, gates) = (DeviceCharge::default(), settings.gates);
        if !gates.enabled(Gate::KueueDRAIntegration) {
            return match !claims.is_empty() && gates.enabled(Gate::KueueDRARejectWorkloadsWhenDRADisabled) {
                true => {
                    Err("Workload uses DRA resources but the KueueDRAIntegration feature gate is not enabled"
                        .into())
                }
                false => Ok(charge),
            };
        }
        for (index, claim) in claims.iter().enumerate() {
            let place = |cause| format!("{}: {cause}", path().child("resourceClaims").index(index));
            add(&mut charge.amounts, &self.claimed(namespace, claim, settings).map_err(place)?);
        }
        if self.backs_extended_resources() && gates.enabled(Gate::KueueDRAIntegrationExtendedResource) {
            for (name, amount) in requests.iter().filter(|(_, amount)| **amount > Quantity::ZERO) {
                let place = |cause| format!("{}: extended resource {name} {cause}", path());
                if let Some(resource) = self.backed(name, *amount, settings).map_err(place)? {
                    add(&mut charge.amounts, [(&resource, amount)]);
                    charge.replaced.push(name.clone());
                }
            }
        }
        Ok(charge)
    }

    /// This number grows whenever the nodes may have got other devices.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn backs_extended_resources(&self) -> bool {
        self.classes.values().any(|class| class.spec.extended_resource_name.is_some())
    }

    fn claimed(&self, namespace: &str, claim: &Claim, settings: &Settings) -> Result<ResourceList, String> {
        if let Some(name) = &claim.shared {
            return Err(format!("ResourceClaim {name} cannot be counted; use a ResourceClaimTemplate"));
        }
        let Some(name) = &claim.template else { return Ok(ResourceList::new()) };
        let fault = |cause: &str| format!("ResourceClaimTemplate {name}{cause}");
        if settings.resources.device_class_mappings.is_empty() {
            return Err(fault(" cannot be counted: the Configuration has no resources.deviceClassMappings"));
        }
        let requests =
            self.templates.get(&Key::new(namespace, name)).ok_or_else(|| fault(" doesn't exist"))?;
        let mut prices = self.prices.borrow_mut();
        let price = prices.entry(requests.clone()).or_insert_with(|| self.price(requests, settings));
        price.clone().map_err(|cause| fault(&format!(": {cause}")))
    }

    /// Returns the resource that is charged for an extended one, if a class backs that.
    fn backed(
        &self,
        name: &SmolStr,
        amount: Quantity,
        settings: &Settings,
    ) -> Result<Option<SmolStr>, String> {
        let backing =
            self.classes.iter().filter(|(_, it)| it.spec.extended_resource_name.as_ref() == Some(name));
        // The Kubernetes scheduler chooses the newest, and of those the first by name.
        let Some((class, _)) = backing.min_by_key(|(_, it)| Reverse(it.metadata.creation_timestamp)) else {
            return Ok(None);
        };
        match mappings_of(class, settings).next() {
            Some(mapping) if !mapping.sources.is_empty() => Err(format!(
                "is backed by DeviceClass {class}, which is charged by counter or capacity; use a ResourceClaimTemplate"
            )),
            _ if Quantity::from_units(amount.units_ceil()) != amount => {
                Err(format!("must be an integer, not {amount}"))
            }
            mapping => Ok(Some(mapping.map_or(name, |mapping| &mapping.name).clone())),
        }
    }

    /// Stores or removes an object, and returns whether that can change a charge.
    fn set(&mut self, kind: DeviceKind, key: &Key, raw: Option<&RawObject>) -> Result<bool, FieldError> {
        let changed = match kind {
            DeviceKind::Template => {
                let requests = raw.map(RawObject::decode::<Template>).transpose()?.map(Template::requests);
                put(&mut self.templates, key.clone(), requests).as_ref() != self.templates.get(key)
            }
            DeviceKind::Class => {
                let class = raw.map(RawObject::decode).transpose()?;
                put(&mut self.classes, key.text().clone(), class).as_ref() != self.classes.get(key.text())
            }
            DeviceKind::Slice => {
                let slice = raw.map(RawObject::decode::<Slice>).transpose()?;
                self.inventory.set(key.text(), slice.map(|slice| slice.spec))
            }
            DeviceKind::TaintRule | DeviceKind::AlphaTaintRule => {
                let rule = raw.map(RawObject::decode::<Specified<TaintRule>>).transpose()?.map(|it| it.spec);
                let place = (kind, key.clone());
                put(&mut self.taint_rules, place.clone(), rule).as_ref() != self.taint_rules.get(&place)
            }
        };
        if changed {
            self.prices.get_mut().clear();
            self.counts.take();
            self.changes += 1;
        }
        Ok(changed)
    }
}

impl Store {
    pub(crate) fn devices(&self) -> &Devices {
        &self.devices
    }

    pub(crate) fn set_device_object(
        &mut self,
        kind: DeviceKind,
        key: &Key,
        raw: Option<&RawObject>,
        effects: &mut Effects,
    ) -> Result<(), FieldError> {
        if self.devices.set(kind, key, raw)? && self.is_current() {
            let claimants = self.workloads.by_claim_template();
            // What any claim takes of its node may change too, also for a Workload that holds quota.
            let is_placed = self.settings.gates.enabled(Gate::KueueDRADeviceFeasibility);
            let concerned = match kind {
                DeviceKind::Template if !is_placed => claimants.get(key).copied().collect(),
                DeviceKind::Class => {
                    self.select(|it| (it.held().is_none() || is_placed) && !it.is_finished())
                }
                _ => claimants.values().copied().collect(),
            };
            self.enqueue_workloads(concerned, effects);
        }
        Ok(())
    }
}
