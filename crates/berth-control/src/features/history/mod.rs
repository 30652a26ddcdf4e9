//! Collects what becomes of each job, in batches for a database. No decision ever waits for that database.

mod sighting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_api::history::{Batch, Gap, JobRecord, PATIENCE};
use berth_api::resource::Key;
use berth_api::{SmolStr, Time};
use berth_engine::WorkloadId;
use jiff::Timestamp;

pub(crate) use self::sighting::Sighting;
use self::sighting::uid_of;
use crate::base::conditions::{Conditions, EVICTED, PREEMPTED, preemptor_uid};
use crate::base::{Effects, Plan, Source, Target, later};
use crate::owners::{earlier_end, owner_of};
use crate::store::{Mode, Store, WorkloadEntry, is_marker, job_of};

/// While the database is down, so many jobs are kept.
const CAPACITY: usize = 20_000;
const BATCH_SIZE: usize = 500;
/// An empty batch tells the database this often that nothing is missing.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct History {
    /// Holds the sightings that are in no batch yet, by the UID of their job.
    pending: BTreeMap<SmolStr, JobRecord>,
    /// These Workloads are still to be looked at. They are in the store, so they take no room here.
    unread: BTreeSet<WorkloadId>,
    /// The batch that is not known to be stored.
    sent: Option<Arc<Batch>>,
    /// It is `None` before the first batch.
    last_batch_at: Option<Timestamp>,
    gap: Option<Gap>,
    /// The newest resource version that has been seen.
    version: u64,
    /// These were looked at for the last time, because they are about to go.
    leaving: BTreeSet<WorkloadId>,
    /// Holds the Workloads whose writes wait for the next batch.
    waiting: BTreeSet<Key>,
}

impl History {
    /// A reader records only once somebody asks it for batches.
    pub(crate) fn is_on(&self, store: &Store) -> bool {
        store.settings().extras.records_history
            && (store.mode() == Mode::Leading || self.last_batch_at.is_some())
    }

    /// The Workload at `key` has been stored or removed. `before` is the version that it replaced.
    pub(crate) fn on_workload_change(
        &mut self,
        sighting: Sighting,
        key: &Key,
        before: Option<(WorkloadId, &WorkloadEntry)>,
    ) {
        let (store, now) = (sighting.store, sighting.now);
        if !self.is_on(store) {
            return;
        }
        let after = store.workloads().find(key);
        let Some((id, workload)) = after.or(before).filter(|(_, it)| is_recorded(store, it)) else { return };
        let (before, after) = (before.map(|it| it.1), after.map(|it| it.1));
        if after.is_none_or(|it| it.finalizer.is_none()) {
            self.leaving.remove(&id);
        }
        let outline = |it: &WorkloadEntry| {
            let runs = Vec::from_iter(it.shown_runs());
            (
                it.job_status(now).state,
                it.deleting,
                it.priority,
                it.local_queue.clone(),
                it.generation,
                uid_of(it).clone(),
                runs,
            )
        };
        if before.map(outline) == after.map(outline) {
            return;
        }
        let mut record = sighting.record(workload, after.is_none());
        let open = before.and_then(|it| Some((it, it.current_run().filter(|run| run.end.is_none())?)));
        if let Some((before, run)) =
            open.filter(|(_, run)| after.is_none_or(|it| it.shown_runs().all(|it| it.start != run.start)))
        {
            let end = before.end_of_erased(&run, after, now.as_second());
            record.runs.retain(|it| it.start.0.as_second() != run.start);
            record.runs.insert(0, sighting.run(before, run, Some(end)));
        }
        if before.is_some_and(|it| !it.status.holds(EVICTED))
            && let Some(stop) = record.runs.last_mut().and_then(|run| run.stopped.as_mut())
        {
            stop.by = preemptor(sighting, id, workload);
        }
        self.add(sighting, id, workload, record);
    }

    /// Another kind of object has been stored.
    pub(crate) fn on_change(&mut self, sighting: Sighting, target: &Target) {
        let store = sighting.store;
        let job = self.is_on(store).then(|| store.jobs().get(target)).flatten();
        let ended = job.filter(|it| it.job.progress.outcome.is_some());
        for (id, workload) in ended.into_iter().flat_map(|job| store.workloads().controlled_by(&job.uid)) {
            if !workload.is_finished() {
                self.add(sighting, id, workload, sighting.record(workload, false));
            }
        }
    }

    /// A pod has got a node.
    pub(crate) fn on_binding(&mut self, sighting: Sighting, pod: &Key) {
        let store = sighting.store;
        let Some((name, node)) = store.live_pods().place_of(pod) else { return };
        let id = store.workloads().holder_known_as(name);
        let Some((id, workload)) = id.and_then(|id| Some((id, store.workloads().get(id)?))) else { return };
        let pending = self.pending.get_mut(uid_of(workload)).and_then(|record| record.runs.last_mut());
        match pending.filter(|run| run.end.is_none()) {
            Some(run) => drop(run.nodes.insert(node.clone())),
            None => self.add(sighting, id, workload, sighting.record(workload, false)),
        }
    }

