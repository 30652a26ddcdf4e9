//! The schemas of built-in kinds, read from `builtin.txt`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::{ANY, Field, Identity, List, Object, Scalar, Schema, Shape};

type Words = Vec<&'static str>;

static SCHEMAS: LazyLock<BTreeMap<&'static str, Arc<Schema>>> = LazyLock::new(|| {
    let mut source: BTreeMap<&str, Vec<Words>> = BTreeMap::new();
    let mut current = "";
    for line in include_str!("builtin.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let words: Words = line.split_whitespace().collect();
        if !line.starts_with(' ') {
            current = words[0];
        }
        source.entry(current).or_default().push(words);
    }
    let mut builder = Builder { source: &source, built: BTreeMap::new() };
    for name in source.keys() {
        builder.named(name);
    }
    builder.built
});

pub(crate) fn schema(type_name: &str) -> Arc<Schema> {
    SCHEMAS[type_name].clone()
}

struct Builder<'a> {
    source: &'a BTreeMap<&'static str, Vec<Words>>,
    built: BTreeMap<&'static str, Arc<Schema>>,
}

impl Builder<'_> {
    fn named(&mut self, name: &'static str) -> Arc<Schema> {
        if let Some(schema) = self.built.get(name) {
            return schema.clone();
        }
        let lines = &self.source[name];
        let mut object = Object { typed: true, atomic: lines[0].contains(&"atomic"), ..Object::default() };
        for words in &lines[1..] {
            self.add_field(&mut object, words);
        }
        let schema = Arc::new(Schema::of(Shape::Object(object)));
        self.built.insert(name, schema.clone());
        schema
    }

    fn add_field(&mut self, object: &mut Object, words: &[&'static str]) {
        let (name, flags) = (words[0], &words[3..]);
        let (pointer, always) = (flags.contains(&"pointer"), flags.contains(&"always"));
        let mut schema = self.of_type(words[2], flags);
        if let Some(default) = flag_value(flags, "default") {
            Arc::make_mut(&mut schema).default = Some(default.into());
        }
        let implied = match &schema.shape {
            _ if schema.default.is_some() => schema.default.clone(),
            _ if pointer => always.then_some(Value::Null),
            Shape::Object(inner) if inner.rest.is_none() => Some(inner.implied.iter().cloned().collect()),
            Shape::Scalar(Scalar::Time | Scalar::MicroTime) => {
                (name != "creationTimestamp").then_some(Value::Null)
            }
            Shape::Scalar(Scalar::Quantity) => Some("0".into()),
            Shape::Scalar(Scalar::IntOrString) => Some(0.into()),
            Shape::Scalar(Scalar::String) if always => Some("".into()),
            Shape::Scalar(Scalar::Bool) if always => Some(false.into()),
            Shape::Scalar(Scalar::Int32 | Scalar::Int64) if always => Some(0.into()),
            _ => always.then_some(Value::Null),
        };
        object.implied.extend(implied.map(|value| (name.into(), value)));
        let numbers = words[1].split('.').filter_map(|number| number.parse().ok()).collect();
        let field = Field { schema, numbers, retains_keys: flags.contains(&"retain"), omits_zero: !pointer };
        object.fields.insert(name.into(), field);
    }

    fn of_type(&mut self, name: &'static str, flags: &[&'static str]) -> Arc<Schema> {
        let inner = name.get(1..name.len() - 1).unwrap_or_default();
        let shape = match name {
            "any" => return ANY.clone(),
            "string" => Shape::Scalar(Scalar::String),
            "bool" => Shape::Scalar(Scalar::Bool),
            "int32" => Shape::Scalar(Scalar::Int32),
            "int64" => Shape::Scalar(Scalar::Int64),
            "int-or-string" => Shape::Scalar(Scalar::IntOrString),
            "quantity" => Shape::Scalar(Scalar::Quantity),
            "time" => Shape::Scalar(Scalar::Time),
            "microtime" => Shape::Scalar(Scalar::MicroTime),
            "bytes" => Shape::Scalar(Scalar::Bytes),
            _ if name.starts_with('[') => Shape::List(List {
                items: self.of_type(inner, &[]),
                identity: match flag_value(flags, "keys") {
                    Some(keys) => Identity::Keys(keys.split(',').map(String::from).collect()),
                    None if flags.contains(&"set") => Identity::Value,
                    None => Identity::Atomic,
                },
                merge_key: flag_value(flags, "merge").or(flags.contains(&"merge").then_some("")),
            }),
            _ if name.starts_with('{') => Shape::Object(Object {
                rest: Some(self.of_type(inner, &[])),
                atomic: flags.contains(&"atomic"),
                typed: true,
                ..Object::default()
            }),
            _ => return self.named(name),
        };
        Arc::new(Schema::of(shape))
    }
}

fn flag_value(flags: &[&'static str], name: &str) -> Option<&'static str> {
    flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))
}
