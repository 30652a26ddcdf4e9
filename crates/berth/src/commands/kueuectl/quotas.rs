//! Resource groups from flags of the form `flavor:resource=amount;resource=amount`.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::v1beta2::{FlavorQuotas, ResourceGroup, ResourceQuota};
use berth_api::{Quantity, SmolStr, names};

#[derive(Clone, Debug)]
pub(super) struct Amounts {
    flavor: SmolStr,
    resources: Vec<(SmolStr, Quantity)>,
}

pub(super) fn amounts(text: &str) -> anyhow::Result<Amounts> {
    const FORM: &str = "expected FLAVOR:RESOURCE=AMOUNT;RESOURCE=AMOUNT";
    let (flavor, list) = text.trim().split_once(':').context(FORM)?;
    names::dns_subdomain(flavor).map_err(|cause| anyhow!("flavor {flavor:?}: {cause}"))?;
    let resource = |entry: &str| {
        let (name, amount) = entry.trim().split_once('=').context(FORM)?;
        names::qualified_name(name).map_err(|cause| anyhow!("resource {name:?}: {cause}"))?;
        let amount: Quantity = amount.parse().map_err(|cause| anyhow!("{name}: {cause}"))?;
        ensure!(!amount.is_negative(), "{name}: must not be negative");
        Ok((name.into(), amount))
    };
    let resources = list.trim_end_matches(';').split(';').map(resource).collect::<Result<_, _>>()?;
    Ok(Amounts { flavor: flavor.into(), resources })
}

/// Flavors with the same resources share a group.
pub(super) fn resource_groups(
    nominal: &[Amounts],
    borrowing: &[Amounts],
    lending: &[Amounts],
) -> anyhow::Result<Vec<ResourceGroup>> {
    for (flag, limits) in [("--borrowing-limit", borrowing), ("--lending-limit", lending)] {
        for Amounts { flavor, resources } in limits {
            let owned = || nominal.iter().filter(|it| it.flavor == *flavor).flat_map(|it| &it.resources);
            if let Some((name, _)) = resources.iter().find(|(name, _)| owned().all(|it| it.0 != *name)) {
                bail!(
                    "{flag} gives {name} of flavor {flavor:?}, which --nominal-quota lacks; it may be 0 there"
                );
            }
        }
    }
    let mut flavors = Vec::new();
    fill(&mut flavors, "--nominal-quota", nominal, |quota, amount| quota.nominal_quota = amount)?;
    fill(&mut flavors, "--borrowing-limit", borrowing, |quota, amount| quota.borrowing_limit = Some(amount))?;
    fill(&mut flavors, "--lending-limit", lending, |quota, amount| quota.lending_limit = Some(amount))?;
    let mut groups: Vec<ResourceGroup> = Vec::new();
    for mut flavor in flavors {
        let own: Vec<_> = flavor.resources.iter().map(|quota| quota.name.clone()).collect();
        let Some(group) =
            groups.iter_mut().find(|it| it.covered_resources.iter().any(|name| own.contains(name)))
        else {
            groups.push(ResourceGroup { covered_resources: own, flavors: vec![flavor] });
            continue;
        };
        let covered = &group.covered_resources;
        if BTreeSet::from_iter(covered) != BTreeSet::from_iter(&own) {
            bail!(
                "flavor {:?} has {}, but {:?} has {}; flavors have either the same resources or none in common",
                flavor.name,
                own.join(", "),
                group.flavors[0].name,
                covered.join(", ")
            );
        }
        flavor.resources.sort_by_key(|quota| covered.iter().position(|name| *name == quota.name));
        group.flavors.push(flavor);
    }
    Ok(groups)
}

fn fill(
    flavors: &mut Vec<FlavorQuotas>,
    flag: &str,
    given: &[Amounts],
    set: fn(&mut ResourceQuota, Quantity),
) -> anyhow::Result<()> {
    let mut seen = BTreeSet::new();
    for Amounts { flavor, resources } in given {
        let new = || FlavorQuotas { name: flavor.clone(), resources: Vec::new() };
        let quotas = &mut entry(flavors, |it| it.name == *flavor, new).resources;
        for (name, amount) in resources {
            ensure!(seen.insert((flavor, name)), "{flag} gives {name} of flavor {flavor:?} twice");
            set(
                entry(
                    quotas,
                    |it| it.name == *name,
                    || ResourceQuota { name: name.clone(), ..Default::default() },
                ),
                *amount,
            );
        }
    }
    Ok(())
}

/// Order matters, so these lists are not maps.
fn entry<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let place = list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    });
    &mut list[place]
}
