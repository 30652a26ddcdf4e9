//! A value seen through its schema, as the field manager sees it.

use std::collections::BTreeSet;

use serde_json::Value;
use smol_str::format_smolstr;

use super::set::{FieldSet, Step, field_step, spell};
use crate::json::{Json, type_name};
use crate::schema::{ANY, Identity, List, Scalar, Schema, Shape};

pub(super) enum View<'a> {
    /// Owned and replaced as a whole.
    Leaf,
    Map,
    Items(&'a List),
}

pub(super) fn view<'a>(schema: &'a Schema, value: &Value) -> View<'a> {
    match &schema.shape {
        Shape::Any if value.is_object() || value.is_null() => View::Map,
        Shape::Object(object) if !object.atomic => View::Map,
        Shape::List(list) if list.identity != Identity::Atomic => View::Items(list),
        _ => View::Leaf,
    }
}

pub(super) fn child<'a>(schema: &'a Schema, name: &str) -> &'a Schema {
    schema.child(name).unwrap_or(&ANY)
}

fn is_declared(schema: &Schema, name: &str) -> bool {
    matches!(&schema.shape, Shape::Object(object) if object.fields.contains_key(name))
}

pub(super) fn item_step(list: &List, item: &Value) -> Step {
    let tag = if list.identity == Identity::Value { 'v' } else { 'k' };
    format_smolstr!("{tag}:{}", list.key_of(item).unwrap_or_default())
}

/// Why the field manager cannot work with a value, if it cannot.
pub(super) fn mismatch(schema: &Schema, value: &Value, allow_duplicates: bool) -> Option<String> {
    let expect =
        |fits: bool, wanted| (!fits).then(|| format!(": expected {wanted}, got {}", type_name(value)));
    match &schema.shape {
        Shape::Any => None,
        _ if value.is_null() => None,
        Shape::Scalar(Scalar::String | Scalar::Bytes) => expect(value.is_string(), "string"),
        Shape::Scalar(Scalar::Bool) => expect(value.is_boolean(), "boolean"),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Number) => {
            expect(value.is_number(), "numeric (int or float)")
        }
        Shape::Scalar(_) => expect(!value.is_object() && !value.is_array(), "any scalar"),
        Shape::Object(object) => expect(value.is_object(), "map").or_else(|| {
            value.entries().find_map(|(name, value)| match object.child(name) {
                Some(schema) => Some(format!(".{name}{}", mismatch(schema, value, allow_duplicates)?)),
                None if object.fields.is_empty() => None,
                None => Some(format!(".{name}: field not declared in schema")),
            })
        }),
        Shape::List(list) => {
            expect(value.is_array(), "list").or_else(|| item_mismatch(list, value, allow_duplicates))
        }
    }
}

fn item_mismatch(list: &List, value: &Value, allow_duplicates: bool) -> Option<String> {
    let mut seen = BTreeSet::new();
    value.items().iter().enumerate().find_map(|(index, item)| {
        if list.identity != Identity::Atomic {
            if list
                .key_of(item)
                .is_none_or(|key| key.is_null() || (list.identity == Identity::Value && key.is_object()))
            {
                return Some(format!(
                    ": element {index}: associative list has an element that omits its key fields"
                ));
            }
            if !allow_duplicates && !seen.insert(item_step(list, item)) {
                return Some(format!(": duplicate entries for key {}", spell(&item_step(list, item))));
            }
        }
        Some(format!("[{index}]{}", mismatch(&list.items, item, allow_duplicates)?))
    })
}

/// The fields that someone who applies `value` comes to own.
pub(super) fn field_set(schema: &Schema, value: &Value) -> FieldSet {
    let mut set = FieldSet::default();
    match view(schema, value) {
        View::Leaf => set.member = true,
        View::Map => {
            for (name, value) in value.entries() {
                let mut below = field_set(child(schema, name), value);
                let is_bare = value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty());
                below.member |= is_bare || !is_declared(schema, name);
                set.insert(|| field_step(name), below);
            }
        }
        View::Items(list) => {
            for item in value.items() {
                let below = FieldSet { member: true, ..field_set(&list.items, item) };
                // Items that share a key are owned together, as one value.
                set.children
                    .entry(item_step(list, item))
                    .and_modify(|set| *set = FieldSet::leaf())
                    .or_insert(below);
            }
        }
    }
    set
}

/// Adds the declared fields that lead to members, so that a struct goes when its last field does.
pub(super) fn with_parents(schema: &Schema, mut set: FieldSet) -> FieldSet {
    for (step, below) in &mut set.children {
        let inner = match (step.strip_prefix("f:"), &schema.shape) {
            (Some(name), _) => {
                below.member |= is_declared(schema, name);
                child(schema, name)
            }
            (None, Shape::List(list)) => &list.items,
            (None, _) => &ANY,
        };
        *below = with_parents(inner, std::mem::take(below));
    }
    set
}

/// Removes the set's members. A map or list that loses all it had becomes null.
pub(super) fn remove(schema: &Schema, value: &mut Value, set: &FieldSet) {
    let keep = |schema, value: &mut Value, step: Step| match set.children.get(&step) {
        Some(below) if below.member => false,
        Some(below) => {
            remove(schema, value, below);
            true
        }
        None => true,
    };
    let emptied = match (view(schema, value), &mut *value) {
        (View::Map, Value::Object(fields)) => {
            fields.retain(|name, value| keep(child(schema, name), value, field_step(name)));
            fields.is_empty()
        }
        (View::Items(list), Value::Array(items)) => {
            items.retain_mut(|item| {
                let step = item_step(list, item);
                keep(&list.items, item, step)
            });
            items.is_empty()
        }
        (_, other) => other.is_object() || other.is_array(),
    };
    if emptied {
        *value = Value::Null;
    }
}
