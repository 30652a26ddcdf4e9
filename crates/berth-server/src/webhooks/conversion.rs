//! A ConversionReview, and the answer to it.

use berth_api::convert::convert;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Envelope {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    objects: Vec<Value>,
}

pub(super) fn answer(body: &[u8]) -> serde_json::Result<Value> {
    let Envelope { request } = serde_json::from_slice(body)?;
    let converted = request.objects.into_iter().map(|object| {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        convert(object, &request.version).map_err(|error| format!("{name}: {error}"))
    });
    let mut response = json!({"uid": request.uid, "result": {"status": "Success"}});
    match converted.collect::<Result<Value, _>>() {
        Ok(objects) => response["convertedObjects"] = objects,
        Err(message) => response["result"] = json!({"status": "Failure", "message": message}),
    }
    let mut review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"});
    review["response"] = response;
    Ok(review)
}
