//! The admission and conversion webhooks, apart from any socket.

mod admitted;
mod conversion;
mod described;
mod jobs;
mod limits;
mod outage;
mod owners;
mod review;
mod submitter;
mod tenants;
mod weight;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::annotations::{EXTENSION, SUBMITTER, new_faults};
use berth_api::config::Settings;
use berth_api::keys::QUEUE_LABEL;
use berth_api::manifests::{CONVERT_PATH, Subject, Verb, webhooks};
use berth_api::v1beta2::Workload;
use berth_api::{Kind, SmolStr, admission};
use berth_runtime::{Client, Handle};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};

use self::review::{Denial, Review};
use self::weight::MAX_OBJECT_WEIGHT;
use crate::access::{Access, TtlCache};
use crate::listen::{Responder, reply, text};

/// Two objects of the API server's largest size, and their envelope.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// A conversion carries a whole list.
const MAX_CONVERSION_BYTES: usize = crate::memory::BYTES_PER_PORT;
/// A larger conversion would hold up the reviews, so it gets another thread.
const QUICK_CONVERSION: usize = 256 << 10;
/// What the reviews under way may weigh together, in KiB. Each may make a copy of its objects.
const REVIEWS_AT_ONCE: u32 = 64 << 10;

/// The subject is `None` for the kinds that an administrator has described.
type Route = (Verb, Option<Subject>);

pub struct Webhooks {
    settings: Arc<Settings>,
    client: Client,
    access: Access,
    manager: Handle,
    routes: BTreeMap<String, Route>,
    reviews: Semaphore,
    large_conversion: Arc<Mutex<()>>,
    install_facts: TtlCache<bool>,
}

impl Webhooks {
    pub fn new(settings: Arc<Settings>, client: Client, manager: Handle) -> Self {
        let own = webhooks().map(|webhook| (webhook.path(), (webhook.verb, Some(webhook.subject))));
        let described = [Verb::Mutate, Verb::Validate].map(|verb| (verb.described_path(), (verb, None)));
        let access = Access::new(&client, tenants::CACHE_TTLS);
        Self {
            settings,
            client,
            access,
            manager,
            routes: own.chain(described).collect(),
            reviews: Semaphore::new(REVIEWS_AT_ONCE as usize),
            large_conversion: Arc::default(),
            install_facts: TtlCache::default(),
        }
    }

    /// Answers a review that was posted to `path`.
    pub async fn review(&self, path: &str, body: &[u8]) -> Response<Bytes> {
        match self.routes.get(path) {
            Some(route) => respond_with(self.admit(*route, body).await),
            None if path == CONVERT_PATH => respond_with(conversion::answer(body)),
            None => text(StatusCode::NOT_FOUND, "no webhook has this path"),
        }
    }

