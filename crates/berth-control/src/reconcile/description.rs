//! A ConfigMap that describes a job kind: say what became of it, and keep its last good text.

use crate::base::{Action, Event, Lane, Plan, Target, Write};
use crate::store::Store;

pub(super) fn plan_description(store: &Store, target: &Target) -> Option<Plan> {
    let status = store.descriptions().status(target.key.name())?;
    let write = status.unsaved.map(|operation| {
        let write = Write::new(Lane::Tidy, target.clone(), Action::Patch(vec![operation]));
        match status.in_force.filter(|_| status.problem.is_none()) {
            Some(kind) => {
                let note =
                    format!("{} of {} is queued as described", kind.resource.kind, kind.resource.api_version);
                write.with(target, Event::normal("JobKindInForce", note))
            }
            None => write,
        }
    });
    let blocking_event = status.problem.map(|problem| Event::warning("InvalidJobKind", problem));
    Some(Plan { write, wake_at: None, blocking_event })
}
