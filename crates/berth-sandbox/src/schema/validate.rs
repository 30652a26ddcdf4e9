//! Validates a custom resource against its schema and CEL rules. As on the real server, an update is not
//! blamed for values that it leaves unchanged.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::Value;

use super::{Identity, List, Scalar, Schema, Shape};
use crate::error::{Fault, Problems};
use crate::json::{Fields, Json, Path, type_name};

pub(crate) fn validate(schema: &Schema, value: &Value, old: Option<&Value>, problems: &mut Problems) {
    check_structure(schema, value, old, &Path::Root, problems);
    if !problems.blocks_rules() {
        check_rules(schema, value, old, false, &Path::Root, problems);
    } else if schema.has_rules {
        let why = "some validation rules were not checked because the object was invalid";
        problems.invalid("", &Value::Null, why);
    }
}

/// Visits each child that has a schema, with its counterpart in the old object.
fn for_each_child(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    path: &Path,
    visit: &mut impl FnMut(&Schema, &Value, Option<&Value>, &Path),
) {
    match &schema.shape {
        Shape::Object(object) => {
            for (name, child) in value.entries() {
                let schema = if name == "metadata" { object.metadata.as_deref() } else { None };
                if let Some(schema) = schema.or_else(|| object.child(name)) {
                    visit(schema, child, old.and_then(|old| old.get(name)), &Path::Field(path, name));
                }
            }
        }
        Shape::List(list) => {
            let key = |item| Some(list.key_of(item)?.to_string());
            let old_items = old.filter(|_| matches!(list.identity, Identity::Keys(_))).map(Json::items);
            let by_key: BTreeMap<_, _> =
                old_items.unwrap_or_default().iter().map(|item| (key(item), item)).collect();
            for (index, item) in value.items().iter().enumerate() {
                let old = if by_key.is_empty() { None } else { by_key.get(&key(item)).copied() };
                visit(&list.items, item, old, &Path::Index(path, index));
            }
        }
        _ => {}
    }
}

fn check_structure(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    path: &Path,
    problems: &mut Problems,
) {
    if old == Some(value) || (value.is_null() && schema.nullable) {
        return;
    }
    let is_integer = || value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let is_int32 =
        || value.as_f64().is_some_and(|n| (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&n));
    let (fits, wanted) = match &schema.shape {
        Shape::Any => (true, ""),
        Shape::Object(object) if object.typed => return,
        Shape::Object(_) => (value.is_object(), "object"),
        Shape::List(_) => (value.is_array(), "array"),
        Shape::Scalar(Scalar::Bool) => (value.is_boolean(), "boolean"),
        Shape::Scalar(Scalar::Int32) if is_integer() => (is_int32(), "int32"),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64) => (is_integer(), "integer"),
        Shape::Scalar(Scalar::Number) => (value.is_number(), "number"),
        Shape::Scalar(Scalar::IntOrString) => (is_integer() || value.is_string(), "integer,string"),
        Shape::Scalar(_) => (value.is_string(), "string"),
    };
    if !fits {
        let found = type_name(value);
        let why = format_args!("{found:?}: {path} in body must be of type {wanted}: {found:?}");
        return problems.add(Fault::WrongType, path, why);
    }
    if let Some(limits) = &schema.limits {
        limits.check(value, path, problems);
    }
    if let Shape::List(list) = &schema.shape {
        check_unique(list, value, path, problems);
    }
    for_each_child(schema, value, old, path, &mut |schema, value, old, path| {
        check_structure(schema, value, old, path, problems);
    });
}

fn check_unique(list: &List, value: &Value, path: &Path, problems: &mut Problems) {
    if list.identity == Identity::Atomic || value.items().len() < 2 {
        return;
    }
    let mut seen = BTreeSet::new();
    for (index, item) in value.items().iter().enumerate() {
        if let Some(key) = list.key_of(item)
            && !seen.insert(key.to_string())
        {
            problems.add(Fault::Duplicate, Path::Index(path, index), key);
        }
    }
}

fn check_rules(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    unchanged: bool,
    path: &Path,
    problems: &mut Problems,
) {
    if !schema.has_rules || value.is_null() {
        return;
    }
    let old = old.filter(|old| !old.is_null());
    let unchanged = unchanged || old == Some(value);
    // Transition rules need an old value, and only they can fail on an unchanged one.
    if unchanged && old.is_none() {
        return;
    }
    for rule in schema.rules.iter().filter(|rule| !unchanged || rule.is_transition) {
        rule.check(schema, value, old, path, problems);
    }
    for_each_child(schema, value, old, path, &mut |schema, value, old, path| {
        check_rules(schema, value, old, unchanged, path, problems);
    });
}

const KEYWORDS: [&str; 15] = [
    "required",
    "enum",
    "format",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "pattern",
];

/// OpenAPI's limits on one value.
pub(super) struct Limits {
    keywords: Value,
    pattern: Option<Regex>,
    /// `allOf`, `anyOf`, `oneOf` and `not`, each with its branches.
    logic: Vec<(&'static str, Vec<Branch>)>,
}

/// A schema inside `allOf` and its kin, which may only limit values.
struct Branch {
    limits: Option<Limits>,
    properties: Vec<(String, Branch)>,
    items: Option<Box<Branch>>,
}

impl Branch {
    fn compile(source: &Value, path: &Path, problems: &mut Problems) -> Self {
        let properties = source["properties"].entries();
        Self {
            limits: Limits::compile(source, path, problems),
            properties: properties
                .map(|(name, source)| (name.clone(), Self::compile(source, path, problems)))
                .collect(),
            items: source.get("items").map(|source| Box::new(Self::compile(source, path, problems))),
        }
    }

