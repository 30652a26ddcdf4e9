//! How capacity is divided among members, and in what order they learn of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::v1alpha1::{AlphaKind, Capacity};
use berth_api::v1beta2::{EffectiveQuotas, OrchestratorRef, ResourceGroup, ResourceQuota};
use berth_api::{GROUP, Quantity, SmolStr};
use berth_engine::Amount;

use super::Member;
use crate::base::{Source, Target};
use crate::store::{to_amount, to_quantity};

type Members<'a> = [(&'a Target, &'a Member)];
/// A flavor and a resource.
type Pair = (SmolStr, SmolStr);

/// No amount counts as more than this, so that no product of two overflows.
const MOST: Amount = i64::MAX as Amount;

fn quotas_of(groups: &mut [ResourceGroup]) -> impl Iterator<Item = (Pair, &mut ResourceQuota)> {
    groups.iter_mut().flat_map(|group| &mut group.flavors).flat_map(|flavor| {
        let name = flavor.name.clone();
        flavor.resources.iter_mut().map(move |quota| ((name.clone(), quota.name.clone()), quota))
    })
}

/// Returns each member's quotas. Each pair is shared in proportion to the nominal quotas that the specs give it.
pub(super) fn divide(orchestrator: &SmolStr, capacity: &Capacity, members: &Members) -> Vec<EffectiveQuotas> {
    let mut all: Vec<_> = members.iter().map(|(_, member)| member.declared.clone()).collect();
    let mut by_pair = BTreeMap::<Pair, Vec<_>>::new();
    for (groups, member) in all.iter_mut().zip(members) {
        quotas_of(groups).for_each(|(pair, quota)| by_pair.entry(pair).or_default().push((member, quota)));
    }
    for ((flavor, resource), mut holders) in by_pair {
        let Some(reported) = capacity.flavors.iter().find(|it| it.name == flavor) else { continue };
        holders.sort_by_key(|((_, member), _)| &member.uid);
        let weights: Vec<_> =
            holders.iter().map(|(_, quota)| to_amount(&resource, quota.nominal_quota)).collect();
        let total = reported.resources.get(&resource).copied().unwrap_or_default();
        // A part of a unit that does not exist must not be rounded into one.
        let units = total.nanos() / to_quantity(&resource, 1).nanos();
        for (((target, _), quota), share) in holders.into_iter().zip(apportion(units, &weights)) {
            set_nominal(target, quota, to_quantity(&resource, share));
        }
    }
    let kind = AlphaKind::DynamicQuotaOrchestrator.as_str().into();
    let by = OrchestratorRef { api_group: GROUP.into(), kind, name: orchestrator.clone() };
    all.into_iter()
        .map(|groups| EffectiveQuotas { orchestrator_ref: by.clone(), resource_groups: Some(groups) })
        .collect()
}

/// A queue can lend only what it has.
fn set_nominal(member: &Target, quota: &mut ResourceQuota, nominal: Quantity) {
    quota.nominal_quota = nominal;
    if member.source == Source::ClusterQueue {
        quota.lending_limit = quota.lending_limit.map(|limit| limit.min(nominal));
    }
}

/// The shares add up to `total`. What rounding leaves goes to the largest remainders, and then to the first.
fn apportion(total: Amount, weights: &[Amount]) -> Vec<Amount> {
    let weights: Vec<_> = weights.iter().map(|weight| (*weight).clamp(0, MOST)).collect();
    let (total, sum) = (total.clamp(0, MOST), weights.iter().sum::<Amount>());
    if sum == 0 {
        return weights;
    }
    let mut shares: Vec<_> = weights.iter().map(|weight| total * weight / sum).collect();
    let mut order: Vec<_> = (0..weights.len()).collect();
    order.sort_by_key(|&index| Reverse(total * weights[index] % sum));
    let left = usize::try_from(total - shares.iter().sum::<Amount>()).unwrap_or(0);
    order.into_iter().take(left).for_each(|index| shares[index] += 1);
    shares
}

/// Every quota that falls is written before any that rises, so the members never have more than the old or the new sum.
pub(super) fn next_writes(members: &Members, shares: &[EffectiveQuotas]) -> Vec<(Target, EffectiveQuotas)> {
    let (mut falls, mut rest) = (Vec::new(), Vec::new());
    for (&(target, member), share) in
        members.iter().zip(shares).filter(|((_, it), share)| it.effective.as_ref() != Some(share))
    {
        let mut present =
            member.effective.as_ref().map_or(&member.declared[..], EffectiveQuotas::groups).to_vec();
        let mut present: BTreeMap<_, _> =
            quotas_of(&mut present).map(|(pair, it)| (pair, it.nominal_quota)).collect();
        let (mut lower, mut has_fallen) = (share.clone(), false);
        for (pair, quota) in quotas_of(lower.resource_groups.get_or_insert_default()) {
            let before = present.remove(&pair).unwrap_or_default();
            has_fallen |= quota.nominal_quota < before;
            set_nominal(target, quota, quota.nominal_quota.min(before));
        }
        match has_fallen || present.values().any(|dropped| !dropped.is_zero()) {
            true => falls.push((target.clone(), lower)),
            false => rest.push((target.clone(), share.clone())),
        }
    }
    if falls.is_empty() { rest } else { falls }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_weights_and_add_up() {
        assert_eq!(apportion(600, &[100, 200]), [200, 400]);
        assert_eq!(apportion(10, &[1, 1, 1]), [4, 3, 3]);
        assert_eq!(apportion(5, &[0, 1, 2]), [0, 2, 3]);
        assert_eq!(apportion(5, &[0, 0]), [0, 0]);
        assert_eq!(apportion(Amount::MAX, &[Amount::MAX, Amount::MAX]).iter().sum::<Amount>(), MOST);
    }
}
