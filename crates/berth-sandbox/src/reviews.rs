//! Who a token belongs to, for a program that serves ports of its own. The sandbox has one user, and no RBAC.

use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use ring::digest::{Digest, SHA256, digest};
use serde_json::{Value, json};

use crate::rest::{self, Body};

const OF_TOKENS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const OF_ACCESS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const USER: &str = "sandbox";
const LARGEST_REVIEW: usize = 1 << 20;

pub(crate) fn is_review(request: &Request<Incoming>) -> bool {
    request.method() == Method::POST && [OF_TOKENS, OF_ACCESS].contains(&request.uri().path())
}

/// `credential` is the digest of the one user's `Authorization` header.
pub(crate) async fn answer(request: Request<Incoming>, credential: Digest) -> Response<Body> {
    let is_of_token = request.uri().path() == OF_TOKENS;
    let body =
        Limited::new(request.into_body(), LARGEST_REVIEW).collect().await.unwrap_or_default().to_bytes();
    let review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let offered = format!("Bearer {}", review["spec"]["token"].as_str().unwrap_or_default());
    let status = match is_of_token {
        true if digest(&SHA256, offered.as_bytes()).as_ref() == credential.as_ref() => {
            json!({"authenticated": true, "user": {"username": USER}})
        }
        true => json!({"authenticated": false}),
        false => json!({"allowed": true}),
    };
    rest::reply(
        201,
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "status": status}).to_string(),
    )
}
