//! The Configuration's exclusions and transformations.

use berth_api::config::{ResourceTransformationStrategy, Resources};
use berth_api::{Quantity, ResourceList, SmolStr};

use super::pod::combine;

/// It makes one pass, so an output is never transformed again. An excluded resource still counts as an input or a
/// multiplier. So does one of `as_devices`, whose request is charged elsewhere. An output of that name is kept.
pub(crate) fn apply(
    mut requests: ResourceList,
    as_devices: &[SmolStr],
    settings: &Resources,
) -> ResourceList {
    let mut generated = ResourceList::new();
    for rule in &settings.transformations {
        let Some(input) = requests.get(&rule.input) else { continue };
        let multiplier = rule.multiply_by.as_ref().and_then(|name| requests.get(name));
        let input = multiplier.map_or(*input, |factor| input.saturating_mul(*factor));
        let outputs =
            rule.outputs.iter().map(|(name, factor)| (name.clone(), input.saturating_mul(*factor))).collect();
        combine(&mut generated, &outputs, Quantity::saturating_add);
    }
    for rule in settings
        .transformations
        .iter()
        .filter(|rule| rule.strategy == ResourceTransformationStrategy::Replace)
    {
        requests.remove(&rule.input);
    }
    requests.retain(|name, _| {
        !as_devices.contains(name)
            && !settings.exclude_resource_prefixes.iter().any(|prefix| name.starts_with(prefix.as_str()))
    });
    generated.values_mut().for_each(|quantity| *quantity = (*quantity).max(Quantity::ZERO));
    combine(&mut requests, &generated, Quantity::saturating_add);
    requests
}
