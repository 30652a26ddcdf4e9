//! A scrape: the gauges as the store and the engine have them now, beside what has been counted.

use std::collections::BTreeMap;

use berth_api::config::SourceKind;
use berth_api::gates::Gate;
use berth_api::meta::ConditionStatus;
use berth_api::resource::Key;
use berth_api::v1beta2::{EffectiveQuotas, LocalQueue, ResourceQuota};
use berth_api::{KueueVersion, SmolStr};
use berth_engine::Amount;

use super::catalog::Metric;
use super::exposition::{Labels, Metrics, Section};
use super::meters::{
    Meters, Subject, add_custom, custom_values, plain_labels, read_custom_values, section_of,
};
use super::series::SeriesSet;
use crate::base::conditions::{ACTIVE, ADMITTED, Conditions, QUOTA_RESERVED};
use crate::base::{Outbox, Reason, WorkQueue, has_detailed_reasons};
use crate::explain;
use crate::reconcile::Context;
use crate::store::{QueueEntry, Totals, to_quantity};

struct Scrape<'a> {
    context: Context<'a>,
    sections: Vec<Section>,
    /// Counts for each LocalQueue the pending Workloads that are active.
    active: BTreeMap<&'a SmolStr, i32>,
    /// Counts the admitted Workloads by cohort, and by the custom labels of their ClusterQueues.
    admitted_below: BTreeMap<(SmolStr, Vec<SmolStr>), i32>,
}

impl Meters {
    /// The gauges of queues and cohorts are left out until the store has loaded: they would be too low.
    pub(crate) fn scrape(&self, context: Context, work_queue: &WorkQueue, outbox: &Outbox) -> Metrics {
        let mut scrape = Scrape {
            context,
            sections: self.counted(context.store, context.scheduler).collect(),
            active: BTreeMap::new(),
            admitted_below: BTreeMap::new(),
        };
        scrape.add_labelled(Labels::default(), build_info());
        scrape.add(&Subject::Manager, self.timing_gauges(work_queue, outbox, context.now));
        if context.store.is_current() {
            context.store.cluster_queues().iter().for_each(|(name, queue)| scrape.cluster_queue(name, queue));
            context.store.local_queues().iter().for_each(|(key, queue)| scrape.local_queue(key, queue));
            scrape.cohorts();
            scrape.add(&Subject::Manager, super::budgets::gauges(context));
            scrape.add(&Subject::Manager, super::live_pods::gauges(context.store));
        }
        Metrics { sections: scrape.sections }
    }
}

impl<'a> Scrape<'a> {
    fn add(&mut self, subject: &Subject, series_set: SeriesSet) {
        self.sections.extend(section_of(self.context.store, self.context.scheduler, subject, series_set));
    }

    fn add_labelled(&mut self, labels: Labels, series_set: SeriesSet) {
        self.sections.push(Section { of_local_queue: false, labels, series_set: series_set.into() });
    }

    fn cluster_queue(&mut self, name: &'a SmolStr, queue: &'a QueueEntry) {
        let (scheduler, settings) = (self.context.scheduler, self.context.store.settings());
        let (ledger, subject) =
            (&self.context.store.workloads().totals(), Subject::ClusterQueue(name.clone()));
        if queue.inactive.is_none() {
            explain::active_in(self.context, name)
                .for_each(|local| *self.active.entry(local).or_default() += 1);
        }
        let mut series_set = SeriesSet::default();
        series_set.add(Metric::Finished, &[], 0.0);
        add_pending(&mut series_set, (0, 0));
        for key in self.context.store.local_queues_of().get(name) {
            series_set.add(Metric::Finished, &[], ledger.local_queue(key).finished.into());
            add_pending(&mut series_set, self.pending_in(key));
            self.unadmitted_in(key).for_each(|reasons| series_set.add(Metric::Unadmitted, &reasons, 1.0));
        }
        series_set.add(Metric::Reserving, &[], ledger.cluster_queue(name).reserving.into());
        series_set.add(Metric::PreemptionSkips, &[], scheduler.engine().has_skipped_preemptor(name).into());
        let status = match (queue.object.metadata.deletion_timestamp, &queue.inactive) {
            (Some(_), _) => "terminating",
            (None, Some(_)) => "pending",
            (None, None) => "active",
        };
        series_set.one_of(Metric::QueueStatus, &["pending", "active", "terminating"], status);
        let cohorts = scheduler.engine().cohort_path(name);
        if settings.gates.enabled(Gate::MetricsForCohorts) {
            let lineage =
                [queue.object.spec.cohort_name.as_str(), cohorts.last().map_or("", SmolStr::as_str)];
            let metrics = [Metric::QueueInfo, Metric::OrchestratedQueueInfo];
            self.info(&mut series_set, metrics, lineage, queue.object.status.effective_quotas.as_ref());
        }
        if settings.version() >= KueueVersion::V0_20 {
            self.scheduling(name, &mut series_set);
            self.workers(name, queue);
        }
        if settings.metrics.enable_cluster_queue_resources {
            self.resources(name, queue, &mut series_set);
        }
        self.add(&subject, series_set);

        let custom = custom_values(self.context.store, self.context.scheduler, &subject).unwrap_or_default();
        self.admitted(name, &custom);
        for cohort in cohorts {
            *self.admitted_below.entry((cohort, custom.clone())).or_default() +=
                ledger.cluster_queue(name).admitted;
        }
    }

