//! A scrape: the gauges as the index and the engine have them now, beside what has been counted.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_api::config::SourceKind;
use berth_api::gates::Gate;
use berth_api::meta::ConditionStatus;
use berth_api::resource::Key;
use berth_api::v1beta2::{LocalQueue, ResourceQuota};
use berth_engine::Amount;
use jiff::Timestamp;

use super::book::Book;
use super::catalog::Metric;
use super::exposition::{Labels, Metrics, Section};
use super::meters::Subject;
use crate::control::Control;
use crate::demand::to_quantity;
use crate::index::{QueueEntry, Totals};
use crate::lifecycle::conditions::{ACTIVE, ADMITTED, Conditions, QUOTA_RESERVED};
use crate::lifecycle::{Reason, has_fine_reasons};
use crate::reconcile::Cluster;

struct Scrape<'a> {
    control: &'a Control,
    cluster: Cluster<'a>,
    sections: Vec<Section>,
    /// By LocalQueue, the pending Workloads that are active.
    active: BTreeMap<&'a SmolStr, i32>,
    /// By cohort, and by the custom labels of their ClusterQueues.
    admitted_below: BTreeMap<(SmolStr, Vec<SmolStr>), i32>,
}

impl Control {
    /// The gauges of queues and cohorts are left out until the index has loaded: they would be too low.
    pub fn metrics(&self, now: Timestamp) -> Metrics {
        let mut scrape = Scrape {
            control: self,
            cluster: self.cluster(now),
            sections: self.counted().collect(),
            active: BTreeMap::new(),
            admitted_below: BTreeMap::new(),
        };
        scrape.add_labelled(Labels::default(), build_info());
        scrape.add(&Subject::Manager, self.pace_gauges(now));
        if self.is_current() {
            self.index.cluster_queues.iter().for_each(|(name, queue)| scrape.cluster_queue(name, queue));
            self.index.local_queues.iter().for_each(|(key, queue)| scrape.local_queue(key, queue));
            scrape.cohorts();
            scrape.add(&Subject::Manager, super::budgets::gauges(scrape.cluster));
            scrape.add(&Subject::Manager, super::live_pods::gauges(&self.index));
        }
        Metrics { sections: scrape.sections }
    }
}

impl<'a> Scrape<'a> {
    fn add(&mut self, subject: &Subject, book: Book) {
        self.sections.extend(self.control.section(subject, book));
    }

    fn add_labelled(&mut self, labels: Labels, book: Book) {
        self.sections.push(Section { of_local_queue: false, labels, book: book.into() });
    }

    fn cluster_queue(&mut self, name: &'a SmolStr, queue: &'a QueueEntry) {
        let Cluster { index, scheduler, settings, .. } = self.cluster;
        let (ledger, subject) = (&index.workloads.ledger, Subject::ClusterQueue(name.clone()));
        if queue.inactive.is_none() {
            self.cluster.active_in(name).for_each(|local| *self.active.entry(local).or_default() += 1);
        }
        let mut book = Book::default();
        book.add(Metric::Finished, &[], 0.0);
        add_pending(&mut book, (0, 0));
        for key in index.feeders.get(name) {
            book.add(Metric::Finished, &[], ledger.local_queue(key).finished.into());
            add_pending(&mut book, self.pending_in(key));
            self.unadmitted_in(key).for_each(|reasons| book.add(Metric::Unadmitted, &reasons, 1.0));
        }
        book.add(Metric::Reserving, &[], ledger.cluster_queue(name).reserving.into());
        book.add(Metric::PreemptionSkips, &[], scheduler.engine.has_skipped_preemptor(name).into());
        let status = match (queue.object.metadata.deletion_timestamp, &queue.inactive) {
            (Some(_), _) => "terminating",
            (None, Some(_)) => "pending",
            (None, None) => "active",
        };
        book.one_of(Metric::QueueStatus, &["pending", "active", "terminating"], status);
        let cohorts = scheduler.engine.cohort_path(name);
        if settings.gates.enabled(Gate::MetricsForCohorts) {
            let parent = &queue.object.spec.cohort_name;
            book.add(Metric::QueueInfo, &[parent, cohorts.last().map_or("", SmolStr::as_str)], 1.0);
        }
        if settings.metrics.enable_cluster_queue_resources {
            self.resources(name, queue, &mut book);
        }
        self.add(&subject, book);

        let custom = self.control.custom_values(&subject).unwrap_or_default();
        self.admitted(name, &custom);
        for cohort in cohorts {
            *self.admitted_below.entry((cohort, custom.clone())).or_default() +=
                ledger.cluster_queue(name).admitted;
        }
    }

