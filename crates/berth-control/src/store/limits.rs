//! What its queue's limits mean for one Workload.

use berth_api::annotations::Limits;
use berth_api::meta::Condition;
use berth_api::v1beta2::{PriorityClassKind, PriorityClassRef};

use super::{Route, Store, WorkloadEntry};
use crate::base::conditions::{Conditions, Moment, QUOTA_RESERVED, TIME_LIMIT};

const RECORD: (&str, &str) = ("Its queue limits it to ", " seconds");

/// Keeps the default limit in the status, so that no later setting can shorten a run, even across a restart.
pub(crate) fn record_default_limit(conditions: &mut Vec<Condition>, seconds: Option<i32>, at: Moment) {
    match seconds {
        _ if seconds == recorded_limit(conditions) => {}
        Some(seconds) => at.set(
            conditions,
            TIME_LIMIT,
            true,
            "QueueDefault",
            &format!("{}{seconds}{}", RECORD.0, RECORD.1),
        ),
        None => conditions.retain(|condition| condition.kind != TIME_LIMIT),
    }
}

fn recorded_limit(conditions: &impl Conditions) -> Option<i32> {
    conditions.affirmed(TIME_LIMIT)?.message.strip_prefix(RECORD.0)?.strip_suffix(RECORD.1)?.parse().ok()
}

impl Store {
    pub(crate) fn limits_of(&self, workload: &WorkloadEntry) -> Limits {
        if !self.has_limits() {
            return Limits::default();
        }
        self.limits(
            &workload.local_queue,
            self.route(&workload.local_queue, workload.status.admission.as_deref()).cluster_name,
        )
    }

    /// Returns true if it is meant to run for ever, so that neither a default limit nor a budget stops it.
    pub(crate) fn is_serving(&self, workload: &WorkloadEntry) -> bool {
        let (details, job) = (workload.details(), workload.job.as_ref());
        let pod = details.pod_owner.as_ref().and_then(|key| self.pods.get(key));
        details.serving.is_some()
            || job.is_some_and(|job| job.source.resource().kind == "RayService")
            || pod.is_some_and(|(_, entry)| entry.pod.has_parent || entry.pod.is_serving())
    }

    /// Returns the limit that a batch Workload without its own has from its queue. It counts earlier runs too.
    ///
    /// A default binds only the runs that start under it. It may be raised for one that runs, but not lowered.
    pub(crate) fn default_limit(&self, workload: &WorkloadEntry) -> Option<i32> {
        let applies =
            |_: &i32| workload.max_seconds.is_none() && !workload.is_variant() && !self.is_serving(workload);
        let (default, status) =
            (self.limits_of(workload).default_seconds().filter(applies)?, &*workload.status);
        if let Some(earlier) = self.continued_by(workload) {
            return self.default_limit(earlier);
        }
        let recorded = match recorded_limit(status) {
            recorded if super::running_since(status).is_some() => recorded?,
            recorded => {
                let from_now =
                    default.saturating_add(status.accumulated_past_execution_time_seconds.unwrap_or(0));
                recorded.map_or(from_now, |recorded| recorded.min(from_now))
            }
        };
        Some(recorded.max(default))
    }

    /// Returns the Workload's own limit, or else its queue's default, with what an administrator has added.
    pub(crate) fn time_limit(&self, workload: &WorkloadEntry) -> Option<i32> {
        let limit = workload.max_seconds.or_else(|| self.default_limit(workload))?;
        let slices =
            workload.details().chain.iter().flat_map(|_| self.workloads.in_chain(&workload.known_as()));
        let extension =
            slices.map(|(_, it)| it.details().extension).fold(workload.details().extension, Ord::max);
        Some(limit.saturating_add(extension))
    }

    /// Returns the slice whose run a waiting one will carry on. Growing does not restart a job's clock.
    fn continued_by(&self, slice: &WorkloadEntry) -> Option<&WorkloadEntry> {
        let (_, earlier) = self.workloads.find(slice.details().replaces.as_ref()?)?;
        (!slice.status.holds(QUOTA_RESERVED) && earlier.held().is_some()).then_some(earlier)
    }

    /// Returns how much of its time limit a waiting slice's job has used by then.
    pub(crate) fn inherited_seconds(&self, slice: &WorkloadEntry, now: i64) -> Option<i32> {
        let earlier = self.continued_by(slice).filter(|_| self.time_limit(slice).is_some())?;
        let ran = i32::try_from(now - earlier.run_start().unwrap_or(now)).unwrap_or(i32::MAX).max(0);
        Some(ran.saturating_add(earlier.status.accumulated_past_execution_time_seconds.unwrap_or(0)))
    }

    /// Returns why the limits on that route keep a waiting Workload out.
    pub(crate) fn breach(&self, workload: &WorkloadEntry, route: Route) -> Option<String> {
        let local = &route.local.filter(|_| self.has_limits())?.metadata;
        let limits = self.limits(&workload.key.sibling(&local.name), route.cluster_name);
        let workload = self.workloads.parent_or_self(workload);
        let time = workload
            .max_seconds
            .filter(|_| !self.is_serving(workload))
            .map_or(Ok(()), |it| limits.check_time(it));
        let class = match workload.priority_class.as_deref() {
            Some(class) => self.check_class(&limits, class),
            None if workload.priority > 0 && limits.priority_classes.is_some() => {
                Err("it has a priority without a class, and its queue sets berth/priority-classes".to_owned())
            }
            None => Ok(()),
        };
        time.and(class).err().map(|cause| format!("The workload is refused: {cause}"))
    }

    /// A job cannot avoid a default class, so those are always allowed.
    pub(crate) fn check_class(&self, limits: &Limits, class: &PriorityClassRef) -> Result<(), String> {
        let is_default = match class.kind {
            PriorityClassKind::WorkloadPriorityClass => class.name == "default",
            _ => self.is_default_pod_class(&class.name),
        };
        if is_default { Ok(()) } else { limits.check_class(&class.name) }
    }

    pub(crate) fn is_default_pod_class(&self, name: &str) -> bool {
        self.pod_classes.get(name).is_some_and(|class| class.global_default)
    }
}
