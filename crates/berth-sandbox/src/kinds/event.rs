//! Events, which two API groups serve from one collection.

use serde_json::Value;

use super::{Behavior, PLAIN};
use crate::error::{Fault, Problems};
use crate::json::Json;
use crate::names::NameRule;

pub(super) const NEW_API: &str = "events.k8s.io/v1";

/// Each field's name in the core group, and in `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

pub(super) const NEW_SELECTABLE: &[&str] = &[
    "regarding.kind=involvedObject.kind",
    "regarding.namespace=involvedObject.namespace",
    "regarding.name=involvedObject.name",
    "regarding.uid=involvedObject.uid",
    "regarding.apiVersion=involvedObject.apiVersion",
    "reportingController=reportingComponent",
    "reason",
    "type",
];

pub(super) const EVENT: Behavior = Behavior {
    name: NameRule::PathSegment,
    update_creates: true,
    validate,
    selectable: &[
        "involvedObject.kind",
        "involvedObject.namespace",
        "involvedObject.name",
        "involvedObject.uid",
        "involvedObject.apiVersion",
        "involvedObject.resourceVersion",
        "involvedObject.fieldPath",
        "reportingComponent",
        "source=source.component",
        "reason",
        "type",
    ],
    columns: &[
        ("Type", |event| event["type"].text().into()),
        ("Reason", |event| event["reason"].text().into()),
        ("Object", |event| {
            let subject = event.get("regarding").unwrap_or(&event["involvedObject"]);
            format!("{}/{}", subject["kind"].text().to_lowercase(), subject["name"].text())
        }),
        ("Message", |event| event.get("note").unwrap_or(&event["message"]).text().into()),
    ],
    ..PLAIN
};

/// Renames an Event's fields for the other group.
pub(crate) fn convert(event: &mut Value) {
    let is_new = event["apiVersion"] == NEW_API;
    for (core, new) in RENAMED {
        let (from, to) = if is_new { (new, core) } else { (core, new) };
        let value = event.unset(&[from]);
        event.set(&[to], value);
    }
}

/// Only the newer group is strict.
fn validate(event: &Value, old: Option<&Value>, problems: &mut Problems) {
    if event["apiVersion"] != NEW_API {
        return;
    }
    if let Some(old) = old {
        for field in ["regarding", "reason", "note", "type", "action", "eventTime", "reportingController"] {
            problems.immutable(event, old, &[field]);
        }
        return;
    }
    NameRule::Subdomain.check("metadata.name", event.meta("name"), problems);
    for field in ["eventTime", "reportingController", "reportingInstance", "action", "reason"] {
        problems.require(field, &event[field]);
    }
    problems.one_of("type", &event["type"], &["Normal", "Warning"]);
    for (field, most) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("note", 1024)] {
        if event[field].text().len() > most {
            problems.add(Fault::Invalid, field, format_args!("can have at most {most} characters"));
        }
    }
    if event["regarding"]["namespace"].text().is_empty()
        && !matches!(event.namespace(), "default" | "kube-system")
    {
        problems.invalid("involvedObject.namespace", &"".into(), "does not match event.namespace");
    }
    if !event["series"].is_null() && event["series"]["count"].int() < 2 {
        problems.invalid("series.count", &event["series"]["count"], "should be at least 2");
    }
}
