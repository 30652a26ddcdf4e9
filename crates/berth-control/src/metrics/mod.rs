//! Prometheus metrics. `docs/metrics.md` lists them.
//!
//! Counters and histograms are kept by the object that they are about, and go with it. Gauges are not kept at all: a
//! scrape reads them off the store, so they cannot drift.
//!
//! To add one, give it a line in [`catalog`], then either [`Meters::count`] it or set it in [`gauges`].

mod budgets;
mod catalog;
mod exposition;
mod gauges;
mod live_pods;
mod meters;
mod series;
mod timings;
mod transitions;

pub use self::exposition::Metrics;
pub(crate) use self::meters::Meters;
