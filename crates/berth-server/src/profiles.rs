//! CPU profiles, at the path and in the format that `go tool pprof` expects.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use pprof::protos::Message;

use crate::listen::{Responder, reply, text};

const PATH: &str = "/debug/pprof/profile";
const USUAL_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 600;
const SAMPLES_PER_SECOND: i32 = 99;

pub(crate) struct Profiles;

impl Responder for Profiles {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        if request.uri().path() != PATH {
            return text(
                StatusCode::NOT_FOUND,
                format!("Berth's only profile is of its CPU: {PATH}?seconds=N"),
            );
        }
        let Some(length) = length(request.uri().query().unwrap_or_default()) else {
            return text(
                StatusCode::BAD_REQUEST,
                format!("seconds: must be a whole number from 1 to {MAX_SECONDS}"),
            );
        };
        match sample(length).await {
            Ok(profile) => reply(StatusCode::OK, "application/octet-stream", profile),
            Err(pprof::Error::Running) => text(StatusCode::CONFLICT, "another profile is being taken"),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot take a profile: {error}")),
        }
    }
}

fn length(query: &str) -> Option<Duration> {
    let asked = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "seconds");
    let seconds = asked.map_or(Some(USUAL_SECONDS), |(_, text)| text.parse().ok());
    seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds)).map(Duration::from_secs)
}

/// Sampling ends early if the client goes away. Starting it and resolving symbols are slow, so they run on another
/// thread.
async fn sample(length: Duration) -> pprof::Result<Vec<u8>> {
    let sampler = on_blocking_thread(|| {
        // The sampler needs a temporary file, and a pod with a read-only root can still write here.
        if tempfile::tempfile().is_err() {
            let _ = tempfile::env::override_temp_dir("/dev/shm".as_ref());
        }
        // Unwinding a stack that is inside one of these can deadlock.
        let unsampled = ["libc", "libgcc", "pthread", "vdso"];
        pprof::ProfilerGuardBuilder::default().frequency(SAMPLES_PER_SECOND).blocklist(&unsampled).build()
    });
    let sampler = sampler.await?;
    tokio::time::sleep(length).await;
    on_blocking_thread(move || Ok(sampler.report().build()?.pprof()?.encode_to_vec())).await
}

async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> pprof::Result<T> + Send + 'static,
) -> pprof::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get(uri: &str) -> Response<Bytes> {
        Profiles.respond(Request::get(uri).body(Bytes::new()).expect("it is a URI")).await
    }

    #[tokio::test]
    async fn one_profile_is_taken_at_a_time_and_other_requests_are_refused() {
        let uri = format!("{PATH}?seconds=2");
        let (first, second) = tokio::join!(get(&uri), get(&uri));
        let (taken, refused) = if first.status().is_success() { (first, second) } else { (second, first) };
        let profile = pprof::protos::Profile::decode(taken.into_body()).expect("it is a profile");
        assert!(profile.string_table.iter().any(|it| it == "cpu") && profile.duration_nanos > 0);
        assert_eq!(refused.status(), StatusCode::CONFLICT);

        for seconds in ["0", "601", "soon"] {
            assert_eq!(get(&format!("{PATH}?seconds={seconds}")).await.status(), StatusCode::BAD_REQUEST);
        }
        assert_eq!(get("/debug/pprof/heap").await.status(), StatusCode::NOT_FOUND);
    }
}
