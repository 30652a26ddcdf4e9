//! Changes that keep a document JSON, so that they reach past its syntax.

use berth_jobs::pointer_to;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

/// One part replaced by an odd value, or by another part. `None` unless the input is a JSON object or list.
pub fn mutated(input: &[u8], seed: u64) -> Option<Vec<u8>> {
    let mut document: Value = serde_json::from_slice(input).ok()?;
    let (mut dice, mut parts) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    list_parts(&document, "", &mut parts);
    let other = document.pointer(parts.choose(&mut dice)?)?;
    let odd = json!([
        null,
        true,
        0,
        -1,
        1.5,
        i32::MAX,
        i32::MIN,
        i64::MAX,
        i64::MIN,
        u64::MAX,
        1e300,
        "",
        "true",
        "0",
        "-1",
        "2147483647",
        "9223372036854775807",
        "1e30",
        "2562047h",
        "é/é",
        "é".repeat(200),
        [],
        {},
        [null],
        [{}],
        other,
        other,
        other,
        [other, other],
    ]);
    *document.pointer_mut(parts.choose(&mut dice)?)? = odd.as_array()?.choose(&mut dice)?.clone();
    Some(document.to_string().into())
}

fn list_parts(value: &Value, pointer: &str, parts: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(key, part)| (key.clone(), part));
    let items =
        value.as_array().into_iter().flatten().zip(0..).map(|(part, index)| (format!("{index}"), part));
    for (step, part) in fields.chain(items) {
        let pointer = pointer_to(pointer, &step);
        list_parts(part, &pointer, parts);
        parts.push(pointer);
    }
}
