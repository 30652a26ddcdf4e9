//! From a request to its reply.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::config::Settings;
use berth_runtime::Client;
use berth_server::{Denial, Responder, reply};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::answers::Answers;
use crate::door::Door;
use crate::observatory::Observatory;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights, Visitor};
use crate::views::{self, View, Work};
use crate::{assets, stored};

const JSON: &str = "application/json";
const MOST_UNDER_WAY: usize = 128;
/// Of the namespaces that are offered to a visitor. For most visitors each costs a review.
const MOST_NAMESPACES: usize = 200;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(crate) struct Site {
    door: Door,
    observatory: Observatory,
    answers: Answers,
    /// With a small budget of its own, as visitors cause its requests.
    client: Client,
    is_cut_off: watch::Receiver<bool>,
    under_way: Semaphore,
}

impl Site {
    pub(crate) fn start(settings: &Settings, client: Client, door: Door, tasks: &mut JoinSet<()>) -> Self {
        let (verdicts, is_cut_off) = watch::channel(false);
        tasks.spawn(stored::probe(client.limited(1.0, 1), verdicts));
        Self {
            door,
            observatory: Observatory::start(settings, client.clone(), tasks),
            answers: Answers::default(),
            client: client.limited(10.0, 20),
            is_cut_off,
            under_way: Semaphore::new(MOST_UNDER_WAY),
        }
    }

    async fn answer(&self, request: &Request<Bytes>) -> Result<Response<Bytes>, Refusal> {
        self.door.check_origin(request)?;
        let (path, headers) = (request.uri().path(), request.headers());
        if let (&Method::POST, "/api/session", Door::Invited(invitations)) =
            (request.method(), path, &self.door)
        {
            return Ok(reply(
                StatusCode::OK,
                JSON,
                json!({"token": invitations.redeem(headers)?}).to_string(),
            ));
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "The dashboard can only be read."));
        }
        let Some(name) = path.strip_prefix("/api/") else { return assets::serve(path) };
        let visitor = self.door.admit(headers).await?;
        let _place = self.under_way.try_acquire().map_err(|_| Denial::Busy)?;
        let body = match name {
            "session" => self.session(&visitor).await?.to_string(),
            name => {
                let view = views::find(name).ok_or_else(|| Refusal::no_such("view", name))?;
                self.view(&visitor, view, Query::parse(request.uri().query().unwrap_or_default())?).await?
            }
        };
        Ok(reply(StatusCode::OK, JSON, body))
    }

    async fn view(
        &self,
        visitor: &Visitor<'_>,
        view: &'static View,
        mut query: Query,
    ) -> Result<String, Refusal> {
        let known = query.take("since");
        let rights = visitor.rights(view.needed, view.useful, query.namespace()).await?;
        // Visitors share an answer only if their rights are the same.
        let question = format!("{} {rights:?} {query:?}", view.name);
        let lifetime = match view.work {
            Work::Picture(_) | Work::Explanation => Duration::from_millis(750),
            Work::Yaml | Work::Events => Duration::from_secs(3),
        };
        let answer = self.answers.get(question, &known, lifetime, self.work(view, query, rights)).await?;
        let (now, is_cut_off) = (Timestamp::now().as_millisecond(), *self.is_cut_off.borrow());
        Ok(format!(r#"{{"now":{now},"cutOff":{is_cut_off},{answer}}}"#))
    }

    async fn work(&self, view: &View, query: Query, rights: Rights) -> Result<Value, Refusal> {
        match view.work {
            Work::Picture(draw) => self.observatory.ask(move |picture| draw(picture, &query, &rights)).await,
            Work::Explanation => views::explanation(&self.observatory, query.key()?, &rights).await,
            Work::Yaml => stored::yaml(&self.client, &query.key()?).await,
            Work::Events => stored::events(&self.client, &query.key()?).await,
        }
    }

    async fn session(&self, visitor: &Visitor<'_>) -> Result<Value, Refusal> {
        let known = self.observatory.ask(|picture| {
            let queues = picture.mirror.local_queues().keys();
            Ok(queues.map(|key| key.namespace().into()).collect::<BTreeSet<SmolStr>>())
        });
        let (known, mut namespaces) = (known.await?, Vec::new());
        let sees_all = visitor.has(Right::AllWorkloads, "").await?;
        for namespace in known.into_iter().take(MOST_NAMESPACES) {
            if sees_all || visitor.has(Right::Workloads, &namespace).await? {
                namespaces.push(namespace);
            }
        }
        Ok(json!({"user": visitor.name(), "seesAll": sees_all, "namespaces": namespaces}))
    }
}

impl Responder for Site {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        let mut response = self.answer(&request).await.unwrap_or_else(|Refusal { code, message }| {
            reply(code, JSON, json!({"error": message, "credential": self.door.credential()}).to_string())
        });
        let headers = [
            ("content-security-policy", POLICY),
            ("cache-control", "no-store"),
            ("referrer-policy", "no-referrer"),
            ("cross-origin-opener-policy", "same-origin"),
            ("cross-origin-resource-policy", "same-origin"),
        ];
        for (name, value) in headers {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
