//! The steps of the engine that apply rules about time. Their state is in [`crate::timing`].

mod backfill;
mod bounds;
mod budgets;
mod clock;
mod rules;
mod start_estimator;
mod walk;

pub use self::start_estimator::{ExpectedRun, StartEstimator};