    /// For each such Workload, the reason and its underlying cause.
    fn unadmitted_in<'s>(&'s self, local_queue: &'s Key) -> impl Iterator<Item = [&'s str; 2]> {
        let Cluster { index, settings, .. } = self.cluster;
        let all = index.workloads.in_local_queue(local_queue).take_while(move |_| has_fine_reasons(settings));
        all.filter(|(_, it)| {
            !(it.status.holds(ADMITTED) || it.is_finished() || it.deleting || it.is_variant())
        })
        .map(move |(_, it)| {
            let cause = match it.status.condition(QUOTA_RESERVED) {
                None => Reason::UNJUDGED.word(settings),
                Some(reserved) if reserved.is_true() => "",
                Some(denied) => denied.reason.as_str(),
            };
            [it.status.condition(ADMITTED).map_or("NoReservation", |it| it.reason.as_str()), cause]
        })
    }

    /// The active and the inadmissible.
    fn pending_in(&self, local_queue: &Key) -> (i32, i32) {
        let pending = self.cluster.pending_in(local_queue);
        let active = self.active.get(local_queue.text()).map_or(0, |active| pending.min(*active));
        (active, pending - active)
    }

    /// The one metric that takes custom labels from Workloads.
    fn admitted(&mut self, name: &SmolStr, custom: &[SmolStr]) {
        let (control, workloads) = (self.control, &self.cluster.index.workloads);
        let unlabelled = control.read_custom_values(SourceKind::Workload, None);
        let mut counts = BTreeMap::<&[SmolStr], i32>::new();
        let total = workloads.ledger.cluster_queue(name).admitted;
        if unlabelled.is_empty() || total == 0 {
            counts.insert(&unlabelled, total);
        } else {
            let admitted = workloads.holding_in(name).filter(|(_, it)| it.status.holds(ADMITTED));
            admitted.for_each(|(_, it)| *counts.entry(&it.details().metric_labels).or_default() += 1);
        }
        for (values, count) in counts {
            let mut labels = control.plain_labels(&Subject::ClusterQueue(name.clone()));
            control.add_custom(&mut labels, SourceKind::ClusterQueue, custom);
            control.add_custom(&mut labels, SourceKind::Workload, values);
            self.add_labelled(labels, single(Metric::Admitted, count));
        }
    }

    fn resources(&self, name: &SmolStr, queue: &QueueEntry, book: &mut Book) {
        let Cluster { index, scheduler, settings, .. } = self.cluster;
        let (tally, cohort) = (index.workloads.ledger.cluster_queue(name), &queue.object.spec.cohort_name);
        for (flavor, quota) in quotas(queue) {
            let labels = [cohort, flavor, &quota.name].map(SmolStr::as_str);
            let limit = |limit: Option<berth_api::Quantity>| limit.map_or(f64::INFINITY, |it| it.to_f64());
            book.add(Metric::NominalQuota, &labels, quota.nominal_quota.to_f64());
            book.add(Metric::BorrowingLimit, &labels, limit(quota.borrowing_limit));
            book.add(Metric::LendingLimit, &labels, limit(quota.lending_limit));
            book.add(Metric::QueueReservation, &labels, used(&tally.reserved_usage, flavor, &quota.name));
            book.add(Metric::QueueUsage, &labels, used(&tally.admitted_usage, flavor, &quota.name));
            book.add(Metric::QueuePending, &[&quota.name], 0.0);
        }
        for (resource, amount) in self.cluster.pending_requests(name) {
            book.add(Metric::QueuePending, &[&resource], in_units(&resource, amount));
        }
        if settings.fair_sharing.is_some() {
            book.add(Metric::QueueShare, &[cohort], share(scheduler.engine.queue_share(name)));
        }
    }

    fn local_queue(&mut self, key: &Key, queue: &LocalQueue) {
        let (Cluster { index, scheduler, .. }, subject) = (self.cluster, Subject::LocalQueue(key.clone()));
        if self.control.custom_values(&subject).is_none() {
            return;
        }
        let (tally, mut book) = (index.workloads.ledger.local_queue(key), Book::default());
        add_pending(&mut book, self.pending_in(key));
        for [reason, cause] in self.unadmitted_in(key) {
            book.add(Metric::LocalUnadmitted, &[&queue.spec.cluster_queue, reason, cause], 1.0);
        }
        book.add(Metric::Reserving, &[], tally.reserving.into());
        book.add(Metric::Admitted, &[], tally.admitted.into());
        book.add(Metric::Finished, &[], tally.finished.into());
        let active = match queue.status.conditions.condition(ACTIVE).map(|condition| condition.status) {
            Some(ConditionStatus::True) => "True",
            Some(ConditionStatus::False) => "False",
            Some(ConditionStatus::Unknown) | None => "Unknown",
        };
        book.one_of(Metric::LocalStatus, &["True", "False", "Unknown"], active);
        for (flavor, quota) in
            index.cluster_queues.get(&queue.spec.cluster_queue).into_iter().flat_map(quotas)
        {
            let labels = [flavor, &quota.name].map(SmolStr::as_str);
            book.add(Metric::LocalReservation, &labels, used(&tally.reserved_usage, flavor, &quota.name));
            book.add(Metric::LocalUsage, &labels, used(&tally.admitted_usage, flavor, &quota.name));
        }
        if let Some(usage) = scheduler.usage(key, index) {
            book.add(Metric::LocalHistory, &[&queue.spec.cluster_queue], usage);
        }
        self.add(&subject, book);
    }

    fn cohorts(&mut self) {
        let (engine, settings) = (&self.cluster.scheduler.engine, self.cluster.settings);
        for name in engine.cohort_names() {
            // In a cycle there is no subtree and no root.
            let Some(ancestors) = engine.cohort_ancestors(&name) else { continue };
            let mut book = Book::default();
            if settings.gates.enabled(Gate::MetricsForCohorts) {
                let parent = ancestors.first().map_or("", SmolStr::as_str);
                book.add(Metric::CohortInfo, &[parent, ancestors.last().unwrap_or(&name)], 1.0);
            }
            for (flavor, resource, quota, reserved) in engine.cohort_totals(&name) {
                let totals = [(Metric::CohortQuota, quota), (Metric::CohortReservation, reserved)];
                for (metric, amount) in totals.into_iter().filter(|(_, amount)| *amount > 0) {
                    book.add(metric, &[&flavor, &resource], in_units(&resource, amount));
                }
            }
            if settings.fair_sharing.is_some() {
                book.add(Metric::CohortShare, &[], share(engine.cohort_share(&name)));
            }
            self.add(&Subject::Cohort(name), book);
        }
        for ((cohort, custom), count) in std::mem::take(&mut self.admitted_below) {
            let mut labels = self.control.plain_labels(&Subject::Cohort(cohort));
            self.control.add_custom(&mut labels, SourceKind::ClusterQueue, &custom);
            self.add_labelled(labels, single(Metric::CohortAdmitted, count));
        }
    }
}

