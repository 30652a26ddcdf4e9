//! How much work a stop loses. `docs/waste.md` gives the model.

use super::Timing;
use crate::Seconds;
use crate::holders::Holder;

/// Times are in seconds. A field that is `None` is inherited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StopCost {
    /// Without it, a stop keeps nothing.
    pub checkpoint_interval: Option<u32>,
    /// Every run but the first does no work for this long.
    pub restart_time: Option<u32>,
}

impl StopCost {
    #[must_use]
    pub fn or(self, above: Self) -> Self {
        Self {
            checkpoint_interval: self.checkpoint_interval.or(above.checkpoint_interval),
            restart_time: self.restart_time.or(above.restart_time),
        }
    }

    /// Returns the time for which a run does no work.
    pub fn idle(self, is_restart: bool) -> i64 {
        self.restart_time.filter(|_| is_restart).map_or(0, i64::from)
    }

    /// Returns the work that is kept of a run that is stopped after `ran` seconds.
    pub fn saved(self, ran: i64, is_restart: bool) -> i64 {
        let work = (ran - self.idle(is_restart)).max(0);
        self.checkpoint_interval.map(i64::from).map_or(0, |each| work - work.checked_rem(each).unwrap_or(0))
    }

    /// Returns by how much that stop lengthens the time for which the job holds its resources in all.
    pub fn lost(self, ran: i64, is_restart: bool) -> i64 {
        ran.max(0) - self.idle(is_restart) - self.saved(ran, is_restart) + self.idle(true)
    }
}

/// The present run of a job. A move begins a new one within the same admission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Work {
    pub since: Seconds,
    pub is_restart: bool,
    /// What the job itself states.
    pub cost: StopCost,
}

impl Work {
    pub fn lost(self, cost: StopCost, now: Seconds) -> i64 {
        cost.lost(now.0.saturating_sub(self.since.0), self.is_restart)
    }
}

impl Timing {
    /// Returns the seconds that stopping it would lose. What the job states can only lower that.
    pub(crate) fn loss(&self, holder: &Holder, now: Seconds) -> f64 {
        let work = holder.run_times.as_ref().and_then(|it| it.work).filter(|_| !holder.evicted);
        let of_queue = self.queue_rules.get(&holder.queue).map(|it| it.rules.stop_cost).unwrap_or_default();
        work.map_or(0, |work| work.lost(of_queue, now).min(work.lost(work.cost.or(of_queue), now))) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_loses_what_is_unsaved_and_one_restart() {
        let cost = StopCost { checkpoint_interval: Some(3600), restart_time: Some(300) };
        let of = |ran, is_restart| (cost.saved(ran, is_restart), cost.lost(ran, is_restart));
        assert_eq!([of(3700, false), of(3700, true), of(100, true)], [(3600, 400), (0, 3700), (0, 100)]);
        assert_eq!(StopCost::default().lost(3700, true), 3700);
    }
}
