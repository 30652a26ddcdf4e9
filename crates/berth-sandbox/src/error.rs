//! Failures, in the form of Kubernetes' `Status`.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::catalog::Endpoint;
use crate::json::Json;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Value,
}

impl Error {
    pub(crate) fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), details: Value::Null }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// For what a real server does and this one does not.
    pub(crate) fn left_out(what: impl Display) -> Self {
        Self::bad_request(format_args!("the sandbox does not support {what}"))
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
    }

    pub(crate) fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", format_args!("Request entity too large: {message}"))
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format_args!("Internal error occurred: {message}"))
    }

    /// The real server gives no reason for errors that it has not classified.
    pub(crate) fn unclassified(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    pub(crate) fn not_found(endpoint: &Endpoint, name: &str) -> Self {
        Self::about(404, "NotFound", endpoint, name, "not found")
    }

    pub(crate) fn already_exists(endpoint: &Endpoint, name: &str) -> Self {
        Self::about(409, "AlreadyExists", endpoint, name, "already exists")
    }

    pub(crate) fn forbidden(endpoint: &Endpoint, name: &str, why: impl Display) -> Self {
        Self::about(403, "Forbidden", endpoint, name, format_args!("is forbidden: {why}"))
    }

    pub(crate) fn conflict(endpoint: &Endpoint, name: &str, why: impl Display) -> Self {
        let mut error = Self::about(409, "Conflict", endpoint, name, "");
        error.message = format!("Operation cannot be fulfilled on {}: {why}", error.message.trim_end());
        error
    }

    fn about(code: u16, reason: &str, endpoint: &Endpoint, name: &str, what: impl Display) -> Self {
        let (plural, group) = (&endpoint.resource.plural, endpoint.group());
        let message = format!("{} {name:?} {what}", qualified(plural, group));
        Self { details: details(name, group, plural), ..Self::new(code, reason, message) }
    }

    pub(crate) fn to_status(&self) -> Value {
        let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code});
        status.set(&["reason"], (!self.reason.is_empty()).then_some(self.reason.as_str()));
        status.set(&["details"], self.details.clone());
        status
    }
}

pub(crate) fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}

pub(crate) fn details(name: &str, group: &str, kind: &str) -> Value {
    let named = [("name", name), ("group", group), ("kind", kind)];
    named.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Invalid,
    WrongType,
    Required,
    Forbidden,
    Duplicate,
    Unsupported,
    TooLong,
    TooMany,
}

impl Fault {
    fn reason_and_label(self) -> (&'static str, &'static str) {
        match self {
            Fault::Invalid => ("FieldValueInvalid", "Invalid value"),
            Fault::WrongType => ("FieldValueTypeInvalid", "Invalid value"),
            Fault::Required => ("FieldValueRequired", "Required value"),
            Fault::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Fault::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Fault::Unsupported => ("FieldValueNotSupported", "Unsupported value"),
            Fault::TooLong => ("FieldValueTooLong", "Too long"),
            Fault::TooMany => ("FieldValueTooMany", "Too many"),
        }
    }
}

/// What validation found wrong with one object.
#[derive(Default)]
pub(crate) struct Problems(Vec<(Fault, String, String)>);

impl Problems {
    const MAX_REPORTED: usize = 100;

    pub(crate) fn add(&mut self, fault: Fault, field: impl Display, detail: impl Display) {
        if self.0.len() < Self::MAX_REPORTED {
            let label = fault.reason_and_label().1;
            let message = format!("{label}: {detail}");
            let field = Some(field.to_string()).filter(|field| !field.is_empty());
            self.0.push((fault, field.unwrap_or("<nil>".into()), message.trim_end_matches(": ").into()));
        }
    }

    pub(crate) fn invalid(&mut self, field: impl Display, value: &Value, why: impl Display) {
        if value.is_object() || value.is_array() {
            self.add(Fault::Invalid, field, why);
        } else {
            self.add(Fault::Invalid, field, format_args!("{value}: {why}"));
        }
    }

    pub(crate) fn require(&mut self, field: impl Display, value: &Value) {
        if value.is_null() || value == "" {
            self.add(Fault::Required, field, "");
        }
    }

    pub(crate) fn one_of<T: Clone + Into<Value>>(
        &mut self,
        field: impl Display,
        value: &Value,
        allowed: &[T],
    ) {
        let allowed = allowed.iter().cloned().map(Into::<Value>::into);
        if !allowed.clone().any(|choice| choice == *value) {
            let choices = allowed.map(|choice| choice.to_string()).collect::<Vec<_>>().join(", ");
            self.add(Fault::Unsupported, field, format_args!("{value}: supported values: {choices}"));
        }
    }

    pub(crate) fn not_negative(&mut self, object: &Value, parent: &str, fields: &[&str]) {
        for field in fields.iter().filter(|field| object[parent][**field].int() < 0) {
            let value = &object[parent][*field];
            self.invalid(format_args!("{parent}.{field}"), value, "must be greater than or equal to 0");
        }
    }

    pub(crate) fn immutable(&mut self, new: &Value, old: &Value, path: &[&str]) {
        if new.at(path) != old.at(path) {
            self.invalid(path.join("."), new.at(path), "field is immutable");
        }
    }

    pub(crate) fn into_messages(self) -> Vec<String> {
        self.0.into_iter().map(|(_, field, message)| format!("{field}: {message}")).collect()
    }

    /// Whether the object is too far from its schema for CEL rules to be run on it.
    pub(crate) fn blocks_rules(&self) -> bool {
        self.0
            .iter()
            .any(|(fault, ..)| !matches!(fault, Fault::Invalid | Fault::Forbidden | Fault::Duplicate))
    }

    pub(crate) fn check(self, group: &str, kind: &str, name: &str) -> Result<()> {
        let lines: Vec<_> = self.0.iter().map(|(_, field, message)| format!("{field}: {message}")).collect();
        let summary = match lines.as_slice() {
            [] => return Ok(()),
            [line] => line.clone(),
            _ => format!("[{}]", lines.join(", ")),
        };
        let mut details = details(name, group, kind);
        for (fault, field, message) in self.0 {
            let reason = fault.reason_and_label().0;
            details.append(&["causes"], json!({"reason": reason, "message": message, "field": field}));
        }
        let message = format!("{} {name:?} is invalid: {summary}", qualified(kind, group));
        Err(Error { details, ..Error::new(422, "Invalid", message) })
    }
}
