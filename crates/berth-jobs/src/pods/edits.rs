//! The patches that a pod gets.

use berth_api::gates::Gates;
use berth_api::keys;
use serde_json::Value;

use super::{GATES, Membership, Pod, Server, ServingKind};
use crate::directives;
use crate::job::RunState;
use crate::run::{Edit, Grant, StartError, edit};

impl Pod {
    /// Adds what `grant` brings and opens the gate, in one patch.
    ///
    /// The topology gate opens too, unless the grant asks for it: then the pod has yet to get its domain.
    pub fn start(&self, grant: &Grant) -> Result<Edit, StartError> {
        let before = self.skeleton();
        let mut after = before.clone();
        // An elastic job's template names the ProvisioningRequest of its first slice, and a later slice has its own.
        if let (Membership::Chain(_), Some(Value::Object(annotations))) =
            (&self.membership, after.pointer_mut("/metadata/annotations"))
        {
            annotations
                .retain(|key, _| grant.updates.iter().all(|it| !it.annotations.contains_key(key.as_str())));
        }
        let additions = Grant { scheduling_gates: Vec::new(), ..grant.clone() };
        directives::merge(&mut after, &additions)
            .map_err(|conflict| StartError::Conflict { pod_set: self.role.clone(), conflict })?;
        let awaits_domain = matches!(self.membership, Membership::Chain(_))
            || grant.scheduling_gates.iter().any(|gate| gate == keys::TOPOLOGY_GATE);
        if let Some(gates) = after.pointer_mut(GATES).and_then(Value::as_array_mut) {
            gates.retain(|gate| {
                gate["name"] != self.membership.gate()
                    && (awaits_domain || gate["name"] != keys::TOPOLOGY_GATE)
            });
        }
        Ok(edit(&before, &after, RunState::Running))
    }

    /// Makes it a member of the server's group with that Workload. `None` if nothing is missing.
    pub fn enlist(&self, server: &Server, workload: &str, gates: &Gates) -> Option<Edit> {
        let before = self.skeleton();
        let mut after = before.clone();
        server.mark(&mut after, self.recruit.as_deref()?, workload, gates);
        (after != before).then(|| edit(&before, &after, RunState::Suspended))
    }

    /// The kind and name of the StatefulSet or LeaderWorkerSet that it runs for.
    pub fn server(&self) -> Option<(ServingKind, &str)> {
        self.recruit.as_deref().map(|recruit| (recruit.kind, recruit.server.as_str()))
    }

    /// Which of the server's groups it belongs to. `None` if it is not that server's pod.
    pub fn group_index(&self, server_uid: &str) -> Option<i32> {
        let recruit = self.recruit.as_deref()?;
        recruit.server_uid.as_ref().is_none_or(|uid| uid == server_uid).then_some(recruit.group_index)
    }

    fn skeleton(&self) -> Value {
        serde_json::from_str(&self.skeleton).unwrap_or_default()
    }
}
