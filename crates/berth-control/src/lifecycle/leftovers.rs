//! Status fields that must go, but that an apply cannot remove.
//!
//! An apply drops only what no other field manager owns, and dropping half of a shared admission
//! check leaves an entry that the API server refuses. These go by a patch instead.

use berth_api::v1beta2::CheckState;

use super::EvictionReason;
use super::Situation;
use super::checks::RESET;
use crate::base::conditions::{Conditions, DEACTIVATION_TARGET, EVICTED, QUOTA_RESERVED, REQUEUED};

/// Returns JSON pointers, in an order in which they can be removed one by one.
pub(crate) fn leftovers(situation: &Situation) -> Vec<String> {
    let (workload, mut pointers) = (situation.workload, Vec::new());
    let status = &workload.status;
    if !status.admission_checks.is_empty() {
        let wanted = situation.wanted_checks();
        for (index, check) in status.admission_checks.iter().enumerate().rev() {
            let was_reset = check.state == CheckState::Pending && check.message.starts_with(RESET);
            if wanted.as_ref().is_some_and(|wanted| !wanted.contains(&check.name)) {
                pointers.push(format!("/status/admissionChecks/{index}"));
            } else if was_reset && !check.pod_set_updates.is_empty() {
                pointers.push(format!("/status/admissionChecks/{index}/podSetUpdates"));
            }
        }
    }
    if status.admission.is_some() && status.denied(QUOTA_RESERVED).is_some() {
        pointers.push("/status/admission".to_owned());
    }
    let is_failed = |name| situation.unhealthy_hosts.is_none_or(|hosts| hosts.contains(name));
    if status.unhealthy_nodes.iter().any(|node| !is_failed(&node.name)) {
        pointers.push("/status/unhealthyNodes".to_owned());
    }
    let evicted = status.affirmed(EVICTED).filter(|_| !workload.active);
    let target = status.conditions.iter().position(|condition| condition.kind == DEACTIVATION_TARGET);
    if let (Some(evicted), Some(index)) = (evicted, target)
        && evicted
            .reason
            .strip_prefix(EvictionReason::Deactivated.as_str())
            .is_some_and(|cause| cause.ends_with(status.conditions[index].reason.as_str()))
        && status.admission_checks.iter().all(|check| check.state != CheckState::Rejected)
    {
        pointers.push(format!("/status/conditions/{index}"));
    }
    if let Some(state) = &status.requeue_state {
        // Another controller may end an eviction without a Requeued condition.
        let is_back = status.denied(REQUEUED).is_none() && !status.holds(QUOTA_RESERVED);
        if evicted.is_some() {
            pointers.push("/status/requeueState".to_owned());
        } else if is_back && state.requeue_at.is_some_and(|due| due.0 <= situation.now) {
            pointers.push("/status/requeueState/requeueAt".to_owned());
        }
    }
    pointers
}
