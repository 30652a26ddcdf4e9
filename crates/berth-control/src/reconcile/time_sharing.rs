//! Lowers the priority of a Workload that has had its turn, until it has stopped.

use berth_api::keys::PRIORITY_BOOST;
use berth_jobs::pointer_to;
use serde_json::json;

use super::{Action, Cluster, Plan, Write, add, remove};
use crate::agenda::{Lane, later};
use crate::events::Event;
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{ADMITTED, Conditions};

impl Cluster<'_> {
    pub(super) fn share_time(&self, workload: &WorkloadEntry) -> Plan {
        let Some(sharing) = &self.settings.extras.time_sharing else { return Plan::default() };
        let details = workload.details();
        let shares =
            !details.keeps_its_turn && sharing.max_priority.is_none_or(|max| workload.priority <= max);
        let admitted = workload.status.affirmed(ADMITTED).filter(|_| shares);
        let turn_ends = admitted.map(|it| later(it.last_transition_time.0, sharing.turn));
        let (target, path) = (workload.target(), pointer_to("/metadata/annotations", PRIORITY_BOOST));
        let patch = |operation, event| {
            Write::new(Lane::Decide, target.clone(), Action::Patch(vec![operation])).with(&target, event)
        };
        if turn_ends.is_none_or(|end| end > self.now) {
            // A boost above zero is somebody else's.
            let event = || Event::normal("PriorityBoostCleared", "The workload has its own priority again");
            let write = (details.boost < 0).then(|| patch(remove(&path), event()));
            return Plan { write, wake_at: turn_ends, remark: None };
        }
        let lowering = || {
            let boost = (-sharing.penalty).to_string();
            let event =
                Event::normal("PriorityBoostSet", format!("Its turn is over, so its boost is {boost}"));
            match workload.has_annotations {
                true => patch(add(&path, boost), event),
                false => patch(add("/metadata/annotations", json!({PRIORITY_BOOST: boost})), event),
            }
        };
        (details.boost != -sharing.penalty).then(lowering).into()
    }
}
