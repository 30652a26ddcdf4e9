//! A ConversionReview, and the answer to it. It may carry a whole list, so only one object is parsed at a time.

use std::fmt;

use berth_api::WithoutManagedFields;
use berth_api::convert::convert;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::review::{Envelope, wrap_response};
use super::weight::{self, MAX_OBJECT_WEIGHT};
use crate::memory::BYTES_PER_PORT;

const API_VERSION: &str = "apiextensions.k8s.io/v1";
const KIND: &str = "ConversionReview";

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    #[serde(borrow)]
    objects: &'a RawValue,
}

pub(super) fn answer(body: &[u8]) -> serde_json::Result<Vec<u8>> {
    let Envelope::<Request> { request: Request { uid, version, objects } } = serde_json::from_slice(body)?;
    let success = format!(r#""response":{{"uid":{},"result":{{"status":"Success"}}"#, json!(uid));
    let mut answer =
        format!(r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}",{success},"convertedObjects":["#)
            .into_bytes();
    let converter = Converter { version: &version, answer: &mut answer, is_light: weight::is_light(body) };
    match objects.deserialize_seq(converter)? {
        Ok(()) => {
            answer.extend(b"]}}");
            Ok(answer)
        }
        Err(message) => wrap_response(
            API_VERSION,
            KIND,
            &json!({"uid": uid, "result": {"status": "Failure", "message": message}}),
        ),
    }
}

/// Appends each object of a list to the answer.
struct Converter<'a> {
    version: &'a str,
    answer: &'a mut Vec<u8>,
    /// The whole review is small, so its objects are parsed without being weighed first.
    is_light: bool,
}

impl Converter<'_> {
    /// The API server puts the managed fields back itself.
    fn next<'de, A: SeqAccess<'de>>(
        &self,
        objects: &mut A,
    ) -> Result<Option<Result<WithoutManagedFields, String>>, A::Error> {
        if self.is_light {
            return Ok(objects.next_element()?.map(Ok));
        }
        Ok(objects.next_element::<&RawValue>()?.map(|json| {
            // A stored object has gained a status since its review, and the older version is the longer one.
            weight::check(json.get().as_bytes(), 2 * MAX_OBJECT_WEIGHT)?;
            serde_json::from_str(json.get()).map_err(|error| error.to_string())
        }))
    }

    fn append(&mut self, index: usize, read: Result<WithoutManagedFields, String>) -> Result<(), String> {
        let WithoutManagedFields(object) = read.map_err(|cause| format!("objects[{index}]: {cause}"))?;
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let converted = convert(object, self.version).map_err(|error| format!("{name}: {error}"))?;
        self.answer.extend((index > 0).then_some(b','));
        serde_json::to_writer(&mut *self.answer, &converted).map_err(|error| format!("{name}: {error}"))?;
        match self.answer.len() > BYTES_PER_PORT {
            true => Err(format!(
                "the converted objects are larger than the limit of {} MiB",
                BYTES_PER_PORT >> 20
            )),
            false => Ok(()),
        }
    }
}

impl<'de> Visitor<'de> for Converter<'_> {
    /// The error is the first object's that cannot be converted.
    type Value = Result<(), String>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut objects: A) -> Result<Self::Value, A::Error> {
        let mut index = 0;
        while let Some(object) = self.next(&mut objects)? {
            if let Err(cause) = self.append(index, object) {
                return IgnoredAny.visit_seq(objects).map(|_| Err(cause));
            }
            index += 1;
        }
        Ok(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn response(objects: Value) -> Value {
        let request =
            json!({"uid": "a\"b", "desiredAPIVersion": "kueue.x-k8s.io/v1beta1", "objects": objects});
        let answer = answer(json!({"request": request}).to_string().as_bytes()).unwrap();
        serde_json::from_slice::<Value>(&answer).unwrap()["response"].take()
    }

    #[test]
    fn a_list_is_converted_in_order_and_an_object_of_too_many_parts_is_not_read() {
        let flavor = |version, name| json!({"apiVersion": format!("kueue.x-k8s.io/{version}"), "kind": "ResourceFlavor", "metadata": {"name": name}});
        let converted = [flavor("v1beta1", "a"), flavor("v1beta1", "b")];
        let expected = json!({"uid": "a\"b", "result": {"status": "Success"}, "convertedObjects": converted});
        assert_eq!(response(json!([flavor("v1beta2", "a"), flavor("v1beta2", "b")])), expected);

        let refused = response(json!([flavor("v1beta2", "a"), {"a": vec![json!({"a": 0}); 110_000]}]));
        let message = "objects[1]: it has so many parts that reading it takes 85 MiB, and the limit is 80";
        assert_eq!(refused["result"], json!({"status": "Failure", "message": message}));
    }
}
