//! What others may ask of the manager, and what they tell its metrics.

use std::time::Duration;

use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::{SmolStr, annotations, documents};
use berth_engine::Refusal;
use jiff::Timestamp;

use super::Control;
use crate::base::{Failure, Lane, ObjectVersion, Request, Source, TURN, Target};
use crate::explain;
use crate::explain::{Audience, Estimates, Explainer, NoAnswer, Page, PageEstimator, PendingWorkload};
use crate::metrics::Metrics;
use crate::scheduler::Forecast;
use crate::store::Annotated;

impl Control {
    /// The items have estimates only if some are given.
    pub fn pending_workloads(
        &self,
        now: Timestamp,
        page: &Page,
        estimates: Option<&Estimates>,
    ) -> Result<Vec<PendingWorkload>, NoAnswer> {
        explain::pending_workloads(self.context(now), page, estimates)
    }

    /// Returns `None` where no queue has a rule about time.
    pub fn page_estimator(&self, now: Timestamp, page: &Page) -> Result<Option<PageEstimator>, NoAnswer> {
        explain::page_estimator(self.context(now), page)
    }

    /// Asks about the Workload of this name in that LocalQueue, which need not exist.
    pub fn explainer_for(
        &self,
        now: Timestamp,
        queue: &Key,
        workload: &str,
        audience: Audience,
    ) -> Result<Explainer, NoAnswer> {
        explain::explainer_by_name(self.context(now), queue, workload, audience)
    }

    pub fn questions(&self, now: Timestamp) -> Result<explain::Questions<'_>, NoAnswer> {
        self.store.is_current().then(|| explain::Questions::new(self.context(now))).ok_or(NoAnswer::Loading)
    }

    /// Returns the annotations of a queue, cohort or flavor that would have no effect. It need not be stored.
    pub fn dangling_references(&self, source: Source, object: &serde_json::Value) -> Vec<FieldError> {
        let (spec, kind) = (&object["spec"], source.resource().kind);
        let metadata: ObjectMeta = documents::decode(&object["metadata"]).unwrap_or_default();
        let groups: Vec<_> = documents::decode(&spec["resourceGroups"]).unwrap_or_default();
        let parent =
            ["cohortName", "parentName", "clusterQueue"].into_iter().find_map(|field| spec[field].as_str());
        let (policy, _) = annotations::read(&kind, &metadata.annotations);
        let object = Annotated { metadata: &metadata, parent: parent.unwrap_or_default(), groups: &groups };
        let mut faults = self.store.dangling_references(&source.named(&metadata.name), object, &policy);
        if source == Source::ClusterQueue {
            faults.extend(self.store.preemption_config_faults(&metadata));
        }
        faults
    }

    /// Plans every object again, and describes each write that the work queue does not know of. There is none unless
    /// some code has changed what a plan depends on, and has not enqueued its object. The simulation checks that.
    pub fn unqueued_writes(&self, now: Timestamp) -> Vec<String> {
        // A timer that is due has yet to enqueue what depends on its object.
        let is_due = self.work_queue.next_deadline().is_some_and(|due| due <= now);
        if !self.is_leading() || self.work_queue.has_dirty() || is_due {
            return Vec::new();
        }
        let checks = self.store.workloads().all().map(|(_, workload)| TURN.at(&workload.key));
        let is_held = |target: &Target| {
            target.source == Source::Workload
                && (self.features.budgets.holds_write_of(&target.key)
                    || self.features.history.holds_write_of(&target.key))
        };
        let idle = self
            .store
            .targets()
            .chain(checks)
            .filter(|it| !self.work_queue.is_pending(it, now) && !is_held(it));
        // A new head would cost a write for each Workload behind it, so those are told only when they change.
        let is_behind = |target: &Target| {
            let refusal =
                self.store.workloads().id(&target.key).and_then(|id| self.scheduler.engine().why_waiting(id));
            target.source == Source::Workload && matches!(refusal.as_deref(), Some(Refusal::Behind { .. }))
        };
        // A reservation counts in the shares at once, and its end enqueues them.
        let awaits_reservation = |target: &Target| {
            matches!(target.source, Source::ClusterQueue | Source::Cohort)
                && self.store.settings().fair_sharing.is_some()
                && self.store.cluster_queues().keys().any(|queue| self.scheduler.intents().reserves_in(queue))
        };
        let describe = |target: Target| {
            let write = self.context(now).plan(&target).write.filter(|it| {
                it.lane != Lane::Inform || !(is_behind(&target) || awaits_reservation(&target))
            })?;
            let Request { verb, resource, key, body, .. } = write.request(&ObjectVersion::default());
            Some(format!(
                "{:?} {} plans {verb:?} of {} {key}: {body}",
                target.source, target.key, resource.kind
            ))
        };
        idle.filter_map(describe).collect()
    }

    /// Returns the recent use of the teams and users for which a setting has it remembered.
    pub fn shares(&self) -> Vec<crate::scheduler::ShareRow> {
        self.scheduler.recent_use().shares(&self.store, self.scheduler.engine())
    }

    /// Returns what tells this cluster's history from another's. It is empty until the namespaces are listed.
    pub fn cluster_uid(&self) -> SmolStr {
        self.store.cluster_uid()
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.store.namespaces().get(name).is_some()
    }

    /// Returns what the history's database is to store next. `has_stored` says that it has the batch before.
    pub fn next_history(
        &mut self,
        now: Timestamp,
        has_stored: bool,
        is_ending: bool,
    ) -> Option<std::sync::Arc<berth_api::history::Batch>> {
        if has_stored {
            self.features.history.note_stored(&mut self.effects);
            self.apply_effects();
        }
        let sighting =
            crate::features::history::Sighting { store: &self.store, scheduler: &self.scheduler, now };
        self.features.history.next_batch(sighting, is_ending)
    }

    /// Decides all that it can about a fixed set of objects.
    pub(crate) fn run_to_rest(&mut self, now: Timestamp) -> Forecast {
        self.scheduler.run_to_rest(&self.store, now)
    }

    pub(crate) fn occupancy(
        &mut self,
        flavor: &str,
        resource: &SmolStr,
        now: Timestamp,
    ) -> Vec<berth_engine::Occupancy> {
        self.scheduler.occupancy(flavor, resource, now)
    }

    /// The gauges of queues and cohorts are left out until the store has loaded, since they would be too low.
    pub fn metrics(&self, now: Timestamp) -> Metrics {
        self.meters.scrape(self.context(now), &self.work_queue, &self.outbox)
    }

    /// Tells the metrics how long the last [`Self::advance`] took.
    pub fn time_advance(&mut self, took: Duration) {
        self.meters.time_advance(&self.store, &self.scheduler, took);
    }

    /// Tells the metrics for how long the loop was busy before it could wait again.
    pub fn time_turn(&mut self, now: Timestamp, took: Duration) {
        self.meters.time_turn(now, took);
    }

    /// Tells the metrics how long a request took, and how it ended.
    pub fn time_request(&mut self, lane: Lane, took: Duration, failure: Option<&Failure>) {
        self.meters.time_request(&self.store, &self.scheduler, lane, took, failure);
    }
}
