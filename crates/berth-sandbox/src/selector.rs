//! Label and field selectors.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::catalog::Endpoint;
use crate::error::{Error, Result};
use crate::json::Json;
use crate::names;

/// One requirement in the form of `matchExpressions`, which node selectors share.
fn satisfies<'a>(actual: Option<&str>, operator: &str, mut values: impl Iterator<Item = &'a str>) -> bool {
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    match operator {
        "In" => values.any(|value| Some(value) == actual),
        "NotIn" => values.all(|value| Some(value) != actual),
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => number(actual).zip(number(values.next())).is_some_and(|(a, b)| a > b),
        "Lt" => number(actual).zip(number(values.next())).is_some_and(|(a, b)| a < b),
        _ => false,
    }
}

pub(crate) fn expressions_match(expressions: &Value, labels: &Value) -> bool {
    let holds =
        |e: &Value| satisfies(labels[e["key"].text()].as_str(), e["operator"].text(), e["values"].texts());
    expressions.items().iter().all(holds)
}

pub(crate) fn labels_include(labels: &Value, wanted: &Value) -> bool {
    wanted.entries().all(|(key, value)| labels[key] == *value)
}

/// Matches a `LabelSelector` object; an absent one matches everything.
pub(crate) fn selects(selector: &Value, labels: &Value) -> bool {
    labels_include(labels, &selector["matchLabels"])
        && expressions_match(&selector["matchExpressions"], labels)
}

#[derive(Clone)]
struct LabelTerm {
    key: String,
    operator: &'static str,
    values: Vec<String>,
}

#[derive(Clone)]
struct FieldTerm {
    path: String,
    value: String,
    equal: bool,
}

/// Which objects a list or watch is about.
#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub namespace: String,
    labels: Vec<LabelTerm>,
    fields: Vec<FieldTerm>,
}

impl Filter {
    pub(crate) fn parse(endpoint: &Endpoint, namespace: &str, labels: &str, fields: &str) -> Result<Self> {
        let mut depth = 0;
        let top_level_comma = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        let label_terms = labels.split(top_level_comma).filter(|_| !labels.trim().is_empty());
        let field_terms = fields.split(',').filter(|term| !term.is_empty());
        Ok(Self {
            namespace: namespace.into(),
            labels: label_terms.map(label_term).collect::<Result<_>>()?,
            fields: field_terms.map(|term| field_term(endpoint, term)).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        let label = |term: &LabelTerm| {
            let actual = object.meta("labels")[&term.key].as_str();
            satisfies(actual, term.operator, term.values.iter().map(String::as_str))
        };
        let field = |term: &FieldTerm| {
            let same = match term.path.split('.').fold(object, |value, name| &value[name]) {
                Value::Null => {
                    term.value.is_empty() || (term.value == "false" && term.path == "spec.unschedulable")
                }
                Value::String(text) => *text == term.value,
                other => term.value.parse::<Value>().is_ok_and(|wanted| wanted == *other),
            };
            same == term.equal
        };
        (self.namespace.is_empty() || object.namespace() == self.namespace)
            && self.labels.iter().all(label)
            && self.fields.iter().all(field)
    }
}

fn label_term(term: &str) -> Result<LabelTerm> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*(!)?\s*([^\s!=<>()]+)(?:\s*(==|=|!=|<|>)(.*)|\s+(in|notin)\s*\((.*)\))?\s*$")
            .expect("a valid pattern")
    });
    let malformed = || Error::bad_request(format_args!("unable to parse requirement: {term:?}"));
    let found = FORM.captures(term).ok_or_else(malformed)?;
    let part = |index| found.get(index).map(|part| part.as_str());
    let operator = match (part(1), part(3).or(part(5))) {
        (None, None) => "Exists",
        (Some(_), None) => "DoesNotExist",
        (None, Some("=" | "==" | "in")) => "In",
        (None, Some("!=" | "notin")) => "NotIn",
        (None, Some(">")) => "Gt",
        (None, Some("<")) => "Lt",
        _ => return Err(malformed()),
    };
    let values: Vec<String> =
        part(4).or(part(6)).unwrap_or_default().split(',').map(|v| v.trim().into()).collect();
    if !names::is_qualified(&found[2]) || !values.iter().all(|value| names::is_label_value(value)) {
        return Err(malformed());
    }
    Ok(LabelTerm { key: found[2].into(), operator, values })
}

fn field_term(endpoint: &Endpoint, term: &str) -> Result<FieldTerm> {
    let Some((left, value)) = term.split_once('=') else {
        return Err(Error::bad_request(format_args!("invalid selector: can't understand '{term}'")));
    };
    let label = left.trim_end_matches('!');
    let known = endpoint.version().selectable.iter().find(|(name, _)| name == label);
    let path = match known {
        Some((_, stored_path)) => stored_path,
        None if matches!(label, "metadata.name" | "metadata.namespace") => label,
        None => return Err(Error::bad_request(format_args!("field label not supported: {label}"))),
    };
    Ok(FieldTerm { path: path.into(), value: value.trim_start_matches('=').into(), equal: label == left })
}