    fn info(
        &self,
        series_set: &mut SeriesSet,
        [plain, orchestrated]: [Metric; 2],
        [parent, root]: [&str; 2],
        quotas: Option<&EffectiveQuotas>,
    ) {
        match self.context.store.settings().version() {
            KueueVersion::V0_19 => series_set.add(plain, &[parent, root], 1.0),
            KueueVersion::V0_20 => series_set.add(
                orchestrated,
                &[parent, root, quotas.map_or("", |it| &it.orchestrator_ref.name)],
                1.0,
            ),
        }
    }

    fn scheduling(&self, queue: &str, series_set: &mut SeriesSet) {
        let engine = self.context.scheduler.engine();
        let ((active, parked), recomputed) = (engine.class_counts(queue), engine.recomputations(queue));
        series_set.add(Metric::PendingClasses, &["active"], active as f64);
        series_set.add(Metric::PendingClasses, &["inadmissible"], parked as f64);
        let results = [
            ("new_targets", recomputed.new_victims),
            ("deferred_fit", recomputed.fits_later),
            ("skipped", recomputed.skipped),
        ];
        for (result, count) in results.into_iter().filter(|(_, count)| *count > 0) {
            series_set.add(Metric::Recomputations, &[result], count.into());
        }
    }

    fn workers(&mut self, name: &SmolStr, queue: &QueueEntry) {
        let mut series_set = SeriesSet::default();
        for (cluster, conditions) in self.context.features.workers.clusters_of(self.context.store, queue) {
            for status in STATUSES {
                series_set.add(
                    Metric::WorkerStatus,
                    &[cluster, status],
                    (status == activity(conditions)).into(),
                );
            }
        }
        self.add(&Subject::Dispatcher(name.clone()), series_set);
    }

