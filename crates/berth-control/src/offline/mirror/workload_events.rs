//! The turns that Workloads' lives take, read off their conditions as these change.

use std::collections::HashMap;
use std::sync::Arc;

use berth_api::meta::Condition;
use berth_api::resource::Key;
use berth_api::v1beta2::WorkloadStatus;
use berth_api::{SmolStr, Time};
use berth_engine::Seconds;
use serde::Serialize;

use super::rows::Name;
use super::{Mirror, to_time};
use crate::base::conditions::{
    ADMITTED, Conditions, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED, preemptor_uid,
};
use crate::base::{Source, identify, shortened};
use crate::lifecycle::queued_at;
use crate::store::WorkloadEntry;

const LONGEST_MESSAGE: usize = 256;
/// Beyond this many that nobody has taken, the older half is dropped.
const MOST_UNTAKEN: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Milestone {
    /// It has quota, and awaits its checks.
    Reserved,
    Admitted,
    Preempted,
    Evicted,
    /// Its run has ended, some time after its eviction.
    Stopped,
    Finished,
}

impl Milestone {
    pub(super) fn is_eviction(self) -> bool {
        matches!(self, Self::Preempted | Self::Evicted)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadEvent {
    pub at: Time,
    /// The time is not recorded: it happened at `at` or before.
    pub is_approximate: bool,
    /// The change was seen as it happened, so the state before it is known.
    #[serde(skip)]
    pub is_witnessed: bool,
    pub what: Milestone,
    pub workload: Name,
    #[serde(skip)]
    pub uid: SmolStr,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    pub reason: SmolStr,
    pub message: SmolStr,
    /// For an admission, these are the seconds since it was queued or last stopped, if that is known.
    pub waited: Option<i64>,
    /// Holds the preemptor, if it still existed.
    pub by: Option<Name>,
    #[serde(skip)]
    pub by_uid: Option<SmolStr>,
}

/// A Workload's address, and the UID and status that the store had there.
pub(super) struct Before(Key, Option<(SmolStr, Arc<WorkloadStatus>)>);

impl Mirror {
    pub(super) fn before_change(&self, json: &[u8]) -> Option<Before> {
        let (key, _) = identify(self.control.store().versions(Source::Workload)?, Source::Workload, json)?;
        let known = self.control.store().workloads().find(&key);
        Some(Before(key, known.map(|(_, it)| (it.uid.clone(), Arc::clone(&it.status)))))
    }

    pub(super) fn note_milestones(&mut self, Before(key, known): &Before) {
        let found = self.control.store().workloads().find(key).map(|(_, workload)| workload);
        let Some(workload) = found.filter(|it| !it.is_variant()) else { return };
        let before = known.as_ref().filter(|(uid, _)| *uid == workload.uid).map(|(_, status)| &**status);
        let news = self.events_since(workload, before);
        self.news.extend(news);
        if self.news.len() > MOST_UNTAKEN {
            self.news.sort_by_key(|it| it.at);
            self.news.drain(..MOST_UNTAKEN / 2);
        }
    }

    /// Without a status from `before`, these are all that the stored one tells.
    pub(super) fn events_since(
        &self,
        workload: &WorkloadEntry,
        before: Option<&WorkloadStatus>,
    ) -> Vec<WorkloadEvent> {
        let is_new = |now: &&Condition| {
            let earlier = before.and_then(|status| status.affirmed(&now.kind));
            earlier.is_none_or(|it| it.last_transition_time != now.last_transition_time)
        };
        let mut events = if before.is_none() { self.earlier_events(workload) } else { Vec::new() };
        let kinds = [QUOTA_RESERVED, ADMITTED, EVICTED, FINISHED].into_iter();
        let fresh = kinds.filter_map(|kind| workload.status.affirmed(kind)).filter(is_new);
        events.extend(fresh.filter_map(|condition| self.event_of(workload, condition, before)));
        let evicted = workload.status.affirmed(EVICTED).map(|it| it.last_transition_time);
        let released = workload.status.denied(ADMITTED).map(|it| it.last_transition_time);
        let is_news = before.is_none_or(|status| status.holds(ADMITTED));
        let stopped = released.filter(|at| is_news && evicted.is_some_and(|evicted| evicted < *at));
        events.extend(stopped.map(|at| self.event(workload, at, Milestone::Stopped)));
        // A job that has timed out is stopped before it fails, within the same second.
        events.sort_by_key(|event| event.what == Milestone::Finished);
        events.iter_mut().for_each(|event| event.is_witnessed = before.is_some());
        events
    }

    /// Returns the last run that has ended, and an eviction whose condition is no longer true.
    fn earlier_events(&self, workload: &WorkloadEntry) -> Vec<WorkloadEvent> {
        let (status, run) = (&*workload.status, workload.earlier_run());
        let start = run.and_then(|run| {
            let admitted = self.event(workload, to_time(Seconds(run.start))?, Milestone::Admitted);
            Some(WorkloadEvent { cluster_queue: run.cluster_queue, ..admitted })
        });
        let mut events = Vec::from_iter(start);
        let end = end_of_earlier_run(workload);
        let Some(evicted) = status.denied(EVICTED) else {
            // A later eviction has overwritten the one that ended that run.
            let latest = status.affirmed(EVICTED).map(|it| it.last_transition_time);
            let unexplained = end.filter(|_| status.holds(ADMITTED) || latest > end);
            events.extend(unexplained.map(|at| self.event(workload, at, Milestone::Stopped)));
            return events;
        };
        let is_preempted = status.denied(PREEMPTED).is_some_and(|it| it.message == evicted.message);
        // A Workload can also be evicted while it waits, and then its last run ended for another cause.
        let has_ended_run = evictions(status) == 1 || (is_preempted && status.admission_checks.is_empty());
        events.extend(end.filter(|_| !has_ended_run).map(|at| self.event(workload, at, Milestone::Stopped)));
        let at = end.filter(|_| has_ended_run).unwrap_or(evicted.last_transition_time);
        let what = if is_preempted { Milestone::Preempted } else { Milestone::Evicted };
        let message = evicted.message.strip_prefix("Previously: ").unwrap_or(&evicted.message);
        events.push(WorkloadEvent { is_approximate: true, ..self.event(workload, at, what).saying(message) });
        events
    }

    fn event_of(
        &self,
        workload: &WorkloadEntry,
        condition: &Condition,
        before: Option<&WorkloadStatus>,
    ) -> Option<WorkloadEvent> {
        let (at, status) = (condition.last_transition_time, &*workload.status);
        let what = match condition.kind.as_str() {
            QUOTA_RESERVED if status.affirmed(ADMITTED).is_some_and(|it| it.last_transition_time == at) => {
                return None;
            }
            QUOTA_RESERVED => Milestone::Reserved,
            ADMITTED => Milestone::Admitted,
            EVICTED if condition.reason == PREEMPTED => Milestone::Preempted,
            EVICTED => Milestone::Evicted,
            _ => Milestone::Finished,
        };
        let cause = status.affirmed(PREEMPTED).filter(|_| what == Milestone::Preempted).unwrap_or(condition);
        let queued = (what == Milestone::Admitted).then(|| self.waited_from(workload, before)).flatten();
        Some(WorkloadEvent {
            reason: shortened(&cause.reason, LONGEST_MESSAGE),
            waited: queued.map(|queued| (at.0.as_second() - queued.0.as_second()).max(0)),
            ..self.event(workload, at, what).saying(&condition.message)
        })
    }

    fn waited_from(&self, workload: &WorkloadEntry, before: Option<&WorkloadStatus>) -> Option<Time> {
        if workload.status.denied(EVICTED).is_none() {
            return Some(queued_at(workload, self.control.settings()));
        }
        let evicted = before.and_then(|status| status.affirmed(EVICTED)).map(|it| it.last_transition_time);
        evicted.max(end_of_earlier_run(workload))
    }

    fn event(&self, workload: &WorkloadEntry, at: Time, what: Milestone) -> WorkloadEvent {
        WorkloadEvent {
            at,
            is_approximate: false,
            is_witnessed: false,
            what,
            workload: Name::of(workload),
            uid: workload.uid.clone(),
            local_queue: workload.local_queue.name().into(),
            cluster_queue: self.queue_of(workload).into(),
            reason: SmolStr::default(),
            message: SmolStr::default(),
            waited: None,
            by: None,
            by_uid: None,
        }
    }

    /// Returns all since the last call, in order of time. The first call has what the stored conditions tell.
    pub fn take_workload_events(&mut self) -> Vec<WorkloadEvent> {
        let mut news = std::mem::take(&mut self.news);
        news.sort_by_key(|it| it.at);
        self.name_preemptors(&mut news);
        news
    }

    pub(super) fn name_preemptors(&self, events: &mut [WorkloadEvent]) {
        let mut preemptors: HashMap<_, _> =
            events.iter().filter_map(|it| Some((it.by_uid.clone()?, None))).collect();
        if !preemptors.is_empty() {
            for (_, workload) in self.control.store().workloads().all() {
                if let Some(name) = preemptors.get_mut(&workload.uid) {
                    *name = Some(Name::of(workload));
                }
            }
        }
        for event in events {
            event.by = event.by_uid.as_ref().and_then(|uid| preemptors.get(uid)?.clone());
        }
    }
}

impl WorkloadEvent {
    fn saying(self, message: &str) -> Self {
        let by_uid = preemptor_uid(message).filter(|_| self.what == Milestone::Preempted);
        Self {
            message: shortened(message, LONGEST_MESSAGE),
            by_uid: by_uid.map(|it| shortened(it, 64)),
            ..self
        }
    }
}

fn end_of_earlier_run(workload: &WorkloadEntry) -> Option<Time> {
    to_time(Seconds(workload.earlier_run()?.end?.at))
}

/// Returns how often it has been evicted in its life.
pub(super) fn evictions(status: &WorkloadStatus) -> usize {
    let counts = status.scheduling_stats.iter().flat_map(|it| &it.evictions);
    counts.map(|it| usize::try_from(it.count).unwrap_or(0)).sum()
}
