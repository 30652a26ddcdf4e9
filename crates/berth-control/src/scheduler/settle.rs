//! Runs an engine for a question, while the clock stands still.

use berth_api::config::Settings;
use berth_engine::{Decision, Engine, Seconds};
use jiff::Timestamp;

use super::Scheduler;

/// Yields the engine's decisions until it rests, or until [`Engine::effort`] has passed `last_effort`.
pub(crate) fn settle(engine: &mut Engine, now: Seconds, last_effort: u64) -> impl Iterator<Item = Decision> {
    std::iter::from_fn(move || {
        loop {
            if let Some(decision) = engine.poll_decision() {
                return Some(decision);
            }
            if !engine.cycle(now) || engine.effort() > last_effort {
                return None;
            }
        }
    })
}

impl Scheduler {
    /// Runs one step of [`settle`], for a caller that acts on each decision before the next cycle.
    pub(crate) fn next_decision(&mut self, now: Timestamp) -> Option<Decision> {
        settle(&mut self.engine, Seconds(now.as_second()), u64::MAX).next()
    }

    /// Returns a copy to put questions to. It has none of the decisions that are not stored yet.
    pub(crate) fn copy(&self, settings: &Settings) -> Self {
        let (engine, history, policies) = (self.engine.clone(), self.history.clone(), self.policies.clone());
        Self { engine, history, policies, recent_use: self.recent_use.clone(), ..Self::new(settings) }
    }

    pub(crate) fn suppose_cohort(&mut self, name: &str, cohort: berth_engine::Cohort) {
        self.engine.set_cohort(name, Some(cohort));
    }

    pub(crate) fn suppose_queue(&mut self, name: &str, queue: berth_engine::Queue) {
        self.engine.set_queue(name, Some(queue));
    }
}
