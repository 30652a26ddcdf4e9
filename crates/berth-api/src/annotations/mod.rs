//! Reads and validates Berth's own annotations, from one table.

mod forms;
mod limits;
mod of_jobs;
mod table;

pub use self::forms::{Aging, Maintenance, Policy, Reservation, budget_subject, time_zone};
pub use self::limits::Limits;
pub use self::of_jobs::*;
use self::table::{Annotation, TABLE};
use crate::field::{FieldError, Path};
use crate::{Map, SmolStr};

const PREFIX: &str = "berth/";
/// On a Workload: how much an administrator has added to its time limit.
pub const EXTENSION: &str = "berth/time-limit-extension";
/// On a Node: when it is out of service.
pub const MAINTENANCE: &str = "berth/maintenance";
pub const PRICE_PER_HOUR: &str = "berth/price-per-hour";
/// On a ResourceFlavor: the prices that it has had. The manager writes it.
pub const PRICE_HISTORY: &str = "berth/price-history";
/// On a job and its Workload: the user who submitted it. The webhook writes it.
pub const SUBMITTER: &str = "berth/submitter";
/// On a pod: when it will be stopped.
pub const STOP_AT: &str = "berth/stop-at";
/// On a job or pod that a namespace which queues everything has not queued: the webhook has seen it.
pub const REVIEWED: &str = "berth/reviewed";
/// On a Workload: how its job was read. It has no [`PREFIX`], since the webhook of an earlier release, which may
/// still answer here or on a worker, refuses such keys that it does not know.
pub const JOB_DIGEST: &str = "berth-job-digest";
/// On a slice, while its `reclaimablePods` are being lowered: the pods that each pod set pays for at least, as JSON. It
/// has no [`PREFIX`] either.
pub const NEEDED_PODS: &str = "berth-needed-pods";

/// Returns whether one of the object's annotations may name another object.
pub fn may_name_others(kind: &str, annotations: &Map<SmolStr>) -> bool {
    in_use(kind, annotations).next().is_some()
        || annotations.contains_key(crate::keys::PREEMPTION_CONFIG_NAME)
}

/// Returns what an object's valid annotations set, and an error for each invalid one that shows the accepted form.
pub fn read(kind: &str, annotations: &Map<SmolStr>) -> (Policy, Vec<FieldError>) {
    let (mut policy, mut faults) = (Policy::default(), Vec::new());
    for (key, text) in own(annotations) {
        if let Err(fault) = check(kind, key, text, &mut policy) {
            policy.has_faulty_budget |= is_meant_as_budget(key, text);
            faults.push(fault);
        }
    }
    policy.limits.tells_users_apart = policy.shares_by_user == Some(true)
        || policy.max_running_jobs_per_user.is_some()
        || policy.max_running_resources_per_user.is_some();
    (policy, faults)
}

/// A misspelt budget must not let spending run free. A note such as `berth/budget-owner: ada` is no budget.
fn is_meant_as_budget(key: &str, text: &str) -> bool {
    key.starts_with("berth/budget-per-") || (key.contains("budget") && forms::budget(text).is_ok())
}

pub fn faults(kind: &str, annotations: &Map<SmolStr>) -> Vec<FieldError> {
    read(kind, annotations).1
}

/// Returns the errors that a create or an update introduces. An error that is already stored blocks no other edit.
pub fn new_faults(kind: &str, new: &serde_json::Value, old: Option<&serde_json::Value>) -> Vec<FieldError> {
    let all = new["metadata"]["annotations"].as_object().into_iter().flatten();
    let can_shrink = kind == "Workload"
        || (kind == "Job" && new["metadata"]["annotations"][crate::keys::ELASTIC_JOB] == "true");
    all.filter(|(key, text)| {
        key.starts_with(PREFIX) && old.is_none_or(|old| old["metadata"]["annotations"][key] != **text)
    })
    .filter_map(|(key, text)| match key == of_jobs::MIN_PODS && !can_shrink {
        true => Some(FieldError::forbidden(
            Path::root("metadata.annotations").key(key),
            format!(r#"may only stand on a Job that has {}: "true""#, crate::keys::ELASTIC_JOB),
        )),
        false => check(kind, key, text.as_str()?, &mut Policy::default()).err(),
    })
    .collect()
}

/// Returns the keys of the settings in force on an object of that kind.
pub fn in_use<'a>(kind: &'a str, annotations: &'a Map<SmolStr>) -> impl Iterator<Item = &'a SmolStr> {
    let is_setting = move |key: &&SmolStr| TABLE.iter().any(|it| it.key == **key && it.kinds.contains(&kind));
    own(annotations).map(|(key, _)| key).filter(is_setting)
}

fn own(annotations: &Map<SmolStr>) -> impl Iterator<Item = (&SmolStr, &SmolStr)> {
    annotations.iter().filter(|(key, _)| key.starts_with(PREFIX))
}

fn check(kind: &str, key: &str, text: &str, into: &mut Policy) -> Result<(), FieldError> {
    let path = Path::root("metadata.annotations").key(key);
    let known = TABLE.iter().find(|it| it.key == key);
    let Some(Annotation { form, read, .. }) = known.filter(|it| it.applies_to(kind)) else {
        return Err(FieldError::forbidden(path, known.map_or_else(|| unknown(kind), Annotation::misplaced)));
    };
    read(text, into)
        .map_err(|cause| FieldError::invalid(path, text, format!("{cause}; the accepted form is {form}")))
}

fn unknown(kind: &str) -> String {
    let known: Vec<_> = TABLE.iter().filter(|it| it.is_offered_to(kind)).map(|it| it.key).collect();
    match known.is_empty() {
        true => format!("unknown annotation; a {kind} takes no {PREFIX} setting"),
        false => format!("unknown annotation; a {kind} takes {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{PREFIX, TABLE};

    #[test]
    fn the_manual_has_a_row_for_each_annotation_and_no_other() {
        let manual = include_str!("../../../../docs/settings.md");
        let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        let listed: BTreeSet<&str> = rows.filter(|key| key.starts_with(PREFIX)).collect();
        let known: BTreeSet<&str> = TABLE.iter().map(|it| it.key).collect();
        let unmatched: Vec<_> = listed.symmetric_difference(&known).collect();
        assert!(unmatched.is_empty(), "only one of docs/settings.md and the table has {unmatched:?}");
    }
}