    /// Returns the reason and its underlying cause for each Workload that is not admitted.
    fn unadmitted_in<'s>(&'s self, local_queue: &'s Key) -> impl Iterator<Item = [&'s str; 2]> {
        let settings = self.context.store.settings();
        let all = self
            .context
            .store
            .workloads()
            .in_local_queue(local_queue)
            .take_while(move |_| has_detailed_reasons(settings));
        all.filter(|(_, it)| {
            !(it.status.holds(ADMITTED) || it.is_finished() || it.deleting || it.is_variant())
        })
        .map(move |(_, it)| {
            let cause = match it.status.condition(QUOTA_RESERVED) {
                None => Reason::PENDING_EVALUATION.word(settings),
                Some(reserved) if reserved.is_true() => "",
                Some(denied) => denied.reason.as_str(),
            };
            [it.status.condition(ADMITTED).map_or("NoReservation", |it| it.reason.as_str()), cause]
        })
    }

    /// Returns the counts of the active and of the inadmissible Workloads.
    fn pending_in(&self, local_queue: &Key) -> (i32, i32) {
        let pending = self.context.store.pending_in(local_queue);
        let active = self.active.get(local_queue.text()).map_or(0, |active| pending.min(*active));
        (active, pending - active)
    }

    /// This is the one metric that takes custom labels from Workloads.
    fn admitted(&mut self, name: &SmolStr, custom: &[SmolStr]) {
        let workloads = self.context.store.workloads();
        let unlabelled = read_custom_values(self.context.store, SourceKind::Workload, None);
        let mut counts = BTreeMap::<&[SmolStr], i32>::new();
        let total = workloads.totals().cluster_queue(name).admitted;
        if unlabelled.is_empty() || total == 0 {
            counts.insert(&unlabelled, total);
        } else {
            let admitted = workloads.holding_in(name).filter(|(_, it)| it.status.holds(ADMITTED));
            admitted.for_each(|(_, it)| *counts.entry(&it.details().metric_labels).or_default() += 1);
        }
        for (values, count) in counts {
            let mut labels = plain_labels(self.context.store, &Subject::ClusterQueue(name.clone()));
            add_custom(self.context.store, &mut labels, SourceKind::ClusterQueue, custom);
            add_custom(self.context.store, &mut labels, SourceKind::Workload, values);
            self.add_labelled(labels, single(Metric::Admitted, count));
        }
    }

    fn resources(&self, name: &SmolStr, queue: &QueueEntry, series_set: &mut SeriesSet) {
        let (scheduler, settings) = (self.context.scheduler, self.context.store.settings());
        let (tally, cohort) =
            (self.context.store.workloads().totals().cluster_queue(name), &queue.object.spec.cohort_name);
        for (flavor, quota) in quotas(queue) {
            let labels = [cohort, flavor, &quota.name].map(SmolStr::as_str);
            let limit = |limit: Option<berth_api::Quantity>| limit.map_or(f64::INFINITY, |it| it.to_f64());
            series_set.add(Metric::NominalQuota, &labels, quota.nominal_quota.to_f64());
            series_set.add(Metric::BorrowingLimit, &labels, limit(quota.borrowing_limit));
            series_set.add(Metric::LendingLimit, &labels, limit(quota.lending_limit));
            series_set.add(
                Metric::QueueReservation,
                &labels,
                used(&tally.reserved_usage, flavor, &quota.name),
            );
            series_set.add(Metric::QueueUsage, &labels, used(&tally.admitted_usage, flavor, &quota.name));
            series_set.add(Metric::QueuePending, &[&quota.name], 0.0);
        }
        for (resource, amount) in explain::pending_requests(self.context, name) {
            series_set.add(Metric::QueuePending, &[&resource], in_units(&resource, amount));
        }
        if settings.fair_sharing.is_some() {
            series_set.add(Metric::QueueShare, &[cohort], share(scheduler.engine().queue_share(name)));
        }
    }

    fn local_queue(&mut self, key: &Key, queue: &LocalQueue) {
        let (scheduler, subject) = (self.context.scheduler, Subject::LocalQueue(key.clone()));
        if custom_values(self.context.store, self.context.scheduler, &subject).is_none() {
            return;
        }
        let (tally, mut series_set) =
            (self.context.store.workloads().totals().local_queue(key), SeriesSet::default());
        add_pending(&mut series_set, self.pending_in(key));
        for [reason, cause] in self.unadmitted_in(key) {
            series_set.add(Metric::LocalUnadmitted, &[&queue.spec.cluster_queue, reason, cause], 1.0);
        }
        series_set.add(Metric::Reserving, &[], tally.reserving.into());
        series_set.add(Metric::Admitted, &[], tally.admitted.into());
        series_set.add(Metric::Finished, &[], tally.finished.into());
        series_set.one_of(Metric::LocalStatus, &STATUSES, activity(&queue.status.conditions));
        for (flavor, quota) in
            self.context.store.cluster_queues().get(&queue.spec.cluster_queue).into_iter().flat_map(quotas)
        {
            let labels = [flavor, &quota.name].map(SmolStr::as_str);
            series_set.add(
                Metric::LocalReservation,
                &labels,
                used(&tally.reserved_usage, flavor, &quota.name),
            );
            series_set.add(Metric::LocalUsage, &labels, used(&tally.admitted_usage, flavor, &quota.name));
        }
        if let Some(usage) = scheduler.usage(key, self.context.store) {
            series_set.add(Metric::LocalHistory, &[&queue.spec.cluster_queue], usage);
        }
        self.add(&subject, series_set);
    }

    fn cohorts(&mut self) {
        let (engine, settings) = (self.context.scheduler.engine(), self.context.store.settings());
        for name in engine.cohort_names() {
            // In a cycle there is no subtree and no root.
            let Some(ancestors) = engine.cohort_ancestors(&name) else { continue };
            let mut series_set = SeriesSet::default();
            if settings.gates.enabled(Gate::MetricsForCohorts) {
                let parent = ancestors.first().map_or("", SmolStr::as_str);
                let quotas = self
                    .context
                    .store
                    .cohorts()
                    .get(&name)
                    .and_then(|it| it.status.effective_quotas.as_ref());
                let metrics = [Metric::CohortInfo, Metric::OrchestratedCohortInfo];
                self.info(&mut series_set, metrics, [parent, ancestors.last().unwrap_or(&name)], quotas);
            }
            for (flavor, resource, quota, reserved) in engine.cohort_totals(&name) {
                let totals = [(Metric::CohortQuota, quota), (Metric::CohortReservation, reserved)];
                for (metric, amount) in totals.into_iter().filter(|(_, amount)| *amount > 0) {
                    series_set.add(metric, &[&flavor, &resource], in_units(&resource, amount));
                }
            }
            if settings.fair_sharing.is_some() {
                series_set.add(Metric::CohortShare, &[], share(engine.cohort_share(&name)));
            }
            self.add(&Subject::Cohort(name), series_set);
        }
        for ((cohort, custom), count) in std::mem::take(&mut self.admitted_below) {
            let mut labels = plain_labels(self.context.store, &Subject::Cohort(cohort));
            add_custom(self.context.store, &mut labels, SourceKind::ClusterQueue, &custom);
            self.add_labelled(labels, single(Metric::CohortAdmitted, count));
        }
    }
}

