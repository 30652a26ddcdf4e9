//! The limits that a CRD can put on a field, and how they become a structural schema.

use schemars::Schema;
use serde_json::{Map, Value, json};

const SUBDOMAIN_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const QUALIFIED_NAME_PATTERN: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";

pub(crate) const NON_EMPTY: Rule = Rule::MinLength(1);
pub(crate) const SUBDOMAIN: Rule = Rule::All(&[Rule::MaxLength(253), Rule::Pattern(SUBDOMAIN_PATTERN)]);
pub(crate) const DNS_LABEL: Rule =
    Rule::All(&[Rule::MaxLength(63), Rule::Pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]);
pub(crate) const QUALIFIED: Rule = Rule::Pattern(QUALIFIED_NAME_PATTERN);
pub(crate) const BY_NAME: Rule = Rule::KeyedBy(&["name"]);
pub(crate) const CONDITIONS: Rule = Rule::All(&[Rule::MaxItems(16), Rule::KeyedBy(&["type"])]);

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Minimum(i64),
    MinLength(u32),
    MaxLength(u32),
    Pattern(&'static str),
    /// Narrows a set of strings.
    OneOf(&'static [&'static str]),
    MinItems(u32),
    MaxItems(u32),
    MaxProperties(u32),
    /// A list whose entries are identified, and merged, by these fields.
    KeyedBy(&'static [&'static str]),
    /// A list of distinct scalars.
    Set,
    /// An object that one field manager owns whole.
    AtomicMap,
    /// An object that is present even if left out, so that its fields' defaults apply.
    DefaultsToEmpty,
    /// A quantity whose default is the number 1, not the string.
    DefaultsToOne,
    /// An object whose contents are kept unchecked.
    Opaque,
    /// Rules for each item of a list or value of a map.
    Each(&'static [Rule]),
    All(&'static [Rule]),
}

impl Rule {
    fn apply(self, schema: &mut Value) {
        match self {
            Self::Minimum(limit) => schema["minimum"] = limit.into(),
            Self::MinLength(limit) => schema["minLength"] = limit.into(),
            Self::MaxLength(limit) => schema["maxLength"] = limit.into(),
            Self::Pattern(pattern) => schema["pattern"] = pattern.into(),
            Self::OneOf(values) => schema["enum"] = values.into(),
            Self::MinItems(limit) => schema["minItems"] = limit.into(),
            Self::MaxItems(limit) => schema["maxItems"] = limit.into(),
            Self::MaxProperties(limit) => schema["maxProperties"] = limit.into(),
            Self::KeyedBy(keys) => {
                schema["x-kubernetes-list-type"] = "map".into();
                schema["x-kubernetes-list-map-keys"] = keys.into();
            }
            Self::Set => schema["x-kubernetes-list-type"] = "set".into(),
            Self::AtomicMap => schema["x-kubernetes-map-type"] = "atomic".into(),
            Self::DefaultsToEmpty => schema["default"] = json!({}),
            Self::DefaultsToOne => schema["default"] = 1.into(),
            Self::Opaque => {
                schema["type"] = "object".into();
                schema["x-kubernetes-preserve-unknown-fields"] = true.into();
            }
            Self::Each(rules) => {
                let inner = if schema["type"] == "array" { "items" } else { "additionalProperties" };
                Self::All(rules).apply(&mut schema[inner]);
            }
            Self::All(rules) => rules.iter().for_each(|rule| rule.apply(schema)),
        }
    }
}

pub(crate) struct Property {
    /// In snake case or as on the wire.
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) required: bool,
    pub(crate) default: Option<Value>,
    pub(crate) rules: &'static [Rule],
    pub(crate) schema: Schema,
}

impl Property {
    fn into_schema(mut self) -> Value {
        let mut schema = Value::Object(std::mem::take(self.schema.ensure_object()));
        forbid_null(&mut schema);
        if !self.description.is_empty() {
            schema["description"] = self.description.trim().into();
        }
        if let Some(default) = self.default {
            schema["default"] = default;
        }
        Rule::All(self.rules).apply(&mut schema);
        schema
    }
}

pub(crate) fn object(description: &str, fields: Vec<Property>) -> Schema {
    let mut required = Vec::new();
    let mut properties = Map::new();
    for field in fields {
        let name = camel_case(field.name);
        if field.required {
            required.push(name.clone());
        }
        properties.insert(name, field.into_schema());
    }
    let mut schema = schemars::json_schema!({"type": "object", "description": description.trim(), "properties": properties});
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

/// Undoes what `Option` adds to a schema: in Kubernetes an unset field is absent, not null.
fn forbid_null(schema: &mut Value) {
    if let Some([inner, null]) = schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
        && null["type"] == "null"
    {
        *schema = inner.clone();
    }
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(types) = keywords.get_mut("type").filter(|types| types.is_array()) {
        *types = types[0].take();
    }
}

fn camel_case(snake_case: &str) -> String {
    let mut words = snake_case.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(letters);
    }
    name
}
