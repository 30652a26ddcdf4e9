//! The next write for a Workload's provisioning checks: their states first, then what is to go, then what is missing.

use std::time::Duration;

use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{Admission, AdmissionCheckState, CheckState, ProvisioningRequestConfigSpec};
use berth_api::{SmolStr, Time};
use serde_json::json;

use super::making::{Making, controller};
use super::objects::Object;
use super::order::Order;
use super::verdict::{Attempt, turned};
use super::{REQUEST, TEMPLATE, names};
use crate::agenda::{Lane, later};
use crate::events::Event;
use crate::index::WorkloadEntry;
use crate::lifecycle::Phase;
use crate::reconcile::{Action, Cluster, Plan, Write};
use crate::source::Target;

/// What is in the way is not the Workload's own, so nothing tells when it has gone. A look costs no request.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// How one check stands.
struct Progress<'a> {
    stored: &'a AdmissionCheckState,
    next: AdmissionCheckState,
    current: Option<Attempt<'a>>,
    /// Only while it lacks a request.
    making: Option<Making>,
}

impl<'a> Cluster<'a> {
    pub(crate) fn plan_provisioning(&self, key: &Key) -> Option<Plan> {
        let (_, workload) = self.index.workloads.find(key)?;
        // Without the API or the pod sets, it would seem to need nothing.
        if self.index.provisions.unavailable.is_some() || workload.fault.is_some() {
            return None;
        }
        let checks: Vec<_> = match (Phase::of(&workload.status), workload.status.admission.as_deref()) {
            (Phase::Reserved | Phase::Admitted, Some(admission)) => {
                let stored = workload.status.admission_checks.iter();
                stored.filter_map(|check| self.progress(workload, admission, check)).collect()
            }
            (Phase::Waiting | Phase::Evicted, _) if self.reuses_requests() => return None,
            _ => Vec::new(),
        };
        let tidying = self.report(workload, &checks).or_else(|| self.sweep(workload, &checks));
        let handover = self.hand_over_template(workload, &checks);
        let (steps, obstacles): (Vec<_>, Vec<_>) =
            checks.into_iter().filter_map(|check| Some(check.making?.step)).partition(Result::is_ok);
        let step = steps.into_iter().flatten().next().filter(|_| workload.active && !workload.deleting);
        let wake_at = (!obstacles.is_empty()).then(|| later(self.now, LOOK_AGAIN));
        Some(Plan { write: tidying.or(step).or(handover), wake_at, remark: None })
    }

    fn reuses_requests(&self) -> bool {
        !self.settings.gates.enabled(Gate::CleanupProvisioningRequestsOnEviction)
    }

