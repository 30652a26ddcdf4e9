//! What the requests of one claim template cost.
//!
//! Which device a pod will get is not known, so a counter or capacity is charged at the dearest that it may get.

use std::collections::BTreeSet;

use berth_api::config::{DeviceClassSource, DeviceClassSourceConfig, Settings};
use berth_api::gates::Gate;
use berth_api::{KueueVersion, Quantity, ResourceList, SmolStr};

use super::objects::{Capacity, Device, Exactly, Request, expressions};
use super::{Devices, mappings_of};
use crate::store::demand::add;

/// The devices that the requests of one claim may have, and how many of them they need.
#[derive(Default)]
struct Candidates<'a> {
    devices: BTreeSet<(&'a SmolStr, &'a SmolStr)>,
    wanted: u64,
}

impl Exactly {
    pub(super) fn wanted(&self) -> u64 {
        self.count.max(1)
    }

    fn countable(&self) -> Result<&Self, String> {
        match self.allocation_mode.as_str() {
            "" | "ExactCount" => Ok(self),
            mode => Err(format!("AllocationMode '{mode}' is not supported")),
        }
    }
}

impl Devices {
    pub(super) fn price(&self, requests: &[Request], settings: &Settings) -> Result<ResourceList, String> {
        let (mut total, mut candidates_so_far) = (ResourceList::new(), Candidates::default());
        for (index, request) in requests.iter().enumerate() {
            let price = match (&request.exactly, &request.first_available) {
                // It only looks at devices, and takes none from others.
                (Some(Exactly { admin_access: Some(true), .. }), _) => match settings.version() {
                    KueueVersion::V0_19 => Err("AdminAccess is not supported".to_owned()),
                    KueueVersion::V0_20 => Ok(ResourceList::new()),
                },
                (Some(exactly), _) => {
                    exactly.countable().and_then(|it| self.price_one(it, settings, &mut candidates_so_far))
                }
                (None, Some(alternatives))
                    if settings.gates.enabled(Gate::KueueDRAIntegrationPrioritizedList) =>
                {
                    price_of_each(alternatives, settings)
                }
                (None, _) => {
                    Err("FirstAvailable device selection is not supported; use `exactly`".to_owned())
                }
            };
            add(&mut total, &price.map_err(|cause| format!("devices.requests[{index}]: {cause}"))?);
        }
        enough(candidates_so_far.devices.len(), candidates_so_far.wanted, "its requests together")?;
        Ok(total)
    }

    fn price_one<'a>(
        &'a self,
        request: &Exactly,
        settings: &Settings,
        candidates_so_far: &mut Candidates<'a>,
    ) -> Result<ResourceList, String> {
        let (class, mut price) = (&request.device_class_name, ResourceList::new());
        for mapping in mappings_of(class, settings) {
            let mut each = if mapping.sources.is_empty() { Quantity::ONE } else { Quantity::ZERO };
            for source in &mapping.sources {
                let units = self.dearest(request, source)?.units_ceil().max(0);
                each = each.saturating_add(Quantity::from_units(units));
            }
            price.insert(
                mapping.name.clone(),
                each.saturating_mul(Quantity::from_units(request.wanted().into())),
            );
        }
        if price.is_empty() {
            return Err(not_mapped(class));
        }
        if expressions(&request.selectors).next().is_some() {
            let devices = self.candidates(request, None)?;
            if devices.iter().all(|(_, device)| !device.allow_multiple_allocations) {
                candidates_so_far
                    .devices
                    .extend(devices.iter().map(|(slice, device)| (*slice, &device.name)));
                candidates_so_far.wanted = candidates_so_far.wanted.saturating_add(request.wanted());
            }
        }
        Ok(price)
    }

    /// Returns at least as many devices as the request asks for, whether or not they are in use.
    fn candidates(
        &self,
        request: &Exactly,
        source: Option<&DeviceClassSource>,
    ) -> Result<Vec<(&SmolStr, &Device)>, String> {
        let name = &request.device_class_name;
        let class = self.classes.get(name).ok_or_else(|| format!("DeviceClass {name} doesn't exist"))?;
        let all = (source.map(|source| &source.device_selector.cel.expression).into_iter())
            .chain(expressions(&class.spec.selectors))
            .chain(expressions(&request.selectors));
        let selection = self.inventory.select(all.cloned().collect(), source.map(|it| it.driver.as_str()))?;
        match (
            enough(selection.devices.len(), request.wanted(), &format!("CEL selector of DeviceClass {name}")),
            selection.error,
        ) {
            (Ok(()), _) => Ok(selection.devices),
            (Err(shortage), Some(error)) => Err(format!("{shortage}; {error}")),
            (Err(shortage), None) => Err(shortage),
        }
    }

    fn dearest(&self, request: &Exactly, config: &DeviceClassSourceConfig) -> Result<Quantity, String> {
        let Some(source) = config.counter.as_ref().or(config.capacity.as_ref()) else {
            return Ok(Quantity::ZERO);
        };
        let (name, candidates) = (&source.name, self.candidates(request, Some(source))?);
        let devices = candidates.iter().map(|(_, device)| device);
        if config.counter.is_some() {
            let counters = devices.flat_map(|it| &it.consumes_counters).flat_map(|it| &it.counters);
            let amounts = counters.filter(|(own, _)| own == name).map(|(_, counter)| counter.value);
            return amounts.max().ok_or_else(|| format!("no matching device consumes the counter {name:?}"));
        }
        // The driver's own domain may be spelt out or left off.
        let is_named = |own: &str| unqualified(own, &source.driver) == unqualified(name, &source.driver);
        let asked =
            request.capacity.requests.iter().filter(|(own, _)| is_named(own)).map(|(_, it)| *it).max();
        let mut offers = devices.flat_map(|it| &it.capacity).filter(|(own, _)| is_named(own)).peekable();
        offers.peek().ok_or_else(|| format!("no matching device has the capacity {name:?}"))?;
        let granted = offers.filter_map(|(_, capacity)| capacity.granted(asked)).max();
        granted.ok_or_else(|| format!("the requestPolicy of no matching device allows that much of {name:?}"))
    }
}