fn build_info() -> Book {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let (version, platform) =
        (concat!("v", env!("CARGO_PKG_VERSION")), format!("{}/{architecture}", std::env::consts::OS));
    let mut book = Book::default();
    book.add(Metric::BuildInfo, &[version, "", "", "", "rustc", &platform], 1.0);
    book
}

fn single(metric: Metric, count: i32) -> Book {
    let mut book = Book::default();
    book.add(metric, &[], count.into());
    book
}

fn add_pending(book: &mut Book, (active, inadmissible): (i32, i32)) {
    book.add(Metric::Pending, &["active"], active.into());
    book.add(Metric::Pending, &["inadmissible"], inadmissible.into());
}

/// Each with its flavor.
fn quotas(queue: &QueueEntry) -> impl Iterator<Item = (&SmolStr, &ResourceQuota)> {
    let flavors = queue.object.spec.resource_groups.iter().flat_map(|group| &group.flavors);
    flavors.flat_map(|flavor| flavor.resources.iter().map(|quota| (&flavor.name, quota)))
}

fn used(totals: &Totals, flavor: &SmolStr, resource: &SmolStr) -> f64 {
    totals.get(&(flavor.clone(), resource.clone())).map_or(0.0, |amount| in_units(resource, *amount))
}

/// Cores, bytes or pieces.
fn in_units(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, amount).to_f64()
}

fn share(weighted: Option<f64>) -> f64 {
    Some(weighted.unwrap_or_default()).filter(|share| share.is_finite()).unwrap_or(f64::NAN)
}
