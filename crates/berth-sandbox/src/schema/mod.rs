//! One model of an object's shape, for built-in kinds and custom resources alike. It drives decoding,
//! defaults, validation, field management and strategic merges.

pub(crate) mod builtin;
pub(crate) mod custom;
pub(crate) mod decode;
mod reads;
mod rules;
pub(crate) mod validate;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct Schema {
    pub shape: Shape,
    pub nullable: bool,
    pub default: Option<Value>,
    limits: Option<Arc<validate::Limits>>,
    rules: Vec<Arc<rules::Rule>>,
    /// Whether this node or one below it has a CEL rule.
    has_rules: bool,
}

#[derive(Clone, Default)]
pub(crate) enum Shape {
    /// Anything; maps merge by key and lists are atomic.
    #[default]
    Any,
    Scalar(Scalar),
    List(List),
    Object(Object),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scalar {
    String,
    Bool,
    Int32,
    Int64,
    Number,
    IntOrString,
    Quantity,
    Time,
    MicroTime,
    Bytes,
}

#[derive(Clone)]
pub(crate) struct List {
    pub items: Arc<Schema>,
    pub identity: Identity,
    /// Set if a strategic merge patch merges this list: by this key, or by value if it is empty.
    pub merge_key: Option<&'static str>,
}

/// What tells a list's items apart.
#[derive(Clone, PartialEq)]
pub(crate) enum Identity {
    Atomic,
    Value,
    Keys(Vec<String>),
}

#[derive(Clone, Default)]
pub(crate) struct Object {
    pub fields: BTreeMap<String, Field>,
    /// The schema of fields not named above; without one they are unknown.
    pub rest: Option<Arc<Schema>>,
    pub atomic: bool,
    /// Whether the real server decodes this into a Go type, which drops and adds zero values.
    typed: bool,
    /// Fields that appear when they are left out.
    implied: Vec<(String, Value)>,
    /// A CRD's own limits on `metadata.name` and `generateName`.
    metadata: Option<Arc<Schema>>,
}

#[derive(Clone, Default)]
pub(crate) struct Field {
    pub schema: Arc<Schema>,
    /// The protobuf field number, after those of the inlined structs that hold it.
    pub numbers: Vec<u64>,
    pub retains_keys: bool,
    omits_zero: bool,
}

pub(crate) static ANY: LazyLock<Arc<Schema>> = LazyLock::new(Arc::default);

impl Schema {
    fn of(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }

    /// The schema of a field or map value, if this is an object that allows it.
    pub(crate) fn child(&self, name: &str) -> Option<&Schema> {
        match &self.shape {
            Shape::Object(object) => object.child(name),
            Shape::Any => Some(self),
            _ => None,
        }
    }
}

impl Object {
    pub(crate) fn child(&self, name: &str) -> Option<&Schema> {
        self.fields.get(name).map(|field| &field.schema).or(self.rest.as_ref()).map(Arc::as_ref)
    }
}

impl List {
    /// The part of an item that identifies it, unless it has none.
    pub(crate) fn key_of(&self, item: &Value) -> Option<Value> {
        let Identity::Keys(keys) = &self.identity else {
            return Some(item.clone());
        };
        let item = item.as_object()?;
        let value_of = |key: &String| item.get(key).or_else(|| self.items.child(key)?.default.as_ref());
        let key: crate::json::Fields =
            keys.iter().filter_map(|key| Some((key.clone(), value_of(key)?.clone()))).collect();
        (!key.is_empty()).then_some(Value::Object(key))
    }
}
