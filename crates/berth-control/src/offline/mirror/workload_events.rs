//! The turns that Workloads' lives take, read off their conditions as these change.

use std::collections::HashMap;
use std::sync::Arc;

use berth_api::meta::Condition;
use berth_api::resource::Key;
use berth_api::v1beta2::WorkloadStatus;
use berth_api::{SmolStr, Time};
use serde::Serialize;

use super::Mirror;
use super::rows::Name;
use crate::base::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED};
use crate::base::{Source, identify, shortened};
use crate::explain::preemptor_uid;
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
    Finished,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadEvent {
    pub at: Time,
    pub what: Milestone,
    pub workload: Name,
    #[serde(skip)]
    pub uid: SmolStr,
    pub local_queue: SmolStr,
    pub cluster_queue: SmolStr,
    pub reason: SmolStr,
    pub message: SmolStr,
    /// For an admission, these are the seconds since it was queued or last evicted.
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
        let is_new = |now: &&Condition| {
            let earlier = before.and_then(|status| status.affirmed(&now.kind));
            earlier.is_none_or(|it| it.last_transition_time != now.last_transition_time)
        };
        let requeued = before.and_then(|status| status.affirmed(EVICTED)).map(|it| it.last_transition_time);
        let queued = queued_at(workload, self.control.settings()).max(requeued.unwrap_or_default());
        let kinds = [QUOTA_RESERVED, ADMITTED, EVICTED, FINISHED].into_iter();
        let fresh = kinds.filter_map(|kind| workload.status.affirmed(kind)).filter(is_new);
        let news: Vec<_> =
            fresh.filter_map(|condition| self.workload_event(workload, condition, queued)).collect();
        self.news.extend(news);
        if self.news.len() > MOST_UNTAKEN {
            self.news.sort_by_key(|it| it.at);
            self.news.drain(..MOST_UNTAKEN / 2);
        }
    }

    fn workload_event(
        &self,
        workload: &WorkloadEntry,
        condition: &Condition,
        queued: Time,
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
        let is_preempted = what == Milestone::Preempted;
        let cause = status.affirmed(PREEMPTED).filter(|_| is_preempted).unwrap_or(condition);
        Some(WorkloadEvent {
            at,
            what,
            workload: Name::of(workload),
            uid: workload.uid.clone(),
            local_queue: workload.local_queue.name().into(),
            cluster_queue: self.queue_of(workload).into(),
            reason: shortened(&cause.reason, LONGEST_MESSAGE),
            message: shortened(&condition.message, LONGEST_MESSAGE),
            waited: (what == Milestone::Admitted).then(|| (at.0.as_second() - queued.0.as_second()).max(0)),
            by: None,
            by_uid: preemptor_uid(&condition.message).filter(|_| is_preempted).map(|it| shortened(it, 64)),
        })
    }

    /// Returns all since the last call, in order of time. The first call has what the stored conditions tell.
    pub fn take_workload_events(&mut self) -> Vec<WorkloadEvent> {
        let mut news = std::mem::take(&mut self.news);
        news.sort_by_key(|it| it.at);
        let mut preemptors: HashMap<_, _> =
            news.iter().filter_map(|it| Some((it.by_uid.clone()?, None))).collect();
        if !preemptors.is_empty() {
            for (_, workload) in self.control.store().workloads().all() {
                if let Some(name) = preemptors.get_mut(&workload.uid) {
                    *name = Some(Name::of(workload));
                }
            }
        }
        for workload_event in &mut news {
            workload_event.by = workload_event.by_uid.as_ref().and_then(|uid| preemptors.get(uid)?.clone());
        }
        news
    }
}
