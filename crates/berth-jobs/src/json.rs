//! Reading and editing JSON by pointer, without trusting its shape.

use std::borrow::Cow;

use berth_api::documents;
use berth_api::field::{FieldError, Path};
use berth_api::meta::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Returns the value at `pointer`, or the default if there is none. An error names the field.
pub(crate) fn read<T: DeserializeOwned + Default>(object: &Value, pointer: &str) -> Result<T, FieldError> {
    read_within(object, "", pointer)
}

/// Like [`read`], in a `part` that its object has at `base`.
pub(crate) fn read_within<T: DeserializeOwned + Default>(
    part: &Value,
    base: &str,
    pointer: &str,
) -> Result<T, FieldError> {
    match at(part, pointer) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => {
            T::deserialize(value).or_else(|_| documents::decode_at(value, &path(&format!("{base}{pointer}"))))
        }
    }
}

/// Returns the path as Kubernetes writes it: `spec.jobs[0].name`. A capitalised step is a key of a Kubeflow replica
/// map.
pub(crate) fn path(pointer: &str) -> Path {
    steps(pointer).fold(Path::default(), |path, step| match step.parse() {
        Ok(index) => path.index(index),
        Err(_) if step.starts_with(char::is_uppercase) || step.contains(['.', '/']) => path.key(&step),
        Err(_) => path.child(&step),
    })
}

pub(crate) fn metadata(object: &Value) -> Result<ObjectMeta, FieldError> {
    match object.is_object() {
        true => read(object, "/metadata"),
        false => Err(FieldError::malformed("object", "must be a JSON object")),
    }
}

/// Returns the JSON pointer to a key of the object at `parent`.
pub fn pointer_to(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn steps(pointer: &str) -> impl Iterator<Item = Cow<'_, str>> {
    pointer.split('/').skip(1).map(|step| match step.contains('~') {
        true => step.replace("~1", "/").replace("~0", "~").into(),
        false => step.into(),
    })
}

/// Like [`Value::pointer`], without its two allocations for each step.
pub(crate) fn at<'a>(object: &'a Value, pointer: &str) -> Option<&'a Value> {
    steps(pointer).try_fold(object, |parent, step| match parent {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => parent.get(&*step),
    })
}

/// Sets a value, and creates any missing parent objects. It does nothing if a parent has another type.
pub(crate) fn set(object: &mut Value, pointer: &str, value: Value) {
    let place = steps(pointer).try_fold(object, |parent, step| {
        if parent.is_null() {
            *parent = Value::Object(Map::new());
        }
        match parent {
            Value::Object(fields) => Some(fields.entry(step).or_insert(Value::Null)),
            Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
            _ => None,
        }
    });
    if let Some(place) = place {
        *place = value;
    }
}

pub(crate) fn remove(object: &mut Value, pointer: &str) {
    let parent = pointer.rsplit_once('/').and_then(|(parent, _)| object.pointer_mut(parent)?.as_object_mut());
    if let (Some(parent), Some(last)) = (parent, steps(pointer).last()) {
        parent.remove(&*last);
    }
}

/// Copies what `source` has at `pointer` into `target`, along with every parent that exists, so that
/// a JSON patch made from the copy fits the source.
pub(crate) fn project(mut source: &Value, pointer: &str, mut target: &mut Value) {
    for step in steps(pointer) {
        match source {
            Value::Object(fields) => {
                if !target.is_object() {
                    *target = Value::Object(Map::new());
                }
                let Some(child) = fields.get(&*step) else { return };
                (source, target) = (child, &mut target[&*step]);
            }
            Value::Array(items) => {
                if !target.is_array() {
                    *target = Value::Array(vec![Value::Null; items.len()]);
                }
                let Some(index) = step.parse::<usize>().ok().filter(|index| *index < items.len()) else {
                    return;
                };
                (source, target) = (&items[index], &mut target[index]);
            }
            _ => break,
        }
    }
    *target = source.clone();
}

/// Accepts the spellings that Go's `ParseBool` does, since users' annotations were written for it.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The inverse of [`path`]. A key with dots in it stands in brackets.
pub(crate) fn pointer_of(path: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    let (dotted, mut pointer) = (format!(".{path}"), String::new());
    let mut rest = dotted.as_str();
    for _ in 0..berth_api::documents::MAX_DEPTH {
        if rest.is_empty() {
            return Some(pointer);
        }
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.find(|letter| !is_plain(letter)).unwrap_or(rest.len())),
            None => rest.strip_prefix('[')?.split_once(']')?,
        };
        let is_key =
            !step.is_empty() && step.chars().all(|letter| is_plain(letter) || matches!(letter, '.' | '/'));
        pointer = is_key.then(|| pointer_to(&pointer, step))?;
    }
    None
}

/// Returns the items of a list, or nothing for any other value.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns an object with those of `fields` that `object` has.
pub(crate) fn pick(object: &Value, fields: &[&str]) -> Value {
    fields
        .iter()
        .filter(|field| !object[field].is_null())
        .map(|field| (*field, object[field].clone()))
        .collect()
}

/// Appends to a list, and creates the list if there is none.
pub(crate) fn push(object: &mut Value, pointer: &str, item: Value) {
    match object.pointer_mut(pointer).and_then(Value::as_array_mut) {
        Some(items) => items.push(item),
        None => set(object, pointer, vec![item].into()),
    }
}

pub(crate) fn template<'a>(job: &'a Value, pointer: &str) -> Result<&'a Value, FieldError> {
    match at(job, pointer) {
        None | Some(Value::Null) => Err(FieldError::required(path(pointer), "a pod template")),
        Some(template @ Value::Object(_)) => Ok(template),
        Some(_) => Err(FieldError::malformed(path(pointer), "must be a pod template")),
    }
}

/// Returns the JSON patch operation that sets an annotation of an object that has some.
pub(crate) fn add_annotation(key: &str, value: &str) -> Value {
    serde_json::json!({"op": "add", "path": pointer_to("/metadata/annotations", key), "value": value})
}
