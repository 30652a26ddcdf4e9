//! The rules that an administrator sets about time, and the run times of a holder.

use std::sync::Arc;

use super::{Calendar, Period, StopCost, Work};
use crate::{Amount, Name, PodSet, Seconds, Usage};

/// The object that rules are set on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Cohort(Name),
    Queue(Name),
    /// The name has the form `namespace/name`.
    LocalQueue(Name),
}

/// Times are in seconds. A field that is `None` is inherited from above. Budgets and windows are not inherited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub backfill: Option<bool>,
    /// The caller sets time limits here, so that start estimates have something to go by.
    pub has_limits: bool,
    /// The engine plans with the notice, and the caller gives it.
    pub notice: Option<u32>,
    /// The engine only passes this down the tree.
    pub accounting: Option<bool>,
    /// Only the calendar of a tree's root counts, so that all its budgets agree on the days.
    pub calendar: Calendar,
    /// For a LocalQueue with a budget, this names the queue whose calendar it follows.
    pub cluster_queue: Option<Name>,
    pub min_runtime: Option<u32>,
    pub reclaim_min_runtime: Option<u32>,
    pub aging: Option<Aging>,
    pub stop_cost: StopCost,
    /// The queue's Workloads take the victims that lose the least work.
    pub wastes_least: Option<bool>,
    pub defragments: Option<bool>,
    /// The engine only passes this down the tree.
    pub movable: Option<bool>,
    /// This cap and the next apply to each LocalQueue separately.
    pub max_jobs: Option<u32>,
    pub max_resources: Option<Vec<(Name, Amount)>>,
    /// It counts each user over the whole scope, and is not inherited.
    pub user_cap: UserCap,
    /// The user with the least usage goes first.
    pub shares_by_user: Option<bool>,
    /// The engine only passes this down the tree.
    pub half_life: Option<u32>,
    pub budgets: Vec<Budget>,
    /// The scope has a budget that cannot be read, so nothing starts.
    pub unreadable_budget: bool,
    /// Only a queue can have windows.
    pub windows: Vec<Window>,
}

impl Rules {
    pub(crate) fn inherit(self, above: &Self) -> Self {
        Self {
            backfill: self.backfill.or(above.backfill),

            notice: self.notice.or(above.notice),
            accounting: self.accounting.or(above.accounting),
            min_runtime: self.min_runtime.or(above.min_runtime),
            reclaim_min_runtime: self.reclaim_min_runtime.or(above.reclaim_min_runtime),
            aging: self.aging.or(above.aging),
            stop_cost: self.stop_cost.or(above.stop_cost),
            wastes_least: self.wastes_least.or(above.wastes_least),
            defragments: self.defragments.or(above.defragments),
            movable: self.movable.or(above.movable),
            shares_by_user: self.shares_by_user.or(above.shares_by_user),
            half_life: self.half_life.or(above.half_life),
            max_jobs: self.max_jobs.or(above.max_jobs),
            max_resources: self.max_resources.or_else(|| above.max_resources.clone()),
            ..self
        }
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.unreadable_budget || !self.budgets.is_empty()
    }
}

/// The most that one user may hold at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserCap {
    pub jobs: Option<u32>,
    pub resources: Vec<(Name, Amount)>,
}

/// A Workload gains `step` priority for each `every` seconds that it waits, up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aging {
    pub step: u32,
    pub every: u32,
    pub max: u32,
}

impl Aging {
    /// Returns the priority gained by `now`, and when it next grows.
    pub(crate) fn boost(self, queued_at: Seconds, now: Seconds) -> (i32, Option<Seconds>) {
        let every = i64::from(self.every.max(1));
        let steps = now.0.saturating_sub(queued_at.0).max(0) / every;
        let boost = steps.saturating_mul(self.step.into()).min(self.max.into());
        let grows = self.step > 0 && boost < self.max.into();
        (
            boost.try_into().unwrap_or(i32::MAX),
            grows.then(|| queued_at.plus((steps + 1).saturating_mul(every))),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Budget {
    pub period: Period,
    /// This may be [`COST`](super::COST).
    pub resource: Name,
    /// Without this, all flavors count.
    pub flavor: Option<Name>,
    /// The unit is the resource's unit times seconds.
    pub amount: Amount,
}

/// A reservation: quota that is kept for a queue, or for one of its LocalQueues, for a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: Seconds,
    pub until: Seconds,
    pub local_queue: Option<Name>,
    pub usage: Vec<Usage>,
}

/// When a holder started and when it must end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RunTimes {
    /// This is `None` until the holder is admitted.
    pub started_at: Option<Seconds>,
    /// The latest time at which it releases its quota.
    pub ends_at: Option<Seconds>,
    /// What each second of the run costs a budget. It is empty once the run is recorded as spending.
    pub billed: Vec<Usage>,
    /// The part of the run before this time is recorded as spending.
    pub recorded_until: Option<Seconds>,
    /// The seconds that its pods may take to stop.
    pub grace: u32,
    /// This is `None` until the holder is admitted.
    pub work: Option<Work>,
    /// If it may be moved, these are its pod sets, one for each of its topology assignments.
    pub movable: Option<Arc<[PodSet]>>,
    /// Its topology assignments are those of its old place and of its new one.
    pub is_moving: bool,
    /// This is set while it is moved for a gang.
    pub yields_to: Option<Yield>,
    /// The disruption budgets that a move would draw on.
    pub disruptions: Vec<Disruption>,
    /// This is set if it can give up pods and run on. It must then have a single pod set.
    pub elastic: Option<Elastic>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Yield {
    /// The UID of the gang.
    pub gang: Name,
    /// So many of the mover's topology assignments, from the first, are what it leaves.
    pub old_places: usize,
}

/// A move stops `pods` of those that a budget covers, and the budget allows `allowed` in all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disruption {
    pub budget: Name,
    pub pods: i32,
    pub allowed: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elastic {
    /// Its usage is that of so many pods.
    pub pods: i32,
    pub min_pods: i32,
    /// It has been told to shrink to so many, and the others are leaving.
    pub shrinks_to: Option<i32>,
}

/// What the ended runs of one LocalQueue have used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spending {
    Known(Vec<Spent>),
    /// The spending cannot be read, so nothing starts under the budgets of these scopes.
    Unknown(Vec<Scope>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spent {
    pub scope: Scope,
    pub resource: Name,
    /// This is empty if the flavor is unknown.
    pub flavor: Name,
    /// Days are counted from the epoch.
    pub day: i64,
    /// The unit is the resource's unit times seconds.
    pub amount: Amount,
}
