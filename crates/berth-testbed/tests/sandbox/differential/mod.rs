//! Sends the same seeded random writes to the sandbox and to a real kube-apiserver, and compares every answer.
//!
//! `BERTH_DIFFERENTIAL_OPERATIONS` and `BERTH_DIFFERENTIAL_SEED` set the length and the first seed.

mod objects;
mod operation;

use std::collections::BTreeMap;

use berth_testbed::{Api, ApiError, Cluster, Reply};
use futures_util::{StreamExt, stream};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use self::objects::{Dice, Subject};
use self::operation::Operation;
use crate::{sandbox, widget_definition};

/// Each sequence has its own object and seed, so that a difference replays alone.
const SEQUENCE_LENGTH: u64 = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn random_writes_get_the_real_answers() {
    let cluster = Cluster::start().await.unwrap();
    let apis = [cluster.api(), Api::in_process(&sandbox(|settings| settings.collect_garbage = false))];
    for api in &apis {
        api.install(&[widget_definition()]).await.unwrap();
    }
    let first = setting("BERTH_DIFFERENTIAL_SEED", 0);
    let sequences = setting("BERTH_DIFFERENTIAL_OPERATIONS", 1500).div_ceil(SEQUENCE_LENGTH);
    let (mut codes, mut differences) = (BTreeMap::new(), Vec::new());
    let mut outcomes =
        stream::iter(first..first + sequences).map(|seed| run_sequence(&apis, seed)).buffered(4);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(answered) => answered.into_iter().for_each(|code| *codes.entry(code).or_insert(0) += 1),
            Err(difference) => differences.push(difference),
        }
    }
    println!("{} operations; answers by code: {codes:?}", codes.values().sum::<u64>());
    let shown = &differences[..differences.len().min(10)];
    assert!(differences.is_empty(), "{} sequences differ:\n\n{}", differences.len(), shown.join("\n\n"));
}

/// The code of each answer, or the first difference.
async fn run_sequence(apis: &[Api; 2], seed: u64) -> Result<Vec<u64>, String> {
    let mut codes = Vec::new();
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    let subject = Subject::choose(&mut dice, format!("object-{seed}"));
    let mut live = [Value::Null, Value::Null];
    for step in 0..SEQUENCE_LENGTH {
        let before = comparable(&live[0]);
        let operation = Operation::choose(&mut dice, &subject, &before);
        let mut seen = Vec::new();
        for (api, live) in apis.iter().zip(&mut live) {
            let answer = outcome(operation.send(api, live).await);
            *live = api.get(&subject.reference).await.unwrap_or_default();
            seen.push(json!({"answer": answer, "stored": comparable(live)}));
        }
        codes.push(seen[0]["answer"]["code"].as_u64().unwrap());
        let differences = differences("", &seen[0], &seen[1]);
        if !differences.is_empty() {
            let messages = [0, 1].map(|side| &seen[side]["answer"]["message"]);
            return Err(format!(
                "seed {seed}, step {step}: {operation}\nbefore: {before}\n{}\n{messages:?}",
                differences.join("\n")
            ));
        }
    }
    Ok(codes)
}

fn outcome(result: Result<Reply, ApiError>) -> Value {
    match result {
        Ok(reply) if reply.body["kind"] == "Status" => {
            json!({"code": reply.code, "status": reply.body["status"]})
        }
        Ok(reply) => json!({"code": reply.code, "object": comparable(&reply.body)}),
        Err(error) => {
            let causes = error.details["causes"].as_array().into_iter().flatten();
            let conflicts = causes.filter(|cause| cause["reason"] == "FieldManagerConflict");
            let mut conflicts: Vec<_> =
                conflicts.map(|cause| format!("{} {}", cause["field"], cause["message"])).collect();
            conflicts.sort();
            json!({"code": error.code, "reason": error.reason, "conflicts": conflicts, "message": error.message})
        }
    }
}

/// An object without what must differ: its uid, resourceVersion and times, and the order that times give.
fn comparable(object: &Value) -> Value {
    let Some(uid) = object["metadata"]["uid"].as_str() else { return Value::Null };
    let mut object: Value = object.to_string().replace(uid, operation::OWN_UID).parse().unwrap();
    let metadata = object["metadata"].as_object_mut().unwrap();
    for field in ["resourceVersion", "creationTimestamp", "deletionTimestamp"] {
        metadata.entry(field).and_modify(|value| *value = "set".into());
    }
    // The real answer to a write that removes its object can spell an absent field as null or empty.
    if metadata.contains_key("deletionTimestamp") {
        metadata.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    if let Some(Value::Array(entries)) = metadata.remove("managedFields") {
        let identity = |entry: &Value| {
            ["manager", "operation", "apiVersion", "subresource"]
                .map(|f| entry[f].as_str().unwrap_or("-"))
                .join(" ")
        };
        metadata.insert(
            "managedFields".into(),
            entries.iter().map(|entry| (identity(entry), entry["fieldsV1"].clone())).collect(),
        );
    }
    object
}

fn differences(path: &str, real: &Value, ours: &Value) -> Vec<String> {
    match (real.as_object(), ours.as_object()) {
        _ if real == ours || path == ".answer.message" => Vec::new(),
        (Some(left), Some(right)) => {
            let names = left.keys().chain(right.keys().filter(|name| !left.contains_key(*name)));
            let absent = json!("<absent>");
            let compare = |name| {
                differences(
                    &format!("{path}.{name}"),
                    left.get(name).unwrap_or(&absent),
                    right.get(name).unwrap_or(&absent),
                )
            };
            names.flat_map(compare).collect()
        }
        _ => vec![format!("{path}: real {real}, sandbox {ours}")],
    }
}
