//! The rules about time that are not the scheduler's: notice, time-sharing and start estimates.

mod chains;
mod estimates;
mod notice;
mod runtimes;
mod sharing;
#[cfg(test)]
mod tests;

pub use self::estimates::Estimate;
pub(crate) use self::estimates::{Estimator, estimator_for, past_runtimes};
pub(crate) use self::notice::{enqueue_pods_due_notice, give_notice, plan_notice};
pub(crate) use self::runtimes::Runtimes;
pub(crate) use self::sharing::share_time;
