//! How an update or an apply moves ownership.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use smol_str::SmolStr;

use super::compare::{Difference, compare};
use super::entry::Entry;
use super::merge::merge;
use super::set::{FieldSet, field_step};
use super::walk::{field_set, mismatch, remove, with_parents};
use crate::Sandbox;
use crate::catalog::{Endpoint, Resource};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::store::Stored;

const LAST_APPLIED: [&str; 3] =
    ["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
const MAX_UPDATERS: usize = 10;
const UNOWNED_METADATA: [&str; 7] =
    ["name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", "resourceVersion"];

/// The field manager, for one request.
pub(crate) struct FieldManager<'a> {
    pub sandbox: &'a Sandbox,
    pub endpoint: &'a Endpoint,
    pub manager: &'a str,
    pub subresource: &'static str,
}

/// What a write takes from the other managers.
struct Takeover {
    difference: Difference,
    entries: Vec<Entry>,
    conflicts: Vec<(Entry, FieldSet)>,
}

impl FieldManager<'_> {
    /// The entries after `live` is replaced by `new`; `live` is absent for a create.
    pub(crate) async fn update(
        &self,
        live: Option<&Value>,
        new: &Value,
        entries: Vec<Entry>,
    ) -> Result<Vec<Entry>> {
        // Tracking stays off once it has been cleared, and gives up on what it cannot read.
        if (live.is_some() && entries.is_empty()) || mismatch(self.endpoint.schema(), new, true).is_some() {
            return Ok(Vec::new());
        }
        self.record_update(self.manager, live.unwrap_or(&self.endpoint.blank()), new, entries).await
    }

    async fn record_update(
        &self,
        manager: &str,
        live: &Value,
        new: &Value,
        entries: Vec<Entry>,
    ) -> Result<Vec<Entry>> {
        let Takeover { difference, mut entries, .. } = self.take_over(live, new, entries).await?;
        let mut mine = self.entry(manager, false, difference.written);
        if !mine.fields.is_empty() {
            if let Some(index) = entries.iter().position(|entry| entry.is_same_manager(&mine)) {
                Arc::make_mut(&mut mine.fields).add(&entries.remove(index).fields);
            }
            entries.push(mine);
        }
        Ok(tidy(fold_oldest_updaters(entries)))
    }

    pub(crate) async fn apply(
        &self,
        live: Option<&Value>,
        mut entries: Vec<Entry>,
        config: &Value,
        force: bool,
    ) -> Result<(Value, Vec<Entry>)> {
        let schema = self.endpoint.schema();
        if let Some(why) = mismatch(schema, config, false) {
            let (namespace, name, kind) = (config.namespace(), config.name(), config["kind"].text());
            let object = format!("{namespace}/{name}; {}, Kind={kind}", self.endpoint.api_version());
            return Err(Error::unclassified(format_args!(
                "failed to create typed patch object ({object}): {why}"
            )));
        }
        let blank = self.endpoint.blank();
        let live = live.unwrap_or(&blank);
        if entries.is_empty() {
            entries = self.record_update("before-first-apply", &blank, live, entries).await?;
        }
        let mut sent = field_set(schema, config);
        self.drop_ignored(&mut sent);
        let mut mine = self.entry(self.manager, true, sent.clone());
        let last =
            entries.iter().position(|entry| entry.is_same_manager(&mine)).map(|index| entries.remove(index));
        let mut merged = live.clone();
        merge(schema, &mut merged, config);
        if let Some(last) = &last
            && (last.api_version != mine.api_version || !last.fields.is_subset(&mine.fields))
        {
            // While pruning, the applier also holds the name and the like, which keep `metadata` alive.
            merged =
                self.prune(merged, last, &Entry { fields: Arc::new(sent), ..mine.clone() }, &entries).await?;
        }
        let Takeover { mut entries, mut conflicts, .. } = self.take_over(live, &merged, entries).await?;
        if self.manager == "kubectl" {
            self.forgive_client_side_apply(live, &mut conflicts);
        }
        if !force && !conflicts.is_empty() {
            return Err(conflict_error(&conflicts));
        }
        if merged == *live {
            mine.time = last.and_then(|last| last.time);
        }
        if self.manager == "kubectl" && !merged.at(&LAST_APPLIED).is_null() {
            let mut recorded = config.clone();
            recorded.unset(&LAST_APPLIED);
            merged.set(&LAST_APPLIED, format!("{recorded}\n"));
        }
        entries.push(mine);
        Ok((merged, tidy(entries)))
    }

    fn entry(&self, manager: &str, applied: bool, mut fields: FieldSet) -> Entry {
        fields.member = false;
        fields.remove_tree(&["apiVersion"]);
        fields.remove_tree(&["kind"]);
        fields.edit(&field_step("metadata"), |metadata| {
            metadata.member = false;
            UNOWNED_METADATA.iter().for_each(|field| metadata.remove_tree(&[field]));
        });
        Entry {
            manager: manager.into(),
            applied,
            api_version: self.endpoint.api_version().into(),
            subresource: self.subresource.into(),
            time: Some(self.sandbox.now_in_seconds()),
            fields: Arc::new(fields),
        }
    }

    /// Nobody gains or loses a field through an endpoint that cannot change it.
    fn drop_ignored(&self, fields: &mut FieldSet) {
        if self.subresource == "status" {
            self.endpoint.resource.behavior.kept_by_status.iter().for_each(|path| fields.remove_tree(path));
        } else if self.endpoint.version().has_status {
            fields.remove_tree(&["status"]);
        }
    }

    fn difference(&self, endpoint: &Endpoint, old: &Value, new: &Value) -> Difference {
        let mut difference = compare(endpoint.schema(), Some(old), Some(new));
        if endpoint.api_version() == self.endpoint.api_version() {
            self.drop_ignored(&mut difference.written);
            self.drop_ignored(&mut difference.removed);
        }
        difference
    }

    async fn take_over(&self, old: &Value, new: &Value, entries: Vec<Entry>) -> Result<Takeover> {
        let difference = self.difference(self.endpoint, old, new);
        let mut takeover = Takeover { difference, entries: Vec::new(), conflicts: Vec::new() };
        let mut in_other_versions: BTreeMap<SmolStr, Difference> = BTreeMap::new();
        for mut entry in entries {
            let Some(theirs) = self.endpoint.in_version(&entry.api_version) else { continue };
            if entry.api_version != self.endpoint.api_version()
                && !in_other_versions.contains_key(&entry.api_version)
            {
                let old = self.sandbox.translate(old.clone(), &theirs).await?;
                let new = self.sandbox.translate(new.clone(), &theirs).await?;
                in_other_versions.insert(entry.api_version.clone(), self.difference(&theirs, &old, &new));
            }
            let difference = in_other_versions.get(&entry.api_version).unwrap_or(&takeover.difference);
            let contested = difference.written.intersection(&entry.fields);
            let mut lost = difference.removed.intersection(&entry.fields);
            lost.add(&contested);
            if !lost.is_empty() {
                Arc::make_mut(&mut entry.fields).subtract(&lost);
            }
            if !contested.is_empty() {
                takeover.conflicts.push((entry.clone(), contested));
            }
            takeover.entries.push(entry);
        }
        Ok(takeover)
    }

    /// Removes what the applier sent last time and nobody owns now.
    async fn prune(&self, merged: Value, last: &Entry, mine: &Entry, others: &[Entry]) -> Result<Value> {
        let Some(home) = self.endpoint.in_version(&last.api_version) else { return Ok(merged) };
        let present = |at: &Endpoint, value: &Value| with_parents(at.schema(), field_set(at.schema(), value));
        let previous = with_parents(home.schema(), FieldSet::clone(&last.fields));
        let mut merged = self.sandbox.translate(merged, &home).await?;
        let mut pruned = merged.clone();
        remove(home.schema(), &mut pruned, &previous);

        let mut owned: BTreeMap<(bool, &str), FieldSet> = BTreeMap::new();
        for entry in others.iter().chain([mine]) {
            owned
                .entry((entry.api_version != last.api_version, &entry.api_version))
                .or_default()
                .add(&entry.fields);
        }
        for ((_, version), owned) in owned {
            let Some(at) = self.endpoint.in_version(version) else { continue };
            let mut restored = self.sandbox.translate(merged.clone(), &at).await?;
            let mut unowned = present(&at, &restored);
            unowned.subtract(&present(&at, &self.sandbox.translate(pruned, &at).await?));
            unowned.subtract(&with_parents(at.schema(), owned));
            remove(at.schema(), &mut restored, &unowned);
            pruned = restored;
        }

        // Fields that never had an owner, such as defaults, stay for as long as their parent does.
        let mut gone = present(&home, &merged).intersection(&previous);
        gone.subtract(&present(&home, &self.sandbox.translate(pruned, &home).await?));
        remove(home.schema(), &mut merged, &gone);
        self.sandbox.translate(merged, self.endpoint).await
    }

    /// kubectl may take over the fields that its own client-side apply set.
    fn forgive_client_side_apply(&self, live: &Value, conflicts: &mut Vec<(Entry, FieldSet)>) {
        let Ok(recorded) = live.at(&LAST_APPLIED).text().parse::<Value>() else { return };
        let since = compare(self.endpoint.schema(), Some(&recorded), Some(live));
        let mut forgiven = field_set(self.endpoint.schema(), &recorded);
        forgiven.subtract(&since.written);
        forgiven.subtract(&since.removed);
        conflicts.retain_mut(|(_, fields)| {
            fields.subtract(&forgiven);
            !fields.is_empty()
        });
    }
}

