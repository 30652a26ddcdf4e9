//! Reads built-in kinds from protobuf, which `kubectl create` sends. Replies are always JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::Json;
use crate::schema::{Object, Scalar, Schema, Shape};

#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    fn int(self) -> Option<i64> {
        if let Wire::Number(number) = self { Some(number.cast_signed()) } else { None }
    }

    fn bytes(self) -> Option<&'a [u8]> {
        if let Wire::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    fn text(self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }

    fn fields(self) -> Option<Vec<(u64, Wire<'a>)>> {
        let (mut rest, mut fields) = (self.bytes()?, Vec::new());
        while !rest.is_empty() {
            let (tag, number) = (varint(&mut rest)?, varint(&mut rest)?);
            let value = match tag & 7 {
                0 => Wire::Number(number),
                2 => Wire::Bytes(rest.split_off(..usize::try_from(number).ok()?)?),
                _ => return None,
            };
            fields.push((tag >> 3, value));
        }
        Some(fields)
    }

    fn field(self, wanted: u64) -> Option<Wire<'a>> {
        self.fields()?.into_iter().find(|(number, _)| *number == wanted).map(|(_, value)| value)
    }
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

pub(super) fn decode(schema: &Schema, bytes: &[u8]) -> Option<Value> {
    value(schema, Wire::Bytes(bytes.strip_prefix(b"k8s\0")?).field(2)?)
}

fn value(schema: &Schema, wire: Wire) -> Option<Value> {
    Some(match &schema.shape {
        Shape::Object(object) => {
            let mut decoded = json!({});
            message(object, &[], wire, &mut decoded)?;
            decoded
        }
        Shape::Scalar(Scalar::Bool) => (wire.int()? != 0).into(),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64) => wire.int()?.into(),
        Shape::Scalar(Scalar::Bytes) => BASE64_STANDARD.encode(wire.bytes()?).into(),
        Shape::Scalar(Scalar::Quantity) => wire.field(1)?.text()?.into(),
        Shape::Scalar(Scalar::IntOrString) if wire.field(1)?.int()? == 0 => wire.field(2)?.int()?.into(),
        Shape::Scalar(Scalar::IntOrString) => wire.field(3)?.text()?.into(),
        Shape::Scalar(Scalar::Time | Scalar::MicroTime) => {
            let Some(seconds) = wire.field(1) else { return Some(Value::Null) };
            let nanos = wire.field(2).and_then(Wire::int).unwrap_or(0).try_into().ok()?;
            format!("{:.6}", Timestamp::new(seconds.int()?, nanos).ok()?).into()
        }
        Shape::Scalar(_) => wire.text()?.into(),
        Shape::Any | Shape::List(_) => json_object_in(wire)?,
    })
}

/// `fieldsV1` and its like wrap raw JSON.
fn json_object_in(wire: Wire) -> Option<Value> {
    super::body::json_object(wire.field(1)?.bytes()?).ok()
}

/// `outer` holds the field numbers of the inlined structs that lead here.
fn message(object: &Object, outer: &[u64], wire: Wire, decoded: &mut Value) -> Option<()> {
    for (number, wire) in wire.fields()? {
        let numbers = [outer, &[number]].concat();
        let Some((name, field)) = object.fields.iter().find(|(_, field)| field.numbers.starts_with(&numbers))
        else {
            continue;
        };
        match &field.schema.shape {
            _ if field.numbers != numbers => message(object, &numbers, wire, decoded)?,
            Shape::List(list) => decoded.append(&[name], value(&list.items, wire)?),
            Shape::Object(Object { rest: Some(values), .. }) => {
                let entry = value(values, wire.field(2).unwrap_or(Wire::Bytes(&[])))?;
                decoded.set(&[name, wire.field(1)?.text()?], entry);
            }
            _ => decoded.set(&[name], value(&field.schema, wire)?),
        }
    }
    Some(())
}
