//! The next write for a Workload's provisioning checks: their states first, then what is to go, then what is missing.

use std::time::Duration;

use berth_api::gates::Gate;
use berth_api::resource::Key;
use berth_api::v1beta2::{Admission, AdmissionCheckState, CheckState, ProvisioningRequestConfigSpec};
use berth_api::{SmolStr, Time};
use jiff::Timestamp;
use serde_json::json;

use super::activity::provisioner;
use super::creation::{NextRequest, controller};
use super::names;
use super::objects::{Object, ProvisioningState};
use super::requirements::Requirements;
use super::verdict::{Attempt, with_state};
use crate::base::{Action, Event, Lane, Plan, REQUEST, TEMPLATE, Target, Write, later};
use crate::store::{Phase, Store, WorkloadEntry};

/// What is in the way is not the Workload's own, so nothing tells when it has gone. A reconcile costs no request.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const NOT_NEEDED: &str = "the provisioning request is not needed";

/// How one check stands.
struct Progress<'a> {
    stored: &'a AdmissionCheckState,
    next: AdmissionCheckState,
    current: Option<Attempt<'a>>,
    /// It is set only while the check lacks a request.
    next_request: Option<NextRequest>,
}

impl ProvisioningState {
    pub(crate) fn plan(&self, store: &Store, key: &Key, now: Timestamp) -> Option<Plan> {
        let (_, workload) = store.workloads().find(key)?;
        // Without the API or the pod sets, it would seem to need nothing.
        if self.unavailable.is_some() || workload.fault.is_some() {
            return None;
        }
        let checks: Vec<_> = match (Phase::of(&workload.status), workload.status.admission.as_deref()) {
            (Phase::Reserved | Phase::Admitted, Some(admission)) => {
                let stored = workload.status.admission_checks.iter();
                stored.filter_map(|check| self.progress_of(store, workload, admission, check)).collect()
            }
            (Phase::Waiting | Phase::Evicted, _) if reuses_requests(store) => return None,
            _ => Vec::new(),
        };
        let tidying =
            report_checks(store, workload, &checks, now).or_else(|| self.delete_unneeded(workload, &checks));
        let handover = self.hand_over_template(workload, &checks);
        let (steps, obstacles): (Vec<_>, Vec<_>) =
            checks.into_iter().filter_map(|check| Some(check.next_request?.step)).partition(Result::is_ok);
        let step = steps.into_iter().flatten().next().filter(|_| workload.active && !workload.deleting);
        let wake_at = (!obstacles.is_empty()).then(|| later(now, RETRY_INTERVAL));
        Some(Plan { write: tidying.or(step).or(handover), wake_at, blocking_event: None })
    }

