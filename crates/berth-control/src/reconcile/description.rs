//! A ConfigMap that describes a job kind: say what became of it, and keep its last good text.

use super::{Action, Cluster, Plan, Write};
use crate::agenda::Lane;
use crate::events::Event;
use crate::source::Target;

impl Cluster<'_> {
    pub(super) fn plan_description(&self, target: &Target) -> Option<Plan> {
        let status = self.index.descriptions.status(target.key.name())?;
        let write = status.unsaved.map(|operation| {
            let write = Write::new(Lane::Tidy, target.clone(), Action::Patch(vec![operation]));
            match status.in_force.filter(|_| status.problem.is_none()) {
                Some(kind) => {
                    let note = format!(
                        "{} of {} is queued as described",
                        kind.resource.kind, kind.resource.api_version
                    );
                    write.with(target, Event::normal("JobKindInForce", note))
                }
                None => write,
            }
        });
        let remark = status.problem.map(|problem| Event::warning("InvalidJobKind", problem));
        Some(Plan { write, wake_at: None, remark })
    }
}
