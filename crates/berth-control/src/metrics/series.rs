//! The series of one object.

use berth_api::SmolStr;

use super::catalog::{Kind, Metric};

#[derive(Clone)]
pub(super) struct Series {
    pub(super) metric: Metric,
    /// They are in the order of the catalog.
    pub(super) labels: Box<[SmolStr]>,
    /// For a histogram, this is the sum.
    pub(super) value: f64,
    /// For a histogram, these count the observations in each bucket, and last those above all bounds.
    pub(super) buckets: Box<[u64]>,
}

/// Sorted by metric and labels.
#[derive(Clone, Default)]
pub(super) struct SeriesSet(pub(super) Vec<Series>);

impl SeriesSet {
    /// Adds to a counter or gauge, or makes one observation for a histogram.
    pub(super) fn add(&mut self, metric: Metric, labels: &[&str], value: f64) {
        let family = metric.family();
        debug_assert_eq!(labels.len(), family.labels.len(), "the labels of {}", family.name);
        let bounds = if let Kind::Histogram(bounds) = family.kind { Some(bounds) } else { None };
        let found = self.0.binary_search_by(|series| {
            let own = series.labels.iter().map(SmolStr::as_str);
            series.metric.cmp(&metric).then_with(|| own.cmp(labels.iter().copied()))
        });
        let place = found.unwrap_or_else(|place| {
            let labels = labels.iter().copied().map(SmolStr::from).collect();
            let buckets = vec![0; bounds.map_or(0, |bounds| bounds.len() + 1)].into();
            self.0.insert(place, Series { metric, labels, value: 0.0, buckets });
            place
        });
        let series = &mut self.0[place];
        series.value += value;
        if let Some(bounds) = bounds {
            series.buckets[bounds.partition_point(|bound| *bound < value)] += 1;
        }
    }

    /// Sets 1 for the state that holds, and 0 for each of the others.
    pub(super) fn one_of(&mut self, metric: Metric, states: &[&str], current: &str) {
        states.iter().for_each(|state| self.add(metric, &[state], f64::from(*state == current)));
    }
}
