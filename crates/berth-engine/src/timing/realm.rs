//! The timeline of when quota comes back, and what is booked and reserved on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Leavers, LocalId, Timed};
use crate::backlog::Rank;
use crate::demand::Demand;
use crate::forest::NodeId;
use crate::holders::{Cutoff, Holder, Holders};
use crate::names::Amounts;
use crate::topology::Footprint;
use crate::{Amount, Name, Seconds, Victims, WorkloadId};

/// A holder's place among the reservations.
type Start = (Seconds, u64, WorkloadId);

/// The queues that compete for the same room: one cohort tree, or all the trees that have a topology.
#[derive(Clone, Debug, Default)]
pub(crate) struct Realm {
    pub ends: BTreeSet<(Seconds, WorkloadId)>,
    pub starts: BTreeSet<Start>,
    /// Those that should have ended when the bookings were last reviewed.
    pub overdue: (Gone, Leavers),
    pub backfilling: Vec<NodeId>,
    /// At most one for each of those, the earliest first.
    pub bookings: Vec<Booking>,
    pub windows: Vec<Reserved>,
    /// Since the bookings were reviewed: room has come back, room was taken, these backlogs have changed.
    pub gained: bool,
    pub lost: bool,
    pub reordered: BTreeSet<NodeId>,
}

/// The holders that have left by some time to come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Gone {
    #[default]
    Nobody,
    EndedBy(Seconds),
    /// Where limits do not tell, holders are taken to leave in the order in which they came.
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
pub(crate) struct Outlook {
    /// [`Seconds::NEVER`] where no limit tells.
    pub at: Seconds,
    pub gone: Gone,
}

/// The earliest start of a queue's first Workload.
#[derive(Clone, Debug)]
pub(crate) struct Booking {
    pub queue: NodeId,
    pub rank: Rank,
    pub timed: Timed,
    pub demand: Arc<Demand>,
    pub outlook: Outlook,
    /// Those that are gone by then.
    pub leavers: Leavers,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub borrows: bool,
    /// Whom it may preempt depends on who uses what, so nothing of its pairs is spare.
    pub preempts: bool,
}

impl Booking {
    pub(crate) fn is_in_the_way_of(&self, end: Seconds) -> bool {
        end > self.outlook.at || self.outlook.at == Seconds::NEVER
    }

    /// Whether both keep the same room from others.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.rank, self.outlook, self.preempts) == (&other.rank, other.outlook, other.preempts)
            && (&self.usage, &self.footprint) == (&other.usage, &other.footprint)
    }
}

/// A [`Window`](super::Window) by id.
#[derive(Clone, Debug)]
pub(crate) struct Reserved {
    pub queue: NodeId,
    pub local: Option<(LocalId, Name)>,
    pub from: Seconds,
    pub until: Seconds,
    pub usage: Amounts,
    /// The holders that have ended when it begins.
    pub leavers: Leavers,
}

impl Reserved {
    pub(crate) fn overlaps(&self, start: Seconds, end: Seconds) -> bool {
        self.from < end && start < self.until
    }

    pub(crate) fn is_for(&self, queue: NodeId, timed: Timed) -> bool {
        self.queue == queue && self.local.as_ref().is_none_or(|(id, _)| Some(*id) == timed.local)
    }
}

impl Realm {
    pub(crate) fn enter(&mut self, id: WorkloadId, holder: &Holder) {
        self.ends.extend(holder.ends_at().map(|end| (end, id)));
        self.starts.insert((holder.reserved_at, holder.sequence, id));
        self.count_leaver(id, holder, 1);
        self.lost = true;
    }

    pub(crate) fn leave(&mut self, id: WorkloadId, holder: &Holder) {
        holder.ends_at().map(|end| self.ends.remove(&(end, id)));
        self.starts.remove(&(holder.reserved_at, holder.sequence, id));
        self.count_leaver(id, holder, -1);
    }

    fn count_leaver(&mut self, id: WorkloadId, holder: &Holder, sign: Amount) {
        let booked = self.bookings.iter_mut().map(|it| (it.outlook.gone, &mut it.leavers));
        let reserved = self.windows.iter_mut().map(|it| (Gone::EndedBy(it.from), &mut it.leavers));
        for (gone, leavers) in booked.chain(reserved).chain([(self.overdue.0, &mut self.overdue.1)]) {
            if gone.covers(id, holder) {
                leavers.count(holder, sign);
            }
        }
    }

