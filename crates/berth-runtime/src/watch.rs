//! Follows one collection: a paged list, then a watch, and a new list whenever the watch cannot resume.

use std::collections::VecDeque;
use std::time::Duration;

use berth_api::resource::Resource;
use berth_control::{Change, Failure};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Client, JSON, ResponseBody, encode};
use crate::listing::{self, Page, Position};

const WATCH_SECONDS: u64 = 600;
/// The server ends each watch in time, so longer silence means a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS + 30);

const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);

/// What to follow.
#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    /// An empty namespace means all of them.
    pub namespace: SmolStr,
    /// An empty name means all objects.
    pub name: SmolStr,
    /// A label selector; empty for all objects.
    pub labels: SmolStr,
    pub metadata_only: bool,
}

impl Watch {
    pub fn all(resource: Resource) -> Self {
        let (namespace, name, labels) = Default::default();
        Self { resource, namespace, name, labels, metadata_only: false }
    }

    async fn open(&self, client: &Client, query: &str, reply_kind: &str) -> Result<ResponseBody, Failure> {
        let mut uri = format!("{}?{query}", client.collection_path(&self.resource, &self.namespace).await?);
        if !self.name.is_empty() {
            uri += &format!("&fieldSelector=metadata.name%3D{}", encode(&self.name));
        }
        if !self.labels.is_empty() {
            uri += &format!("&labelSelector={}", encode(&self.labels));
        }
        let accept = match self.metadata_only {
            true => format!("{JSON};as={reply_kind};g=meta.k8s.io;v=v1"),
            false => JSON.to_owned(),
        };
        client.open(&uri, &accept).await
    }

    pub(crate) async fn page(&self, client: &Client, from: &str) -> Result<Page, Failure> {
        self.list(client, &format!("limit={}&continue={}", client.page_size, encode(from))).await
    }

    async fn list(&self, client: &Client, query: &str) -> Result<Page, Failure> {
        let opening = self.open(client, query, "PartialObjectMetadataList");
        timeout(listing::IDLE_TIMEOUT, opening).await.map_err(Failure::unanswered)?.map(Page::new)
    }
}

enum State {
    Unlisted,
    Listing { next: String, page: Option<Page> },
    Resuming,
    Watching { body: ResponseBody, unread: BytesMut, since: Instant },
}

/// An endless stream of changes. Failures are logged and retried.
pub struct Watcher {
    client: Client,
    watch: Watch,
    state: State,
    version: String,
    ready: VecDeque<Change<Bytes>>,
    retry: Duration,
    from_cache: bool,
}

impl Watcher {
    pub fn new(client: Client, watch: Watch) -> Self {
        Self {
            client,
            watch,
            state: State::Unlisted,
            version: String::new(),
            ready: VecDeque::new(),
            retry: FIRST_RETRY,
            from_cache: false,
        }
    }

    /// Takes the first list from the API server's cache, which is far cheaper but may be stale.
    pub(crate) fn starting_from_cache(self, from_cache: bool) -> Self {
        Self { from_cache, ..self }
    }

    /// Dropping this future loses no change, but may cost a new request.
    pub async fn next(&mut self) -> Change<Bytes> {
        loop {
            match self.try_next().await {
                Ok(change) => return change,
                Err(failure) => self.recover(&failure).await,
            }
        }
    }

    /// After a failure, call [`Self::recover`] or [`Self::relist`].
    pub(crate) async fn try_next(&mut self) -> Result<Change<Bytes>, Failure> {
        loop {
            if let Some(change) = self.ready.pop_front() {
                return Ok(change);
            }
            self.step().await?;
        }
    }

    pub(crate) fn is_listing(&self) -> bool {
        matches!(self.state, State::Listing { .. })
    }

    pub(crate) fn relist(&mut self) {
        self.state = State::Unlisted;
    }

    pub(crate) async fn recover(&mut self, failure: &Failure) {
        let expired = matches!(failure, Failure::Refused { code: 410, .. });
        // A server that was restored to an older state also gives this answer.
        let ahead = failure.to_string().contains("Too large resource version");
        match &mut self.state {
            _ if expired || ahead => self.relist(),
            // Fetching the first page again would give another resource version, so the list starts over.
            State::Listing { next, page: Some(_) } if next.is_empty() => self.relist(),
            State::Listing { page, .. } => *page = None,
            State::Watching { .. } => self.state = State::Resuming,
            State::Unlisted | State::Resuming => {}
        }
        if !expired {
            tracing::warn!(kind = %self.watch.resource.kind, error = %failure, "cannot follow a kind; retrying");
        }
        sleep(pause_after(failure, self.retry)).await;
        self.retry = (self.retry * 2).min(MAX_RETRY_DELAY);
    }

