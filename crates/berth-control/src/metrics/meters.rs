//! Counters and histograms, kept for as long as what they are about.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use berth_api::SmolStr;
use berth_api::config::SourceKind;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;

use super::catalog::Metric;
use super::exposition::{Labels, Section};
use super::series::SeriesSet;
use super::timings::Timings;
use crate::base::{Source, Target};
use crate::scheduler::Scheduler;
use crate::store::{Mode, Store};

/// What series are about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Manager,
    /// The empty name stands for none.
    ClusterQueue(SmolStr),
    /// The series are about a ClusterQueue that others make room for.
    Preemptor(SmolStr),
    /// The series are about a ClusterQueue that sends Workloads to worker clusters.
    Dispatcher(SmolStr),
    LocalQueue(Key),
    Cohort(SmolStr),
    /// The series are about all LocalQueues that have these values of the custom labels.
    LocalQueues(Vec<SmolStr>),
}

#[derive(Default)]
pub(crate) struct Meters {
    records: BTreeMap<Subject, Record>,
    pub(super) timings: Timings,
}

struct Record {
    /// Holds the values of the custom labels under which it was counted.
    custom: Vec<SmolStr>,
    /// It is shared with the scrapes that are being written out.
    series_set: Arc<SeriesSet>,
    /// Holds what a cohort counted under other values of its custom labels.
    earlier: BTreeMap<Vec<SmolStr>, Arc<SeriesSet>>,
}

impl Record {
    fn relabel(&mut self, custom: Vec<SmolStr>) {
        let resumed = self.earlier.remove(&custom).unwrap_or_default();
        self.earlier.insert(replace(&mut self.custom, custom), replace(&mut self.series_set, resumed));
    }
}

impl Meters {
    /// Adds to a counter or makes an observation, unless the subject has no metrics.
    pub(crate) fn count(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        subject: &Subject,
        metric: Metric,
        labels: &[&str],
        value: f64,
    ) {
        if let Some(record) = self.records.get_mut(subject) {
            Arc::make_mut(&mut record.series_set).add(metric, labels, value);
        } else if let Some(custom) = custom_values(store, scheduler, subject) {
            let mut series_set = SeriesSet::default();
            series_set.add(metric, labels, value);
            self.records.insert(
                subject.clone(),
                Record { custom, series_set: Arc::new(series_set), earlier: BTreeMap::new() },
            );
        }
    }

    pub(crate) fn count_dispatch(
        &mut self,
        store: &Store,
        scheduler: &Scheduler,
        queue: SmolStr,
        worker: &str,
    ) {
        self.count(store, scheduler, &Subject::Dispatcher(queue), Metric::Dispatches, &[worker], 1.0);
    }

    /// Drops the series of an object that has gone, is no longer selected, or is a queue with other custom labels.
    pub(crate) fn on_change(&mut self, store: &Store, scheduler: &Scheduler, target: &Target) {
        let name = || target.key.text().clone();
        let mut subjects = match target.source {
            Source::ClusterQueue => {
                vec![Subject::ClusterQueue(name()), Subject::Preemptor(name()), Subject::Dispatcher(name())]
            }
            Source::LocalQueue => vec![Subject::LocalQueue(target.key.clone())],
            Source::Cohort => vec![Subject::Cohort(name())],
            _ => return,
        };
        if target.source != Source::LocalQueue && store.object_version(target).is_none() {
            // A cohort that is only named goes with the last object that names it.
            subjects.extend(self.records.keys().filter(|it| matches!(it, Subject::Cohort(_))).cloned());
        }
        for subject in subjects {
            let Some(record) = self.records.get_mut(&subject) else { continue };
            match (custom_values(store, scheduler, &subject), &subject) {
                (Some(custom), _) if custom == record.custom => {}
                (Some(custom), Subject::Cohort(_)) => record.relabel(custom),
                _ => drop(self.records.remove(&subject)),
            }
        }
    }

    pub(super) fn counted(&self, store: &Store, scheduler: &Scheduler) -> impl Iterator<Item = Section> {
        self.records.iter().flat_map(|(subject, record)| {
            let present = section_of(store, scheduler, subject, record.series_set.clone());
            let earlier =
                record.earlier.iter().map(|(custom, it)| labelled(store, subject, custom, it.clone()));
            present.into_iter().chain(earlier)
        })
    }
}

/// Returns `None` for a subject that has no metrics.
pub(super) fn custom_values(store: &Store, scheduler: &Scheduler, subject: &Subject) -> Option<Vec<SmolStr>> {
    let metadata = match subject {
        Subject::Manager => return Some(Vec::new()),
        Subject::Dispatcher(name) => return store.cluster_queues().get(name).map(|_| Vec::new()),
        Subject::LocalQueues(values) => return Some(values.clone()),
        Subject::ClusterQueue(name) if name.is_empty() => None,
        Subject::ClusterQueue(name) | Subject::Preemptor(name) => {
            Some(&store.cluster_queues().get(name)?.object.metadata)
        }
        Subject::LocalQueue(key) => {
            Some(store.local_queues().get(key).map(|queue| &queue.metadata).filter(|it| selects(store, it))?)
        }
        Subject::Cohort(name) if scheduler.engine().has_cohort(name) => {
            store.cohorts().get(name).map(|cohort| &cohort.metadata)
        }
        Subject::Cohort(_) => return None,
    };
    Some(read_custom_values(store, subject.source_kind()?, metadata))
}

pub(super) fn read_custom_values(
    store: &Store,
    kind: SourceKind,
    metadata: Option<&ObjectMeta>,
) -> Vec<SmolStr> {
    let labels = store.settings().custom_labels(kind);
    labels.map(|label| metadata.map(|metadata| label.value(metadata)).unwrap_or_default()).collect()
}

fn selects(store: &Store, local_queue: &ObjectMeta) -> bool {
    let chosen = &store.settings().metrics.local_queue_metrics;
    chosen.enable
        && store.settings().gates.enabled(Gate::LocalQueueMetrics)
        && chosen.local_queue_selector.as_ref().is_none_or(|it| it.matches(&local_queue.labels))
}

/// Returns `None` for a subject that has no metrics.
pub(super) fn section_of(
    store: &Store,
    scheduler: &Scheduler,
    subject: &Subject,
    series_set: impl Into<Arc<SeriesSet>>,
) -> Option<Section> {
    Some(labelled(store, subject, &custom_values(store, scheduler, subject)?, series_set.into()))
}

fn labelled(store: &Store, subject: &Subject, custom: &[SmolStr], series_set: Arc<SeriesSet>) -> Section {
    let mut labels = plain_labels(store, subject);
    subject.source_kind().into_iter().for_each(|kind| add_custom(store, &mut labels, kind, custom));
    Section { of_local_queue: matches!(subject, Subject::LocalQueue(_)), labels, series_set }
}

pub(super) fn plain_labels(store: &Store, subject: &Subject) -> Labels {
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
    let role = match (store.settings().leader_election.leader_elect, store.mode()) {
        (false, _) => "standalone",
        (true, Mode::Following) => "follower",
        (true, _) => "leader",
    };
    labels.add("replica_role", role);
    labels
}

pub(super) fn add_custom(store: &Store, labels: &mut Labels, kind: SourceKind, values: &[SmolStr]) {
    for (label, value) in store.settings().custom_labels(kind).zip(values) {
        labels.add(format_args!("custom_{}", label.name), value);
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
