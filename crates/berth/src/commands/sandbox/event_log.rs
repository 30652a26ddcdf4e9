//! Prints one line for each stored change that matters.

use std::collections::BTreeMap;

use berth_sandbox::Change;
use jiff::Timestamp;
use serde_json::Value;

use crate::commands::printable;

pub(super) struct EventLog {
    start: Timestamp,
    /// The key is the Workload's uid.
    workloads: BTreeMap<String, WorkloadState>,
    counts: BTreeMap<&'static str, usize>,
}

struct WorkloadState {
    name: String,
    /// The verb of the last line about this Workload.
    verb: &'static str,
}

/// A verb, and its details.
type LogEntry = (&'static str, String);

impl EventLog {
    pub(super) fn new(start: Timestamp) -> Self {
        Self { start, workloads: BTreeMap::new(), counts: BTreeMap::new() }
    }

    pub(super) fn follow(&mut self, change: &Change) -> Vec<String> {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        let (name, entry) = match &*change.resource {
            "workloads.kueue.x-k8s.io" => self.of_workload(old, new),
            "clusterqueues.kueue.x-k8s.io" => (text(&new["metadata"]["name"]).to_owned(), of_queue(old, new)),
            "events"
                if old.is_null() && new["type"] == "Warning" && new["involvedObject"]["kind"] == "Job" =>
            {
                (
                    full_name(&new["involvedObject"], &new["involvedObject"]),
                    vec![("warn", text(&new["message"]).to_owned())],
                )
            }
            _ => return Vec::new(),
        };
        let second = self.seconds_until(change.time);
        let line = |(verb, details): LogEntry| {
            *self.counts.entry(verb).or_default() += 1;
            format!("{}\n", printable(&format!("{second:>4}s  {verb:<7}  {name:<17}  {details}")).trim_end())
        };
        entry.into_iter().map(line).collect()
    }

    fn seconds_until(&self, time: Timestamp) -> i64 {
        time.duration_since(self.start).as_secs().max(0)
    }

    fn of_workload(&mut self, old: &Value, new: &Value) -> (String, Vec<LogEntry>) {
        let metadata = &if new.is_null() { old } else { new }["metadata"];
        let (uid, name) = (
            text(&metadata["uid"]),
            full_name(metadata, metadata.pointer("/ownerReferences/0").unwrap_or(metadata)),
        );
        let last = self.workloads.remove(uid).map_or("", |part| part.verb);
        let turned = |kind| holding(new, kind).filter(|_| holding(old, kind).is_none());
        let entry = if old.is_null() {
            Some(("submit", submission(&new["spec"])))
        } else if new.is_null() {
            (last != "finish").then(|| ("delete", String::new()))
        } else if let Some(finished) = turned("Finished") {
            Some(("finish", ending(finished)))
        } else if let Some(evicted) = turned("Evicted") {
            Some(match holding(new, "Preempted").filter(|_| evicted["reason"] == "Preempted") {
                Some(preempted) => ("preempt", self.preemption(preempted)),
                None => ("evict", text(&evicted["message"]).to_owned()),
            })
        } else if turned("Admitted").is_some() {
            let worker = new["status"]["clusterName"].as_str().map(|name| format!(", at {name}"));
            Some(("admit", placement(&new["status"]["admission"]) + &worker.unwrap_or_default()))
        } else if turned("QuotaReserved").is_some() {
            Some(("reserve", format!("{}, until its checks pass", placement(&new["status"]["admission"]))))
        } else {
            why_waiting(old, new).filter(|_| last != "wait").map(|reason| ("wait", reason.to_owned()))
        };
        if !new.is_null() {
            self.workloads.insert(
                uid.to_owned(),
                WorkloadState { name: name.clone(), verb: entry.as_ref().map_or(last, |it| it.0) },
            );
        }
        (name, entry.into_iter().collect())
    }

    fn preemption(&self, condition: &Value) -> String {
        let uid =
            text(&condition["message"]).split_once("(UID: ").and_then(|(_, rest)| rest.split(',').next());
        let by = uid.and_then(|uid| self.workloads.get(uid)).map_or("another job", |part| &part.name);
        let why = match text(&condition["reason"]) {
            "InCohortReclamation" => "takes back quota that was lent",
            "InCohortFairSharing" => "is owed a fairer share",
            _ => "has a higher priority",
        };
        format!("for {by}, which {why}")
    }

    fn count(&self, verb: &str) -> usize {
        self.counts.get(verb).copied().unwrap_or_default()
    }

    pub(super) fn finished(&self) -> usize {
        self.count("finish")
    }

    pub(super) fn summary(&self, now: Timestamp) -> String {
        let having =
            |verbs: &[&str]| self.workloads.values().filter(|part| verbs.contains(&part.verb)).count();
        let (running, ended) = (having(&["admit"]), having(&["finish"]));
        let [submitted, admitted, preempted] = ["submit", "admit", "preempt"].map(|verb| self.count(verb));
        format!(
            "\nSummary after {}s\n  submitted {submitted}, admitted {admitted}, preempted {preempted}, finished {}\n  \
             still running {running}, still waiting {}\n",
            self.seconds_until(now),
            self.finished(),
            self.workloads.len() - running - ended,
        )
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn full_name(placed: &Value, named: &Value) -> String {
    format!("{}/{}", text(&placed["namespace"]), text(&named["name"]))
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|it| it["type"] == kind && it["status"] == status)
}

fn holding<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    condition(object, kind, "True")
}

fn submission(spec: &Value) -> String {
    let pods: i64 = items(&spec["podSets"]).filter_map(|pod_set| pod_set["count"].as_i64()).sum();
    let priority = spec["priority"].as_i64().filter(|priority| *priority != 0);
    let priority = priority.map(|priority| format!(", with priority {priority}")).unwrap_or_default();
    format!("{pods} pod{} to queue {}{priority}", if pods == 1 { "" } else { "s" }, text(&spec["queueName"]))
}

fn ending(finished: &Value) -> String {
    match text(&finished["reason"]) {
        "Succeeded" => String::new(),
        reason => format!("{reason}: {}", text(&finished["message"])).trim_end_matches([':', ' ']).to_owned(),
    }
}

fn placement(admission: &Value) -> String {
    let amounts = items(&admission["podSetAssignments"]).flat_map(|assignment| {
        assignment["resourceUsage"].as_object().into_iter().flatten().map(|(resource, amount)| {
            format!("{} {resource} on {}", text(amount), text(&assignment["flavors"][resource]))
        })
    });
    amounts.collect::<Vec<_>>().join(", ")
}

/// Returns a new reason for waiting, other than an eviction that was already printed.
fn why_waiting<'a>(old: &Value, new: &'a Value) -> Option<&'a str> {
    let reason = &condition(new, "QuotaReserved", "False")?["message"];
    let told = [condition(old, "QuotaReserved", "False"), holding(new, "Evicted")];
    let is_new = told.into_iter().flatten().all(|it| it["message"] != *reason);
    is_new.then(|| text(reason).trim_start_matches("couldn't assign flavors to pod set main: "))
}

fn of_queue(old: &Value, new: &Value) -> Vec<LogEntry> {
    let mut entry = Vec::new();
    let [was_inactive, inactive] =
        [old, new].map(|it| condition(it, "Active", "False").map(|it| text(&it["message"])));
    entry.extend(
        inactive
            .filter(|why| inactive != was_inactive && !why.contains("inactive AdmissionCheck"))
            .map(|why| ("halt", why.to_owned())),
    );
    let (before, now) = (borrowed(old), borrowed(new));
    if now != before && !new.is_null() {
        let cohort = text(&new["spec"]["cohortName"]);
        entry.push(match now.is_empty() {
            true => ("return", "is within its own quota again".to_owned()),
            false => ("borrow", format!("{} from cohort {cohort}", now.join(", "))),
        });
    }
    entry
}

fn borrowed(queue: &Value) -> Vec<String> {
    let amounts = items(&queue["status"]["flavorsReservation"]).flat_map(|flavor| {
        let borrowing = items(&flavor["resources"]).filter(|it| !matches!(text(&it["borrowed"]), "" | "0"));
        borrowing
            .map(|it| format!("{} {} on {}", text(&it["borrowed"]), text(&it["name"]), text(&flavor["name"])))
    });
    amounts.collect()
}
