//! What the holders that leave by some time give back. Summed by queue, so that their number costs nothing.

use crate::Amount;
use crate::forest::{Forest, NodeId};
use crate::holders::Holder;
use crate::names::Pair;

/// Sorted, and without zeros.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Leavers(Vec<((Pair, NodeId), Amount)>);

impl Leavers {
    /// Adds the holder, or with a negative sign takes it out.
    pub(crate) fn count(&mut self, holder: &Holder, sign: Amount) {
        for (pair, amount) in holder.usage.positive() {
            let key = (pair, holder.queue);
            match self.0.binary_search_by_key(&key, |entry| entry.0) {
                Ok(index) if self.0[index].1 == -sign * amount => drop(self.0.remove(index)),
                Ok(index) => self.0[index].1 += sign * amount,
                Err(index) => self.0.insert(index, (key, sign * amount)),
            }
        }
    }

    pub(crate) fn of(&self, queue: NodeId, pair: Pair) -> Amount {
        self.0.binary_search_by_key(&(pair, queue), |entry| entry.0).map_or(0, |index| self.0[index].1)
    }

    /// Supposes them gone, or with a positive sign back.
    pub(crate) fn pass(&self, forest: &mut Forest, sign: Amount) {
        self.0.iter().for_each(|&((pair, queue), amount)| forest.suppose_change(queue, pair, sign * amount));
    }

    /// The same, for one pair.
    pub(crate) fn pass_pair(&self, forest: &mut Forest, pair: Pair, sign: Amount) {
        let from = self.0.partition_point(|((own, _), _)| *own < pair);
        for &((_, queue), amount) in self.0[from..].iter().take_while(|((own, _), _)| *own == pair) {
            forest.suppose_change(queue, pair, sign * amount);
        }
    }
}

impl<'a> FromIterator<&'a Holder> for Leavers {
    fn from_iter<I: IntoIterator<Item = &'a Holder>>(holders: I) -> Self {
        let mut leavers = Self::default();
        holders.into_iter().for_each(|holder| leavers.count(holder, 1));
        leavers
    }
}
