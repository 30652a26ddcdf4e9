//! Tests of the crate's public surface.
#![cfg(test)]

mod admission;
mod annotations;
mod config;
mod convert;
mod documents;
mod gates;
mod manifests;
mod types;
mod values;
mod workloads;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

fn yaml(text: &str) -> Value {
    berth_api::documents::read(text.as_bytes()).unwrap().remove(0).1
}

/// `base` with a YAML merge patch applied: objects merge, `null` removes, anything else replaces.
fn patched(base: &Value, patch: &str) -> Value {
    fn merge(target: &mut Value, patch: Value) {
        match (target, patch) {
            (Value::Object(target), Value::Object(patch)) => {
                patch
                    .into_iter()
                    .for_each(|(key, value)| merge(target.entry(key).or_insert(Value::Null), value));
                target.retain(|_, value| !value.is_null());
            }
            (target, patch) => *target = patch,
        }
    }
    let mut result = base.clone();
    merge(&mut result, yaml(patch));
    result
}

fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}
