//! The sum of what an orchestrator's providers report.

use berth_api::v1alpha1::{Capacity, CapacityProvider, FlavorCapacity, ProviderReference};
use berth_api::{Map, ResourceList};

use super::Obstacle;
use crate::base::conditions::Conditions;

/// The limits of the status's schema.
const MOST_FLAVORS: usize = 128;
pub(super) const MOST_RESOURCES: usize = 64;

pub(super) const SYNCHRONIZED: &str = "CapacitySynchronized";

pub(super) fn sum(
    references: &[ProviderReference],
    providers: &Map<CapacityProvider>,
) -> Result<Capacity, Obstacle> {
    let mut flavors = Map::<ResourceList>::new();
    for ProviderReference { name, effective_capacity_multiplier: multiplier } in references {
        let obstacle = |reason, cause: &str| (reason, format!("CapacityProvider {name:?} {cause}"));
        let provider = providers.get(name).ok_or_else(|| obstacle("Misconfigured", "not found"))?;
        if multiplier.is_negative() {
            return Err(obstacle("Misconfigured", "has a negative effectiveCapacityMultiplier"));
        }
        if !provider.status.conditions.holds(SYNCHRONIZED) {
            return Err(obstacle("ProviderNotReady", "is not synchronized"));
        }
        for flavor in &provider.spec.orchestrated_flavors {
            let total = flavors.entry(flavor.name.clone()).or_default();
            let reports = provider
                .status
                .capacity
                .iter()
                .flat_map(|it| &it.flavors)
                .filter(|it| it.name == flavor.name);
            for (resource, amount) in reports.flat_map(|it| &it.resources) {
                if amount.is_negative() {
                    return Err(obstacle(
                        "ProviderNotReady",
                        &format!("reports {amount} of {resource} in {}", flavor.name),
                    ));
                }
                let sum = total.entry(resource.clone()).or_default();
                *sum = sum.saturating_add(amount.saturating_mul(*multiplier));
            }
        }
    }
    if flavors.len() > MOST_FLAVORS || flavors.values().any(|it| it.len() > MOST_RESOURCES) {
        let cause =
            format!("The sum has over {MOST_FLAVORS} flavors, or over {MOST_RESOURCES} resources in one");
        return Err(("AggregationFailed", cause));
    }
    Ok(Capacity {
        flavors: flavors.into_iter().map(|(name, resources)| FlavorCapacity { name, resources }).collect(),
    })
}
