//! A ConversionReview, and the answer to it.

use berth_api::Lean;
use berth_api::convert::convert;
use serde::Deserialize;
use serde_json::{Value, json};

use super::review::{Envelope, enclose};

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    /// The API server puts each one's managed fields back itself.
    objects: Vec<Lean>,
}

pub(super) fn answer(body: &[u8]) -> serde_json::Result<Vec<u8>> {
    let Envelope::<Request> { request } = serde_json::from_slice(body)?;
    let converted = request.objects.into_iter().map(|Lean(object)| {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        convert(object, &request.version).map_err(|error| format!("{name}: {error}"))
    });
    let mut response = json!({"uid": request.uid, "result": {"status": "Success"}});
    match converted.collect::<Result<Value, _>>() {
        Ok(objects) => response["convertedObjects"] = objects,
        Err(message) => response["result"] = json!({"status": "Failure", "message": message}),
    }
    enclose("apiextensions.k8s.io/v1", "ConversionReview", &response)
}
