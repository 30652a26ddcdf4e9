//! Between the API's quantities and the engine's integers.

use berth_api::{Quantity, ResourceList, SmolStr};
use berth_engine::{Amount, MAX_REQUEST};

const CPU: &str = "cpu";

/// The amount is rounded up, and never negative.
pub(crate) fn to_amount(resource: &str, quantity: Quantity) -> Amount {
    if resource == CPU { quantity.milli_ceil() } else { quantity.units_ceil() }.clamp(0, MAX_REQUEST)
}

pub(crate) fn to_amounts(list: &ResourceList) -> Vec<(SmolStr, Amount)> {
    list.iter().map(|(name, quantity)| (name.clone(), to_amount(name, *quantity))).collect()
}

pub(crate) fn to_quantity(resource: &str, amount: Amount) -> Quantity {
    let counts_bytes =
        matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    match resource {
        CPU => Quantity::from_milli(amount),
        _ if counts_bytes && amount % 1024 == 0 => Quantity::from_units_binary(amount),
        // The memory of devices is such a resource.
        _ if amount % (1 << 20) == 0 => Quantity::from_units_binary(amount),
        _ => Quantity::from_units(amount),
    }
}