/// kube-scheduler chooses among the alternatives only after admission, so all must cost the same.
fn price_of_each(alternatives: &[Exactly], settings: &Settings) -> Result<ResourceList, String> {
    let price = |request: &Exactly| {
        let (class, count) =
            (&request.countable()?.device_class_name, Quantity::from_units(request.wanted().into()));
        let mappings: Vec<_> = mappings_of(class, settings).collect();
        match mappings.iter().any(|mapping| !mapping.sources.is_empty()) {
            _ if mappings.is_empty() => Err(not_mapped(class)),
            true => Err(format!(
                "DeviceClass {class} is charged by counter or capacity, so it cannot be an alternative"
            )),
            false => {
                Ok(mappings.iter().map(|mapping| (mapping.name.clone(), count)).collect::<ResourceList>())
            }
        }
    };
    let mut first = None;
    for (index, request) in alternatives.iter().enumerate() {
        let own = price(request).map_err(|cause| format!("firstAvailable[{index}]: {cause}"))?;
        if *first.get_or_insert_with(|| own.clone()) != own {
            return Err(format!(
                "firstAvailable[{index}]: every alternative must have the first one's count and mapped resource"
            ));
        }
    }
    first.ok_or_else(|| "firstAvailable must list at least one alternative".to_owned())
}

fn not_mapped(class: &str) -> String {
    format!("DeviceClass {class} is not mapped in resources.deviceClassMappings")
}

fn unqualified<'a>(name: &'a str, driver: &str) -> &'a str {
    name.strip_prefix(driver).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name)
}

fn enough(found: usize, wanted: u64, whose: &str) -> Result<(), String> {
    match u64::try_from(found).is_ok_and(|found| found < wanted) {
        true => Err(format!(
            "insufficient matching devices for {whose}: {found} device(s) match but {wanted} requested"
        )),
        false => Ok(()),
    }
}

impl Capacity {
    /// Returns what the device sets aside for a request, once its policy has rounded that up.
    fn granted(&self, asked: Option<Quantity>) -> Option<Quantity> {
        let Some(policy) = &self.request_policy else { return Some(asked.unwrap_or(self.value)) };
        let asked = asked.or(policy.default).unwrap_or(self.value);
        if !policy.valid_values.is_empty() {
            return policy.valid_values.iter().copied().filter(|valid| *valid >= asked).min();
        }
        let Some(range) = &policy.valid_range else { return Some(asked) };
        let least = range.min.map_or(0, Quantity::units_ceil);
        let step = range.step.map_or(1, Quantity::units_ceil).max(1);
        let steps = ((asked.units_ceil() - least).max(0) + step - 1) / step;
        Some(Quantity::from_units(least + steps * step)).filter(|it| range.max.is_none_or(|max| *it <= max))
    }
}
