//! The gauge of pods that are larger than their charge.

use super::catalog::Metric;
use super::series::SeriesSet;
use crate::store::Store;

pub(super) fn gauges(store: &Store) -> SeriesSet {
    let mut series_set = SeriesSet::default();
    for (id, summary) in store.live_pods().summaries() {
        let admission = store.workloads().get(id).and_then(|workload| workload.held());
        if let Some(((pods, _), admission)) = summary.oversized().zip(admission) {
            series_set.add(Metric::OversizedPods, &[&admission.cluster_queue], pods as f64);
        }
    }
    series_set
}