    /// A clock that goes back has the realms founded anew, so `now` only grows.
    pub(crate) fn note_overdue(&mut self, now: Seconds, holders: &Holders) {
        let (gone, mut leavers) = std::mem::take(&mut self.overdue);
        let lately = self.ends_after(gone).take_while(|(end, _)| *end <= now);
        lately.filter_map(|(_, id)| holders.get(id)).for_each(|holder| leavers.count(holder, 1));
        self.overdue = (Gone::EndedBy(now), leavers);
    }

    /// The holders with a limit that are left when those that ended by some time are gone, the earliest first.
    pub(crate) fn ends_after(&self, gone: Gone) -> impl Iterator<Item = (Seconds, WorkloadId)> + Clone {
        let from = if let Gone::EndedBy(time) = gone { time.plus(1) } else { Seconds(i64::MIN) };
        self.ends.range((from, WorkloadId(0))..).copied()
    }

    pub(crate) fn booking(&self, queue: NodeId) -> Option<&Booking> {
        self.bookings.iter().find(|booking| booking.queue == queue)
    }

    pub(crate) fn gone<'a>(&'a self, gone: Gone, holders: &'a Holders) -> impl Iterator<Item = &'a Holder> {
        let ended =
            self.ends.iter().take_while(move |(end, _)| matches!(gone, Gone::EndedBy(it) if *end <= it));
        let started =
            self.starts.iter().take_while(move |own| matches!(gone, Gone::StartedBy(it) if **own <= it));
        ended.map(|it| it.1).chain(started.map(|it| it.2)).filter_map(|id| holders.get(id))
    }

    /// What the windows that `count` keep beyond what their owners will be using, by queue.
    pub(crate) fn reserved(
        &self,
        (gone, leavers): (Gone, &Leavers),
        holders: &Holders,
        counts: impl Fn(&Reserved) -> bool,
    ) -> Vec<(NodeId, Amounts)> {
        debug_assert_eq!(*leavers, self.gone(gone, holders).collect());
        self.reserved_without((|id, holder: &Holder| gone.covers(id, holder), leavers), holders, counts)
    }

    /// The holders that are gone are given both ways, since `leavers` knows no LocalQueues.
    pub(crate) fn reserved_without(
        &self,
        (is_gone, leavers): (impl Fn(WorkloadId, &Holder) -> bool, &Leavers),
        holders: &Holders,
        counts: impl Fn(&Reserved) -> bool,
    ) -> Vec<(NodeId, Amounts)> {
        let unused = |(owner @ (queue, local), mut kept): (Owner, Amounts)| {
            if local.is_none() {
                let staying = |pair| holders.total(queue, pair) - leavers.of(queue, pair);
                return (queue, kept.iter().map(|(pair, amount)| (pair, amount - staying(pair))).collect());
            }
            for (_, holder) in holders_of(owner, holders).filter(|(id, holder)| !is_gone(*id, holder)) {
                holder.usage.iter().for_each(|(pair, amount)| kept.add(pair, -amount));
            }
            (queue, kept)
        };
        self.kept_by_owner(counts).into_iter().map(unused).collect()
    }

    /// The holders that use what the windows that `count` keep: of each owner's, the last to be preempted.
    pub(crate) fn users(
        &self,
        holders: &Holders,
        counts: impl Fn(&Reserved) -> bool,
    ) -> BTreeSet<WorkloadId> {
        let mut users = BTreeSet::new();
        for (owner, mut kept) in self.kept_by_owner(counts) {
            for (id, holder) in holders_of(owner, holders).collect::<Vec<_>>().into_iter().rev() {
                if holder.usage.positive().any(|(pair, _)| kept.get(pair) > Some(0)) {
                    holder.usage.iter().for_each(|(pair, amount)| kept.add(pair, -amount));
                    users.insert(id);
                }
            }
        }
        users
    }

    fn kept_by_owner(&self, counts: impl Fn(&Reserved) -> bool) -> BTreeMap<Owner<'_>, Amounts> {
        let mut owners = BTreeMap::<_, Amounts>::new();
        for window in self.windows.iter().filter(|window| counts(window)) {
            let kept = owners.entry((window.queue, window.local.as_ref().map(|(_, name)| name))).or_default();
            window.usage.iter().for_each(|(pair, amount)| kept.add(pair, amount));
        }
        owners
    }
}

/// The ClusterQueue that a window is for, and the LocalQueue if it names one.
type Owner<'a> = (NodeId, Option<&'a Name>);

fn holders_of<'a>(
    (queue, local): Owner<'a>,
    holders: &'a Holders,
) -> impl Iterator<Item = (WorkloadId, &'a Holder)> {
    holders
        .exposed(queue, local, Cutoff::new(Victims::Any, 0, Seconds(0)), Seconds::NEVER)
        .map(|(seniority, holder)| (seniority.id, holder))
}
