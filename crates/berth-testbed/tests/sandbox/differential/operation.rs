//! One random write.

use std::fmt;

use berth_testbed::{Api, ApiError, Reply};
use serde_json::{Value, json};

use super::objects::{Dice, Subject};

/// Each server's own values are put in place of these when a request is sent.
pub(super) const OWN_UID: &str = "own-uid";
const OWN_VERSION: &str = "own-version";

pub(super) struct Operation {
    address: Value,
    method: &'static str,
    content_type: &'static str,
    body: Value,
    status: bool,
    query: Vec<(&'static str, &'static str)>,
}

impl Operation {
    /// `live` is the object as it stands, or null.
    pub(super) fn choose(dice: &mut Dice, subject: &Subject, live: &Value) -> Self {
        let status = subject.kind() != "ConfigMap" && dice.chance(if live.is_null() { 8 } else { 30 });
        let content = subject.content(dice, status, live.is_null());
        let mut operation = Self {
            address: subject.address(dice),
            method: "PATCH",
            content_type: "application/json",
            body: Value::Null,
            status,
            query: vec![("fieldManager", dice.pick(&["ann", "bob", "cyd"]))],
        };
        match dice.below(100) {
            roll if roll < if live.is_null() { 30 } else { 1 } => operation.create(content),
            roll if roll < if live.is_null() { 85 } else { 48 } => operation.apply(dice, content),
            _ => match dice.below(26) {
                0..7 => operation.update(dice, live, &content),
                7..13 => operation.merge(dice, "application/merge-patch+json", content, live),
                13..19 if subject.kind() != "Widget" || dice.chance(5) => {
                    operation.strategic(dice, content, live)
                }
                13..24 => operation.json_patch(dice, &content, live),
                _ => operation.delete(dice),
            },
        }
        if operation.method != "DELETE" {
            operation.query.extend(dice.chance(3).then_some(("dryRun", "All")));
            operation.query.extend(dice.chance(20).then_some(("fieldValidation", "Strict")));
        }
        operation
    }

    fn create(&mut self, content: Value) {
        (self.method, self.status, self.body) = ("POST", false, content);
        overlay(&mut self.body, &self.address);
    }

    fn apply(&mut self, dice: &mut Dice, content: Value) {
        (self.content_type, self.body) = ("application/apply-patch+yaml", content);
        overlay(&mut self.body, &self.address);
        self.add_preconditions(dice, 10);
        self.query.extend(dice.chance(55).then_some(("force", "true")));
    }

    fn update(&mut self, dice: &mut Dice, live: &Value, content: &Value) {
        (self.method, self.body) = ("PUT", if live.is_null() { json!({}) } else { live.clone() });
        if let Some(path) = existing_path(dice, live).filter(|_| dice.chance(50)) {
            remove(&mut self.body, &path);
        }
        overlay(&mut self.body, content);
        overlay(&mut self.body, &self.address);
        for field in ["managedFields", "creationTimestamp", "deletionTimestamp", "resourceVersion", "uid"] {
            self.body["metadata"].as_object_mut().unwrap().remove(field);
        }
        if dice.chance(3) {
            self.body["metadata"]["managedFields"] = json!([{}]);
        }
        self.add_preconditions(dice, 90);
    }

    fn merge(&mut self, dice: &mut Dice, content_type: &'static str, content: Value, live: &Value) {
        (self.content_type, self.body) = (content_type, content);
        let path = existing_path(dice, live)
            .filter(|path| dice.chance(50) && path.iter().all(|step| step.parse::<usize>().is_err()));
        if let Some(path) = path {
            overlay(&mut self.body, &path.iter().rev().fold(Value::Null, |inner, step| json!({step: inner})));
        }
        self.add_preconditions(dice, 15);
    }

    fn strategic(&mut self, dice: &mut Dice, content: Value, live: &Value) {
        self.merge(dice, "application/strategic-merge-patch+json", content, live);
        let metadata = &mut self.body["metadata"];
        for (list, key) in [("ownerReferences", "uid"), ("finalizers", "")] {
            // What a patch with two items of one key means is not defined.
            if let Some(items) = metadata.get_mut(list).and_then(Value::as_array_mut) {
                let mut seen = std::collections::BTreeSet::new();
                items.retain(|item| seen.insert(item.get(key).unwrap_or(item).to_string()));
            }
        }
        match dice.below(8) {
            0 if live["metadata"]["ownerReferences"].is_array() => {
                metadata["ownerReferences"] = json!([{"uid": "u1", "$patch": "delete"}])
            }
            1 if metadata.get("finalizers").is_none() => {
                metadata["$deleteFromPrimitiveList/finalizers"] = json!(["example.com/a"])
            }
            2 if live["metadata"]["annotations"].is_object() => {
                metadata["annotations"] = json!({"$patch": "replace", "z": "red"})
            }
            _ => {}
        }
    }

