//! How much of a pair a Workload can take without being in the way of a booking or a window.

use std::mem::replace;
use std::ops::RangeInclusive;

use super::{Booking, Ceiling, Gone, Leavers, Realm, Reserved, Timed};
use crate::backlog::Rank;
use crate::forest::{Forest, NodeId};
use crate::holders::Holders;
use crate::names::{Amounts, Pair};
use crate::{Amount, Seconds};

/// What a Workload is to the bookings of its realm.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// It jumps its own queue's order, so it respects them all.
    Filler,
    /// It respects those that a cycle would serve before it, and only with what it borrows.
    Head { borrows: bool, rank: &'a Rank },
    /// Its victims are leaving already.
    Claimant,
}

/// A Workload that would start now.
pub(crate) struct Entrant<'a> {
    pub realm: &'a Realm,
    pub holders: &'a Holders,
    pub now: Seconds,
    pub queue: NodeId,
    pub timed: Timed,
    pub role: Role<'a>,
}

impl Entrant<'_> {
    /// Those that it respects and would not end before, the earliest first.
    pub(crate) fn bookings(&self) -> impl Iterator<Item = &Booking> {
        let end = self.timed.end(self.now);
        self.realm.bookings.iter().filter(move |booking| {
            booking.is_in_the_way_of(end)
                && match self.role {
                    Role::Filler => true,
                    Role::Head { borrows, rank } => (booking.borrows, &booking.rank) < (borrows, rank),
                    Role::Claimant => false,
                }
        })
    }

    pub(crate) fn must_mind(&self, window: &Reserved) -> bool {
        window.overlaps(self.now, self.timed.end(self.now)) && !window.is_for(self.queue, self.timed)
    }

    /// The lowest that could matter to such needs, or the first that is below them all.
    pub(crate) fn ceiling(
        &self,
        forest: &mut Forest,
        pair: Pair,
        needs: RangeInclusive<Amount>,
    ) -> Option<Ceiling> {
        let (need, most) = needs.into_inner();
        let available =
            Some(forest.available(self.queue, pair).amount).filter(|available| *available >= need)?;
        let fits_beside = |booking: &Booking| {
            !booking.preempts
                && self.realm.windows.is_empty()
                && most + booking.usage.get(pair).unwrap_or(0) <= available
        };
        let (root, mut lowest) = (forest.root(self.queue), None::<Ceiling>);
        let is_near =
            |forest: &Forest, queue, usage: &Amounts| usage.get(pair) > Some(0) && forest.root(queue) == root;
        let mut lower = |amount, keeper, is_window| {
            if lowest.is_none_or(|lowest| amount < lowest.amount) {
                lowest = Some(Ceiling { amount, keeper, is_window });
            }
            amount < need
        };
        let own = match self.role {
            Role::Head { .. } => forest.account(self.queue, pair).unused(),
            Role::Filler | Role::Claimant => 0,
        };
        // Bookings for one time have the same leavers, and are next to each other.
        let (nobody, mut passed) = (Leavers::default(), Gone::Nobody);
        let mut leavers = &nobody;
        let is_short = self.bookings().any(|booking| {
            if fits_beside(booking) || !is_near(forest, booking.queue, &booking.usage) {
                return false;
            }
            if replace(&mut passed, booking.outlook.gone) != passed {
                replace(&mut leavers, &booking.leavers).pass_pair(forest, pair, 1);
                leavers.pass_pair(forest, pair, -1);
            }
            lower(self.beside(booking, forest, pair).max(own), booking.queue, false)
        });
        leavers.pass_pair(forest, pair, 1);
        for window in self.realm.windows.iter().filter(|window| !is_short && self.must_mind(window)) {
            if is_near(forest, window.queue, &window.usage) {
                let at = window.from.max(self.now);
                let (gone, leavers) = if at > self.now {
                    (Gone::EndedBy(at), &window.leavers)
                } else {
                    (Gone::Nobody, &nobody)
                };
                let kept = self.realm.reserved((gone, leavers), self.holders, |it| {
                    it.overlaps(at, at.plus(1)) && self.must_mind(it)
                });

                leavers.pass_pair(forest, pair, -1);
                lower(self.room(forest, pair, kept.iter().map(|it| (it.0, &it.1))), window.queue, true);
                leavers.pass_pair(forest, pair, 1);
            }
        }
        lowest
    }

    /// With its leavers supposed gone.
    fn beside(&self, booking: &Booking, forest: &mut Forest, pair: Pair) -> Amount {
        let (at, gone) = (booking.outlook.at, booking.outlook.gone);
        let kept = self.realm.reserved((gone, &booking.leavers), self.holders, |it| {
            let is_foreign = !it.is_for(booking.queue, booking.timed) && !it.is_for(self.queue, self.timed);
            is_foreign && it.overlaps(at, booking.timed.end(at))
        });
        let kept = kept.iter().map(|it| (it.0, &it.1)).chain([(booking.queue, &booking.usage)]);
        if booking.preempts { 0 } else { self.room(forest, pair, kept) }
    }

    fn room<'k>(
        &self,
        forest: &mut Forest,
        pair: Pair,
        kept: impl Iterator<Item = (NodeId, &'k Amounts)> + Clone,
    ) -> Amount {
        let shift = |forest: &mut Forest, sign: Amount| {
            for (queue, usage) in kept.clone() {
                forest.suppose_change(queue, pair, sign * usage.get(pair).unwrap_or(0).max(0));
            }
        };
        shift(forest, 1);
        let room = forest.available(self.queue, pair).amount;
        shift(forest, -1);
        room
    }
}
