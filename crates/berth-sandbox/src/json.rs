//! Reading and editing JSON of unknown shape without panics.

use serde_json::{Map, Value};

pub(crate) type Fields = Map<String, Value>;

/// Readers treat a value of the wrong type as empty; writers replace it.
pub(crate) trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    fn at(&self, path: &[&str]) -> &Value;
    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value>;
    fn items_mut(&mut self, field: &str) -> &mut [Value];
    /// The value at `path`, made null (with its parents) if it is missing.
    fn slot(&mut self, path: &[&str]) -> &mut Value;
    fn unset(&mut self, path: &[&str]) -> Option<Value>;

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().filter_map(Value::as_str)
    }

    fn lists(&self, text: &str) -> bool {
        self.texts().any(|item| item == text)
    }

    fn meta(&self, field: &str) -> &Value {
        self.at(&["metadata", field])
    }

    fn name(&self) -> &str {
        self.meta("name").text()
    }

    fn namespace(&self) -> &str {
        self.meta("namespace").text()
    }

    fn uid(&self) -> &str {
        self.meta("uid").text()
    }

    fn is_deleting(&self) -> bool {
        !self.meta("deletionTimestamp").is_null()
    }

    fn has_condition(&self, kind: &str) -> bool {
        self.at(&["status", "conditions"]).items().iter().any(|c| c["type"] == kind && c["status"] == "True")
    }

    /// Null removes the field.
    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.unset(path)),
            value => *self.slot(path) = value,
        }
    }

    /// An empty list removes the field.
    fn set_list(&mut self, path: &[&str], items: Vec<Value>) {
        self.set(path, (!items.is_empty()).then_some(items));
    }

    fn set_default(&mut self, path: &[&str], value: impl Into<Value>) {
        if self.at(path).is_null() {
            self.set(path, value);
        }
    }

    fn copy_from(&mut self, source: &Value, path: &[&str]) {
        if self.at(path) != source.at(path) {
            self.set(path, source.at(path).clone());
        }
    }

    fn append(&mut self, path: &[&str], item: impl Into<Value>) {
        match self.slot(path) {
            Value::Array(items) => items.push(item.into()),
            other => *other = Value::Array(vec![item.into()]),
        }
    }
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, field| &value[*field])
    }

    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value> {
        path.iter().try_fold(self, |value, field| value.get_mut(*field))
    }

    fn items_mut(&mut self, field: &str) -> &mut [Value] {
        self.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn slot(&mut self, path: &[&str]) -> &mut Value {
        path.iter().fold(self, |value, field| {
            if !value.is_object() {
                *value = Value::Object(Fields::new());
            }
            &mut value[*field]
        })
    }

    fn unset(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        self.at_mut(parents)?.as_object_mut()?.remove(*last)
    }
}

/// Whether two objects are the same apart from the fields named.
pub(crate) fn equal_except(a: &Value, b: &Value, ignored: &[&str]) -> bool {
    let counts = |(name, _): &(&String, &Value)| !ignored.contains(&name.as_str());
    a.entries().filter(counts).eq(b.entries().filter(counts))
}

pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A place in a document, built on the stack and spelled out only for an error.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => f.write_str(name),
            Path::Field(parent, name) => write!(f, "{parent}.{name}"),
            Path::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
