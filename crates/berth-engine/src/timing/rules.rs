//! What an administrator sets about time, and what is known of a holder's.

use super::Period;
use crate::{Amount, Name, Seconds, Usage};

/// What rules stand on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Cohort(Name),
    Queue(Name),
    /// `namespace/name`.
    LocalQueue(Name),
}

/// Times are in seconds. What is `None` is inherited from above; budgets and windows are not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub backfill: Option<bool>,
    /// Like the next two, it is only handed down the tree: the caller enforces it.
    pub default_limit: Option<u32>,
    pub notice: Option<u32>,
    pub accounting: Option<bool>,
    pub min_runtime: Option<u32>,
    pub reclaim_min_runtime: Option<u32>,
    pub aging: Option<Aging>,
    /// For each LocalQueue, as is the next.
    pub max_jobs: Option<u32>,
    pub max_resources: Option<Vec<(Name, Amount)>>,
    pub budgets: Vec<Budget>,
    /// It has a budget that cannot be read, so nothing starts.
    pub unreadable_budget: bool,
    /// Only for a queue.
    pub windows: Vec<Window>,
}

impl Rules {
    pub(crate) fn inherit(self, above: &Self) -> Self {
        Self {
            backfill: self.backfill.or(above.backfill),
            default_limit: self.default_limit.or(above.default_limit),
            notice: self.notice.or(above.notice),
            accounting: self.accounting.or(above.accounting),
            min_runtime: self.min_runtime.or(above.min_runtime),
            reclaim_min_runtime: self.reclaim_min_runtime.or(above.reclaim_min_runtime),
            aging: self.aging.or(above.aging),
            max_jobs: self.max_jobs.or(above.max_jobs),
            max_resources: self.max_resources.or_else(|| above.max_resources.clone()),
            ..self
        }
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.unreadable_budget || !self.budgets.is_empty()
    }
}

/// A Workload gains `step` for `every` so many seconds that it waits, up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aging {
    pub step: u32,
    pub every: u32,
    pub max: u32,
}

impl Aging {
    /// The gain at `now`, and when it next grows.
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
    pub resource: Name,
    /// Times seconds.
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

/// A holder's time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RunTimes {
    /// `None` until it is admitted.
    pub started_at: Option<Seconds>,
    /// When its quota is back at the latest.
    pub ends_at: Option<Seconds>,
    /// What each of its seconds costs a budget. Empty once its run is among the spending.
    pub billed: Vec<(Name, Amount)>,
}

/// What the ended runs of one LocalQueue have used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spending {
    Known(Vec<Spent>),
    /// The budgets of these scopes then start nothing.
    Unknown(Vec<Scope>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spent {
    pub scope: Scope,
    pub resource: Name,
    /// Counted from the epoch.
    pub day: i64,
    /// Times seconds.
    pub amount: Amount,
}
