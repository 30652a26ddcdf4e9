//! These checkers cover dependencies and holds. A job of a run names at most one other.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::view::{JOBS, Read, WORKLOADS};

/// The names under which a job has ever succeeded, and those under which one has ended in any way.
#[derive(Default)]
pub(crate) struct Ends {
    succeeded: BTreeSet<String>,
    ended: BTreeSet<String>,
}

impl Ends {
    pub(crate) fn follow(&mut self, resource: &str, old: &Value, new: &Value) {
        if resource == JOBS
            && (new.is_null() || new.is_deleting() || !new.is_live() || new.is("FailureTarget"))
        {
            self.ended.insert(old.name().to_owned());
        }
        if resource == JOBS && (new.is("Complete") || new.is("SuccessCriteriaMet")) {
            self.succeeded.insert(new.name().to_owned());
            self.ended.insert(new.name().to_owned());
        }
        // A job that has run out of time stays suspended.
        if resource == WORKLOADS
            && new.condition("Evicted").is_some_and(|it| it["reason"].text().contains("ExecutionTime"))
        {
            self.ended.insert(new.owner()["name"].text().to_owned());
        }
    }
}

fn annotation<'a>(workload: &'a Value, key: &str) -> Option<&'a str> {
    workload["metadata"]["annotations"][format!("berth/{key}")].as_str()
}

pub(super) fn is_kept_back(workload: &Value) -> bool {
    let has_prerequisite = annotation(workload, "after").or(annotation(workload, "after-any")).is_some();
    annotation(workload, "hold").is_some()
        || (has_prerequisite && annotation(workload, "after-met").is_none())
}

pub(super) fn nothing_starts_before_its_time(step: &Step) -> Verdict {
    if step.new.reservation().is_none() || step.old.reservation().is_some() {
        return Ok(());
    }
    let (workload, Ends { succeeded, ended }) = (step.new, step.ends);
    require!(!is_kept_back(workload), "{} is held, or has no record of its prerequisite", workload.name());
    for (key, names) in [("after", succeeded), ("after-any", ended)] {
        require!(
            annotation(workload, key).is_none_or(|it| names.contains(it)),
            "{} starts early",
            workload.name()
        );
    }
    Ok(())
}

pub(super) fn what_is_met_is_recorded(Rest { view, .. }: &Rest) -> Verdict {
    let waiting = view.all(JOBS).filter(|it| it.is_live()).flat_map(|job| view.owned_by(WORKLOADS, job));
    for workload in waiting.filter(|it| it.is_live()) {
        let named = annotation(workload, "after").or(annotation(workload, "after-any"));
        let is_met = named.and_then(|name| view.get(JOBS, name)).is_some_and(|it| it.is("Complete"));
        require!(!is_met || annotation(workload, "after-met").is_some(), "{} waits in vain", workload.name());
    }
    Ok(())
}
