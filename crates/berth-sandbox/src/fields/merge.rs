//! Lays an applied configuration over a live object.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

use super::set::Step;
use super::walk::{View, child, item_step, view};
use crate::json::Json;
use crate::schema::{List, Schema};

pub(super) fn merge(schema: &Schema, live: &mut Value, applied: &Value) {
    match (view(schema, applied), &mut *live) {
        (View::Map, Value::Object(fields)) if !fields.is_empty() => {
            for (name, value) in applied.entries() {
                match fields.get_mut(name) {
                    Some(field) => merge(child(schema, name), field, value),
                    None => drop(fields.insert(name.clone(), value.clone())),
                }
            }
        }
        (View::Items(list), Value::Array(items)) if !items.is_empty() => {
            *items = merge_items(list, std::mem::take(items), applied.items());
        }
        _ => *live = applied.clone(),
    }
}

/// Applied items come out in the applier's order. Other items stay behind the shared item they followed.
fn merge_items(list: &List, live: Vec<Value>, applied: &[Value]) -> Vec<Value> {
    let mut incoming: VecDeque<(Step, &Value)> =
        applied.iter().map(|item| (item_step(list, item), item)).collect();
    let named: BTreeSet<Step> = incoming.iter().map(|(step, _)| step.clone()).collect();
    let mut shared: BTreeMap<Step, Value> = BTreeMap::new();
    let mut order: Vec<(Step, Option<Value>)> = Vec::new();
    for item in live {
        let step = item_step(list, &item);
        if named.contains(&step) {
            shared.entry(step.clone()).and_modify(|duplicate| *duplicate = Value::Null).or_insert(item);
            order.push((step, None));
        } else {
            order.push((step, Some(item)));
        }
    }
    let mut awaited: VecDeque<Step> =
        incoming.iter().map(|(step, _)| step.clone()).filter(|s| shared.contains_key(s)).collect();
    let mut merged = Vec::new();
    let mut emit = |merged: &mut Vec<Value>, step: &Step, item: &Value| {
        let mut base = shared.remove(step).unwrap_or_default();
        merge(&list.items, &mut base, item);
        merged.push(base);
    };
    for (step, untouched) in order {
        if let Some(item) = untouched {
            merged.push(item);
        } else if awaited.front() == Some(&step) {
            awaited.pop_front();
            while let Some((next, item)) = incoming.pop_front() {
                emit(&mut merged, &next, item);
                if next == step {
                    break;
                }
            }
        } else if awaited.is_empty()
            && let Some((next, item)) = incoming.pop_front()
        {
            emit(&mut merged, &next, item);
        }
    }
    for (step, item) in incoming {
        emit(&mut merged, &step, item);
    }
    merged
}
