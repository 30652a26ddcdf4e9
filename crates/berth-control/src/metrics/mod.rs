//! Prometheus metrics. `docs/metrics.md` lists them.
//!
//! Counters and histograms are kept by the object that they are about, and go with it. Gauges are
//! not kept at all: a scrape reads them off the index, so they cannot drift.
//!
//! To add one, give it a line in [`catalog`], then either [`Control::count`] it or set it in [`gauges`].

mod book;
mod budgets;
mod catalog;
mod exposition;
mod gauges;
mod live_pods;
mod meters;
mod pace;
mod transitions;

pub use exposition::Metrics;
pub(crate) use meters::Meters;
