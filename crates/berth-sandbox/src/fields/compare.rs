//! Which fields differ between two values.

use std::collections::BTreeMap;

use serde_json::Value;

use super::set::{FieldSet, Step, field_step};
use super::walk::{View, child, item_step, view};
use crate::json::Json;
use crate::schema::{List, Schema};

#[derive(Clone, Default)]
pub(super) struct Difference {
    /// Added or modified.
    pub written: FieldSet,
    pub removed: FieldSet,
}

impl Difference {
    fn insert(&mut self, step: impl Fn() -> Step, below: Difference) {
        self.written.insert(&step, below.written);
        self.removed.insert(&step, below.removed);
    }
}

pub(super) fn compare(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> Difference {
    let mut difference = Difference::default();
    if old == new {
        return difference;
    }
    let views = [old, new].map(|side| side.map(|value| view(schema, value)));
    let (old_value, new_value) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
    let mut is_leaf = views.iter().any(|view| matches!(view, Some(View::Leaf)));
    match &views {
        [Some(View::Map), _] | [_, Some(View::Map)] => {
            is_leaf |= old_value.entries().chain(new_value.entries()).next().is_none();
            for (name, was) in old_value.entries() {
                difference.insert(
                    || field_step(name),
                    compare(child(schema, name), Some(was), new_value.get(name)),
                );
            }
            for (name, is) in new_value.entries().filter(|(name, _)| old_value.get(name).is_none()) {
                difference.insert(|| field_step(name), compare(child(schema, name), None, Some(is)));
            }
        }
        [Some(View::Items(list)), _] | [_, Some(View::Items(list))] => {
            is_leaf |= old_value.items().is_empty() && new_value.items().is_empty();
            compare_items(list, old_value.items(), new_value.items(), &mut difference);
        }
        _ => {}
    }
    difference.removed.member = new.is_none();
    difference.written.member = new.is_some() && (old.is_none() || is_leaf);
    difference
}

fn compare_items(list: &List, old: &[Value], new: &[Value], difference: &mut Difference) {
    let mut by_step: BTreeMap<Step, [Vec<&Value>; 2]> = BTreeMap::new();
    for (side, items) in [old, new].into_iter().enumerate() {
        for item in items {
            by_step.entry(item_step(list, item)).or_default()[side].push(item);
        }
    }
    for (step, [old, new]) in by_step.into_iter().filter(|(_, [old, new])| old != new) {
        // Items that share a key count as one opaque value.
        let [was, is] = [&old, &new].map(|items| items.first().copied().filter(|_| items.len() == 1));
        let mut below = compare(&list.items, was, is);
        below.written.member |= new.len() > 1;
        below.removed.member |= old.len() > 1 && new.len() <= 1;
        difference.insert(|| step.clone(), below);
    }
}
