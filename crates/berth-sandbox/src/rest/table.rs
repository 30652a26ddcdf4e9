//! The tables that `kubectl get` prints.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

use super::Call;
use super::render::metadata_only;
use crate::json::Json;
use crate::store::Stored;

pub(super) fn render(call: &Call, objects: &[Arc<Stored>], metadata: Value) -> Value {
    let built_in = call.endpoint.resource.behavior.columns;
    let age = [json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})];
    let declared = call.endpoint.version().definition["additionalPrinterColumns"]
        .as_array()
        .map_or(&age[..], Vec::as_slice);
    let heading = |name: &str, kind: &str, format: &str, priority: i64| json!({"name": name, "type": kind, "format": format, "description": "", "priority": priority});
    let mut headings = vec![heading("Name", "string", "name", 0)];
    headings.extend(built_in.iter().map(|(name, _)| heading(name, "string", "", 0)));
    headings.extend(
        declared.iter().map(|c| heading(c["name"].text(), c["type"].text(), "", c["priority"].int())),
    );
    let now = call.sandbox.now();
    let rows = objects.iter().map(|stored| {
        let mut cells = vec![json!(stored.value.name())];
        cells.extend(built_in.iter().map(|(_, cell)| json!(cell(&stored.value))));
        cells.extend(declared.iter().map(|column| declared_cell(column, &stored.value, now)));
        match call.parameter("includeObject") {
            "None" => json!({"cells": cells, "object": null}),
            "Object" => json!({"cells": cells, "object": stored.managed()}),
            _ => json!({"cells": cells, "object": metadata_only(stored).managed()}),
        }
    });
    let rows: Vec<_> = rows.collect();
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": metadata, "columnDefinitions": headings, "rows": rows})
}

fn declared_cell(column: &Value, object: &Value, now: Timestamp) -> Value {
    match (follow(column["jsonPath"].text(), object), column["type"].text()) {
        (Value::Null, _) => Value::Null,
        (found, "date") => found
            .text()
            .parse()
            .map_or("<invalid>".into(), |then| age(now.duration_since(then).as_secs()))
            .into(),
        (found, "string") if !found.is_string() => found.to_string().into(),
        (found, _) => found.clone(),
    }
}

/// The first match of a JSONPath made of fields, indexes, `[*]` and `[?(@.field=="text")]`.
fn follow<'a>(path: &str, object: &'a Value) -> &'a Value {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"\.((?:\\.|[^.\[])+)|\[\?\(@\.(\w+)\s*==\s*["']([^"']*)["']\)\]|\[([^\]]*)\]"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    STEP.captures_iter(path).fold(object, |value, step| match (step.get(1), step.get(2), step.get(4)) {
        (Some(field), ..) => &value[field.as_str().replace('\\', "")],
        (_, Some(field), _) => {
            value.items().iter().find(|item| item[field.as_str()] == step[3]).unwrap_or(&Value::Null)
        }
        (.., index) => match index.map_or("", |index| index.as_str()) {
            "*" => &value[0],
            "-1" | "-1:" => value.items().last().unwrap_or(&Value::Null),
            other => other
                .parse()
                .map_or_else(|_| &value[other.trim_matches(['\'', '"'])], |index: usize| &value[index]),
        },
    })
}

fn age(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..120 => format!("{}s", seconds.max(0)),
        _ if minutes < 10 && seconds % 60 != 0 => format!("{minutes}m{}s", seconds % 60),
        _ if hours < 3 => format!("{minutes}m"),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{days}d"),
    }
}
