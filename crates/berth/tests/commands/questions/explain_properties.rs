//! On random clusters, `explain` agrees with the scheduler, and each suggestion starts the job once it is made
//! in the objects themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::KueueVersion;
use berth_api::config::Settings;
use berth_control::explain::{Change, Reason, State};
use berth_control::{Snapshot, Step};
use berth_insight::Objects;
use berth_insight::explain::{Extent, explain, subject};
use berth_testbed::fixtures::{With, cluster_queue, flavor, local_queue, named, priority_class, workload};
use berth_testbed::reference;
use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(10_000, 0);
const QUEUES: [&str; 3] = ["a", "b", "c"];
const CLASSES: [(&str, i64); 3] = [("low", 1), ("middle", 2), ("high", 3)];

#[derive(Clone)]
struct World {
    configuration: Value,
    setup: Vec<Value>,
    /// The last is the one to explain.
    workloads: Vec<Value>,
}

fn stored(object: Value) -> Value {
    let uid = object["metadata"]["name"].clone();
    object.with(json!({"metadata": {"uid": uid}}))
}

fn random_queue(dice: &mut ChaCha8Rng, name: &str) -> Value {
    let mut queue =
        cluster_queue(name, &[("plain", dice.random_range(0..8)), ("spot", dice.random_range(0..8))]);
    let mut pick = |options: &[&'static str]| options[dice.random_range(0..options.len())];
    let (cohort, reclaim) = (pick(&["", "lab", "lab", "school"]), pick(&["Never", "LowerPriority", "Any"]));
    let limit = pick(&["", "", "borrowingLimit", "lendingLimit"]);
    if !cohort.is_empty() && !limit.is_empty() {
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0][limit] = json!(pick(&["0", "2"]));
    }
    if let Some((key, value)) = pick(&["", "", "berth/backfill=true", "berth/min-runtime=2h"]).split_once('=')
    {
        queue = queue.annotated(key, value);
    }
    queue.with_spec(json!({
        "cohortName": cohort,
        "queueingStrategy": pick(&["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "flavorFungibility": {"whenCanPreempt": pick(&["TryNextFlavor", "MayStopSearch"])},
        "preemption": {
            "withinClusterQueue": pick(&["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": {"policy": if reclaim == "Never" { "Never" } else { pick(&["Never", "LowerPriority"]) }},
        },
    }))
}

fn random_workload(dice: &mut ChaCha8Rng, number: i64) -> Value {
    let mut workload =
        workload(&format!("w{number:02}"), QUEUES[dice.random_range(0..3)], dice.random_range(1..6));
    let pod_set = &mut workload["spec"]["podSets"][0];
    pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
        json!(dice.random_range(1..4));
    if dice.random_bool(0.15) {
        pod_set["minCount"] = json!(1);
    }
    if dice.random_bool(0.5) {
        pod_set["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    }
    workload["spec"]["maximumExecutionTimeSeconds"] = json!(dice.random_range(2..6) * 3600);
    let created = Timestamp::from_second(number).unwrap();
    stored(workload).with(
        json!({"metadata": {"creationTimestamp": created}, "spec": {"priority": dice.random_range(0..3)}}),
    )
}

impl World {
    fn random(seed: u64) -> Self {
        let dice = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut configuration =
            json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
        if dice.random_bool(0.3) {
            configuration["fairSharing"] =
                json!({"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]});
        }
        let mut setup: Vec<_> = QUEUES.iter().map(|name| random_queue(dice, name)).collect();
        setup.push(named("Cohort", "lab").with_spec(json!({"parentName": "school"})));
        setup.extend(QUEUES.map(local_queue));
        setup.extend([reference("v1", "Namespace", "", "default"), flavor("plain")]);
        setup
            .push(flavor("spot").with_spec(json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]})));
        setup.extend(CLASSES.map(|(name, value)| priority_class(name, value)));
        let workloads = (0..dice.random_range(2..12)).map(|number| random_workload(dice, number)).collect();
        let mut world = Self { configuration, setup: setup.into_iter().map(stored).collect(), workloads };
        world.admit_what_fits();
        world.workloads.extend((20..dice.random_range(21..24)).map(|number| random_workload(dice, number)));
        if dice.random_bool(0.1) {
            world.subject()["spec"]["active"] = json!(false);
        }
        world
    }

    fn subject(&mut self) -> &mut Value {
        self.workloads.last_mut().unwrap()
    }

    fn objects(&self) -> Objects {
        let mut objects = Objects::default();
        let all = [&self.configuration].into_iter().chain(&self.setup).chain(&self.workloads);
        all.for_each(|object| objects.add_stored(object.clone()));
        objects
    }

    fn admit_what_fits(&mut self) {
        let condition =
            |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "1970-01-01T01:00:00Z"});
        for admit in berth_insight::plan(self.objects(), NOW, |_, _| None).unwrap().forecast.admit {
            let number: usize = admit.workload["default/w".len()..].parse().unwrap();
            let conditions = ["QuotaReserved", "Admitted"].map(condition);
            self.workloads[number]["status"] =
                json!({"admission": admit.admission, "conditions": conditions});
        }
    }

    /// Whether the subject runs once the scheduler rests and every victim has stopped.
    fn starts(&self) -> bool {
        let settings =
            Settings::from_value(KueueVersion::V0_19, self.configuration.clone(), None, None).unwrap();
        let mut snapshot = Snapshot::new(Arc::new(settings), NOW);
        for object in &self.setup {
            let source =
                snapshot.sources().into_iter().find(|it| object["kind"] == it.resource().kind.as_str());
            snapshot.add(source.unwrap(), object).unwrap();
        }
        let mut replay = snapshot.replay();
        replay.pass_time(NOW);
        let ids: Vec<_> = self
            .workloads
            .iter()
            .map(|it| replay.submit(serde_json::from_value(it.clone()).unwrap()))
            .collect();
        let is_running = |step| match step {
            Step::Started { workload, .. } => (workload, true),
            Step::Stopped { workload, .. } => (workload, false),
        };
        let running: BTreeMap<_, _> = replay.schedule().into_iter().map(is_running).collect();
        running.get(&ids[ids.len() - 1].unwrap()) == Some(&true)
    }

    fn changed(mut self, change: &Change) -> Self {
        let queue = self.subject()["spec"]["queueName"].clone();
        let spec = &mut self.workloads.last_mut().unwrap()["spec"];
        match change {
            Change::Release => spec["active"] = json!(true),
            Change::Pods { count, .. } => spec["podSets"][0]["count"] = json!(count),
            Change::TimeLimit { seconds } => spec["maximumExecutionTimeSeconds"] = json!(seconds),
            Change::LocalQueue { name } => spec["queueName"] = json!(name),
            Change::PriorityClass { name } => {
                spec["priority"] = json!(CLASSES.iter().find(|it| it.0 == name).unwrap().1)
            }
            Change::Toleration { key } => {
                spec["podSets"][0]["template"]["spec"]["tolerations"] =
                    json!([{"key": key, "operator": "Exists"}])
            }
            Change::Request { per_pod, .. } => {
                spec["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                    json!(per_pod)
            }
            Change::Quota { flavor, more } => {
                let queue = self.setup.iter_mut().find(|it| it["metadata"]["name"] == queue).unwrap();
                let offered =
                    &mut queue["spec"]["resourceGroups"][0]["flavors"][usize::from(flavor == "spot")];
                let quota = &mut offered["resources"][0]["nominalQuota"];
                *quota = json!(more["cpu"].saturating_add(quota.as_str().unwrap().parse().unwrap()));
            }
        }
        self
    }
}

#[test]
fn explain_agrees_with_the_scheduler_and_each_suggestion_starts_the_job() {
    let seeds = std::env::var("BERTH_SEEDS").map_or(100, |text| text.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        let mut world = World::random(seed);
        let name = format!("workload/{}", world.subject()["metadata"]["name"].as_str().unwrap());
        let explained =
            explain(world.objects(), &subject(&name, "default").unwrap(), Extent::Cluster, NOW).unwrap();
        assert_eq!(explained.warnings, [""; 0], "seed {seed}");
        let answer = explained.explanation.unwrap();
        let context = format!("seed {seed}: {}", json!(answer));

        assert_eq!(answer.state == State::Starting, world.starts(), "{context}");
        assert_eq!(answer.state == State::Starting, answer.reasons.is_empty(), "{context}");
        if matches!(answer.state, State::Waiting | State::NeverFits) {
            let alone = World { workloads: vec![world.subject().clone()], ..world.clone() };
            assert_eq!(answer.state == State::Waiting, alone.starts(), "{context}");
        }
        for suggestion in &answer.suggestions {
            assert!(world.clone().changed(&suggestion.change).starts(), "{:?}, {context}", suggestion.change);
            seen.insert(json!(suggestion.change)["type"].to_string());
        }
        for reason in &answer.reasons {
            assert!(!matches!(reason, Reason::Short(it) if it.needs <= it.available), "{context}");
        }
        seen.insert(format!("{:?}", answer.state));
    }
    assert_eq!(seen.len(), 8 + 4, "not every kind of change and state came up: {seen:?}");
}
