//! HTTP in, HTTP out: finds what a request is about, and hands it to its verb.

pub(crate) mod body;
mod delete;
mod discovery;
mod list;
mod openapi;
pub(crate) mod patch;
mod protobuf;
mod render;
mod strategic;
mod table;
mod watch;
mod write;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::str::FromStr;
use std::sync::Mutex;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT, WARNING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use percent_encoding::percent_decode_str;

use self::render::Form;
use crate::Sandbox;
use crate::catalog::{self, Endpoint};
use crate::error::{Error, Result};
use crate::sandbox::lock;
use crate::store;

/// The body of a response. A watch's yields one frame for each event, a line of JSON.
pub type Body = UnsyncBoxBody<Bytes, Infallible>;

const MAX_WARNINGS: usize = 50;

/// A request about a resource.
pub(crate) struct Call {
    pub sandbox: Sandbox,
    pub endpoint: Endpoint,
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
    /// Whether it is to the status subresource.
    pub status: bool,
    /// Whether it is to a pod's resize subresource.
    pub resize: bool,
    pub dry_run: bool,
    form: Form,
    query: BTreeMap<String, String>,
    headers: HeaderMap,
    warnings: Mutex<Vec<String>>,
}

pub(crate) async fn respond(sandbox: &Sandbox, request: Request<Bytes>) -> Response<Body> {
    route(sandbox, request).await.unwrap_or_else(|error| failure(&error))
}

async fn route(sandbox: &Sandbox, request: Request<Bytes>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    body::check_size(body.len())?;
    if head.headers.contains_key("impersonate-user") {
        return Err(Error::left_out("impersonation"));
    }
    let decoded: Vec<_> = head
        .uri
        .path()
        .split('/')
        .filter(|s| !s.is_empty())
        .map(|s| percent_decode_str(s).decode_utf8_lossy())
        .collect();
    let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    let catalog = sandbox.state().catalog.clone();
    let (api_version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] if !rest.is_empty() => (version.to_string(), rest),
        ["apis", group, version, rest @ ..] if !rest.is_empty() => (format!("{group}/{version}"), rest),
        _ if head.method != Method::GET => return Err(Error::method_not_allowed()),
        ["openapi", rest @ ..] => return openapi::respond(&catalog, rest),
        other => return discovery::respond(&catalog, other),
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => {
            (*namespace, rest)
        }
        _ => ("", rest),
    };
    let endpoint = catalog::find(&catalog, &api_version, rest[0]).ok_or_else(Error::no_such_path)?;
    let name = rest.get(1).copied().unwrap_or_default();
    let lists_everywhere = name.is_empty() && head.method == Method::GET;
    if endpoint.resource.namespaced == namespace.is_empty() && !(lists_everywhere && namespace.is_empty()) {
        return Err(Error::no_such_path());
    }
    let resize = matches!(rest, [_, _, "resize"]) && &*endpoint.resource.name == "pods";
    let status = match rest {
        _ if resize => false,
        [_] | [_, _] => false,
        [_, _, "status"] if endpoint.version().has_status => true,
        [_, _, "status"] => return Err(Error::not_found(&endpoint, name)),
        _ => return Err(Error::left_out(format_args!("the subresource {:?}", rest[2..].join("/")))),
    };
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call {
        sandbox: sandbox.clone(),
        endpoint,
        namespace: namespace.into(),
        name: name.into(),
        status,
        resize,
        dry_run: query.contains_key("dryRun"),
        form: Form::negotiate(header(&head.headers, ACCEPT))?,
        query,
        headers: head.headers,
        warnings: Mutex::default(),
    };
    call.run(head.method, body).await
}

impl Call {
    async fn run(mut self, method: Method, body: Bytes) -> Result<Response<Body>> {
        let result = match (method, self.name.is_empty()) {
            (Method::GET, true) if self.flag("watch") => return watch::start(self),
            (Method::GET, true) => self.list().await,
            (Method::GET, false) => self.get().await,
            (Method::POST, true) => self.post(&body).await,
            (Method::PUT, false) => self.put(&body).await,
            (Method::PATCH, false) => self.patch(&body).await,
            (Method::DELETE, _) if self.subresource().is_empty() => self.delete(&body).await,
            _ => Err(Error::method_not_allowed()),
        };
        let mut response = result.unwrap_or_else(|error| failure(&error));
        for warning in lock(&self.warnings).iter() {
            let printable: String = warning.chars().filter(|c| !c.is_control()).take(256).collect();
            let quoted = format!("299 - {}", serde_json::Value::from(printable));
            response.headers_mut().extend(HeaderValue::try_from(quoted).ok().map(|value| (WARNING, value)));
        }
        Ok(response)
    }

    pub(crate) fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(crate) fn subresource(&self) -> &'static str {
        match (self.status, self.resize) {
            (true, _) => "status",
            (_, true) => "resize",
            _ => "",
        }
    }

    fn key(&self) -> String {
        store::key(&self.namespace, &self.name)
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn flag(&self, name: &str) -> bool {
        !matches!(self.parameter(name), "" | "0" | "false")
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.parameter(name);
        let parse = || text.parse().map_err(|_| Error::bad_request(format_args!("invalid {name}: {text:?}")));
        (!text.is_empty()).then(parse).transpose()
    }

    fn content_type(&self) -> &str {
        header(&self.headers, CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    fn field_manager(&self) -> &str {
        let agent = header(&self.headers, USER_AGENT).split('/').next().unwrap_or_default();
        [self.parameter("fieldManager"), agent].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn with_type(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn reply(code: u16, json: impl Into<Bytes>) -> Response<Body> {
    let mut response = with_type("application/json", Full::new(json.into()).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

pub(crate) fn failure(error: &Error) -> Response<Body> {
    reply(error.code, error.to_status().to_string())
}
