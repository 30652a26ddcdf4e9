//! Counters and histograms, kept for as long as what they are about.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::config::SourceKind;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;

use super::book::Book;
use super::catalog::Metric;
use super::exposition::{Labels, Section};
use super::pace::Pace;
use crate::control::{Control, Mode};
use crate::source::{Source, Target};

/// What series are about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Manager,
    /// The empty name stands for none.
    ClusterQueue(SmolStr),
    /// A ClusterQueue, as the one that others make room for.
    Preemptor(SmolStr),
    /// A ClusterQueue, as the sender of Workloads to worker clusters.
    Dispatcher(SmolStr),
    LocalQueue(Key),
    Cohort(SmolStr),
    /// All LocalQueues that have these values of the custom labels.
    LocalQueues(Vec<SmolStr>),
}

#[derive(Default)]
pub(crate) struct Meters {
    records: BTreeMap<Subject, Record>,
    pub(crate) pace: Pace,
}

struct Record {
    /// The values of the custom labels under which it was counted.
    custom: Vec<SmolStr>,
    /// Shared with the scrapes that are being written out.
    book: Arc<Book>,
}

impl Control {
    /// Adds to a counter or makes an observation, unless the subject has no metrics.
    pub(crate) fn count(&mut self, subject: &Subject, metric: Metric, labels: &[&str], value: f64) {
        if let Some(record) = self.meters.records.get_mut(subject) {
            Arc::make_mut(&mut record.book).add(metric, labels, value);
        } else if let Some(custom) = self.custom_values(subject) {
            let mut book = Book::default();
            book.add(metric, labels, value);
            self.meters.records.insert(subject.clone(), Record { custom, book: Arc::new(book) });
        }
    }

    pub(crate) fn count_dispatch(&mut self, queue: SmolStr, worker: &str) {
        self.count(&Subject::Dispatcher(queue), Metric::Dispatches, &[worker], 1.0);
    }

    /// Drops the series of an object that has gone, is no longer selected, or has other custom labels.
    pub(crate) fn review_series(&mut self, target: &Target) {
        let name = || target.key.text().clone();
        let mut subjects = match target.source {
            Source::ClusterQueue => {
                vec![Subject::ClusterQueue(name()), Subject::Preemptor(name()), Subject::Dispatcher(name())]
            }
            Source::LocalQueue => vec![Subject::LocalQueue(target.key.clone())],
            Source::Cohort => vec![Subject::Cohort(name())],
            _ => return,
        };
        if target.source != Source::LocalQueue && self.stamp(target).is_none() {
            // A cohort that is only named goes with the last object that names it.
            subjects
                .extend(self.meters.records.keys().filter(|it| matches!(it, Subject::Cohort(_))).cloned());
        }
        for subject in subjects {
            let record = self.meters.records.get(&subject);
            if record.is_some_and(|record| self.custom_values(&subject).as_ref() != Some(&record.custom)) {
                self.meters.records.remove(&subject);
            }
        }
    }

    /// `None` for a subject that has no metrics.
    pub(super) fn custom_values(&self, subject: &Subject) -> Option<Vec<SmolStr>> {
        let index = &self.index;
        let metadata = match subject {
            Subject::Manager => return Some(Vec::new()),
            Subject::Dispatcher(name) => return index.cluster_queues.get(name).map(|_| Vec::new()),
            Subject::LocalQueues(values) => return Some(values.clone()),
            Subject::ClusterQueue(name) if name.is_empty() => None,
            Subject::ClusterQueue(name) | Subject::Preemptor(name) => {
                Some(&index.cluster_queues.get(name)?.object.metadata)
            }
            Subject::LocalQueue(key) => {
                Some(index.local_queues.get(key).map(|queue| &queue.metadata).filter(|it| self.selects(it))?)
            }
            Subject::Cohort(name) if self.scheduler.engine.has_cohort(name) => {
                index.cohorts.get(name).map(|cohort| &cohort.metadata)
            }
            Subject::Cohort(_) => return None,
        };
        Some(self.read_custom_values(subject.source_kind()?, metadata))
    }

    pub(super) fn read_custom_values(&self, kind: SourceKind, metadata: Option<&ObjectMeta>) -> Vec<SmolStr> {
        let labels = self.settings.custom_labels(kind);
        labels.map(|label| metadata.map(|metadata| label.value(metadata)).unwrap_or_default()).collect()
    }

    fn selects(&self, local_queue: &ObjectMeta) -> bool {
        let chosen = &self.settings.metrics.local_queue_metrics;
        chosen.enable
            && self.settings.gates.enabled(Gate::LocalQueueMetrics)
            && chosen.local_queue_selector.as_ref().is_none_or(|it| it.matches(&local_queue.labels))
    }

    pub(super) fn counted(&self) -> impl Iterator<Item = Section> {
        self.meters.records.iter().filter_map(|(subject, record)| self.section(subject, record.book.clone()))
    }

    /// `None` for a subject that has no metrics.
    pub(super) fn section(&self, subject: &Subject, book: impl Into<Arc<Book>>) -> Option<Section> {
        let (custom, mut labels) = (self.custom_values(subject)?, self.plain_labels(subject));
        subject.source_kind().into_iter().for_each(|kind| self.add_custom(&mut labels, kind, &custom));
        Some(Section { of_local_queue: matches!(subject, Subject::LocalQueue(_)), labels, book: book.into() })
    }

    pub(super) fn plain_labels(&self, subject: &Subject) -> Labels {
        let mut labels = Labels::default();
        match subject {
            Subject::Manager | Subject::LocalQueues(_) => {}
            Subject::ClusterQueue(name) | Subject::Dispatcher(name) => labels.add("cluster_queue", name),
            Subject::Preemptor(name) => labels.add("preempting_cluster_queue", name),
            Subject::Cohort(name) => labels.add("cohort", name),
            Subject::LocalQueue(key) => {
                labels.add("name", key.name());
                labels.add("namespace", key.namespace());
            }
        }
        let role = match (self.settings.leader_election.leader_elect, self.mode) {
            (false, _) => "standalone",
            (true, Mode::Following) => "follower",
            (true, _) => "leader",
        };
        labels.add("replica_role", role);
        labels
    }

    pub(super) fn add_custom(&self, labels: &mut Labels, kind: SourceKind, values: &[SmolStr]) {
        for (label, value) in self.settings.custom_labels(kind).zip(values) {
            labels.add(format_args!("custom_{}", label.name), value);
        }
    }
}

impl Subject {
    fn source_kind(&self) -> Option<SourceKind> {
        match self {
            Self::Manager | Self::Dispatcher(_) => None,
            Self::ClusterQueue(_) | Self::Preemptor(_) => Some(SourceKind::ClusterQueue),
            Self::LocalQueue(_) | Self::LocalQueues(_) => Some(SourceKind::LocalQueue),
            Self::Cohort(_) => Some(SourceKind::Cohort),
        }
    }
}