    fn accepts(&self, value: &Value) -> bool {
        let mut problems = Problems::default();
        if let Some(limits) = &self.limits {
            limits.check(value, &Path::Root, &mut problems);
        }
        problems.check("", "", "").is_ok()
            && self
                .properties
                .iter()
                .all(|(name, branch)| value.get(name).is_none_or(|child| branch.accepts(child)))
            && self.items.iter().all(|branch| value.items().iter().all(|item| branch.accepts(item)))
    }
}

impl Limits {
    pub(super) fn compile(source: &Value, path: &Path, problems: &mut Problems) -> Option<Self> {
        let keywords: Fields =
            KEYWORDS.iter().filter_map(|k| Some((k.to_string(), source.get(k)?.clone()))).collect();
        let pattern = source["pattern"].as_str().and_then(|pattern| {
            let why = "must be a valid regular expression";
            Regex::new(pattern)
                .map_err(|_| problems.invalid(Path::Field(path, "pattern"), &source["pattern"], why))
                .ok()
        });
        let mut logic = Vec::new();
        for keyword in ["allOf", "anyOf", "oneOf", "not"] {
            let Some(branches) = source.get(keyword) else { continue };
            let branches = if keyword == "not" { std::slice::from_ref(branches) } else { branches.items() };
            logic.push((
                keyword,
                branches.iter().map(|branch| Branch::compile(branch, path, problems)).collect(),
            ));
        }
        (!keywords.is_empty() || !logic.is_empty()).then_some(Self {
            keywords: keywords.into(),
            pattern,
            logic,
        })
    }

    fn check(&self, value: &Value, path: &Path, problems: &mut Problems) {
        if let Some(choices) = self.keywords["enum"].as_array() {
            problems.one_of(path, value, choices);
        }
        match value {
            Value::String(text) => self.check_text(text, value, path, problems),
            Value::Number(_) => self.check_number(value, path, problems),
            Value::Array(items) => {
                self.check_count(items.len(), ["minItems", "maxItems", "items"], path, problems)
            }
            Value::Object(fields) => {
                self.check_count(
                    fields.len(),
                    ["minProperties", "maxProperties", "properties"],
                    path,
                    problems,
                );
                for name in self.keywords["required"].texts().filter(|name| !fields.contains_key(*name)) {
                    problems.add(Fault::Required, Path::Field(path, name), "");
                }
            }
            _ => {}
        }
        for (keyword, branches) in &self.logic {
            let passed = branches.iter().filter(|branch| branch.accepts(value)).count();
            let holds = match *keyword {
                "allOf" => passed == branches.len(),
                "anyOf" => passed > 0,
                "oneOf" => passed == 1,
                _ => passed == 0,
            };
            if !holds {
                problems.invalid(path, value, format_args!("{path} must satisfy its schema's {keyword}"));
            }
        }
    }

    fn size(&self, keyword: &str) -> Option<usize> {
        self.keywords[keyword].as_u64()?.try_into().ok()
    }

    fn check_count(&self, count: usize, [min, max, noun]: [&str; 3], path: &Path, problems: &mut Problems) {
        if let Some(min) = self.size(min).filter(|min| count < *min) {
            problems.invalid(
                path,
                &count.into(),
                format_args!("{path} in body should have at least {min} {noun}"),
            );
        }
        if let Some(max) = self.size(max).filter(|max| count > *max) {
            problems.add(Fault::TooMany, path, format_args!("{count}: must have at most {max} items"));
        }
    }

    fn check_text(&self, text: &str, value: &Value, path: &Path, problems: &mut Problems) {
        let length = text.chars().count();
        if let Some(max) = self.size("maxLength").filter(|max| length > *max) {
            problems.add(Fault::TooLong, path, format_args!("may not be more than {max} bytes"));
        } else if let Some(min) = self.size("minLength").filter(|min| length < *min) {
            problems.invalid(path, value, format_args!("{path} in body should be at least {min} chars long"));
        } else if let Some(pattern) = self.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            problems.invalid(path, value, format_args!("{path} in body should match '{pattern}'"));
        }
        let format = self.keywords["format"].text();
        let well_formed = match format {
            "date-time" => text.parse::<jiff::Timestamp>().is_ok(),
            "date" => text.parse::<jiff::civil::Date>().is_ok(),
            "byte" => BASE64_STANDARD.decode(text).is_ok(),
            _ => true,
        };
        if !well_formed {
            problems.add(
                Fault::WrongType,
                path,
                format_args!("{value}: {path} in body must be of type {format}"),
            );
        }
    }

    fn check_number(&self, value: &Value, path: &Path, problems: &mut Problems) {
        let number = value.as_f64().unwrap_or_default();
        for (keyword, exclusive, side, sign) in
            [("minimum", "exclusiveMinimum", "greater", 1.0), ("maximum", "exclusiveMaximum", "less", -1.0)]
        {
            let Some(bound) = self.keywords[keyword].as_f64() else { continue };
            let (margin, exclusive) = ((number - bound) * sign, self.keywords[exclusive] == true);
            if margin < 0.0 || (exclusive && margin == 0.0) {
                let or_equal = if exclusive { "" } else { " or equal to" };
                problems.invalid(
                    path,
                    value,
                    format_args!("{path} in body should be {side} than{or_equal} {bound}"),
                );
            }
        }
        if let Some(step) = self.keywords["multipleOf"].as_f64().filter(|step| (number / step).fract() != 0.0)
        {
            problems.invalid(path, value, format_args!("{path} in body should be a multiple of {step}"));
        }
    }
}