    fn add(&mut self, sighting: Sighting, id: WorkloadId, workload: &WorkloadEntry, mut record: JobRecord) {
        let store = sighting.store;
        let own = store.object_version(&workload.target()).map(|it| it.version);
        let delivered = store.versions(Source::Workload).map(|it| it.delivered());
        self.version = own.into_iter().chain(delivered).fold(self.version, u64::max);
        record.version = self.version;
        let is_full = self.pending.len() >= CAPACITY;
        match self.pending.get_mut(&record.uid) {
            Some(pending) => pending.merge(record),
            None if !is_full => drop(self.pending.insert(record.uid.clone(), record)),
            None => {
                self.unread.insert(id);
                let (from, until) = (Time::truncated(sighting.now), Time::truncated(sighting.now));
                let cause = "the database was behind and the manager's buffer was full".to_owned();
                self.gap.get_or_insert(Gap { from, until, cause }).until = until;
            }
        }
    }

    /// Keeps a Workload that holds no quota from going until its job's end is stored, so that a kill loses nothing.
    /// Returns true if the plan's write must wait.
    pub(crate) fn holds_back(&mut self, sighting: Sighting, target: &Target, plan: &mut Plan) -> bool {
        let Sighting { store, scheduler, now } = sighting;
        let is_own = target.source == Source::Workload && self.is_on(store);
        let Some(write) = plan.write.as_ref().filter(|it| is_own && it.subject == *target && !it.dry_run)
        else {
            return false;
        };
        let found = store.workloads().find(&target.key);
        let Some((id, workload)) =
            found.filter(|(_, it)| write.lets_go(it.finalizer.is_some()) && is_recorded(store, it))
        else {
            return false;
        };
        if self.leaving.insert(id) {
            let mut record = sighting.record(workload, !workload.is_finished());
            if let Some(run) = workload.current_run().filter(|run| run.end.is_none()) {
                let end = earlier_end(store, scheduler, workload, &owner_of(store, id, workload), now);
                record.runs.pop();
                record.runs.push(sighting.run(workload, run, end.or(Some(now.as_second()))));
            }
            self.add(sighting, id, workload, record);
        }
        let uid = uid_of(workload);
        let is_sent = || self.sent.iter().flat_map(|it| &it.records).any(|it| it.uid == *uid);
        let until = later(self.last_batch_at.unwrap_or(now), PATIENCE);
        let is_held =
            workload.held().is_none() && until > now && (self.pending.contains_key(uid) || is_sent());
        if is_held {
            self.waiting.insert(target.key.clone());
            plan.wake_at = plan.wake_at.into_iter().chain([until]).min();
        }
        is_held
    }

    pub(crate) fn holds_write_of(&self, workload: &Key) -> bool {
        self.waiting.contains(workload)
    }

    /// The batch that was given last is in the database.
    pub(crate) fn note_stored(&mut self, effects: &mut Effects) {
        self.sent = None;
        std::mem::take(&mut self.waiting).iter().for_each(|key| effects.enqueue(Source::Workload.at(key)));
    }

    /// Gives the same batch until that is stored. With `is_ending`, there is one even if nothing has happened.
    pub(crate) fn next_batch(&mut self, sighting: Sighting, is_ending: bool) -> Option<Arc<Batch>> {
        let Sighting { store, now, .. } = sighting;
        if self.sent.is_some()
            || !matches!(store.mode(), Mode::Leading | Mode::Offline)
            || !store.is_current()
        {
            return self.sent.clone();
        }
        let existing = self.last_batch_at.is_none().then(|| {
            self.unread.extend(store.workloads().all().map(|(id, _)| id));
            store
                .workloads()
                .all()
                .map(|(_, it)| uid_of(it).clone())
                .chain(self.pending.keys().cloned())
                .collect()
        });
        while self.pending.len() < BATCH_SIZE
            && let Some(id) = self.unread.pop_first()
        {
            if let Some(workload) = store.workloads().get(id).filter(|it| is_recorded(store, it)) {
                self.add(sighting, id, workload, sighting.record(workload, false));
            }
        }
        let is_due = is_ending || self.last_batch_at.is_none_or(|at| later(at, HEARTBEAT) <= now);
        if self.pending.is_empty() && !is_due {
            return None;
        }
        let cluster = store.cluster_uid();
        let records = std::iter::from_fn(|| self.pending.pop_first()).take(BATCH_SIZE);
        let records = records.map(|(_, record)| JobRecord { cluster: cluster.clone(), ..record }).collect();
        let is_complete = self.pending.is_empty() && self.unread.is_empty();
        let (at, gap, is_last) = (Time::truncated(now), self.gap.take(), is_ending && is_complete);
        self.last_batch_at = Some(now);
        self.sent = Some(Arc::new(Batch { cluster, at, records, existing, gap, is_complete, is_last }));
        self.sent.clone()
    }
}

fn is_recorded(store: &Store, workload: &WorkloadEntry) -> bool {
    !workload.is_variant() && !is_marker(&workload.key, store.settings())
}

/// Returns the job that a victim was stopped for, as `namespace/name`.
fn preemptor(
    Sighting { store, scheduler, .. }: Sighting,
    id: WorkloadId,
    victim: &WorkloadEntry,
) -> Option<SmolStr> {
    let uid = preemptor_uid(&victim.status.affirmed(PREEMPTED)?.message)?;
    let intended = scheduler.intents().preemption(id).and_then(|it| store.workloads().get(it.by));
    let found = intended.or_else(|| store.workloads().all().map(|(_, it)| it).find(|it| it.uid == uid))?;
    let found = store.workloads().parent_or_self(found);
    Some(found.key.sibling(job_of(found).1).text().clone())
}
