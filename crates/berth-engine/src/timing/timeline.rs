//! The timeline of quota releases, with the bookings and windows on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{LocalId, ReleasedUsage, TimeKey};
use crate::backlog::Rank;
use crate::demand::Demand;
use crate::forest::QuotaNodeId;
use crate::holders::{Cutoff, Holder, Holders};
use crate::names::Amounts;
use crate::topology::Footprint;
use crate::{Amount, Name, Seconds, Victims, WorkloadId};

/// A holder's position in the order of reservations.
type Start = (Seconds, u64, WorkloadId);

/// The timeline of the queues that compete with each other: one cohort tree, or all trees that have a topology.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    pub ends: BTreeSet<(Seconds, WorkloadId)>,
    pub starts: BTreeSet<Start>,
    /// The holders that were past their time limit when the bookings were last reviewed.
    pub overdue: (Gone, ReleasedUsage),
    pub backfilling: Vec<QuotaNodeId>,
    /// Each backfilling queue has at most one booking. The earliest comes first.
    pub bookings: Vec<Booking>,
    pub windows: Vec<ResolvedWindow>,
    /// These three record what happened since the last review: quota was released, was taken, or a backlog changed.
    pub gained: bool,
    pub lost: bool,
    pub reordered: BTreeSet<QuotaNodeId>,
}

/// The holders that will have left by some future time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Gone {
    #[default]
    Nobody,
    EndedBy(Seconds),
    /// Without time limits, holders are assumed to leave in the order in which they started.
    StartedBy(Start),
}

