//! The usage that holders will have released by some time. It is summed by queue, so their number costs nothing.

use crate::Amount;
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Holder;
use crate::names::{Amounts, FlavorResource};

/// The entries are sorted, and none is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReleasedUsage(Vec<((FlavorResource, QuotaNodeId), Amount)>);

impl ReleasedUsage {
    /// Adds the holder, or with a negative sign takes it out.
    pub(crate) fn count(&mut self, holder: &Holder, sign: Amount) {
        self.count_usage(holder.queue, &holder.usage, sign);
    }

    pub(crate) fn count_usage(&mut self, queue: QuotaNodeId, usage: &Amounts, sign: Amount) {
        for (flavor_resource, amount) in usage.positive() {
            let key = (flavor_resource, queue);
            match self.0.binary_search_by_key(&key, |entry| entry.0) {
                Ok(index) if self.0[index].1 == -sign * amount => drop(self.0.remove(index)),
                Ok(index) => self.0[index].1 += sign * amount,
                Err(index) => self.0.insert(index, (key, sign * amount)),
            }
        }
    }

    pub(crate) fn of(&self, queue: QuotaNodeId, flavor_resource: FlavorResource) -> Amount {
        self.0
            .binary_search_by_key(&(flavor_resource, queue), |entry| entry.0)
            .map_or(0, |index| self.0[index].1)
    }

    /// Simulates the release, or with a positive sign undoes it.
    pub(crate) fn simulate(&self, forest: &mut Forest, sign: Amount) {
        self.0.iter().for_each(|&((flavor_resource, queue), amount)| {
            forest.simulate_change(queue, flavor_resource, sign * amount)
        });
    }

    /// Like [`Self::simulate`], for one flavor resource.
    pub(crate) fn simulate_one(&self, forest: &mut Forest, flavor_resource: FlavorResource, sign: Amount) {
        let from = self.0.partition_point(|((own, _), _)| *own < flavor_resource);
        for &((_, queue), amount) in self.0[from..].iter().take_while(|((own, _), _)| *own == flavor_resource)
        {
            forest.simulate_change(queue, flavor_resource, sign * amount);
        }
    }
}

impl<'a> FromIterator<&'a Holder> for ReleasedUsage {
    fn from_iter<I: IntoIterator<Item = &'a Holder>>(holders: I) -> Self {
        let mut released_usage = Self::default();
        holders.into_iter().for_each(|holder| released_usage.count(holder, 1));
        released_usage
    }
}
