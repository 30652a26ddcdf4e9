//! Strategic merge patch: a merge patch that knows which lists merge, and by what key.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::json::Json;
use crate::schema::{ANY, Schema, Shape};

const ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

pub(super) fn merge(schema: &Schema, live: &mut Value, patch: &Value) -> Result<()> {
    match patch["$patch"].as_str() {
        None if live.is_object() => {}
        None | Some("replace") => *live = json!({}),
        Some("delete") => {
            *live = json!({});
            return Ok(());
        }
        Some(other) => return Err(Error::unclassified(format_args!("unknown patch type: {other}"))),
    }
    if let (Some(retained), Some(fields)) = (patch.get("$retainKeys"), live.as_object_mut()) {
        fields.retain(|name, _| retained.lists(name));
    }
    for (name, value) in patch.entries() {
        if let Some(name) = name.strip_prefix(DELETE_VALUES) {
            live.get_mut(name)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|items| items.retain(|item| !value.items().contains(item)));
        } else if let Some(name) =
            name.strip_prefix(ORDER).filter(|name| patch.get(name).is_none() && live.get(name).is_some())
        {
            merge_field(schema, live, name, &json!([]), Some(value))?;
        } else if !name.starts_with('$') {
            merge_field(schema, live, name, value, patch.get(format!("{ORDER}{name}")))?;
        }
    }
    Ok(())
}

fn merge_field(
    parent: &Schema,
    live: &mut Value,
    name: &str,
    patch: &Value,
    order: Option<&Value>,
) -> Result<()> {
    let schema = parent.child(name).unwrap_or(&ANY);
    match (patch, &schema.shape) {
        (Value::Object(_), _) => merge(schema, live.slot(&[name]), patch)?,
        (Value::Array(items), Shape::List(list)) => match list.merge_key {
            Some(_) if live[name].is_null() && items.iter().all(|item| item.get("$patch").is_none()) => {
                let mut added = vec![Value::Null; items.len()];
                for (item, patch) in added.iter_mut().zip(items) {
                    if patch.is_object() { merge(&list.items, item, patch)? } else { *item = patch.clone() }
                }
                live.set(&[name], added);
            }
            Some(key) => {
                let list = MergedList { items: &list.items, key };
                let merged =
                    list.merge(live[name].items(), items, order.map_or(items.as_slice(), Json::items))?;
                live.set(&[name], merged);
            }
            None if items.is_empty() && order.is_some() => {}
            None => live.set(&[name], patch.clone()),
        },
        _ => live.set(&[name], patch.clone()),
    }
    Ok(())
}

struct MergedList<'a> {
    items: &'a Schema,
    /// Empty for a list of scalars.
    key: &'a str,
}

impl MergedList<'_> {
    fn id(&self, item: &Value) -> String {
        if self.key.is_empty() { item.to_string() } else { item[self.key].to_string() }
    }

    fn positions(&self, items: &[Value]) -> BTreeMap<String, usize> {
        items.iter().enumerate().rev().map(|(index, item)| (self.id(item), index)).collect()
    }

    fn merge(&self, live: &[Value], patch: &[Value], order: &[Value]) -> Result<Vec<Value>> {
        let (directives, plain): (Vec<_>, Vec<_>) =
            patch.iter().partition(|item| item.get("$patch").is_some());
        if directives.iter().any(|item| item["$patch"] == "replace") {
            return Ok(plain.into_iter().cloned().collect());
        }
        if !self.key.is_empty()
            && let Some(item) = patch.iter().find(|item| item.get(self.key).is_none())
        {
            return Err(Error::unclassified(format_args!(
                "map: {item} does not contain declared merge key: {}",
                self.key
            )));
        }
        let deleted: std::collections::BTreeSet<_> = directives.iter().map(|item| self.id(item)).collect();
        let mut merged: Vec<Value> =
            live.iter().filter(|item| !deleted.contains(&self.id(item))).cloned().collect();
        let before = self.positions(&merged);
        let mut positions = before.clone();
        for item in plain {
            let index = *positions.entry(self.id(item)).or_insert(merged.len());
            if index == merged.len() {
                merged.push(if self.key.is_empty() { item.clone() } else { json!({}) });
            }
            if !self.key.is_empty() {
                merge(self.items, &mut merged[index], item)?;
            }
        }
        Ok(self.arrange(merged, &self.positions(order), &before))
    }

    /// Items that the patch names take its order. Each other item goes ahead of the next named one if it
    /// was there before.
    fn arrange(
        &self,
        items: Vec<Value>,
        order: &BTreeMap<String, usize>,
        before: &BTreeMap<String, usize>,
    ) -> Vec<Value> {
        let (mut named, others): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| order.contains_key(&self.id(item)));
        named.sort_by_cached_key(|item| order.get(&self.id(item)));
        let mut others = others.into_iter().peekable();
        let mut arranged = Vec::new();
        for item in named {
            let place = before.get(&self.id(&item));
            while let Some(other) =
                others.next_if(|other| before.get(&self.id(other)).zip(place).is_some_and(|(a, b)| a < b))
            {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others);
        arranged
    }
}
