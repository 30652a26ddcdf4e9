//! The journal records what a run has seen, and hands each stored change to the checkers.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_sandbox::Change;
use serde_json::Value;
use tokio::time::Instant;

use crate::checkers::{self, History, SeenRevisions, Violation};
use crate::events;
use crate::placement::{HOST, Placed};
use crate::view::{JOBS, PODS, Read, View, WORKLOADS};
use crate::world::submitters::Database;

/// This counts how often each event has happened.
pub type Counts = BTreeMap<String, u64>;

/// The sandbox's clock starts at this second.
const FIRST_SECOND: i64 = 1_767_225_600;
const LACKS_PODS: &str = "WaitingForReplacementPods";

pub(crate) struct Journal {
    pub(crate) view: View,
    pub(crate) history: History,
    pub(crate) database: Database,
    ends: checkers::Ends,
    /// Each write that the server is working on has an entry, since it is judged by what its sender had seen.
    pub(crate) writing: Vec<SeenRevisions>,
    /// This is false once the run waits for rest.
    pub(crate) injects_faults: bool,
    /// The replica that wrote last counts as the leader.
    pub(crate) leader: Option<usize>,
    /// The run is at rest once the last activity is old enough. The text names it in a failure.
    pub(crate) activity: (Instant, String),
    /// Only the first violation is kept, because later ones mostly follow from it.
    pub(crate) violation: Option<Violation>,
    pub(crate) counts: Counts,
    pub(crate) trace: Option<Vec<String>>,
    start: Instant,
}

#[derive(Clone)]
pub(crate) struct SharedJournal(Arc<Mutex<Journal>>);

