//! The state of scheduling in time. `docs/time.md` gives the rules. All of it is empty until a rule is set.

mod allowance_exceeded;
mod bounds;
mod calendar;
mod ceilings;
mod commitment;
mod idling;
mod leavers;
mod rations;
mod realm;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use self::allowance_exceeded::AllowanceExceeded;
pub(crate) use self::bounds::{Bounds, Ceiling};
pub use self::calendar::Period;
pub(crate) use self::ceilings::{Entrant, Role};
pub(crate) use self::idling::Idling;
pub(crate) use self::leavers::Leavers;
pub(crate) use self::rations::{LocalId, Ration, Rations};
pub(crate) use self::realm::{Booking, Gone, Outlook, Realm, Reserved};
pub use self::rules::{Aging, Budget, Rules, RunTimes, Scope, Spending, Spent, Window};
use crate::forest::NodeId;
use crate::holders::Holder;
use crate::names::Names;
use crate::{Amount, Seconds, WorkloadId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    pub now: Seconds,
    /// As they were set, without what they inherit.
    pub rules: BTreeMap<Scope, Rules>,
    /// The rules have changed, and all below is to be worked out again.
    pub outdated: bool,
    pub terms: FxHashMap<NodeId, Terms>,
    pub realms: Vec<Realm>,
    /// The realms whose bookings need a look.
    pub unreviewed: BTreeSet<usize>,
    pub rations: Rations,
    /// When something that keeps a queue's tree waiting may end: a protection, a window, a budget's period.
    pub alarms: BTreeSet<(Seconds, NodeId)>,
    /// When each aging Workload next gains priority.
    pub ripening: BTreeSet<(Seconds, WorkloadId)>,
    pub idling: Idling,
}

/// The rules in force for one queue.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub rules: Rules,
    /// The queue and the cohorts above it, each with its minimum runtime against reclaim.
    pub path: Vec<(NodeId, u32)>,
    /// The budgets of those.
    pub accounts: Vec<usize>,
    /// `None` where nothing is booked or reserved.
    pub realm: Option<usize>,
}

impl Terms {
    pub(crate) fn backfills(&self) -> bool {
        self.rules.backfill == Some(true)
    }

    /// Each minimum runtime that may apply to its holders.
    pub(crate) fn protections(&self) -> impl Iterator<Item = u32> {
        self.path.iter().map(|(_, seconds)| *seconds).chain(self.rules.min_runtime).filter(|it| *it > 0)
    }
}

/// What else the members of a class have in common, where time matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Timed {
    pub run: Option<u32>,
    /// Only where its LocalQueue can make a difference.
    pub local: Option<LocalId>,
    pub backfills: bool,
}

impl Timed {
    pub(crate) fn end(self, start: Seconds) -> Seconds {
        self.run.map_or(Seconds::NEVER, |run| start.plus(run.into()))
    }
}

impl Timing {
    pub(crate) fn is_on(&self) -> bool {
        !self.rules.is_empty()
    }

    pub(crate) fn realm(&self, queue: NodeId) -> Option<&Realm> {
        self.realms.get(self.terms.get(&queue)?.realm?)
    }

    pub(crate) fn left(&self, queue: NodeId, ration: Ration, names: &Names) -> Amount {
        self.terms.get(&queue).map_or(Amount::MAX, |terms| self.rations.left(terms, ration, names))
    }

    /// For a change that bookings may depend on.
    pub(crate) fn disturb(&mut self, queue: NodeId) -> Option<&mut Realm> {
        let realm = self.terms.get(&queue)?.realm?;
        self.unreviewed.insert(realm);
        self.realms.get_mut(realm)
    }

    /// For how long the holders of `of` are safe from the Workloads of `by`. Between two queues the branch
    /// just below their common cohort decides, so that what is set deeper down binds no cousin.
    pub(crate) fn protection(&self, by: NodeId, of: NodeId) -> u32 {
        let (Some(ours), Some(theirs)) = (self.terms.get(&by), self.terms.get(&of)) else { return 0 };
        let is_apart = |(node, _): &&(NodeId, u32)| ours.path.iter().all(|(own, _)| own != node);
        let branch = theirs.path.iter().take_while(is_apart).last();
        branch.map_or(theirs.rules.min_runtime.unwrap_or(0), |(_, seconds)| *seconds)
    }
}

impl Holder {
    pub(crate) fn started_at(&self) -> Seconds {
        self.run_times.as_ref().and_then(|run_times| run_times.started_at).unwrap_or(self.reserved_at)
    }

    pub(crate) fn ends_at(&self) -> Option<Seconds> {
        self.run_times.as_ref()?.ends_at
    }

    pub(crate) fn is_protected(&self, seconds: u32, now: Seconds) -> bool {
        seconds > 0 && !self.evicted && now < self.protected_until(seconds)
    }

    /// Two leaders' clocks may put its start before its reservation.
    pub(crate) fn protected_until(&self, seconds: u32) -> Seconds {
        self.started_at().max(self.reserved_at).plus(seconds.into())
    }
}