    fn json_patch(&mut self, dice: &mut Dice, content: &Value, live: &Value) {
        let mut operations = Vec::new();
        for _ in 0..=dice.below(2) {
            let (verb, source) = dice.pick(&[
                ("add", content),
                ("replace", content),
                ("remove", live),
                ("remove", live),
                ("test", live),
            ]);
            let Some(steps) = existing_path(dice, source) else { continue };
            let path: String = steps.iter().map(|step| format!("/{}", step.replace('/', "~1"))).collect();
            operations.push(json!({"op": verb, "path": path, "value": source.pointer(&path)}));
        }
        (self.content_type, self.body) = ("application/json-patch+json", operations.into());
    }

    fn delete(&mut self, dice: &mut Dice) {
        (self.method, self.status) = ("DELETE", false);
        self.add_preconditions(dice, 30);
        let policy = dice.pick(&[
            Some("Background"),
            Some("Background"),
            Some("Background"),
            Some("Foreground"),
            Some("Orphan"),
            None,
        ]);
        self.body = json!({"propagationPolicy": policy, "preconditions": self.body["metadata"]});
    }

    fn add_preconditions(&mut self, dice: &mut Dice, percent: u32) {
        for (field, own, stale) in [("uid", OWN_UID, "another-uid"), ("resourceVersion", OWN_VERSION, "1")] {
            if dice.chance(percent) {
                self.body["metadata"][field] = if dice.chance(90) { own } else { stale }.into();
            }
        }
    }

    pub(super) async fn send(&self, api: &Api, live: &Value) -> Result<Reply, ApiError> {
        let own = |field: &str, otherwise| live["metadata"][field].as_str().unwrap_or(otherwise);
        let body = self
            .body
            .to_string()
            .replace(OWN_UID, own("uid", "another-uid"))
            .replace(OWN_VERSION, own("resourceVersion", "1"));
        let api = self.query.iter().fold(api.clone(), |api, (name, value)| api.with(name, value));
        let path = if self.status { api.status() } else { api.clone() }.path(&self.address).await?;
        let path = if self.method == "POST" { path.rsplit_once('/').unwrap().0 } else { &path };
        api.request(self.method, path, self.content_type, body).await
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, content_type, query, body, address, status } = self;
        write!(f, "{method} {content_type} {} status={status} {query:?} {body}", address["apiVersion"])
    }
}

/// Merges maps, and keeps nulls.
fn overlay(base: &mut Value, top: &Value) {
    match (base.as_object_mut(), top.as_object()) {
        (Some(base), Some(top)) => {
            top.iter().for_each(|(name, value)| overlay(base.entry(name).or_insert(Value::Null), value))
        }
        _ => *base = top.clone(),
    }
}

/// A random path into the parts of an object that its users write.
fn existing_path(dice: &mut Dice, object: &Value) -> Option<Vec<String>> {
    let roots = [
        "/spec",
        "/spec",
        "/status",
        "/data",
        "/metadata/labels",
        "/metadata/finalizers",
        "/metadata/ownerReferences",
    ];
    let roots: Vec<_> = roots.into_iter().filter(|root| object.pointer(root).is_some()).collect();
    let root = (!roots.is_empty()).then(|| dice.pick(&roots))?;
    let (mut path, mut value): (Vec<String>, _) =
        (root.split('/').skip(1).map(String::from).collect(), object.pointer(root)?);
    while dice.chance(if path.len() == 1 { 95 } else { 55 }) {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(fields) => fields.iter().map(|(name, child)| (name.clone(), child)).collect(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
            }
            _ => Vec::new(),
        };
        if children.is_empty() {
            break;
        }
        let (step, child) = dice.pick(&children);
        path.push(step);
        value = child;
    }
    Some(path)
}

fn remove(value: &mut Value, path: &[String]) {
    match (value, path) {
        (Value::Object(fields), [last]) => drop(fields.remove(last)),
        (Value::Array(items), [last]) => drop(items.remove(last.parse().unwrap())),
        (Value::Object(fields), [first, rest @ ..]) => remove(&mut fields[first], rest),
        (Value::Array(items), [first, rest @ ..]) => {
            remove(&mut items[first.parse::<usize>().unwrap()], rest)
        }
        _ => {}
    }
}