impl SharedJournal {
    pub(crate) fn new(traces: bool) -> Self {
        Self(Arc::new(Mutex::new(Journal {
            view: View::default(),
            history: History::default(),
            database: Database::default(),
            ends: checkers::Ends::default(),
            writing: Vec::new(),
            injects_faults: false,
            leader: None,
            activity: (Instant::now(), String::new()),
            violation: None,
            counts: Counts::new(),
            trace: traces.then(Vec::new),
            start: Instant::now(),
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Journal> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Journal {
    pub(crate) fn note(&mut self, line: Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:8.3} {line}", self.start.elapsed().as_secs_f64()));
        }
    }

    pub(crate) fn count(&mut self, what: &str) {
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => drop(self.counts.insert(what.to_owned(), 1)),
        }
    }

    pub(crate) fn note_activity(&mut self, what: &str) {
        self.activity.0 = Instant::now();
        what.clone_into(&mut self.activity.1);
    }

    pub(crate) fn end_write(&mut self, seen: Option<SeenRevisions>) {
        if let Some(index) = self.writing.iter().position(|it| Some(*it) == seen) {
            self.writing.remove(index);
        }
    }

    pub(crate) fn fail(&mut self, violation: Violation) {
        self.note(format_args!("VIOLATION {violation}"));
        self.violation.get_or_insert(violation);
    }

    /// Takes in a change before any client can see it, so that no state escapes the checkers.
    pub(crate) fn observe(&mut self, change: &Change) {
        let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().unwrap_or(&Value::Null));
        if self.trace.is_some() {
            let (object, hasher) =
                (if new.is_null() { old } else { new }, BuildHasherDefault::<DefaultHasher>::new());
            let (kind, name, digest) = (object["kind"].text(), object.name(), hasher.hash_one(new) & 0xffff);
            self.note(format_args!("  = {} {kind} {name} #{digest:04x} {}", change.revision, outline(new)));
        }
        self.count("stored changes");
        self.view.follow(change);
        if [JOBS, PODS, WORKLOADS].contains(&&*change.resource) {
            self.note_activity(&change.resource);
        }
        match &*change.resource {
            WORKLOADS => self.count_workload_events(old, new),
            PODS if old["metadata"]["annotations"]["berth/stop-at"].is_null()
                && new["metadata"]["annotations"]["berth/stop-at"].is_string() =>
            {
                self.count("a pod got notice")
            }
            "configmaps" if new.name().starts_with("berth-usage") => self.count("a ledger was written"),
            PODS if new.is("TerminatedByKueue") && !old.is("TerminatedByKueue") => {
                self.count("a pod was failed with its host");
            }
            "leases.coordination.k8s.io"
                if new["spec"]["leaseTransitions"].int() > old["spec"]["leaseTransitions"].int() =>
            {
                self.count("replica: took over from another");
            }
            _ => {}
        }
        for event in events::of_features(&change.resource, old, new, &self.view) {
            self.count(event);
        }
        let seen = self.writing.iter().copied().reduce(SeenRevisions::earlier).unwrap_or_default();
        self.ends.follow(&change.resource, old, new);
        let step = checkers::Step {
            ends: &self.ends,
            resource: &change.resource,
            old,
            new,
            view: &self.view,
            history: &self.history,
            seen,
            second: FIRST_SECOND + i64::try_from(self.start.elapsed().as_secs()).unwrap_or(0),
        };
        let executions = checkers::Executions::after(&step);
        if let Err(violation) = checkers::at_every_change(&step) {
            self.fail(violation);
        }
        self.history.follow(change, seen);
        self.history.executions.extend(executions);
    }

    fn count_workload_events(&mut self, old: &Value, new: &Value) {
        let turned = |kind| new.condition(kind).filter(|_| !old.is(kind));
        for (kind, verb) in [("Evicted", "evicted"), ("Preempted", "preempted"), ("Finished", "finished")] {
            if let Some(condition) = turned(kind) {
                self.count(&format!("{verb}: {}", condition["reason"].text()));
            }
        }
        for words in [
            "is booked",
            "kept by a reservation",
            "may run only",
            "budget of",
            "user \"ada\"",
            "cannot start",
            "is held",
        ] {
            if new.reason_for_waiting().contains(words)
                && old.reason_for_waiting() != new.reason_for_waiting()
            {
                self.count(&format!("refused: {words}"));
            }
        }
        let admitted = turned("Admitted").is_some();
        let (before, places) = (old.places(), new.places());
        let placed = admitted && !places.is_empty();
        let cases = [
            ("evicted with orphaned pods", turned("Evicted").is_some() && new.owner().is_null()),
            ("placed", placed),
            ("placed: a larger slice", placed && new.replaces().is_some()),
            ("placed: in a required domain", placed && places.len() > 1 && new.required_level().is_some()),
            ("placed: in slices", placed && new.slices().1 > 1),
            ("placed: pods", placed && new.stands_for_pods()),
            (
                "a host was replaced",
                !before.is_empty() && places.iter().any(|(host, pods)| before.get(host) < Some(pods)),
            ),
            ("admitted", admitted),
            (
                "admitted after another job",
                admitted && new["metadata"]["annotations"]["berth/after-met"].is_string(),
            ),
            ("admitted after a check", admitted && new.checks().len() > 0),
            ("admitted: pods", admitted && new.stands_for_pods()),
            ("admitted: a larger slice", admitted && new.replaces().is_some()),
            (
                "a slice shrank",
                new.reservation().is_some() && new.pod_set()["count"].int() < old.pod_set()["count"].int(),
            ),
            (
                "a group got replacements",
                new.is_live() && !new.is_null() && old.is(LACKS_PODS) && !new.is(LACKS_PODS),
            ),
            ("admitted in part", admitted && new.assignment()["count"].int() < new.needed_pods()),
            (
                "reclaimed pods",
                old.reservation().zip(new.reservation()).is_some_and(|(old, new)| new.pods < old.pods),
            ),
        ];
        cases.into_iter().filter(|(_, happened)| *happened).for_each(|(what, _)| self.count(what));
    }
}

/// Describes an object on one line of the trace.
fn outline(object: &Value) -> String {
    let (spec, status) = (&object["spec"], &object["status"]);
    let conditions = status["conditions"].items().map(|it| {
        format!(
            "{}{}/{}",
            if it["status"] == "True" { "+" } else { "-" },
            it["type"].text(),
            it["reason"].text()
        )
    });
    let conditions = conditions.collect::<Vec<_>>().join(" ");
    let details = match object["kind"].text() {
        "" => return "is gone".to_owned(),
        "Pod" => {
            let gates: Vec<_> = spec["schedulingGates"].items().map(|gate| gate["name"].text()).collect();
            let (phase, group, selected_host, node) =
                (&status["phase"], object.group(), object.selected_host(), &spec["nodeName"]);
            format!(
                "{phase} gates={gates:?} group={group:?} selected_host={selected_host} node={node} {conditions}"
            )
        }
        "Node" => format!("{} {} {spec} {conditions}", object.domain(HOST).join("/"), status["allocatable"]),
        "Deployment" | "StatefulSet" | "LeaderWorkerSet" => {
            format!("replicas={} {status}", object.replicas())
        }
        "Lease" => spec["holderIdentity"].to_string(),
        "Job" => format!(
            "suspend={} pods_at_once={} active={} succeeded={} {} {} {conditions}",
            spec["suspend"],
            object.pods_at_once(),
            status["active"].int(),
            status["succeeded"].int(),
            spec["template"]["spec"]["nodeSelector"],
            object["metadata"]["annotations"],
        ),
        "Workload" => format!(
            "{} active={} priority={} {}x{} {:?} {:?} {conditions} checks={:?} requeue={}",
            spec["queueName"],
            spec["active"],
            spec["priority"],
            object.needed_pods(),
            object.pod_set().cores_per_pod(),
            object.reservation(),
            object.places(),
            object.checks().map(|check| check["state"].text()).collect::<Vec<_>>(),
            status["requeueState"],
        ),
        _ => format!(
            "pending={} reserving={} {conditions}",
            status["pendingWorkloads"], status["reservingWorkloads"]
        ),
    };
    let finalizers = object["metadata"]["finalizers"].items().len();
    format!("{}finalizers={finalizers} {details}", if object.is_deleting() { "DELETING " } else { "" })
}
