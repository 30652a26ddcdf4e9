//! Lowers the priority of a Workload that has had its turn, until it has stopped.

use berth_api::keys::PRIORITY_BOOST;
use berth_jobs::pointer_to;
use jiff::Timestamp;
use serde_json::json;

use crate::base::conditions::{ADMITTED, Conditions};
use crate::base::{Action, Event, Lane, Plan, Write, add, later, remove};
use crate::store::{Store, WorkloadEntry};

pub(crate) fn share_time(store: &Store, workload: &WorkloadEntry, now: Timestamp) -> Plan {
    let Some(sharing) = &store.settings().extras.time_sharing else { return Plan::default() };
    let details = workload.details();
    let shares = !details.is_exempt_from_time_sharing
        && sharing.max_priority.is_none_or(|max| workload.priority <= max);
    let admitted = workload.status.affirmed(ADMITTED).filter(|_| shares);
    let turn_ends = admitted.map(|it| later(it.last_transition_time.0, sharing.turn));
    let (target, path) = (workload.target(), pointer_to("/metadata/annotations", PRIORITY_BOOST));
    let patch = |operation, event| {
        Write::new(Lane::Decide, target.clone(), Action::Patch(vec![operation])).with(&target, event)
    };
    if turn_ends.is_none_or(|end| end > now) {
        // A boost above zero is somebody else's.
        let event = || Event::normal("PriorityBoostCleared", "The workload has its own priority again");
        let write = (details.boost < 0).then(|| patch(remove(&path), event()));
        return Plan { write, wake_at: turn_ends, blocking_event: None };
    }
    let lowering = || {
        let boost = (-sharing.penalty).to_string();
        let event = Event::normal("PriorityBoostSet", format!("Its turn is over, so its boost is {boost}"));
        match workload.has_annotations {
            true => patch(add(&path, boost), event),
            false => patch(add("/metadata/annotations", json!({PRIORITY_BOOST: boost})), event),
        }
    };
    (details.boost != -sharing.penalty).then(lowering).into()
}