fn tidy(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.retain(|entry| !entry.fields.is_empty());
    entries.sort_by_key(|e| {
        (!e.applied, e.time, e.manager.clone(), e.api_version.clone(), e.subresource.clone())
    });
    entries
}

/// Bounds the list by merging the oldest updaters of each version into one entry.
fn fold_oldest_updaters(entries: Vec<Entry>) -> Vec<Entry> {
    let mut excess =
        entries.iter().filter(|e| !e.applied && !e.fields.is_empty()).count().saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return entries;
    }
    let mut kept: Vec<Entry> = Vec::new();
    for entry in tidy(entries) {
        match kept.iter_mut().find(|older| !older.applied && older.api_version == entry.api_version) {
            Some(bucket) if excess > 0 => {
                Arc::make_mut(&mut bucket.fields).add(&entry.fields);
                (bucket.manager, bucket.subresource, bucket.time) =
                    ("ancient-changes".into(), "".into(), entry.time);
                excess -= 1;
            }
            _ => kept.push(entry),
        }
    }
    kept
}

fn conflict_error(conflicts: &[(Entry, FieldSet)]) -> Error {
    let (mut causes, mut lines) = (Vec::new(), Vec::new());
    for (entry, fields) in conflicts {
        let owner = entry.describe();
        lines.push(format!("conflicts with {owner}:"));
        for path in fields.paths() {
            lines.push(format!("- {path}"));
            causes.push(json!({"reason": "FieldManagerConflict", "message": format!("conflict with {owner}"), "field": path}));
        }
    }
    let message = match causes.as_slice() {
        [only] => {
            format!("Apply failed with 1 conflict: {}: {}", only["message"].text(), only["field"].text())
        }
        _ => format!("Apply failed with {} conflicts: {}", causes.len(), lines.join("\n")),
    };
    Error { details: json!({"causes": causes}), ..Error::new(409, "Conflict", message) }
}

/// The entries after the server itself has taken items out of a stored object.
pub(crate) fn after_removal(resource: &Resource, old: &Stored, new: &Value) -> Vec<Entry> {
    let removed = compare(&resource.versions[resource.storage].schema, Some(&old.value), Some(new)).removed;
    let mut entries = old.entries.clone();
    entries.iter_mut().for_each(|entry| Arc::make_mut(&mut entry.fields).subtract(&removed));
    tidy(entries)
}