impl Gone {
    pub(crate) fn covers(self, id: WorkloadId, holder: &Holder) -> bool {
        match self {
            Self::Nobody => false,
            Self::EndedBy(time) => holder.ends_at().is_some_and(|end| end <= time),
            Self::StartedBy(start) => (holder.reserved_at, holder.sequence, id) <= start,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FuturePoint {
    /// This is [`Seconds::NEVER`] if the time limits do not determine it.
    pub at: Seconds,
    pub gone: Gone,
}

/// The earliest start of a queue's first Workload.
#[derive(Clone, Debug)]
pub(crate) struct Booking {
    pub queue: QuotaNodeId,
    pub rank: Rank,
    pub time_key: TimeKey,
    pub demand: Arc<Demand>,
    pub future: FuturePoint,
    /// The usage that is released by then.
    pub released_usage: ReleasedUsage,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub borrows: bool,
    /// The start needs victims. Those depend on who uses what, so none of its flavor resources is spare.
    pub preempts: bool,
}

impl Booking {
    pub(crate) fn is_in_the_way_of(&self, end: Seconds) -> bool {
        end > self.future.at || self.future.at == Seconds::NEVER
    }

    /// Returns true if both bookings keep the same quota and nodes from others.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.rank, self.future, self.preempts) == (&other.rank, other.future, other.preempts)
            && (&self.usage, &self.footprint) == (&other.usage, &other.footprint)
    }
}

/// A [`Window`](super::Window) with its names resolved to ids.
#[derive(Clone, Debug)]
pub(crate) struct ResolvedWindow {
    pub queue: QuotaNodeId,
    pub local: Option<(LocalId, Name)>,
    pub from: Seconds,
    pub until: Seconds,
    pub usage: Amounts,
    /// The usage that is released before the window begins.
    pub released_usage: ReleasedUsage,
}

impl ResolvedWindow {
    pub(crate) fn overlaps(&self, start: Seconds, end: Seconds) -> bool {
        self.from < end && start < self.until
    }

    pub(crate) fn is_for(&self, queue: QuotaNodeId, time_key: TimeKey) -> bool {
        self.queue == queue && self.local.as_ref().is_none_or(|(id, _)| Some(*id) == time_key.local)
    }
}

impl Timeline {
    pub(crate) fn enter(&mut self, id: WorkloadId, holder: &Holder) {
        self.ends.extend(holder.ends_at().map(|end| (end, id)));
        self.starts.insert((holder.reserved_at, holder.sequence, id));
        self.count_release(id, holder, 1);
        self.lost = true;
    }

    pub(crate) fn leave(&mut self, id: WorkloadId, holder: &Holder) {
        holder.ends_at().map(|end| self.ends.remove(&(end, id)));
        self.starts.remove(&(holder.reserved_at, holder.sequence, id));
        self.count_release(id, holder, -1);
    }

    fn count_release(&mut self, id: WorkloadId, holder: &Holder, sign: Amount) {
        let booked = self.bookings.iter_mut().map(|it| (it.future.gone, &mut it.released_usage));
        let reserved = self.windows.iter_mut().map(|it| (Gone::EndedBy(it.from), &mut it.released_usage));
        for (gone, released_usage) in booked.chain(reserved).chain([(self.overdue.0, &mut self.overdue.1)]) {
            if gone.covers(id, holder) {
                released_usage.count(holder, sign);
            }
        }
    }

    /// `now` only grows here, because the timelines are rebuilt if the clock goes back.
    pub(crate) fn note_overdue(&mut self, now: Seconds, holders: &Holders) {
        let (gone, mut released_usage) = std::mem::take(&mut self.overdue);
        let lately = self.ends_after(gone).take_while(|(end, _)| *end <= now);
        lately.filter_map(|(_, id)| holders.get(id)).for_each(|holder| released_usage.count(holder, 1));
        self.overdue = (Gone::EndedBy(now), released_usage);
    }

    /// Returns the holders with a time limit that are not in `gone`, the earliest end first.
    pub(crate) fn ends_after(&self, gone: Gone) -> impl Iterator<Item = (Seconds, WorkloadId)> + Clone {
        let from = if let Gone::EndedBy(time) = gone { time.plus(1) } else { Seconds(i64::MIN) };
        self.ends.range((from, WorkloadId(0))..).copied()
    }

    pub(crate) fn booking(&self, queue: QuotaNodeId) -> Option<&Booking> {
        self.bookings.iter().find(|booking| booking.queue == queue)
    }

    pub(crate) fn gone<'a>(&'a self, gone: Gone, holders: &'a Holders) -> impl Iterator<Item = &'a Holder> {
        let ended =
            self.ends.iter().take_while(move |(end, _)| matches!(gone, Gone::EndedBy(it) if *end <= it));
        let started =
            self.starts.iter().take_while(move |own| matches!(gone, Gone::StartedBy(it) if **own <= it));
        ended.map(|it| it.1).chain(started.map(|it| it.2)).filter_map(|id| holders.get(id))
    }

    /// Returns, by queue, what the windows that pass `counts` keep beyond what their owners will be using.
    pub(crate) fn reserved(
        &self,
        (gone, released_usage): (Gone, &ReleasedUsage),
        holders: &Holders,
        counts: impl Fn(&ResolvedWindow) -> bool,
    ) -> Vec<(QuotaNodeId, Amounts)> {
        debug_assert_eq!(*released_usage, self.gone(gone, holders).collect());
        self.reserved_without(
            (|id, holder: &Holder| gone.covers(id, holder), released_usage),
            holders,
            counts,
        )
    }

    /// The holders that have left are given in two forms, since the released usage is not split by LocalQueue.
    pub(crate) fn reserved_without(
        &self,
        (is_gone, released_usage): (impl Fn(WorkloadId, &Holder) -> bool, &ReleasedUsage),
        holders: &Holders,
        counts: impl Fn(&ResolvedWindow) -> bool,
    ) -> Vec<(QuotaNodeId, Amounts)> {
        let unused = |(owner @ (queue, local), mut kept): (Owner, Amounts)| {
            if local.is_none() {
                let staying = |flavor_resource| {
                    holders.total(queue, flavor_resource) - released_usage.of(queue, flavor_resource)
                };
                return (
                    queue,
                    kept.iter()
                        .map(|(flavor_resource, amount)| (flavor_resource, amount - staying(flavor_resource)))
                        .collect(),
                );
            }
            for (_, holder) in holders_of(owner, holders).filter(|(id, holder)| !is_gone(*id, holder)) {
                holder.usage.iter().for_each(|(flavor_resource, amount)| kept.add(flavor_resource, -amount));
            }
            (queue, kept)
        };
        self.kept_by_owner(counts).into_iter().map(unused).collect()
    }

    /// Returns the holders that use the quota of the windows that pass `counts`. Those are each owner's last victims.
    pub(crate) fn users(
        &self,
        holders: &Holders,
        counts: impl Fn(&ResolvedWindow) -> bool,
    ) -> BTreeSet<WorkloadId> {
        let mut users = BTreeSet::new();
        for (owner, mut kept) in self.kept_by_owner(counts) {
            for (id, holder) in holders_of(owner, holders).collect::<Vec<_>>().into_iter().rev() {
                if holder.usage.positive().any(|(flavor_resource, _)| kept.get(flavor_resource) > Some(0)) {
                    holder
                        .usage
                        .iter()
                        .for_each(|(flavor_resource, amount)| kept.add(flavor_resource, -amount));
                    users.insert(id);
                }
            }
        }
        users
    }

    fn kept_by_owner(&self, counts: impl Fn(&ResolvedWindow) -> bool) -> BTreeMap<Owner<'_>, Amounts> {
        let mut owners = BTreeMap::<_, Amounts>::new();
        for window in self.windows.iter().filter(|window| counts(window)) {
            let kept = owners.entry((window.queue, window.local.as_ref().map(|(_, name)| name))).or_default();
            window.usage.iter().for_each(|(flavor_resource, amount)| kept.add(flavor_resource, amount));
        }
        owners
    }
}

/// The ClusterQueue that a window is for, and the LocalQueue if it names one.
type Owner<'a> = (QuotaNodeId, Option<&'a Name>);

fn holders_of<'a>(
    (queue, local): Owner<'a>,
    holders: &'a Holders,
) -> impl Iterator<Item = (WorkloadId, &'a Holder)> {
    holders
        .preemptible(queue, local, Cutoff::new(Victims::Any, 0, Seconds(0)), Seconds::NEVER)
        .map(|(victim_order, holder)| (victim_order.id, holder))
}
