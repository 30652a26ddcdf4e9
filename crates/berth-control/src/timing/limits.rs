//! When a Workload's time is up, and the notice that it gets before it is stopped.

use std::num::NonZeroU32;

use berth_api::Time;
use berth_api::v1beta2::Admission;
use berth_engine::{Seconds, Tenure};
use jiff::Timestamp;

use super::InForce;
use crate::events::Event;
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{
    ADMITTED, Conditions, DEACTIVATION_TARGET, EVICTED, PREEMPTED, QUOTA_RESERVED,
};
use crate::reconcile::{Cluster, Plan};
use crate::source::{Source, Target};

/// A running Workload's coming stop.
pub(crate) struct Notice {
    pub(crate) from: Timestamp,
    pub(crate) stop_at: Timestamp,
    pub(crate) is_preempted: bool,
}

impl WorkloadEntry {
    /// When the condition became true.
    pub(crate) fn since(&self, kind: &str) -> Option<Seconds> {
        self.status.affirmed(kind).map(|it| Seconds(it.last_transition_time.0.as_second()))
    }

    /// How long its pods may take to stop.
    pub(crate) fn grace_seconds(&self) -> i64 {
        let pods = self.shapes.iter().filter_map(|shape| shape.pod.as_ref().ok());
        pods.map(|pod| pod.grace_seconds.into()).max().unwrap_or(0)
    }
}

impl Cluster<'_> {
    pub(crate) fn in_force(&self, workload: &WorkloadEntry) -> InForce {
        if self.index.timetable.is_empty() {
            return InForce::default();
        }
        let route = self.index.route(&workload.local_queue, workload.status.admission.as_deref());
        self.index.timetable.in_force(route.cluster_name)
    }

    /// Its own, or else its queue's default.
    pub(crate) fn time_limit(&self, workload: &WorkloadEntry) -> Option<i32> {
        workload.max_seconds.or_else(|| self.in_force(workload).default_limit)
    }

    /// What its earlier runs have left of that.
    pub(crate) fn seconds_left(&self, workload: &WorkloadEntry) -> Option<i64> {
        let principal = self.index.workloads.principal(workload);
        let spent = principal.status.accumulated_past_execution_time_seconds.unwrap_or(0);
        Some((i64::from(self.time_limit(principal)?) - i64::from(spent)).max(0))
    }

    /// For how long it may hold quota once it starts.
    pub(crate) fn longest_run(&self, workload: &WorkloadEntry) -> Option<NonZeroU32> {
        let seconds = self.seconds_left(workload)? + workload.grace_seconds();
        NonZeroU32::new(u32::try_from(seconds).unwrap_or(u32::MAX).max(1))
    }

    /// When a holder's quota is back at the latest.
    pub(crate) fn latest_end(&self, workload: &WorkloadEntry) -> Option<Seconds> {
        let start = workload.since(ADMITTED).or(workload.since(QUOTA_RESERVED));
        let by_limit = start.zip(self.seconds_left(workload)).map(|(start, left)| start.plus(left));
        let stopped = match self.notice(workload).filter(|notice| notice.is_preempted) {
            Some(notice) => Some(Seconds(notice.stop_at.as_second())),
            None => workload.since(EVICTED).or(workload.since(DEACTIVATION_TARGET)),
        };
        Some(by_limit.into_iter().chain(stopped).min()?.plus(workload.grace_seconds()))
    }

    pub(crate) fn tenure(&self, workload: &WorkloadEntry, admission: &Admission) -> Option<Box<Tenure>> {
        self.scheduler.engine.keeps_time().then(|| {
            let is_open = self.index.books.is_open(workload);
            let billed = WorkloadEntry::billed_amounts(admission).filter(|_| is_open).collect();
            Box::new(Tenure {
                started_at: workload.since(ADMITTED),
                ends_at: self.latest_end(workload),
                billed,
            })
        })
    }

    /// It is worked out from the stored status, so a restart neither shortens nor renews it.
    pub(crate) fn notice(&self, workload: &WorkloadEntry) -> Option<Notice> {
        let length = Some(self.in_force(workload).notice).filter(|length| *length > 0)?;
        let runs =
            workload.held().is_some() && workload.active && !workload.deleting && !workload.is_variant();
        let start = workload.since(ADMITTED).filter(|_| runs)?;
        let deadline = self.seconds_left(workload).map(|left| start.plus(left));
        let (from, stop_at, is_preempted) = match workload.since(EVICTED) {
            Some(_) if !workload.status.holds(PREEMPTED) => return None,
            Some(evicted) => (evicted, deadline.into_iter().fold(evicted.plus(length), Ord::min), true),
            None => (deadline?.plus(-length), deadline?, false),
        };
        let [from, stop_at] = [from, stop_at].map(|it| Timestamp::from_second(it.0).ok());
        Some(Notice { from: from?, stop_at: stop_at?, is_preempted })
    }

    /// When the pods of a victim are to be stopped, while that is still to come.
    pub(crate) fn reprieve(&self, workload: &WorkloadEntry) -> Option<Timestamp> {
        self.notice(workload).filter(|it| it.is_preempted && it.stop_at > self.now).map(|it| it.stop_at)
    }

    pub(crate) fn give_notice(&self, target: &Target, plan: &mut Plan) {
        let may_have = target.source == Source::Workload && !self.index.timetable.is_empty();
        let found = may_have.then(|| self.index.workloads.find(&target.key)).flatten();
        let Some(notice) = found.and_then(|(_, workload)| self.notice(workload)) else { return };
        if notice.from > self.now {
            plan.wake_at = plan.wake_at.into_iter().chain([notice.from]).min();
            return;
        }
        let (reason, cause) = match notice.is_preempted {
            true => ("PreemptionNotice", "is preempted"),
            false => ("TimeLimitNotice", "nears its time limit"),
        };
        let note = format!("The workload {cause}, and will be stopped at {}", Time(notice.stop_at));
        plan.remark = plan.remark.take().or(Some(Event::warning(reason, note)));
    }
}