const STATUSES: [&str; 3] = ["True", "False", "Unknown"];

fn activity(conditions: &impl Conditions) -> &'static str {
    match conditions.condition(ACTIVE).map(|condition| condition.status) {
        Some(ConditionStatus::True) => "True",
        Some(ConditionStatus::False) => "False",
        Some(ConditionStatus::Unknown) | None => "Unknown",
    }
}

fn build_info() -> SeriesSet {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let (version, platform) =
        (concat!("v", env!("CARGO_PKG_VERSION")), format!("{}/{architecture}", std::env::consts::OS));
    let mut series_set = SeriesSet::default();
    series_set.add(Metric::BuildInfo, &[version, "", "", "", "rustc", &platform], 1.0);
    series_set
}

fn single(metric: Metric, count: i32) -> SeriesSet {
    let mut series_set = SeriesSet::default();
    series_set.add(metric, &[], count.into());
    series_set
}

fn add_pending(series_set: &mut SeriesSet, (active, inadmissible): (i32, i32)) {
    series_set.add(Metric::Pending, &["active"], active.into());
    series_set.add(Metric::Pending, &["inadmissible"], inadmissible.into());
}

/// Returns each quota with its flavor.
fn quotas(queue: &QueueEntry) -> impl Iterator<Item = (&SmolStr, &ResourceQuota)> {
    let flavors = queue.object.spec.resource_groups.iter().flat_map(|group| &group.flavors);
    flavors.flat_map(|flavor| flavor.resources.iter().map(|quota| (&flavor.name, quota)))
}

fn used(totals: &Totals, flavor: &SmolStr, resource: &SmolStr) -> f64 {
    totals.get(&(flavor.clone(), resource.clone())).map_or(0.0, |amount| in_units(resource, *amount))
}

/// Converts an amount to cores, bytes or pieces.
fn in_units(resource: &str, amount: Amount) -> f64 {
    to_quantity(resource, amount).to_f64()
}

fn share(weighted: Option<f64>) -> f64 {
    Some(weighted.unwrap_or_default()).filter(|share| share.is_finite()).unwrap_or(f64::NAN)
}
