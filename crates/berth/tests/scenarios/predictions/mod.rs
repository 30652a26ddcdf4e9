//! What `plan`, the what-if page and `explain` say will happen does happen on a running manager.
//!
//! `BERTH_SEEDS=2000` runs more seeds, and `BERTH_FIRST_SEED` starts at another.

mod world;

use std::collections::BTreeSet;

use berth_api::Kind;
use berth_control::explain::Suggestion;
use berth_control::mirror::QuotaChange;
use berth_insight::explain::{Extent, explain, subject};
use berth_testbed::fixtures::{With, named, priority_class};
use berth_testbed::{Patch, Scene, parse_yaml, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use self::world::{QUEUES, Runs, World, pick, random_job, random_preemption};

/// Each of `known` has shown a fault.
fn seeds(known: &[u64]) -> impl Iterator<Item = u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("BERTH_FIRST_SEED", 0);
    (first..first + number("BERTH_SEEDS", 12)).chain(known.iter().copied())
}

#[tokio::test(start_paused = true)]
async fn a_change_starts_and_stops_what_was_planned() {
    let mut surprises = Vec::new();
    for seed in seeds(&[73, 203, 349, 430, 447, 764, 1348, 1538, 1860, 1955]) {
        surprises.extend(try_change(&Scene::in_sandbox(json!({})).await, seed).await.err());
    }
    assert_eq!(surprises, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_suggestion_that_is_pasted_starts_the_job() {
    let mut surprises = Vec::new();
    for seed in seeds(&[283, 746]) {
        surprises.extend(follow_suggestion(&Scene::in_sandbox(json!({})).await, seed).await.err());
    }
    assert_eq!(surprises, [""; 0]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn on_a_real_server() {
    let mut scene = Scene::on_cluster(env!("CARGO_BIN_EXE_berth").as_ref(), json!({})).await;
    for seed in 0..2 {
        try_change(&scene, seed).await.unwrap();
        scene.clear(json!({})).await;
        follow_suggestion(&scene, seed).await.unwrap();
        scene.clear(json!({})).await;
    }
}

/// The names of the Workloads that start, and of those that stop.
type Moves = [BTreeSet<String>; 2];

fn moves(before: &Runs, after: &Runs) -> Moves {
    let stopped = |name: &&String| before[*name].0 && after[*name].1 > before[*name].1;
    let started = |name: &&String| after[*name].0 && (!before[*name].0 || stopped(name));
    [before.keys().filter(started).cloned().collect(), before.keys().filter(stopped).cloned().collect()]
}

async fn try_change(scene: &Scene, seed: u64) -> Result<(), String> {
    let (world, dice) = (World(scene), &mut ChaCha8Rng::seed_from_u64(seed));
    world.populate(dice).await;
    let name = pick(dice, &QUEUES);
    let stored = scene.object("ClusterQueue", name).now().await;
    let mut queue = named("ClusterQueue", name).with(
        json!({"spec": stored["spec"], "metadata": {"annotations": stored["metadata"]["annotations"]}}),
    );
    let kind =
        pick(dice, &["quota", "quota", "policy", "drain", "notice", "backfill", "min-runtime", "class"]);
    let quota = &mut queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0];
    if matches!(kind, "quota" | "notice" | "min-runtime") {
        quota["nominalQuota"] = json!(dice.random_range(0..10).to_string());
    }
    let tried =
        [QuotaChange { flavor: "plain".into(), quota: serde_json::from_value(quota.clone()).unwrap() }];
    let queue = match kind {
        "policy" => queue.with_spec(random_preemption(dice)),
        "drain" => queue.with_spec(json!({"stopPolicy": "HoldAndDrain"})),
        "notice" => queue.annotated("berth/preemption-notice", "3s"),
        "backfill" => queue.annotated("berth/backfill", pick(dice, &["true", "false"])),
        "min-runtime" => queue.annotated("berth/min-runtime", "30m"),
        "class" => priority_class(pick(dice, &["low", "middle"]), dice.random_range(0..4)),
        _ => queue,
    };

    let outcome = world.outcome(Some(&queue)).await;
    let planned: Moves = [
        outcome.start.iter().map(|it| it.workload.to_string()).collect(),
        outcome.stop.iter().map(|it| it.workload.to_string()).collect(),
    ];
    if kind == "quota" {
        let page = json!(world.mirror().await.what_if(Kind::ClusterQueue, name, &tried).unwrap());
        let names = |list: &str| -> BTreeSet<_> {
            page[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it: &Value| format!("default/{}", it["name"].as_str().unwrap()))
                .collect()
        };
        assert_eq!(["admit", "preempt"].map(names), planned, "seed {seed}: the page differs from the plan");
    }
    let before = world.runs().await;
    scene.subject(queue.clone()).patch(queue).await;
    let certain = |moves: Moves| {
        moves.map(|names| {
            Vec::from_iter(names.into_iter().filter(|it| !outcome.uncertain.contains(it.as_str())))
        })
    };
    let expected = certain(planned.clone());
    match world.play_until(async || certain(moves(&before, &world.runs().await)) == expected).await {
        true => Ok(()),
        false => {
            Err(format!("seed {seed} ({kind}): {planned:?} became {:?}", moves(&before, &world.runs().await)))
        }
    }
}

async fn follow_suggestion(scene: &Scene, seed: u64) -> Result<(), String> {
    let (world, dice) = (World(scene), &mut ChaCha8Rng::seed_from_u64(seed));
    world.populate(dice).await;
    let job = random_job(dice, "mine");
    if dice.random_bool(0.2) {
        let queue = job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].as_str().unwrap();
        scene.object("LocalQueue", queue).patch(json!({"spec": {"stopPolicy": "Hold"}})).await;
        world.submit(vec![job.clone().with(json!({"metadata": {"name": "older"}}))]).await;
    }
    world.submit(vec![job.clone()]).await;
    if dice.random_bool(0.1) {
        scene.workload("mine").patch(json!({"spec": {"active": false}})).await;
        world.submit(Vec::new()).await;
    }
    let asked = subject("job/mine", "default").unwrap();
    let answer = explain(world.objects().await, &asked, Extent::Cluster, world.now().await)
        .unwrap()
        .explanation
        .unwrap();
    if answer.suggestions.is_empty() {
        return Ok(());
    }
    let suggestion = &answer.suggestions[dice.random_range(0..answer.suggestions.len())];
    match suggestion {
        Suggestion { command: Some(command), resubmit: false, .. } => {
            for command in command.split(" && ") {
                run(scene, command).await;
            }
        }
        Suggestion { manifest: Some(text), resubmit: true, .. } => {
            let (mut job, fields) = (job, parse_yaml(text).unwrap().remove(0));
            let place = match fields.as_object().unwrap().keys().next().unwrap().as_str() {
                "labels" => "/metadata",
                "resources" => "/spec/template/spec/containers/0",
                _ => "/spec/template/spec",
            };
            let part = job.pointer_mut(place).unwrap();
            *part = part.take().with(fields);
            // The new Job is created first, so that it has a Workload by the time that the old one leaves.
            job["metadata"]["name"] = json!("again");
            scene.create([job]).await;
            scene.workload("again").exists().await;
            scene.workload("mine").patch(json!({"spec": {"active": false}})).await;
        }
        _ => return Err(format!("seed {seed}: there is nothing to paste in {}", json!(suggestion))),
    }
    let name = if suggestion.resubmit { "again" } else { "mine" };
    match world.play_until(async || scene.job(name).now().await["spec"]["suspend"] == false).await {
        true => Ok(()),
        false => Err(format!("seed {seed}: it does not start after {}", json!(suggestion))),
    }
}

/// Sends the request that the command would.
async fn run(scene: &Scene, command: &str) {
    let body = |text: &str| serde_json::from_str::<Value>(text.trim_matches('\'')).unwrap();
    let job = |namespace, name| reference("batch/v1", "Job", namespace, name);
    let (object, patch) = match command.split(' ').collect::<Vec<_>>()[..] {
        ["kubectl", "label", "job", name, "-n", namespace, "--overwrite", label] => {
            let (key, value) = label.split_once('=').unwrap();
            (job(namespace, name), Patch::Merge(json!({}).labelled(key, value)))
        }
        ["kubectl", "patch", "job", name, "-n", namespace, "-p", text] => {
            (job(namespace, name), Patch::Merge(body(text)))
        }
        ["kubectl", "patch", "clusterqueue", name, "--type=json", "-p", text] => {
            (named("ClusterQueue", name), Patch::Json(body(text)))
        }
        ["berth", "resume", "workload", name, "-n", "default"] => {
            (named("Workload", name), Patch::Merge(json!({"spec": {"active": true}})))
        }
        ["berth", "resume", "localqueue", name, "-n", "default"] => {
            (named("LocalQueue", name), Patch::Merge(json!({"spec": {"stopPolicy": "None"}})))
        }
        _ => panic!("no user could run {command}"),
    };
    scene.api.patch(&object, patch).await.unwrap_or_else(|error| panic!("{command}: {error}"));
}
