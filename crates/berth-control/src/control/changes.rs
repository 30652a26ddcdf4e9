//! Hands each changed object to the store, the scheduler and the features, in that order.

use berth_api::SmolStr;
use berth_api::field::{FieldError, Path};
use berth_api::resource::Key;
use berth_api::v1alpha1::AlphaKind;
use berth_jobs::Owner;
use jiff::Timestamp;

use super::{Control, queues};
use crate::base::{
    Change, Head, ObjectVersion, RawObject, Source, Target, decoded, identify, report_unreadable,
};
use crate::features::history::Sighting;
use crate::features::multikueue::LinkFault;
use crate::owners;
use crate::scheduler::{EngineInput, log_status_change};
use crate::store::{NodeSync, PodGroupId, Store};

impl Control {
    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        self.features.budgets.note_start(now);
        self.scheduler.note_time(now);
        let ends_node_sync = self.store.follow_node_sync(source, &change);
        let budgets = |store: &Store| (store.knows_disruption_budgets(), store.is_unavailable(source));
        let budgets_before = (source == Source::DisruptionBudget).then(|| budgets(&self.store));
        let Some(versions) = self.store.versions_mut(source) else { return };
        let was_loaded = versions.is_loaded();
        match &change {
            Change::ListBegan => versions.begin_list(),
            Change::ListEnded { version } => {
                versions.end_list(*version).iter().for_each(|key| self.discard(&source.at(key), now));
                if source == Source::KindDescription {
                    self.store.drop_unlisted_descriptions();
                    self.adopt_kinds(now);
                }
            }
            Change::Unavailable => {
                versions.abandon().iter().for_each(|key| self.forget(&source.at(key), now))
            }
            Change::Stored(json) => {
                let Some((key, version)) = identify(versions, source, json.as_ref()) else { return };
                let before = versions.get(&key).map(|before| before.uid.clone());
                let raw = RawObject { target: &source.at(&key), uid: &version.uid, json: json.as_ref(), now };
                if versions.watched(&key, &version) {
                    self.replace(&raw, before);
                } else if versions.get(&key) == Some(&version) {
                    self.observe_again(&raw);
                }
            }
            Change::Deleted(json) => {
                let Some((key, version)) = identify(versions, source, json.as_ref()) else { return };
                if versions.deleted(&key, &version) {
                    self.store.note_last_pod_version(&version);
                    self.discard(&source.at(&key), now);
                }
            }
        }
        self.meters.time_watch(&self.store, &self.scheduler, source, now);
        self.store.follow_watch(source, &change, now, &mut self.effects);
        let changes_what_may_move = budgets_before.is_some_and(|before| before != budgets(&self.store));
        if (!was_loaded && self.store.is_loaded())
            || ((ends_node_sync || changes_what_may_move) && self.store.is_current())
        {
            self.enqueue_everything();
        }
        if matches!(change, Change::ListEnded { .. } | Change::Unavailable) {
            let Self { store, scheduler, features, effects, .. } = self;
            features.provisioning.review(store, effects);
            if source == Source::UsageLedger {
                features.budgets.count_all_ended_runs(store, scheduler, effects);
            }
        }
        self.apply_effects();
    }

    /// A list has brought a version that the store has already, but that may mean something else now.
    fn observe_again(&mut self, raw: &RawObject) {
        let Self { store, scheduler, features, effects, meters, .. } = self;
        if store.is_misread(raw) {
            self.reread_job(raw);
        } else if raw.target.source == Source::Pod && store.node_sync() == NodeSync::ListingPods {
            match features.topology.on_change(store, scheduler, raw.target, Some(raw), effects) {
                Ok(removal) => removal
                    .into_iter()
                    .for_each(|it| meters.count_gate_removal(store, scheduler, it, raw.now)),
                Err(fault) => report_unreadable(raw.target, &fault),
            }
        } else if raw.target.source == Source::Pod && store.follows(Source::DisruptionBudget) {
            features.topology.supply_labels(store, raw, effects);
        }
    }

    /// Takes in an object from a file.
    pub(crate) fn add(&mut self, raw: &RawObject) -> Result<(), FieldError> {
        if let Some(versions) = self.store.versions_mut(raw.target.source) {
            versions.watched(&raw.target.key, &ObjectVersion { uid: raw.uid.clone(), version: 1 });
        }
        let result = self.on_change(raw.target, Some(raw), raw.now);
        self.apply_effects();
        result
    }

    pub(crate) fn add_owner(&mut self, job: &Target, owner: Owner) {
        self.store.add_owner(job, owner, &mut self.effects);
        self.apply_effects();
    }

    /// Starts work once every object of a fixed set has been added.
    pub(crate) fn finish_loading(&mut self, now: Timestamp) {
        let Self { store, scheduler, features, effects, .. } = self;
        for (member, quotas) in features.orchestration.final_shares(scheduler, now) {
            queues::suppose_effective_quotas(store, scheduler, &member, quotas, effects);
        }
        self.store.assume_loaded();
        self.enqueue_everything();
        self.scheduler.fade_use(&self.store, now);
        self.reconcile_all(now);
    }

    /// A reply goes straight into the store, so that the next step need not wait for the watch.
    pub(super) fn take_reply(&mut self, target: &Target, head: &Head, json: &[u8], now: Timestamp) {
        let Some(versions) = self.store.versions_mut(target.source) else { return };
        let (version, before) = (head.object_version(), versions.get(&target.key).cloned());
        let raw = RawObject { target, uid: &version.uid, json, now };
        if versions.replied(&target.key, &version) {
            self.replace(&raw, before.map(|before| before.uid));
        } else if before.as_ref() == Some(&version) {
            match target.source {
                Source::Pod => self.store.supply_pod_draft(&raw),
                _ => self.store.supply_draft(&raw, &mut self.effects),
            }
            self.features.workers.keep_original(&self.store, target, Some(&raw), &mut self.effects);
        }
    }

    pub(super) fn take_absence(&mut self, target: &Target, uid: &str, now: Timestamp) {
        if self.store.versions_mut(target.source).is_some_and(|versions| versions.missed(&target.key, uid)) {
            self.discard(target, now);
        }
    }

    /// `before` is the UID of what the store had under that name.
    fn replace(&mut self, raw: &RawObject, before: Option<SmolStr>) {
        if before.is_some_and(|uid| uid != *raw.uid) {
            self.discard(raw.target, raw.now);
        }
        if let Err(fault) = self.on_change(raw.target, Some(raw), raw.now) {
            report_unreadable(raw.target, &fault);
        }
    }

    /// The job keeps its version, and so the mark of a start that is under way.
    fn reread_job(&mut self, raw: &RawObject) {
        let Some(sent) = self.store.jobs().get(raw.target).map(|entry| entry.sent) else { return };
        self.replace(raw, None);
        self.store.sent_for_job(raw.target).into_iter().for_each(|own| *own = sent);
    }

    /// Drops an object that may well still exist, without concluding that it is gone.
    fn forget(&mut self, target: &Target, now: Timestamp) {
        self.store.forget_job(target, &mut self.effects);
        self.discard(target, now);
    }

    fn discard(&mut self, target: &Target, now: Timestamp) {
        let result = self.on_change(target, None, now);
        debug_assert!(result.is_ok(), "only JSON can be unreadable");
    }

    /// `raw` is `None` for an object that has gone. After an error the store has what could be read of the
    /// object, or else its last readable version.
    fn on_change(
        &mut self,
        target: &Target,
        raw: Option<&RawObject>,
        now: Timestamp,
    ) -> Result<(), FieldError> {
        self.effects.enqueue(target.clone());
        self.features.recovery.on_change(&self.store, target, raw, &mut self.effects);
        if let Some(dependency) = target.source.dependency() {
            let object = raw.map(RawObject::value).transpose()?;
            for (job, uid, json) in
                &self.store.set_dependency((dependency, target.key.clone()), object.as_ref())
            {
                self.reread_job(&RawObject { target: job, uid, json: json.as_bytes(), now });
            }
        }
        let fault = self.store_object(target, raw, now)?;
        let Self { store, scheduler, features, effects, meters, view, .. } = self;
        if let Source::Job(_) = target.source {
            store.follow_order(target, None, effects);
        }
        queues::follow_rules(store, scheduler, &mut features.budgets, target, effects);
        meters.on_change(store, scheduler, target);
        view.on_change(store, target);
        features.history.on_change(Sighting { store, scheduler, now }, target);
        features.budgets.on_change(store, scheduler, target, raw, effects)?;
        features.provisioning.on_change(store, target, raw, effects)?;
        features.workers.on_change(store, target, raw, effects)?;
        features.orchestration.on_change(store, scheduler, target, raw, effects)?;
        if features.orchestration.counts_nodes() {
            store.begin_node_sync();
        }
        fault.map_or(Ok(()), Err)
    }

    /// The inner error is that of an object which is stored in part.
    fn store_object(
        &mut self,
        target: &Target,
        raw: Option<&RawObject>,
        now: Timestamp,
    ) -> Result<Option<FieldError>, FieldError> {
        let (Self { store, scheduler, features, effects, .. }, key) = (&mut *self, &target.key);
        match (target.source, raw) {
            (Source::KindDescription, _) => self.set_description(key, raw, now)?,
            (Source::Namespace, _) => store.set_namespace(key, decoded(raw)?, effects),
            (Source::LimitRange, _) => store.set_limit_range(key, decoded(raw)?, effects),
            (Source::RuntimeClass, _) => store.set_runtime_class(key, decoded(raw)?, effects),
            (Source::PriorityClass, _) => store.set_pod_class(key, decoded(raw)?, effects),
            (Source::WorkloadPriorityClass, _) => store.set_workload_class(key, decoded(raw)?, effects),
            (Source::Topology, _) => queues::set_topology(store, scheduler, key, decoded(raw)?, effects),
            (Source::Flavor, _) => queues::set_flavor(store, scheduler, key, decoded(raw)?, effects),
            (Source::AdmissionCheck, _) => queues::set_check(store, scheduler, key, decoded(raw)?, effects),
            (Source::Cohort, _) => queues::set_cohort(store, scheduler, key, decoded(raw)?, effects),
            (Source::LocalQueue, _) => queues::set_local_queue(store, scheduler, key, decoded(raw)?, effects),
            (Source::ClusterQueue, None) => queues::set_cluster_queue(store, scheduler, key, None, effects),
            (Source::ClusterQueue, Some(raw)) => {
                let (queue, fault) = raw.decode_or_blame()?;
                queues::set_cluster_queue(store, scheduler, key, Some((queue, fault.as_ref())), effects);
                return Ok(fault);
            }
            (Source::Workload, Some(raw)) => return self.set_workload(raw),
            (Source::Workload, None) => self.remove_workload(key, now),
            (Source::Devices(kind), _) => store.set_device_object(kind, key, raw, effects)?,
            (Source::Job(_), Some(raw)) => store.set_job(raw, owners::needs_draft, effects)?,
            (Source::Job(_), None) => store.remove_job(target, effects),
            (Source::Serving(kind), Some(raw)) => store.set_serving_workload(raw, kind, effects)?,
            (Source::Serving(_), None) => store.replace_serving_workload(target, None, effects),
            (Source::Pod, _) => return self.set_pod(target, raw, now),
            (Source::Node, _) => {
                store.follow_node(key, raw.is_some(), now, effects);
                features.topology.on_change(store, scheduler, target, raw, effects)?;
            }
            (Source::DisruptionBudget, _) => {
                features.topology.on_change(store, scheduler, target, raw, effects)?;
            }
            (Source::LiveSettings, _) => self.set_live_settings(raw),
            (Source::Alpha(AlphaKind::PreemptionConfig), _) => {
                if store.put_preemption_config(key.text(), decoded(raw)?) && store.is_current() {
                    queues::reconsider(store, scheduler, effects);
                    self.enqueue_everything();
                }
            }
            (
                Source::UsageLedger
                | Source::Alpha(_)
                | Source::Provisioning(_)
                | Source::MultiKueue(_)
                | Source::Dependency(_),
                _,
            ) => {}
        }
        Ok(None)
    }

    fn set_workload(&mut self, raw: &RawObject) -> Result<Option<FieldError>, FieldError> {
        let (Self { store, scheduler, features, effects, meters, .. }, key) = (self, &raw.target.key);
        let (workload, fault) = raw.decode_or_blame()?;
        store.workloads().id(key).into_iter().for_each(|id| scheduler.set_assignment_update(id, None));
        let before = store.set_workload(raw, workload, fault.as_ref());
        store.follow_order(raw.target, None, effects);
        meters.count_transition(store, scheduler, key, before.as_deref(), raw.now);
        features.budgets.on_workload_change(store, scheduler, key, before.as_deref(), raw.now, effects);
        let replaced = before.as_deref().and_then(|before| Some((store.workloads().id(key)?, before)));
        features.history.on_workload_change(Sighting { store, scheduler, now: raw.now }, key, replaced);
        if let Some(before) = &before {
            meters.count_remote_eviction((store, scheduler, &features.workers), before, raw.now);
            log_status_change(store, before);
            store.enqueue_around(before, effects);
        }
        store.enqueue_related(raw.target, effects);
        Ok(fault)
    }

    fn remove_workload(&mut self, key: &Key, now: Timestamp) {
        let Some((id, before)) = self.store.take_workload(key) else { return };
        if let Some((parent_id, parent)) = self.store.workloads().parent_of(&before)
            && parent.sent.may_land()
            && parent.held().is_none()
            && let EngineInput::Holding(holding) = self.context(now).engine_input(id, &before)
        {
            self.scheduler.inherit_charge(parent_id, holding);
        }
        let Self { store, scheduler, features, effects, .. } = self;
        features.budgets.on_workload_change(store, scheduler, key, Some(&before), now, effects);
        features.history.on_workload_change(Sighting { store, scheduler, now }, key, Some((id, &before)));
        features.topology.forget(id);
        store.follow_order(&before.target(), Some(&before), effects);
        store.enqueue_reconsidered(scheduler.forget(id, &before, store), effects);
        store.enqueue_around(&before, effects);
        effects.enqueue(Source::Workload.at(&before.known_as()));
        // A job may be waiting for the name.
        if before.job.is_none() || before.marks.job_gone {
            effects.enqueue_blocked();
        }
    }

    fn set_pod(
        &mut self,
        target: &Target,
        raw: Option<&RawObject>,
        now: Timestamp,
    ) -> Result<Option<FieldError>, FieldError> {
        let Self { store, scheduler, features, effects, meters, .. } = self;
        let on_node = features.topology.on_change(store, scheduler, target, raw, effects);
        let fault = on_node
            .map(|removal| removal.map(|it| meters.count_gate_removal(store, scheduler, it, now)))
            .err();
        let Some(raw) = raw else {
            store.unfollow_pod(&target.key, effects);
            store.remove_pod(&target.key, effects);
            return Ok(fault);
        };
        let awaits_node = features.history.is_on(store) && store.live_pods().place_of(&target.key).is_none();
        if let Some(removal) = store.set_pod(raw, effects)? {
            meters.count_gate_removal(store, scheduler, removal, now);
        }
        if awaits_node {
            features.history.on_binding(Sighting { store, scheduler, now }, &target.key);
        }
        Ok(fault)
    }

    fn set_description(
        &mut self,
        key: &Key,
        raw: Option<&RawObject>,
        now: Timestamp,
    ) -> Result<(), FieldError> {
        match raw {
            Some(raw) => self.store.put_description(raw)?,
            None if self.store.remove_description(key) => {}
            None => return Ok(()),
        }
        self.adopt_kinds(now);
        let problem = self.store.descriptions().status(key.name()).and_then(|status| status.problem);
        problem.map_or(Ok(()), |problem| Err(FieldError::malformed(Path::default(), problem)))
    }

    fn adopt_kinds(&mut self, now: Timestamp) {
        let Some(dropped) = self.store.adopt_kinds(&mut self.effects) else { return };
        self.view.set_kinds(self.store.kinds());
        dropped.iter().for_each(|target| self.forget(target, now));
        self.store.link_described();
        // Any job may have gained or lost a parent. While lists load, their end sees to this.
        if self.store.is_current() {
            self.enqueue_everything();
        }
    }

    fn set_live_settings(&mut self, raw: Option<&RawObject>) {
        if self.store.set_live_settings(raw) {
            self.scheduler.sync_settings(self.store.settings());
            queues::reconsider(&self.store, &mut self.scheduler, &mut self.effects);
            if self.store.is_current() {
                self.enqueue_everything();
            }
        }
    }

    /// The store has just become complete, or what its objects mean has changed.
    fn enqueue_everything(&mut self) {
        let Self { store, scheduler, features, effects, .. } = self;
        store.settle_order(None, effects);
        store.local_queues().keys().for_each(|key| scheduler.sync_usage(key, false, store));
        queues::reassess_queues(store, scheduler, |_| true, effects);
        features.budgets.count_all_ended_runs(store, scheduler, effects);
        self.apply_effects();
        let groups = self.store.pods().pod_group_ids().map(PodGroupId::target);
        let with_pods = self.features.topology.workloads_with_pods().map(|key| Source::Workload.at(key));
        groups
            .chain(with_pods)
            .chain(self.store.targets())
            .for_each(|target| self.work_queue.enqueue(target));
    }

    /// Returns whether a running link has told this very worker all it knows. One that was deleted and made again
    /// knows nothing.
    pub fn knows_link(&self, worker: &str) -> bool {
        self.features.workers.knows_link(worker)
    }

    pub fn begin_link(&mut self, worker: &str) {
        self.features.workers.begin_link(worker);
    }

    /// `link` is `Ok` once each of the worker's sources has been listed.
    pub fn set_link(&mut self, now: Timestamp, worker: &str, link: Result<(), LinkFault>) {
        self.features.workers.set_link(&self.store, now, worker, link, &mut self.effects);
        self.apply_effects();
    }

    pub fn observe_worker(
        &mut self,
        now: Timestamp,
        worker: &str,
        source: Source,
        change: Change<impl AsRef<[u8]>>,
    ) {
        self.features.workers.observe_worker(&self.store, now, worker, source, change, &mut self.effects);
        self.apply_effects();
    }
}