    async fn step(&mut self) -> Result<(), Failure> {
        match &mut self.state {
            State::Unlisted => {
                self.ready.push_back(Change::ListBegan);
                self.state = State::Listing { next: String::new(), page: None };
            }
            State::Listing { next, page: page @ None } => {
                *page = Some(match std::mem::take(&mut self.from_cache) {
                    true => self.watch.list(&self.client, "resourceVersion=0").await?,
                    false => self.watch.page(&self.client, next).await?,
                });
            }
            State::Listing { next, page: Some(page) } => {
                if let Some(item) = page.next().await? {
                    self.ready.push_back(Change::Stored(item));
                    return Ok(());
                }
                let position = page.position();
                *next = position.next;
                if next.is_empty() {
                    self.version = position.resource_version;
                    self.ready
                        .push_back(Change::ListEnded { version: self.version.parse().unwrap_or(u64::MAX) });
                    self.state = State::Resuming;
                } else {
                    self.state = State::Listing { next: std::mem::take(next), page: None };
                }
            }
            State::Resuming => {
                let from = encode(&self.version);
                let query = format!(
                    "watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={from}"
                );
                let opening = self.watch.open(&self.client, &query, "PartialObjectMetadata");
                let body = timeout(listing::IDLE_TIMEOUT, opening).await.map_err(Failure::unanswered)??;
                self.state = State::Watching { body, unread: BytesMut::new(), since: Instant::now() };
            }
            State::Watching { body, unread, since } => {
                let Some(frame) = timeout(IDLE_TIMEOUT, body.frame()).await.map_err(Failure::unanswered)?
                else {
                    if since.elapsed() < FIRST_RETRY {
                        return Err(Failure::unanswered("the server closed the watch at once"));
                    }
                    self.state = State::Resuming;
                    return Ok(());
                };
                let data = frame.map_err(Failure::unanswered)?.into_data().unwrap_or_default();
                for line in split_lines(unread, &data)? {
                    self.accept(&line)?;
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, line: &Bytes) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(rename = "type")]
            kind: SmolStr,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: Position,
        }
        let event: Event = serde_json::from_slice(line).map_err(Failure::unanswered)?;
        let object = line.slice_ref(event.object.get().as_bytes());
        if event.kind == "ERROR" {
            let status: serde_json::Value = serde_json::from_slice(&object).unwrap_or_default();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(Failure::Refused {
                code,
                message: status["message"].as_str().unwrap_or_default().to_owned(),
            });
        }
        let head: Head = serde_json::from_slice(&object).map_err(Failure::unanswered)?;
        self.version = head.metadata.resource_version;
        self.retry = FIRST_RETRY;
        match event.kind.as_str() {
            "ADDED" | "MODIFIED" => self.ready.push_back(Change::Stored(object)),
            "DELETED" => self.ready.push_back(Change::Deleted(object)),
            _ => {}
        }
        Ok(())
    }
}

/// Returns the lines that `data` completes. What follows the last of them stays in `unread`.
fn split_lines(unread: &mut BytesMut, data: &[u8]) -> Result<Vec<Bytes>, Failure> {
    let mut lines = Vec::new();
    for piece in data.split_inclusive(|byte| *byte == b'\n') {
        unread.extend_from_slice(piece);
        if piece.ends_with(b"\n") {
            lines.push(unread.split().freeze());
        }
    }
    match unread.len() > listing::MAX_OBJECT_BYTES {
        true => Err(Failure::unanswered("a watch event is larger than 64 MiB")),
        false => Ok(lines),
    }
}

fn pause_after(failure: &Failure, backoff: Duration) -> Duration {
    match failure {
        Failure::Throttled(asked) => backoff.max(*asked),
        _ => backoff,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttled_list_waits_as_long_as_the_server_asks() {
        let asked = Duration::from_secs(8);
        assert_eq!(pause_after(&Failure::Throttled(asked), MAX_RETRY_DELAY), asked);
        assert_eq!(pause_after(&Failure::unanswered("reset"), FIRST_RETRY), FIRST_RETRY);
    }

    #[test]
    fn an_event_may_span_frames_and_a_frame_may_hold_several() {
        let mut unread = BytesMut::new();
        assert!(split_lines(&mut unread, b"on").unwrap().is_empty());
        assert_eq!(split_lines(&mut unread, b"e\ntwo\nthr").unwrap(), ["one\n", "two\n"]);
        assert_eq!(unread, "thr");
    }
}