    /// Returns `None` for another controller's check.
    fn progress_of<'a>(
        &'a self,
        store: &'a Store,
        workload: &'a WorkloadEntry,
        admission: &Admission,
        stored: &'a AdmissionCheckState,
    ) -> Option<Progress<'a>> {
        let config = self.config_of(provisioner(store, &stored.name)?).ok();
        let requests = self.of(workload).filter(|(at, it)| at.source == REQUEST && !it.deleting);
        let attempts = requests.filter_map(|(target, request)| {
            Some(Attempt {
                number: names::attempt(target.key.name(), &workload.key, stored)?,
                target,
                request,
            })
        });
        let admitted = Phase::of(&workload.status) == Phase::Admitted;
        let mut progress = Progress { stored, next: stored.clone(), current: None, next_request: None };
        match (stored.state, config) {
            (CheckState::Pending, None) => {
                progress.next = with_state(stored, CheckState::Pending, "the check is not active")
            }
            (CheckState::Pending, Some(config)) => {
                let requirements =
                    Requirements::new(store, workload, admission, config, reuses_requests(store));
                let pod_sets: Vec<_> =
                    requirements.groups.iter().flat_map(|group| group.members.iter().copied()).collect();
                let usable =
                    attempts.filter(|it| requirements.is_served_by(it.request) && !it.is_spent(stored));
                if pod_sets.is_empty() {
                    progress.next = with_state(stored, CheckState::Ready, NOT_NEEDED);
                } else if let Some(current) = usable.max_by_key(|attempt| attempt.number) {
                    progress.next = current.verdict(stored, config, &pod_sets, admitted);
                    progress.current = Some(current);
                } else {
                    let next_request = self.next_request(store, workload, admission, stored, &requirements);
                    let refusal = self.refusals.get(&workload.key).map(SmolStr::as_str);
                    if let Some(cause) = next_request.step.as_ref().err().map(String::as_str).or(refusal) {
                        progress.next = with_state(stored, CheckState::Pending, cause);
                    }
                    progress.next_request = Some(next_request);
                }
            }
            (CheckState::Ready, _) if stored.message == NOT_NEEDED => {}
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

    /// Deletes a request or template that no check needs.
    fn delete_unneeded(&self, workload: &WorkloadEntry, checks: &[Progress]) -> Option<Write> {
        let is_needed = |target: &Target, object: &Object| {
            let mut next_request = checks.iter().filter_map(|check| check.next_request.as_ref());
            checks.iter().filter_map(|check| check.current).any(|current| {
                current.target == target
                    || (target.source == TEMPLATE && current.request.names_template(target.key.name()))
            }) || next_request
                .any(|it| it.templates.contains(target) && object.requirements.as_ref() == Some(&it.digest))
        };
        let (target, _) = self.of(workload).find(|(target, it)| !it.deleting && !is_needed(target, it))?;
        Some(Write::new(Lane::Create, target.clone(), Action::Delete))
    }

    /// A template belongs to the Workload until its request exists, so that it is never left without an owner.
    fn hand_over_template(&self, workload: &WorkloadEntry, checks: &[Progress]) -> Option<Write> {
        let mut templates = self.of(workload).filter(|(at, it)| at.source == TEMPLATE && !it.deleting);
        templates.find_map(|(target, template)| {
            let mut current = checks.iter().filter_map(|check| check.current);
            let successor = current.find(|attempt| attempt.request.names_template(target.key.name()))?;
            let path = format!("/metadata/ownerReferences/{}", template.controller.as_ref()?.0);
            let replace =
                json!({"op": "replace", "path": path, "value": controller(successor.target, &successor.request.uid)});
            Some(Write::new(Lane::Tidy, target.clone(), Action::Patch(vec![replace])))
        })
    }
}

fn reuses_requests(store: &Store) -> bool {
    !store.settings().gates.enabled(Gate::CleanupProvisioningRequestsOnEviction)
}

fn report_checks(
    store: &Store,
    workload: &WorkloadEntry,
    checks: &[Progress],
    now: Timestamp,
) -> Option<Write> {
    checks.iter().find(|check| check.next != *check.stored)?;
    let (target, mut lane, mut events) = (workload.target(), Lane::Tidy, Vec::new());
    // What an apply leaves out is deleted, so one whose AdmissionCheck has gone may still be ours to keep.
    let ownerless =
        workload.status.admission_checks.iter().filter(|it| !store.checks().contains_key(&it.name));
    let mut entries: Vec<_> = ownerless.cloned().collect();
    for Progress { stored, next, next_request, .. } in checks {
        let mut entry = next.clone();
        if next.state != stored.state {
            (lane, entry.last_transition_time) = (Lane::Decide, Time::truncated(now));
            let AdmissionCheckState { name, state, message, .. } = next;
            let detail = if message.is_empty() { String::new() } else { format!(" with message: {message}") };
            let note =
                format!("Admission check {name} updated state from {:?} to {state:?}{detail}", stored.state);
            events.push((target.clone(), Event::normal("AdmissionCheckUpdated", note)));
        } else if next_request.is_some() && next.message != stored.message {
            events.push((target.clone(), Event::warning("FailedCreate", &next.message)));
        }
        entries.push(entry);
    }
    // The count is the lifecycle's, which could not clear it if we shared it.
    entries.iter_mut().for_each(|entry| entry.retry_count = None);
    Some(Write { events, ..Write::new(lane, target, Action::ApplyChecks(entries)) })
}
