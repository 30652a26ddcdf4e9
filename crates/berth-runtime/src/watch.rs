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

use crate::client::{Client, JSON, ResponseBody, encode, read_whole};

const PAGE_SIZE: usize = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const WATCH_SECONDS: u64 = 600;
/// The server ends each watch in time, so longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 30);
/// The API server stores no object of even a tenth of this.
const LONGEST_EVENT: usize = 64 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// What to follow.
#[derive(Clone, Debug)]
pub struct Watch {
    pub resource: Resource,
    /// Empty for all namespaces.
    pub namespace: SmolStr,
    /// Empty for all objects.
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
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: Position,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let query = format!("limit={PAGE_SIZE}&continue={}", encode(from));
        let fetch = async { read_whole(self.open(client, &query, "PartialObjectMetadataList").await?).await };
        let body = timeout(PAGE_TIMEOUT, fetch).await.map_err(Failure::unanswered)??;
        let list: List = serde_json::from_slice(&body).map_err(Failure::unanswered)?;
        let items =
            list.items.unwrap_or_default().iter().map(|item| body.slice_ref(item.get().as_bytes())).collect();
        Ok(Page { items, position: list.metadata })
    }
}

pub(crate) struct Page {
    pub(crate) items: Vec<Bytes>,
    pub(crate) position: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Position {
    resource_version: String,
    #[serde(rename = "continue")]
    pub(crate) next: String,
}

enum State {
    Unlisted,
    Listing { next: String },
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
        }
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
        // Also the answer of a server that was restored to a state older than ours.
        let ahead = failure.to_string().contains("Too large resource version");
        if expired || ahead {
            self.state = State::Unlisted;
        } else if let State::Watching { .. } = self.state {
            self.state = State::Resuming;
        }
        if !expired {
            tracing::warn!(kind = %self.watch.resource.kind, error = %failure, "cannot follow a kind; retrying");
        }
        sleep(self.retry).await;
        self.retry = (self.retry * 2).min(LONGEST_RETRY);
    }

    async fn step(&mut self) -> Result<(), Failure> {
        match &mut self.state {
            State::Unlisted => {
                self.ready.push_back(Change::ListBegan);
                self.state = State::Listing { next: String::new() };
            }
            State::Listing { next } => {
                let Page { items, position } = self.watch.page(&self.client, next).await?;
                self.ready.extend(items.into_iter().map(Change::Stored));
                *next = position.next;
                if next.is_empty() {
                    self.version = position.resource_version;
                    self.ready
                        .push_back(Change::ListEnded { version: self.version.parse().unwrap_or(u64::MAX) });
                    self.state = State::Resuming;
                }
            }
            State::Resuming => {
                let from = encode(&self.version);
                let query = format!(
                    "watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={from}"
                );
                let opening = self.watch.open(&self.client, &query, "PartialObjectMetadata");
                let body = timeout(PAGE_TIMEOUT, opening).await.map_err(Failure::unanswered)??;
                self.state = State::Watching { body, unread: BytesMut::new(), since: Instant::now() };
            }
            State::Watching { body, unread, since } => {
                let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(Failure::unanswered)? else {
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

/// The lines that `data` completes. What follows the last of them stays in `unread`.
fn split_lines(unread: &mut BytesMut, data: &[u8]) -> Result<Vec<Bytes>, Failure> {
    let mut lines = Vec::new();
    for piece in data.split_inclusive(|byte| *byte == b'\n') {
        unread.extend_from_slice(piece);
        if piece.ends_with(b"\n") {
            lines.push(unread.split().freeze());
        }
    }
    match unread.len() > LONGEST_EVENT {
        true => Err(Failure::unanswered("a watch event is larger than 64 MiB")),
        false => Ok(lines),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_may_span_frames_and_a_frame_may_hold_several() {
        let mut unread = BytesMut::new();
        assert!(split_lines(&mut unread, b"on").unwrap().is_empty());
        assert_eq!(split_lines(&mut unread, b"e\ntwo\nthr").unwrap(), ["one\n", "two\n"]);
        assert_eq!(unread, "thr");
    }
}