    async fn convert_on_blocking_thread(&self, body: Bytes) -> Response<Bytes> {
        let turn = Arc::clone(&self.large_conversion).lock_owned().await;
        let converting = tokio::task::spawn_blocking(move || {
            // The lock stays held even if the caller hangs up.
            let _turn = turn;
            respond_with(conversion::answer(&body))
        });
        converting.await.unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "the conversion failed"))
    }

    async fn admit(&self, route: Route, body: &[u8]) -> serde_json::Result<Vec<u8>> {
        if let (verb, Some(Subject::Own(Kind::Workload))) = route
            && weight::is_light(body)
            && let Some(uid) = self.plainly_allowed(verb, body)
        {
            return review::Response::allowing(&uid).to_json();
        }
        let weight = weight::weigh(body);
        if weight > MAX_OBJECT_WEIGHT
            && let Some(refusal) = review::refuse_if_too_heavy(body)?
        {
            return Ok(refusal);
        }
        let kibibytes = u32::try_from(weight >> 10).unwrap_or(u32::MAX);
        let _room = self.reviews.acquire_many(kibibytes.min(REVIEWS_AT_ONCE)).await;
        let review = Review::read(body)?;
        let verdict = match route {
            _ if !review.object.is_object() => Err(Denial::malformed("request.object must be a JSON object")),
            (Verb::Mutate, Some(subject)) => self.mutate(subject, &review).await,
            (Verb::Validate, Some(subject)) => self.validate(subject, &review).await.map(|()| None),
            (verb, None) => self.admit_described(verb, &review).await,
        };
        let warnings = match route {
            (Verb::Validate, Some(Subject::Own(kind))) if verdict.is_ok() => {
                self.warnings(kind, &review).await
            }
            _ => Vec::new(),
        };
        review.answer(verdict, warnings)
    }

    /// Returns the review's uid if it is for a Workload that passes unchanged. Most reviews are of this sort.
    fn plainly_allowed(&self, verb: Verb, body: &[u8]) -> Option<SmolStr> {
        let (request, gates) = (review::Request::<Workload>::read(body).ok()?, &self.settings.gates);
        let (new, old) = (request.object.as_ref()?, request.old_object.as_ref());
        let guarded =
            |it: &Workload| [EXTENSION, SUBMITTER].map(|key| it.metadata.annotations.get(key).cloned());
        let passes = match verb {
            Verb::Mutate => admission::workloads_need_no_defaults(gates),
            Verb::Validate => {
                guarded(new) == old.map(guarded).unwrap_or_default()
                    && admission::is_plainly_valid(new, old, gates)
            }
        };
        passes.then_some(request.uid)
    }

    /// Returns the object as it should be stored, or `None` to leave it unchanged.
    async fn mutate(&self, subject: Subject, review: &Review) -> Result<Option<Value>, Denial> {
        match subject {
            Subject::Own(kind) => {
                let mut object = review.object.clone();
                admission::default_object(kind, &mut object, &self.settings.gates)?;
                Ok(Some(object))
            }
            Subject::Job(framework) => {
                let changed =
                    self.record_submitter(review, self.mutate_job(framework, review).await?).await?;
                Ok(self.mark_reviewed(review, changed).await)
            }
        }
    }

    async fn validate(&self, subject: Subject, review: &Review) -> Result<(), Denial> {
        let errors = match subject {
            Subject::Own(kind) => {
                let mut errors = admission::validate(
                    kind,
                    &review.object,
                    review.old_object.as_ref(),
                    &self.settings.gates,
                );
                if kind == Kind::Workload {
                    errors.extend(self.guard_extension(review).await?);
                    errors.extend(self.guard_workload_submitter(review).await?);
                }
                errors
            }
            Subject::Job(framework) => {
                let mut errors = self.validate_job(framework, review).await?;
                errors.extend(self.guard_submitter(review));
                if review.object["metadata"]["labels"][QUEUE_LABEL].is_string() {
                    errors.extend(new_faults(framework.kind, &review.object, review.old_object.as_ref()));
                }
                errors
            }
        };
        if errors.is_empty() { Ok(()) } else { Err(Denial::invalid(&errors)) }
    }
}

fn respond_with(answer: serde_json::Result<Vec<u8>>) -> Response<Bytes> {
    match answer {
        Ok(answer) => reply(StatusCode::OK, "application/json", answer),
        Err(error) => text(StatusCode::BAD_REQUEST, format!("the review is malformed: {error}")),
    }
}

impl Responder for Webhooks {
    fn largest_body(&self, path: &str) -> usize {
        if path == CONVERT_PATH { MAX_CONVERSION_BYTES } else { MAX_REVIEW_BYTES }
    }

    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        match *request.method() {
            Method::POST
                if request.uri().path() == CONVERT_PATH && request.body().len() > QUICK_CONVERSION =>
            {
                self.convert_on_blocking_thread(request.into_body()).await
            }
            Method::POST => self.review(request.uri().path(), request.body()).await,
            _ => text(StatusCode::METHOD_NOT_ALLOWED, "reviews are posted"),
        }
    }
}
