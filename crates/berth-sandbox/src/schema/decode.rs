//! Brings a request's object into stored form: unknown fields go, and defaults and zero values come.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::Value;

use super::{Object, Scalar, Schema, Shape};
use crate::json::{Fields, Path, type_name};
use crate::quantity::Quantity;

#[derive(Default)]
pub(crate) struct Decoded {
    pub unknown_fields: Vec<String>,
    /// Why the value does not fit a built-in type. Custom fields of a wrong type are left to validation.
    pub malformed: Option<String>,
    keep_nulls: bool,
}

pub(crate) fn decode(schema: &Schema, value: &mut Value) -> Decoded {
    let mut decoded = Decoded::default();
    decoded.node(schema, value, false, &Path::Root);
    decoded
}

/// The result of an apply keeps its nulls, which validation then refuses.
pub(crate) fn decode_applied(schema: &Schema, value: &mut Value) -> Decoded {
    let mut decoded = Decoded { keep_nulls: true, ..Decoded::default() };
    decoded.node(schema, value, false, &Path::Root);
    decoded
}

impl Decoded {
    fn node(&mut self, schema: &Schema, value: &mut Value, typed: bool, path: &Path) {
        if value.is_null()
            && !schema.nullable
            && let Some(default) = &schema.default
        {
            *value = default.clone();
        }
        let fits = match (&schema.shape, &mut *value) {
            (Shape::Any, _) => true,
            (Shape::Object(object), Value::Object(fields)) => {
                self.object(object, fields, path);
                true
            }
            (Shape::Object(object), Value::Null) if typed => {
                *value = object.implied.iter().cloned().collect();
                true
            }
            (Shape::Object(object), _) => !object.typed && !typed,
            (Shape::List(list), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.node(&list.items, item, typed, &Path::Index(path, index));
                }
                true
            }
            (Shape::List(_), _) => !typed,
            (Shape::Scalar(scalar), _) => !typed || normalize(*scalar, value).is_some(),
        };
        if !fits && self.malformed.is_none() {
            self.malformed = Some(format!("cannot unmarshal this {} into field {path}", type_name(value)));
        }
    }

    fn object(&mut self, object: &Object, fields: &mut Fields, path: &Path) {
        fields.retain(|name, value| {
            let path = Path::Field(path, name);
            let field = object.fields.get(name);
            let Some(schema) = field.map(|field| &field.schema).or(object.rest.as_ref()) else {
                self.unknown_fields.push(path.to_string());
                return false;
            };
            let drops_null = match &schema.shape {
                _ if object.typed => field.is_some(),
                Shape::Any if field.is_none() => false,
                Shape::Object(inner) if inner.typed => true,
                _ => !self.keep_nulls && !schema.nullable && schema.default.is_none(),
            };
            if value.is_null() && drops_null {
                return false;
            }
            self.node(schema, value, object.typed, &path);
            !(field.is_some_and(|field| field.omits_zero) && is_zero(value))
        });
        for (name, implied) in &object.implied {
            if !fields.contains_key(name) {
                let mut value = implied.clone();
                if !object.typed
                    && let Some(schema) = object.child(name)
                {
                    self.node(schema, &mut value, false, path);
                }
                fields.insert(name.clone(), value);
            }
        }
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

fn normalize(scalar: Scalar, value: &mut Value) -> Option<()> {
    let is_int32 = value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
    match scalar {
        Scalar::String | Scalar::Bytes if value.is_null() => *value = "".into(),
        Scalar::Quantity if value.is_null() => *value = "0".into(),
        Scalar::String => value.is_string().then_some(())?,
        Scalar::Bool => value.is_boolean().then_some(())?,
        Scalar::Int32 => is_int32.then_some(())?,
        Scalar::Int64 => value.is_i64().then_some(())?,
        Scalar::Number => value.is_number().then_some(())?,
        Scalar::IntOrString => (is_int32 || value.is_string()).then_some(())?,
        Scalar::Bytes => drop(BASE64_STANDARD.decode(value.as_str()?).ok()?),
        Scalar::Quantity => *value = Quantity::from_json(value)?.canonical().into(),
        Scalar::Time => *value = format!("{:.0}", value.as_str()?.parse::<Timestamp>().ok()?).into(),
        Scalar::MicroTime => {
            // Go's parser insists on exactly six digits.
            let (_, fraction) = value.as_str()?.split_once('.')?;
            (fraction.bytes().take_while(u8::is_ascii_digit).count() == 6).then_some(())?;
            *value = format!("{:.6}", value.as_str()?.parse::<Timestamp>().ok()?).into();
        }
    }
    Some(())
}
