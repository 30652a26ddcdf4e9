//! The rules of `resources.deviceClassMappings`.

use super::{DeviceClassMapping, DeviceClassSource};
use crate::error_list::ErrorList;
use crate::field::{FieldError, Path};
use crate::gates::{Gate, Gates};
use crate::{SmolStr, names};

const MAX_MAPPINGS: usize = 16;
const MAX_CLASSES: usize = 8;

pub(super) fn validate(mappings: &[DeviceClassMapping], gates: Gates, errors: &mut ErrorList) {
    let path = Path::root("resources.deviceClassMappings");
    errors.at_most(&path, mappings.len(), MAX_MAPPINGS);
    errors.distinct(mappings.iter().map(|mapping| &mapping.name), |index| path.index(index).child("name"));
    for (index, mapping) in mappings.iter().enumerate().take(MAX_MAPPINGS) {
        errors.name(path.index(index).child("name"), &mapping.name, resource_name);
        classes(mapping, &mappings[..index], &path.index(index).child("deviceClassNames"), errors);
        sources(mapping, gates, &path.index(index).child("sources"), errors);
    }
}

fn classes(
    mapping: &DeviceClassMapping,
    earlier: &[DeviceClassMapping],
    path: &Path,
    errors: &mut ErrorList,
) {
    let classes = &mapping.device_class_names;
    errors.non_empty(path, classes.is_empty());
    errors.at_most(path, classes.len(), MAX_CLASSES);
    errors.distinct(classes, |index| path.index(index));
    for (index, class) in classes.iter().enumerate().take(MAX_CLASSES) {
        errors.name(path.index(index), class, resource_name);
        // One class may feed two resources only if they count different things.
        let clash = earlier.iter().filter(|other| other.device_class_names.contains(class)).find(|other| {
            counter_name(other).zip(counter_name(mapping)).is_none_or(|(theirs, ours)| theirs == ours)
        });
        if let Some(other) = clash {
            errors.invalid(path.index(index), class, format!("is already mapped to {:?}", other.name));
        }
    }
}

fn counter_name(mapping: &DeviceClassMapping) -> Option<&SmolStr> {
    Some(&mapping.sources.first()?.counter.as_ref()?.name)
}

fn sources(mapping: &DeviceClassMapping, gates: Gates, path: &Path, errors: &mut ErrorList) {
    for (index, entry) in mapping.sources.iter().enumerate() {
        let (key, given, gate, name_check): (_, _, _, fn(&str) -> _) = match (&entry.counter, &entry.capacity)
        {
            (Some(counter), None) => {
                ("counter", counter, Gate::KueueDRAIntegrationPartitionableDevices, names::dns_label)
            }
            (None, Some(capacity)) => {
                ("capacity", capacity, Gate::KueueDRAIntegrationConsumableCapacity, capacity_name)
            }
            _ => {
                errors.push(FieldError::required(
                    path.index(index),
                    "exactly one of counter and capacity must be set",
                ));
                continue;
            }
        };
        let DeviceClassSource { name, driver, device_selector } = given;
        let path = path.index(index).child(key);
        if !gates.enabled(gate) {
            errors.push(FieldError::forbidden(&path, format!("needs the feature gate {gate}")));
        }
        errors.name(path.child("name"), name, name_check);
        errors.name(path.child("driver"), driver, driver_name);
        errors.non_empty(
            path.child("deviceSelector.cel.expression"),
            device_selector.cel.expression.is_empty(),
        );
    }
    if mapping.sources.iter().any(|it| it.counter.is_some())
        && mapping.sources.iter().any(|it| it.capacity.is_some())
    {
        errors.push(FieldError::forbidden(path, "cannot mix counters and capacities"));
    }
}

fn resource_name(text: &str) -> Result<(), String> {
    names::at_most(text, 253).and_then(|()| names::qualified_name(text))
}

fn driver_name(text: &str) -> Result<(), String> {
    names::at_most(text, 63).and_then(|()| names::dns_subdomain(text))
}

fn capacity_name(text: &str) -> Result<(), String> {
    let identifier = match text.split_once('/') {
        Some((domain, identifier)) => driver_name(&domain.to_ascii_lowercase()).map(|()| identifier)?,
        None => text,
    };
    names::at_most(identifier, 32)?;
    if is_identifier(identifier) {
        Ok(())
    } else {
        Err("must be a C identifier, with an optional domain/ prefix".into())
    }
}

pub(super) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
