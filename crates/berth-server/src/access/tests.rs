//! A stand-in for the review APIs, and what callers get from it.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use berth_runtime::{BoxError, ResponseBody, Transport};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};

use super::*;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Up,
    Down,
    Hung,
}

/// Knows the token `NAME-token`. `scraper` may get `/metrics`, and anyone the LocalQueues in the namespace of
/// their name.
#[derive(Clone, Default)]
pub(crate) struct Reviews {
    asked: Arc<AtomicUsize>,
    health: Arc<Mutex<Health>>,
}

impl Reviews {
    pub(crate) fn set(&self, health: Health) {
        *self.health.lock().unwrap() = health;
    }
}

impl Transport for Reviews {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> Pin<Box<dyn Future<Output = Result<http::Response<ResponseBody>, BoxError>> + Send>> {
        self.asked.fetch_add(1, Relaxed);
        let spec = &serde_json::from_slice::<Value>(request.body()).unwrap_or_default()["spec"];
        let (path, resource) = (&spec["nonResourceAttributes"]["path"], &spec["resourceAttributes"]);
        let status = match spec["token"].as_str().map(|token| token.strip_suffix("-token")) {
            Some(name) => json!({"authenticated": name.is_some(), "user": {"username": name.unwrap_or("x")}}),
            None if path.is_string() => json!({"allowed": spec["user"] == "scraper" && path == "/metrics"}),
            None => {
                json!({"allowed": resource["resource"] == "localqueues" && resource["namespace"] == spec["user"]})
            }
        };
        let (health, body) = (*self.health.lock().unwrap(), json!({"status": status}).to_string());
        Box::pin(async move {
            match health {
                Health::Up => {
                    Ok(http::Response::new(Full::from(body).map_err(BoxError::from).boxed_unsync()))
                }
                Health::Down => Err("connection refused".into()),
                Health::Hung => std::future::pending().await,
            }
        })
    }
}

/// A GET with that token, unless it is empty.
pub(crate) fn get(path: &str, token: &str) -> http::Request<Bytes> {
    let mut request = http::Request::get(path);
    if !token.is_empty() {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    request.body(Bytes::new()).unwrap()
}

fn access() -> (Reviews, Arc<Access>) {
    let (reviews, seconds) = (Reviews::default(), Duration::from_secs);
    let ttls = CacheTtls { identity: seconds(60), allowed: seconds(300), denied: seconds(30) };
    let access = Access::new(&Client::new(reviews.clone()), ttls);
    (reviews, Arc::new(access))
}

async fn scrape(access: &Access, token: &str) -> Result<(), Denial> {
    access.authorize(&access.identify(get("/", token).headers()).await?, Wanted::Path("/metrics")).await
}

#[tokio::test(start_paused = true)]
async fn each_answer_is_reused_for_its_own_time() {
    let (reviews, access) = access();
    for (seconds_later, reviews_made) in [(0, 4), (29, 0), (2, 1), (30, 3), (240, 4)] {
        tokio::time::sleep(Duration::from_secs(seconds_later)).await;
        assert_eq!(scrape(&access, "scraper-token").await, Ok(()));
        assert_eq!(scrape(&access, "ada-token").await, Err(Denial::Forbidden("ada".into())));
        assert_eq!(reviews.asked.swap(0, Relaxed), reviews_made, "after {seconds_later} s more");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_review_api_the_answer_is_no_and_is_not_remembered() {
    for health in [Health::Down, Health::Hung] {
        let (reviews, access) = access();
        access.identify(get("/", "scraper-token").headers()).await.unwrap();
        reviews.set(health);
        assert_eq!(scrape(&access, "scraper-token").await, Err(Denial::Unchecked("scraper".into())));
        assert_eq!(scrape(&access, "ada-token").await, Err(Denial::Unidentified));
        reviews.set(Health::Up);
        assert_eq!(scrape(&access, "scraper-token").await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_oversized_token_costs_no_review() {
    let (reviews, access) = access();
    assert_eq!(scrape(&access, "").await, Err(Denial::Unknown));
    assert_eq!(
        scrape(&access, &format!("{}-token", "a".repeat(MAX_TOKEN_BYTES))).await,
        Err(Denial::Unknown)
    );
    assert_eq!(reviews.asked.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_new_callers_are_turned_away_at_once_and_known_ones_are_not() {
    let (reviews, access) = access();
    scrape(&access, "scraper-token").await.unwrap();
    reviews.set(Health::Hung);
    for number in 0..REVIEWS_AT_ONCE {
        let access = Arc::clone(&access);
        tokio::spawn(async move { scrape(&access, &number.to_string()).await });
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(scrape(&access, "ada-token").await, Err(Denial::Busy));
    assert_eq!(scrape(&access, "scraper-token").await, Ok(()));
}
