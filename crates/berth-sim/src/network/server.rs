//! This is the server's end of every link.

use std::sync::Arc;
use std::time::Duration;

use berth_runtime::{BoxError, ResponseBody};
use berth_sandbox::Sandbox;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Delivery, Plant, Unwritable, parameter, reply};
use crate::checkers::{Checker, SeenRevisions, Violation};
use crate::journal::SharedJournal;

pub(crate) struct Network {
    pub(crate) sandbox: Sandbox,
    pub(crate) journal: SharedJournal,
    pub(crate) fault_rate: u32,
    /// Usage samples make the manager write LocalQueues even at rest.
    pub(crate) samples_usage: bool,
    pub(crate) plant: Option<Plant>,
    pub(crate) unwritable: Option<Unwritable>,
}

impl Network {
    /// Returns the answer and a revision that it is not older than. Like a real server, it gives up at the timeout.
    pub(super) async fn serve(
        self: Arc<Self>,
        mut request: Request<Bytes>,
        delivery: Delivery,
        seen: SeenRevisions,
        delay: Duration,
    ) -> Option<(u64, Response<ResponseBody>)> {
        let millis = parameter(&request, "timeout").and_then(|text| text.strip_suffix("ms")?.parse().ok());
        let (now, path) = (Instant::now(), request.uri().path().to_owned());
        let deadline = now + Duration::from_millis(millis.unwrap_or(60_000));
        sleep_until(deadline.min(now + delay)).await;
        if Instant::now() >= deadline {
            return None;
        }
        // No checker reads Events, and storing them would take a good part of a run's time.
        if path.ends_with("/events") {
            return Some((0, reply(201, "{}".into())));
        }
        if delivery == Delivery::Overtaken {
            self.overtake(&path).await;
        }
        let (revision, is_watch) = (self.sandbox.revision(), parameter(&request, "watch").is_some());
        let (is_apply, extra) = (
            parameter(&request, "force").is_some(),
            self.plant.and_then(|it| it.corrupt_request(&mut request)),
        );
        let is_write = request.method() != Method::GET;
        self.journal.lock().writing.extend(is_write.then_some(seen));
        let response = timeout_at(deadline, self.sandbox.handle(request)).await;
        self.journal.lock().end_write(is_write.then_some(seen));
        if let Some(extra) = extra {
            self.sandbox.handle(extra).await;
        }
        let response = response.ok()?;
        if is_watch {
            return Some((revision, response.map(|body| body.map_err(BoxError::from).boxed_unsync())));
        }
        let (status, Ok(body)) = (response.status(), response.into_body().collect().await);
        let body = self.plant.iter().fold(body.to_bytes(), |body, plant| plant.corrupt_response(&path, body));
        self.judge(&path, is_apply, status, &body);
        Some((revision, reply(status.as_u16(), body)))
    }

    async fn overtake(&self, path: &str) {
        let patch =
            format!(r#"{{"metadata":{{"annotations":{{"overtaken":"{}"}}}}}}"#, self.sandbox.revision());
        let head = Request::patch(path.trim_end_matches("/status"))
            .header(CONTENT_TYPE, "application/merge-patch+json");
        if let Ok(request) = head.body(patch.into()) {
            self.sandbox.handle(request).await;
        }
    }

    fn judge(&self, path: &str, is_apply: bool, status: StatusCode, body: &[u8]) {
        if status.is_success() {
            return;
        }
        let (mut journal, body) = (self.journal.lock(), String::from_utf8_lossy(body));
        journal.note(format_args!("  ! {status} for {path}: {body:.300}"));
        // A JSON patch of an object that has moved on may fail before its version is compared.
        let is_stale_patch = !is_apply && body.contains("rejected our request");
        if matches!(status.as_u16(), 400 | 403 | 422) && !is_stale_patch {
            journal.fail(Violation { checker: Checker::ValidWrites, message: format!("{path}: {body}") });
        }
    }
}
