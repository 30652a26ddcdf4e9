//! Computes how much of a flavor resource a Workload can take without delaying a booking or using a window's quota.

use std::mem::replace;
use std::ops::RangeInclusive;

use super::{Booking, Ceiling, Gone, ReleasedUsage, ResolvedWindow, TimeKey, Timeline};
use crate::backlog::Rank;
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Holders;
use crate::names::{Amounts, FlavorResource};
use crate::{Amount, Seconds};

/// A Workload's role decides which bookings it must respect.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// A filler overtakes its own queue's order, so it respects that booking in full, and others with what it borrows.
    Filler,
    /// A head respects the bookings that a cycle would serve before it, and only with what it borrows.
    Head { borrows: bool, rank: &'a Rank },
    /// A preemptor whose victims are already leaving respects no booking.
    Claimant,
}

/// A Workload that would start now.
pub(crate) struct StartCandidate<'a> {
    pub timeline: &'a Timeline,
    pub holders: &'a Holders,
    pub now: Seconds,
    pub queue: QuotaNodeId,
    pub time_key: TimeKey,
    pub role: Role<'a>,
}

impl StartCandidate<'_> {
    /// Returns the bookings that the Workload must respect and would overlap, the earliest first.
    pub(crate) fn bookings(&self) -> impl Iterator<Item = &Booking> {
        let end = self.time_key.end(self.now);
        self.timeline.bookings.iter().filter(move |booking| {
            booking.is_in_the_way_of(end)
                && match self.role {
                    Role::Filler => true,
                    Role::Head { borrows, rank } => (booking.borrows, &booking.rank) < (borrows, rank),
                    Role::Claimant => false,
                }
        })
    }

    pub(crate) fn must_respect(&self, window: &ResolvedWindow) -> bool {
        window.overlaps(self.now, self.time_key.end(self.now)) && !window.is_for(self.queue, self.time_key)
    }

    /// Returns how much a filler may take back from borrowers: its queue's unused quota, unless its booking needs any.
    pub(crate) fn reclaimable(&self, forest: &Forest, flavor_resource: FlavorResource) -> Amount {
        let is_booked =
            self.bookings().any(|it| it.queue == self.queue && it.usage.get(flavor_resource) > Some(0));
        if is_booked { 0 } else { forest.account(self.queue, flavor_resource).unused().max(0) }
    }

    /// Returns the lowest ceiling that could affect `needs`, or the first one that is below all of them.
    pub(crate) fn ceiling(
        &self,
        forest: &mut Forest,
        flavor_resource: FlavorResource,
        needs: RangeInclusive<Amount>,
    ) -> Option<Ceiling> {
        let (need, most) = needs.into_inner();
        let available = Some(forest.available(self.queue, flavor_resource).amount)
            .filter(|available| *available >= need)?;
        let fits_beside = |booking: &Booking| {
            !booking.preempts
                && self.timeline.windows.is_empty()
                && most + booking.usage.get(flavor_resource).unwrap_or(0) <= available
        };
        let (root, mut lowest) = (forest.root(self.queue), None::<Ceiling>);
        let is_near = |forest: &Forest, queue, usage: &Amounts| {
            usage.get(flavor_resource) > Some(0) && forest.root(queue) == root
        };
        let mut lower = |amount, kept_for, is_window| {
            if lowest.is_none_or(|lowest| amount < lowest.amount) {
                lowest = Some(Ceiling { amount, kept_for, is_window });
            }
            amount < need
        };
        let unused = forest.account(self.queue, flavor_resource).unused();
        let own = |booking: &Booking| match self.role {
            Role::Filler if booking.queue == self.queue => 0,
            _ => unused,
        };
        // Bookings for one time are adjacent, and have the same released usage.
        let (nobody, mut passed) = (ReleasedUsage::default(), Gone::Nobody);
        let mut released_usage = &nobody;
        let is_short = self.bookings().any(|booking| {
            if fits_beside(booking) || !is_near(forest, booking.queue, &booking.usage) {
                return false;
            }
            if replace(&mut passed, booking.future.gone) != passed {
                replace(&mut released_usage, &booking.released_usage).simulate_one(
                    forest,
                    flavor_resource,
                    1,
                );
                released_usage.simulate_one(forest, flavor_resource, -1);
            }
            lower(self.beside(booking, forest, flavor_resource).max(own(booking)), booking.queue, false)
        });
        released_usage.simulate_one(forest, flavor_resource, 1);
        for window in self.timeline.windows.iter().filter(|window| !is_short && self.must_respect(window)) {
            if is_near(forest, window.queue, &window.usage) {
                let at = window.from.max(self.now);
                let (gone, released_usage) = if at > self.now {
                    (Gone::EndedBy(at), &window.released_usage)
                } else {
                    (Gone::Nobody, &nobody)
                };
                let kept = self.timeline.reserved((gone, released_usage), self.holders, |it| {
                    it.overlaps(at, at.plus(1)) && self.must_respect(it)
                });

                released_usage.simulate_one(forest, flavor_resource, -1);
                lower(
                    self.room(forest, flavor_resource, kept.iter().map(|it| (it.0, &it.1))),
                    window.queue,
                    true,
                );
                released_usage.simulate_one(forest, flavor_resource, 1);
            }
        }
        lowest
    }

    /// Returns what is free beside the booking. The caller must have simulated its released usage.
    fn beside(&self, booking: &Booking, forest: &mut Forest, flavor_resource: FlavorResource) -> Amount {
        let (at, gone) = (booking.future.at, booking.future.gone);
        let kept = self.timeline.reserved((gone, &booking.released_usage), self.holders, |it| {
            let is_foreign =
                !it.is_for(booking.queue, booking.time_key) && !it.is_for(self.queue, self.time_key);
            is_foreign && it.overlaps(at, booking.time_key.end(at))
        });
        let kept = kept.iter().map(|it| (it.0, &it.1)).chain([(booking.queue, &booking.usage)]);
        if booking.preempts { 0 } else { self.room(forest, flavor_resource, kept) }
    }

    fn room<'k>(
        &self,
        forest: &mut Forest,
        flavor_resource: FlavorResource,
        kept: impl Iterator<Item = (QuotaNodeId, &'k Amounts)> + Clone,
    ) -> Amount {
        let shift = |forest: &mut Forest, sign: Amount| {
            for (queue, usage) in kept.clone() {
                forest.simulate_change(
                    queue,
                    flavor_resource,
                    sign * usage.get(flavor_resource).unwrap_or(0).max(0),
                );
            }
        };
        shift(forest, 1);
        let room = forest.available(self.queue, flavor_resource).amount;
        shift(forest, -1);
        room
    }
}
