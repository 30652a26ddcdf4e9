//! The provisioning check's state must follow the autoscaler, and its objects must follow the reservation.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::view::{
    CHECKS, JOBS, POD_TEMPLATES, PROVISIONING_CONFIGS, PROVISIONING_REQUESTS, Read, View, WORKLOADS,
};
use crate::world::provisioning::{PROVISIONING_CHECK, RETRY_LIMIT};

const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

/// This maps a Workload's uid to the requests that were created during its current reservation.
///
/// A deleted request stays in it, because the manager may not have heard of the deletion yet.
#[derive(Default)]
pub(super) struct Requests(BTreeMap<String, Vec<Value>>);

impl Requests {
    pub(super) fn follow(&mut self, resource: &str, old: &Value, new: &Value) {
        if resource == WORKLOADS && new.is("QuotaReserved") && !old.is("QuotaReserved") {
            self.0.remove(new["metadata"]["uid"].text());
        } else if resource == PROVISIONING_REQUESTS && !new.is_null() {
            let requests = self.0.entry(new.owner()["uid"].text().to_owned()).or_default();
            match requests.iter_mut().find(|it| it["metadata"]["uid"] == new["metadata"]["uid"]) {
                Some(request) => request.clone_from(new),
                None => requests.extend(old.is_null().then(|| new.clone())),
            }
        }
    }

    fn of(&self, workload: &Value) -> &[Value] {
        self.0.get(workload["metadata"]["uid"].text()).map_or(&[], Vec::as_slice)
    }
}

fn check(workload: &Value) -> &Value {
    workload.checks().find(|check| check["name"] == PROVISIONING_CHECK).unwrap_or(&Value::Null)
}

fn consumed_request(workload: &Value) -> &Value {
    &check(workload)["podSetUpdates"][0]["annotations"][CONSUMES]
}

/// Returns whether the Workload must wait because its check cannot work.
pub(super) fn awaits_an_inactive_check(view: &View, workload: &Value) -> bool {
    check(workload)["state"] == "Pending"
        && !view.get(CHECKS, PROVISIONING_CHECK).is_some_and(|it| it.is("Active"))
}

pub(super) fn a_state_follows_the_autoscaler(step: &Step) -> Verdict {
    let (workload, name, state) = (step.new, step.new.name(), check(step.new)["state"].text());
    if step.resource != WORKLOADS || check(step.old)["state"] == state {
        return Ok(());
    }
    let mut requests = step.history.requests.of(workload).iter();
    let has_failed =
        |request: &Value| request.is("Failed") || (request.is("BookingExpired") && !step.old.is("Admitted"));
    let attempt = |request: &Value| request.name().rsplit('-').next().and_then(|it| it.parse::<i64>().ok());
    let pods = workload.reservation().map_or(0, |it| it.pods);
    let has_cause = match state {
        "Ready" if consumed_request(workload).is_null() => {
            let configs = step.history.known(PROVISIONING_CONFIGS, PROVISIONING_CHECK, step.seen);
            pods == 0
                || configs.into_iter().flatten().any(|it| it["spec"]["managedResources"].items().len() > 0)
        }
        "Ready" => requests.any(|request| {
            request.is("Provisioned")
                && consumed_request(workload) == request.name()
                && request["spec"]["podSets"][0]["count"].int() >= pods
        }),
        "Retry" => requests.any(has_failed),
        "Rejected" => {
            requests.any(|it| it.is("CapacityRevoked") || (has_failed(it) && attempt(it) > Some(RETRY_LIMIT)))
        }
        _ => true,
    };
    require!(has_cause, "{name} is {state}, and no request of this reservation says so");
    Ok(())
}

pub(super) fn a_job_starts_on_its_request(step: &Step) -> Verdict {
    let job = step.new;
    if step.resource != JOBS
        || !step.old.is_suspended()
        || job["spec"]["suspend"] != false
        || job.is_elastic()
    {
        return Ok(());
    }
    for workload in step.view.owned_by(WORKLOADS, job).filter(|it| it.reservation().is_some()) {
        let wanted = consumed_request(step.view.variant_in_use(workload).unwrap_or(workload));
        let named = &job["spec"]["template"]["metadata"]["annotations"][CONSUMES];
        // A check that comes or goes after the admission may be newer than the write that starts the job.
        require!(
            named == wanted || wanted.is_null() || was_added_late(step, workload),
            "{} starts on the request {named}, and has {wanted}",
            job.name()
        );
    }
    Ok(())
}

fn was_added_late(step: &Step, workload: &Value) -> bool {
    let workload = step.view.variant_in_use(workload).unwrap_or(workload);
    let admitted = workload.condition("Admitted").map_or("", |it| it["lastTransitionTime"].text());
    check(workload)["lastTransitionTime"].text() > admitted
}

pub(super) fn requests_follow_reservations(Rest { view, .. }: &Rest) -> Verdict {
    if let Some(check) = view.get(CHECKS, PROVISIONING_CHECK) {
        let has_config = view.get(PROVISIONING_CONFIGS, PROVISIONING_CHECK).is_some();
        require!(check.is("Active") == has_config, "the check has {}", check["status"]["conditions"]);
    }
    for request in view.all(PROVISIONING_REQUESTS) {
        let name = request.name();
        let owner = view.all(WORKLOADS).find(|it| it["metadata"]["uid"] == request.owner()["uid"]);
        let Some((workload, reservation)) = owner.and_then(|it| Some((it, it.reservation()?))) else {
            return Err(format!("{name} has outlived its reservation"));
        };
        require!(
            view.owned_by(PROVISIONING_REQUESTS, workload).count() == 1,
            "{name} is not the only request"
        );
        // Without its AdmissionCheck, the manager cannot know that the check is its own.
        let is_followed = view.get(CHECKS, PROVISIONING_CHECK).is_some();
        require!(
            !is_followed || !(request.is("Failed") || request.is("CapacityRevoked")),
            "{name} has no nodes, and its Workload keeps its quota"
        );
        let template =
            view.get(POD_TEMPLATES, request["spec"]["podSets"][0]["podTemplateRef"]["name"].text());
        let flavor = template.map(|it| it["template"]["spec"].selected_flavor());
        require!(
            flavor == Some(reservation.flavor),
            "{name} asks for nodes of {flavor:?}, for {reservation:?}"
        );
    }
    for template in view.all(POD_TEMPLATES) {
        let is_used =
            view.all(PROVISIONING_REQUESTS).any(|it| it["metadata"]["uid"] == template.owner()["uid"]);
        require!(is_used, "{} belongs to no request", template.name());
    }
    Ok(())
}
