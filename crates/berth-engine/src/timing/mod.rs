//! The state of scheduling in time. `docs/time.md` gives the rules. All of it is empty until a rule is set.

mod accounts;
mod aging_backoff;
mod allowance_exceeded;
mod allowances;
mod bounds;
mod calendar;
mod ceilings;

mod prices;
mod released_usage;
mod rules;
mod stop_cost;
mod timeline;
mod user_caps;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub(crate) use self::aging_backoff::AgingBackoff;
pub use self::allowance_exceeded::{AllowanceExceeded, counts_bytes};
pub(crate) use self::allowances::{Allowance, Allowances, LocalId};
pub(crate) use self::bounds::{Bounds, Ceiling};
pub use self::calendar::{Calendar, Period};
pub(crate) use self::ceilings::{Role, StartCandidate};
pub use self::prices::{COST, Price, Prices};
pub(crate) use self::released_usage::ReleasedUsage;
pub use self::rules::{
    Aging, Budget, Disruption, Elastic, Rules, RunTimes, Scope, Spending, Spent, UserCap, Window, Yield,
};
pub use self::stop_cost::{StopCost, Work};
pub(crate) use self::timeline::{Booking, FuturePoint, Gone, ResolvedWindow, Timeline};
pub(crate) use self::user_caps::{CapId, UserId};
use crate::forest::QuotaNodeId;
use crate::holders::Holder;
use crate::names::Names;
use crate::{Amount, Seconds, WorkloadId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    pub now: Seconds,
    /// The rules as they were set, before inheritance.
    pub rules: BTreeMap<Scope, Rules>,
    /// Some node has a window of maintenance, which counts as a rule about time.
    pub has_maintenance: bool,
    /// The rules have changed, so the fields below must be computed again.
    pub outdated: bool,
    pub queue_rules: FxHashMap<QuotaNodeId, QueueRules>,
    /// The queues for whose gangs jobs may be moved.
    pub defragmenting: Vec<QuotaNodeId>,
    pub timelines: Vec<Timeline>,
    /// The timelines whose bookings need a review.
    pub unreviewed: BTreeSet<usize>,
    pub allowances: Allowances,
    /// When a queue's tree must wake, because a minimum runtime or a window ends.
    pub alarms: BTreeSet<(Seconds, QuotaNodeId)>,
    /// When each aging Workload next gains priority.
    pub aging_deadlines: BTreeSet<(Seconds, WorkloadId)>,
    pub aging_backoff: AgingBackoff,
}

/// The rules in force for one queue.
#[derive(Clone, Debug, Default)]
pub(crate) struct QueueRules {
    pub name: crate::Name,
    pub rules: Rules,
    /// The queue and the cohorts above it, each with its minimum runtime against reclaim.
    pub path: Vec<(QuotaNodeId, u32)>,
    /// The budgets of the queue and the cohorts above it.
    pub accounts: Vec<usize>,
    /// Their caps for users.
    pub user_caps: Vec<CapId>,
    /// This is `None` if nothing is booked or reserved.
    pub timeline: Option<usize>,
}

impl QueueRules {
    pub(crate) fn backfills(&self) -> bool {
        self.rules.backfill == Some(true)
    }

    pub(crate) fn notice(&self) -> u32 {
        self.rules.notice.unwrap_or(0)
    }

    /// Returns each minimum runtime that may apply to the queue's holders.
    pub(crate) fn protections(&self) -> impl Iterator<Item = u32> {
        self.path.iter().map(|(_, seconds)| *seconds).chain(self.rules.min_runtime).filter(|it| *it > 0)
    }
}

/// The part of an equivalence key that the rules about time add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TimeKey {
    pub run: Option<u32>,
    /// This is set only if the LocalQueue can affect the result.
    pub local: Option<LocalId>,
    /// This is set only under a cap for users.
    pub user: Option<UserId>,
    pub backfills: bool,
    /// The notice that it would get when a budget runs out.
    pub notice: u32,
}

impl TimeKey {
    pub(crate) fn end(self, start: Seconds) -> Seconds {
        self.run.map_or(Seconds::NEVER, |run| start.plus(run.into()))
    }
}

impl Timing {
    pub(crate) fn is_on(&self) -> bool {
        !self.rules.is_empty() || self.has_maintenance
    }

    pub(crate) fn timeline(&self, queue: QuotaNodeId) -> Option<&Timeline> {
        self.timelines.get(self.queue_rules.get(&queue)?.timeline?)
    }

    pub(crate) fn left(&self, queue: QuotaNodeId, allowance: Allowance, names: &Names) -> Amount {
        self.queue_rules
            .get(&queue)
            .map_or(Amount::MAX, |queue_rules| self.allowances.left(queue_rules, allowance, names))
    }

    pub(crate) fn wastes_least(&self, queue: QuotaNodeId) -> bool {
        self.queue_rules.get(&queue).is_some_and(|it| it.rules.wastes_least == Some(true))
    }

    pub(crate) fn notice(&self, queue: QuotaNodeId) -> u32 {
        self.queue_rules.get(&queue).map_or(0, QueueRules::notice)
    }

    pub(crate) fn longest_notice(&self) -> u32 {
        self.queue_rules.values().map(QueueRules::notice).max().unwrap_or(0)
    }

    /// Returns bounds of only the budgets that rule out some flavors, or `None` if there are none.
    pub(crate) fn bounds_by_flavor(
        &self,
        queue: QuotaNodeId,
        time_key: TimeKey,
        names: &Names,
    ) -> Option<Bounds> {
        let all = self.allowances.of(self.queue_rules.get(&queue)?, time_key, names).into_iter();
        let by_flavor = all.filter(|it| self.allowances.depends_on_flavors(*it));
        let allowances: Vec<_> = by_flavor.map(|it| (it, self.left(queue, it, names))).collect();
        let (reclaimable, in_windows, ceilings, nodes) = Default::default();
        (!allowances.is_empty()).then_some(Bounds {
            time_key,
            may_preempt: true,
            reclaimable,
            in_windows,
            ceilings,
            nodes,
            allowances,
        })
    }

    /// Marks the queue's timeline for review, after a change that its bookings may depend on.
    pub(crate) fn mark_for_review(&mut self, queue: QuotaNodeId) -> Option<&mut Timeline> {
        let timeline = self.queue_rules.get(&queue)?.timeline?;
        self.unreviewed.insert(timeline);
        self.timelines.get_mut(timeline)
    }

    /// Returns how long the holders of `of` are safe from the Workloads of `by`. Between two queues, the branch just
    /// below their common cohort decides, so that a rule set deeper down does not bind other branches.
    pub(crate) fn protection(&self, by: QuotaNodeId, of: QuotaNodeId) -> u32 {
        let (Some(ours), Some(theirs)) = (self.queue_rules.get(&by), self.queue_rules.get(&of)) else {
            return 0;
        };
        let is_apart = |(node, _): &&(QuotaNodeId, u32)| ours.path.iter().all(|(own, _)| own != node);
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

    /// Returns true if it is not admitted yet. It then has no work to protect, and may have just taken lent quota.
    pub(crate) fn is_starting(&self) -> bool {
        self.run_times.as_ref().is_some_and(|it| it.started_at.is_none())
    }

    pub(crate) fn is_protected(&self, seconds: u32, now: Seconds) -> bool {
        seconds > 0 && !self.evicted && !self.is_starting() && now < self.protected_until(seconds)
    }

    /// Clock skew between two leaders may put the start before the reservation, so the later time counts.
    pub(crate) fn protected_until(&self, seconds: u32) -> Seconds {
        self.started_at().max(self.reserved_at).plus(seconds.into())
    }
}
