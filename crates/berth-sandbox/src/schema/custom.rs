//! Compiles a CRD's `openAPIV3Schema`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::rules::Rule;
use super::validate::Limits;
use super::{ANY, Field, Identity, List, Object, Scalar, Schema, Shape, builtin};
use crate::error::{Fault, Problems};
use crate::json::{Json, Path};

pub(crate) struct Compiler<'a> {
    problems: &'a mut Problems,
    /// Versions of one CRD repeat most of their rules, and parsing CEL is slow.
    rules: BTreeMap<String, Arc<Rule>>,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(problems: &'a mut Problems) -> Self {
        Self { problems, rules: BTreeMap::new() }
    }

    pub(crate) fn resource(&mut self, source: &Value, path: &Path) -> Arc<Schema> {
        if source["type"] != "object" {
            self.problems.add(Fault::Required, Path::Field(path, "type"), "must be object at the root");
        }
        let mut schema = self.node(source, path);
        add_object_metadata(&mut schema);
        Arc::new(schema)
    }

    fn node(&mut self, source: &Value, path: &Path) -> Schema {
        let shape = match source["type"].text() {
            _ if source["x-kubernetes-int-or-string"] == true => Shape::Scalar(Scalar::IntOrString),
            "object" => Shape::Object(self.object(source, path)),
            "array" => Shape::List(self.list(source, path)),
            "string" => Shape::Scalar(Scalar::String),
            "boolean" => Shape::Scalar(Scalar::Bool),
            "integer" if source["format"] == "int32" => Shape::Scalar(Scalar::Int32),
            "integer" => Shape::Scalar(Scalar::Int64),
            "number" => Shape::Scalar(Scalar::Number),
            "" if source["x-kubernetes-preserve-unknown-fields"] == true => Shape::Any,
            _ => {
                let types = ["array", "boolean", "integer", "number", "object", "string"];
                self.problems.one_of(Path::Field(path, "type"), &source["type"], &types);
                Shape::Any
            }
        };
        let rules: Vec<_> = source["x-kubernetes-validations"]
            .items()
            .iter()
            .filter_map(|rule| self.rule(rule, path))
            .collect();
        let rules_below = match &shape {
            Shape::List(list) => list.items.has_rules,
            Shape::Object(object) => {
                object.fields.values().map(|f| &f.schema).chain(&object.rest).any(|s| s.has_rules)
            }
            _ => false,
        };
        let mut schema = Schema {
            shape,
            nullable: source["nullable"] == true,
            default: source.get("default").cloned(),
            limits: Limits::compile(source, path, self.problems).map(Arc::new),
            has_rules: rules_below || !rules.is_empty(),
            rules,
        };
        if source["x-kubernetes-embedded-resource"] == true {
            add_object_metadata(&mut schema);
        }
        schema
    }

    fn rule(&mut self, source: &Value, path: &Path) -> Option<Arc<Rule>> {
        let key = source.to_string();
        if !self.rules.contains_key(&key) {
            match Rule::compile(source) {
                Ok(rule) => drop(self.rules.insert(key.clone(), Arc::new(rule))),
                Err(why) => {
                    self.problems.invalid(Path::Field(path, "x-kubernetes-validations"), &source["rule"], why)
                }
            }
        }
        self.rules.get(&key).cloned()
    }

    fn object(&mut self, source: &Value, path: &Path) -> Object {
        let mut object = Object { atomic: source["x-kubernetes-map-type"] == "atomic", ..Object::default() };
        for (name, property) in source["properties"].entries() {
            let schema = self.node(property, &Path::Field(&Path::Field(path, "properties"), name));
            object.implied.extend(schema.default.clone().map(|default| (name.clone(), default)));
            object.fields.insert(name.clone(), Field { schema: Arc::new(schema), ..Field::default() });
        }
        object.rest = match &source["additionalProperties"] {
            rest @ Value::Object(_) => {
                Some(Arc::new(self.node(rest, &Path::Field(path, "additionalProperties"))))
            }
            rest => {
                (rest == true || source["x-kubernetes-preserve-unknown-fields"] == true).then(|| ANY.clone())
            }
        };
        object
    }

    fn list(&mut self, source: &Value, path: &Path) -> List {
        let keys = &source["x-kubernetes-list-map-keys"];
        let identity = match source["x-kubernetes-list-type"].text() {
            "set" => Identity::Value,
            "map" => {
                self.problems.require(Path::Field(path, "x-kubernetes-list-map-keys"), &keys[0]);
                Identity::Keys(keys.texts().map(String::from).collect())
            }
            _ => Identity::Atomic,
        };
        List {
            items: Arc::new(self.node(&source["items"], &Path::Field(path, "items"))),
            identity,
            merge_key: None,
        }
    }
}

fn add_object_metadata(schema: &mut Schema) {
    let Shape::Object(object) = &mut schema.shape else { return };
    let field = |schema| Field { schema, ..Field::default() };
    for name in ["apiVersion", "kind"] {
        object
            .fields
            .entry(name.into())
            .or_insert_with(|| field(Arc::new(Schema::of(Shape::Scalar(Scalar::String)))));
    }
    let declared = object.fields.insert("metadata".into(), field(builtin::schema("ObjectMeta")));
    object.metadata = declared.map(|field| field.schema);
}
