//! Sets of field paths, as a trie whose steps are spelled as in `fieldsV1`.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use smol_str::SmolStr;

use crate::json::Json;

/// `f:NAME` for a field, `k:JSON` for a keyed list item, `v:JSON` for a member of a set.
pub(super) type Step = SmolStr;

pub(super) fn field_step(name: &str) -> Step {
    ["f:", name].into_iter().collect()
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct FieldSet {
    /// Whether the path that leads here is itself in the set.
    pub(super) member: bool,
    /// No child is empty.
    pub(super) children: BTreeMap<Step, FieldSet>,
}

impl FieldSet {
    pub(super) fn leaf() -> Self {
        Self { member: true, children: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn insert(&mut self, step: impl FnOnce() -> Step, child: FieldSet) {
        if !child.is_empty() {
            self.children.insert(step(), child);
        }
    }

    pub(super) fn add(&mut self, other: &FieldSet) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub(super) fn subtract(&mut self, other: &FieldSet) {
        self.member &= !other.member;
        for (step, theirs) in &other.children {
            self.edit(step, |child| child.subtract(theirs));
        }
    }

    /// Changes one child, if it is there.
    pub(super) fn edit(&mut self, step: &str, change: impl FnOnce(&mut FieldSet)) {
        if let Some(child) = self.children.get_mut(step) {
            change(child);
            if child.is_empty() {
                self.children.remove(step);
            }
        }
    }

    /// Drops a field and everything below it.
    pub(super) fn remove_tree(&mut self, path: &[&str]) {
        match path.split_first() {
            Some((first, rest)) => self.edit(&field_step(first), |child| child.remove_tree(rest)),
            None => *self = Self::default(),
        }
    }

    pub(super) fn intersection(&self, other: &FieldSet) -> FieldSet {
        let mut shared = FieldSet { member: self.member && other.member, ..FieldSet::default() };
        for (step, child) in &self.children {
            if let Some(theirs) = other.children.get(step) {
                shared.insert(|| step.clone(), child.intersection(theirs));
            }
        }
        shared
    }

    pub(super) fn is_subset(&self, other: &FieldSet) -> bool {
        (!self.member || other.member)
            && self
                .children
                .iter()
                .all(|(step, child)| other.children.get(step).is_some_and(|o| child.is_subset(o)))
    }

    /// Each member as conflict messages spell it, such as `.spec.ports[name="http"].port`.
    pub(super) fn paths(&self) -> Vec<String> {
        let mut paths = if self.member { vec![String::new()] } else { Vec::new() };
        for (step, child) in &self.children {
            let prefix = spell(step);
            paths.extend(child.paths().iter().map(|rest| format!("{prefix}{rest}")));
        }
        paths
    }

    pub(super) fn from_json(value: &Value) -> Option<FieldSet> {
        let mut set = FieldSet { member: value.as_object()?.is_empty(), ..FieldSet::default() };
        for (step, child) in value.entries() {
            match step.split_once(':') {
                None if step == "." => set.member = true,
                Some(("f" | "k" | "v" | "i", _)) => set.insert(|| step.into(), Self::from_json(child)?),
                _ => return None,
            }
        }
        Some(set)
    }
}

pub(super) fn spell(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("k", key) => {
            let key: Value = key.parse().unwrap_or_default();
            let parts: Vec<_> = key.entries().map(|(name, value)| format!("{name}={value}")).collect();
            format!("[{}]", parts.join(","))
        }
        (_, value) => format!("[={value}]"),
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.member && !self.children.is_empty() {
            map.serialize_entry(".", &FieldSet::default())?;
        }
        for (step, child) in &self.children {
            map.serialize_entry(step.as_str(), child)?;
        }
        map.end()
    }
}
