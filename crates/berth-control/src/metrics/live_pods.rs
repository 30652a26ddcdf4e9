//! The gauge of pods that are larger than their charge.

use super::book::Book;
use super::catalog::Metric;
use crate::index::Index;

pub(super) fn gauges(index: &Index) -> Book {
    let mut book = Book::default();
    for (id, summary) in index.live_pods.summaries() {
        let admission = index.workloads.get(id).and_then(|workload| workload.held());
        if let Some(((pods, _), admission)) = summary.oversized().zip(admission) {
            book.add(Metric::OversizedPods, &[&admission.cluster_queue], pods as f64);
        }
    }
    book
}