    /// `None` for another controller's check.
    fn progress(
        &self,
        workload: &'a WorkloadEntry,
        admission: &Admission,
        stored: &'a AdmissionCheckState,
    ) -> Option<Progress<'a>> {
        let config = self.index.config_of(self.index.provisioner(&stored.name)?).ok();
        let requests =
            self.index.provisions.of(workload).filter(|(at, it)| at.source == REQUEST && !it.deleting);
        let attempts = requests.filter_map(|(target, request)| {
            Some(Attempt {
                number: names::attempt(target.key.name(), &workload.key, stored)?,
                target,
                request,
            })
        });
        let admitted = Phase::of(&workload.status) == Phase::Admitted;
        let mut progress = Progress { stored, next: stored.clone(), current: None, making: None };
        match (stored.state, config) {
            (CheckState::Pending, None) => {
                progress.next = turned(stored, CheckState::Pending, "the check is not active")
            }
            (CheckState::Pending, Some(config)) => {
                let order = Order::new(workload, admission, config, self.reuses_requests());
                let pod_sets: Vec<_> =
                    order.groups.iter().flat_map(|group| group.members.iter().copied()).collect();
                let usable = attempts.filter(|it| order.is_served_by(it.request) && !it.is_spent(stored));
                if pod_sets.is_empty() {
                    progress.next =
                        turned(stored, CheckState::Ready, "the provisioning request is not needed");
                } else if let Some(current) = usable.max_by_key(|attempt| attempt.number) {
                    progress.next = current.verdict(stored, config, &pod_sets, admitted);
                    progress.current = Some(current);
                } else {
                    let making = self.make(workload, admission, stored, &order);
                    let refusal = self.index.provisions.refusals.get(&workload.key).map(SmolStr::as_str);
                    if let Some(cause) = making.step.as_ref().err().map(String::as_str).or(refusal) {
                        progress.next = turned(stored, CheckState::Pending, cause);
                    }
                    progress.making = Some(making);
                }
            }
            // The nodes are there, so no later edit of the config takes the request away.
            (state, config) => {
                progress.current = attempts.max_by_key(|attempt| attempt.number);
                if let Some(current) = progress.current.filter(|_| state == CheckState::Ready) {
                    let defaults = ProvisioningRequestConfigSpec::default();
                    progress.next = current.verdict(stored, config.unwrap_or(&defaults), &[], admitted);
                }
            }
        }
        Some(progress)
    }

    fn report(&self, workload: &WorkloadEntry, checks: &[Progress]) -> Option<Write> {
        checks.iter().find(|check| check.next != *check.stored)?;
        let (target, mut lane, mut events) = (workload.target(), Lane::Tidy, Vec::new());
        // What an apply leaves out is deleted, so one whose AdmissionCheck has gone may still be ours to keep.
        let ownerless =
            workload.status.admission_checks.iter().filter(|it| !self.index.checks.contains_key(&it.name));
        let mut entries: Vec<_> = ownerless.cloned().collect();
        for Progress { stored, next, making, .. } in checks {
            let mut entry = next.clone();
            if next.state != stored.state {
                (lane, entry.last_transition_time) = (Lane::Decide, Time::truncated(self.now));
                let AdmissionCheckState { name, state, message, .. } = next;
                let detail =
                    if message.is_empty() { String::new() } else { format!(" with message: {message}") };
                let note = format!(
                    "Admission check {name} updated state from {:?} to {state:?}{detail}",
                    stored.state
                );
                events.push((target.clone(), Event::normal("AdmissionCheckUpdated", note)));
            } else if making.is_some() && next.message != stored.message {
                events.push((target.clone(), Event::warning("FailedCreate", &next.message)));
            }
            entries.push(entry);
        }
        // The count is the lifecycle's, which could not clear it if we shared it.
        entries.iter_mut().for_each(|entry| entry.retry_count = None);
        Some(Write { events, ..Write::new(lane, target, Action::ApplyChecks(entries)) })
    }

    /// Deletes a request or template that no check needs.
    fn sweep(&self, workload: &WorkloadEntry, checks: &[Progress]) -> Option<Write> {
        let is_needed = |target: &Target, object: &Object| {
            let mut making = checks.iter().filter_map(|check| check.making.as_ref());
            checks.iter().filter_map(|check| check.current).any(|current| {
                current.target == target
                    || (target.source == TEMPLATE && current.request.names_template(target.key.name()))
            }) || making.any(|it| it.templates.contains(target) && object.order.as_ref() == Some(&it.digest))
        };
        let (target, _) =
            self.index.provisions.of(workload).find(|(target, it)| !it.deleting && !is_needed(target, it))?;
        Some(Write::new(Lane::Create, target.clone(), Action::Delete))
    }

    /// A template belongs to the Workload until its request exists, so that it is never left without an owner.
    fn hand_over_template(&self, workload: &WorkloadEntry, checks: &[Progress]) -> Option<Write> {
        let mut templates =
            self.index.provisions.of(workload).filter(|(at, it)| at.source == TEMPLATE && !it.deleting);
        templates.find_map(|(target, template)| {
            let mut current = checks.iter().filter_map(|check| check.current);
            let heir = current.find(|attempt| attempt.request.names_template(target.key.name()))?;
            let path = format!("/metadata/ownerReferences/{}", template.controller.as_ref()?.0);
            let replace =
                json!({"op": "replace", "path": path, "value": controller(heir.target, &heir.request.uid)});
            Some(Write::new(Lane::Tidy, target.clone(), Action::Patch(vec![replace])))
        })
    }
}
