//! Routes each request to its reply.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::authenticator::Authenticator;
use crate::cluster_cache::ClusterCache;
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Caller, Right, Rights};
use crate::views::{self, View, Work};
use crate::{assets, stored, tenant};

const JSON: &str = "application/json";
const MAX_UNDER_WAY: usize = 128;
/// The most namespaces that are offered to a caller. For most callers each costs an access review.
const MAX_NAMESPACES: usize = 200;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(crate) struct Router {
    authenticator: Authenticator,
    cluster_cache: ClusterCache,
    answers: Answers,
    past: Option<crate::Past>,
    /// This client has a small rate limit of its own, since callers cause its requests.
    client: Client,
    is_cut_off: watch::Receiver<bool>,
    under_way: Semaphore,
}

impl Router {
    pub(crate) fn start(
        settings: &Settings,
        client: Client,
        authenticator: Authenticator,
        past: Option<crate::Past>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (verdicts, is_cut_off) = watch::channel(false);
        tasks.spawn(stored::probe(client.limited(1.0, 1), verdicts));
        let feed = berth_runtime::Feed::new(client.clone(), authenticator.tenant().cloned());
        Self {
            authenticator,
            cluster_cache: ClusterCache::start(settings, feed, past.as_ref(), tasks),
            past,
            answers: Answers::default(),
            client: client.limited(10.0, 20),
            is_cut_off,
            under_way: Semaphore::new(MAX_UNDER_WAY),
        }
    }

    async fn answer(&self, request: &Request<Bytes>) -> Result<Response<Bytes>, Refusal> {
        self.authenticator.check_origin(request)?;
        let (path, headers) = (request.uri().path(), request.headers());
        if let (&Method::POST, "/api/session", Authenticator::ByLink(login_links)) =
            (request.method(), path, &self.authenticator)
        {
            return Ok(reply(
                StatusCode::OK,
                JSON,
                json!({"token": login_links.redeem(headers)?}).to_string(),
            ));
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "The dashboard can only be read."));
        }
        let Some(name) = path.strip_prefix("/api/") else { return assets::serve(path) };
        let caller = self.authenticator.admit(headers).await?;
        let _place = self.under_way.try_acquire().map_err(|_| Denial::Busy)?;
        let body = match name {
            "session" => self.session(&caller).await?.to_string(),
            name => {
                let view = views::find(name).ok_or_else(|| Refusal::no_such("view", name))?;
                self.view(&caller, view, Query::parse(request.uri().query().unwrap_or_default())?).await?
            }
        };
        Ok(reply(StatusCode::OK, JSON, body))
    }

    async fn view(
        &self,
        caller: &Caller<'_>,
        view: &'static View,
        mut query: Query,
    ) -> Result<String, Refusal> {
        let known = query.take("since");
        let rights = caller.rights(view.needed, view.useful, query.namespace()).await?;
        // Callers share an answer only if their rights are the same.
        let question = format!("{} {rights:?} {query:?}", view.name);
        let lifetime = match view.work {
            Work::ClusterState(_) | Work::Explanation => Duration::from_millis(750),
            Work::Yaml | Work::Events | Work::PastJobs | Work::Capacity => Duration::from_secs(3),
            Work::Report => Duration::from_secs(15),
        };
        let answer = self.answers.get(question, &known, lifetime, self.work(view, query, rights)).await?;
        let (now, is_cut_off) = (Timestamp::now().as_millisecond(), *self.is_cut_off.borrow());
        Ok(format!(r#"{{"now":{now},"cutOff":{is_cut_off},{answer}}}"#))
    }

    async fn work(&self, view: &View, query: Query, rights: Rights) -> Result<Value, Refusal> {
        let is_tenant = self.authenticator.tenant().is_some();
        match view.work {
            Work::Explanation if is_tenant => {
                tenant::explanation(&self.client, &self.cluster_cache, query.key()?).await
            }
            Work::Capacity if is_tenant => tenant::capacity(&self.client, query.namespace()).await,
            Work::Capacity => tenant::own_capacity(&self.cluster_cache, query.namespace(), &rights).await,
            Work::ClusterState(render) => {
                self.cluster_cache.ask(move |cluster_state| render(cluster_state, &query, &rights)).await
            }
            Work::Explanation => views::explanation(&self.cluster_cache, query.key()?, &rights).await,
            Work::PastJobs | Work::Report => {
                let Some(past) = &self.past else { return Ok(json!({"isOff": true})) };
                let cluster = self.cluster_cache.ask(|it| Ok(it.mirror.control().cluster_uid())).await?;
                let own = (!rights.contains(&Right::AllWorkloads)).then(|| vec![query.namespace().into()]);
                let visible = berth_history::Visible { cluster: Some(cluster), namespaces: own };
                match view.work {
                    Work::Report => views::past::report(&past.database, &query, &visible).await,
                    _ => views::past::jobs(&past.database, &query, &visible).await,
                }
            }
            Work::Yaml => stored::yaml(&self.client, &query.key()?).await,
            Work::Events => stored::events(&self.client, &query.key()?).await,
        }
    }

    async fn session(&self, caller: &Caller<'_>) -> Result<Value, Refusal> {
        let known = self.cluster_cache.ask(|cluster_state| {
            let queues = cluster_state.mirror.local_queues().keys();
            Ok(queues.map(|key| key.namespace().into()).collect::<BTreeSet<SmolStr>>())
        });
        let (known, mut namespaces) = (known.await?, Vec::new());
        let sees_all = caller.has(Right::AllWorkloads, "").await?;
        for namespace in known.into_iter().take(MAX_NAMESPACES) {
            if sees_all || caller.has(Right::Workloads, &namespace).await? {
                namespaces.push(namespace);
            }
        }
        let mut closed = BTreeMap::from([("", closed_views(caller, sees_all.then_some("")).await?)]);
        for namespace in namespaces.iter().filter(|_| !sees_all) {
            closed.insert(namespace.as_str(), closed_views(caller, Some(namespace)).await?);
        }
        Ok(json!({"user": caller.name(), "seesAll": sees_all, "namespaces": namespaces, "closed": closed}))
    }
}

/// Returns the views that the caller may not open in the namespace, or without one, in any namespace.
async fn closed_views(
    caller: &Caller<'_>,
    namespace: Option<&str>,
) -> Result<BTreeSet<&'static str>, Refusal> {
    let mut closed = BTreeSet::new();
    for view in views::all() {
        for right in view.needed {
            let is_decided = namespace.is_some() || !right.is_namespaced();
            if is_decided && !caller.has(*right, namespace.unwrap_or_default()).await? {
                closed.insert(view.name);
            }
        }
    }
    Ok(closed)
}

impl Responder for Router {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        let mut response = self.answer(&request).await.unwrap_or_else(|Refusal { code, message }| {
            reply(
                code,
                JSON,
                json!({"error": message, "credential": self.authenticator.credential()}).to_string(),
            )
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
