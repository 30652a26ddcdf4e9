//! Watches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{Body, Call, with_type};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::selector::Filter;
use crate::store::{Stored, Transition};

const DEFAULT_TIMEOUT_SECONDS: u32 = 1800;

enum Queued {
    Change(Arc<Transition>),
    InitialEventsEnd(u64),
    Failure(Error),
}

struct Watch {
    call: Call,
    filter: Filter,
    /// What happened before the watch began.
    backlog: VecDeque<Queued>,
    live: mpsc::Receiver<Arc<Transition>>,
    after: u64,
    deadline: Instant,
    next_bookmark: Instant,
    failed: bool,
}

pub(super) fn start(call: Call) -> Result<Response<Body>> {
    let filter = call.filter()?;
    let after = call.number("resourceVersion")?.unwrap_or(0);
    let seconds =
        call.number("timeoutSeconds")?.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let streams_list = call.flag("sendInitialEvents");
    let resource = &call.endpoint.resource.name;
    let mut state = call.sandbox.state();
    let mut backlog = VecDeque::new();
    if streams_list || (after == 0 && call.parameter("sendInitialEvents").is_empty()) {
        let added =
            |stored: &Arc<Stored>| Transition { revision: u64::MAX, old: None, new: Some(stored.clone()) };
        backlog.extend(
            state.objects(resource, &call.namespace).map(|stored| Queued::Change(Arc::new(added(stored)))),
        );
        backlog.extend(streams_list.then_some(Queued::InitialEventsEnd(state.revision)));
    } else if after > 0 {
        match state.changes_since(resource, after) {
            Ok(changes) => backlog.extend(changes.into_iter().map(Queued::Change)),
            Err(error) => backlog.push_back(Queued::Failure(error)),
        }
    }
    let live = state.subscribe(resource, filter.clone());
    drop(state);
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let mut watch =
        Watch { call, filter, backlog, live, after, deadline, next_bookmark: deadline, failed: false };
    watch.plan_bookmark();
    let frames = futures_util::stream::unfold(watch, async |mut watch| {
        Some((Ok(Frame::data(watch.next().await?)), watch))
    });
    Ok(with_type("application/json", StreamBody::new(frames).boxed_unsync()))
}

impl Watch {
    async fn next(&mut self) -> Option<Bytes> {
        while !self.failed {
            let queued = match self.backlog.pop_front() {
                Some(queued) => queued,
                None => tokio::select! {
                    biased;
                    change = self.live.recv(), if Instant::now() < self.deadline => Queued::Change(change?),
                    () = sleep_until(self.next_bookmark) => match self.on_timer()? {
                        Some(bookmark) => return Some(bookmark),
                        None => continue,
                    },
                },
            };
            match queued {
                Queued::Change(change) => match self.event(&change).await {
                    Ok(Some(event)) => return Some(event),
                    Ok(None) => {}
                    Err(error) => self.backlog.push_front(Queued::Failure(error)),
                },
                Queued::InitialEventsEnd(revision) => {
                    return Some(self.bookmark(revision, json!({"k8s.io/initial-events-end": "true"})));
                }
                Queued::Failure(error) => {
                    self.failed = true;
                    return Some(line("ERROR", error.to_status().to_string().as_bytes()));
                }
            }
        }
        None
    }

    /// Without bookmarks, the only timer is the deadline.
    fn plan_bookmark(&mut self) {
        let interval = self.call.sandbox.state().settings.bookmark_interval.max(Duration::from_millis(1));
        let due = Instant::now().checked_add(interval).filter(|_| self.call.flag("allowWatchBookmarks"));
        self.next_bookmark = due.map_or(self.deadline, |due| due.min(self.deadline));
    }

    /// `None` ends the watch.
    fn on_timer(&mut self) -> Option<Option<Bytes>> {
        if Instant::now() >= self.deadline {
            return None;
        }
        self.plan_bookmark();
        // A bookmark promises that every earlier change was delivered, so none may be queued or dropped.
        let state = self.call.sandbox.state();
        let caught_up = self.live.is_empty() && !self.live.is_closed() && state.revision >= self.after;
        Some(caught_up.then(|| self.bookmark(state.revision, Value::Null)))
    }

    fn bookmark(&self, revision: u64, annotations: Value) -> Bytes {
        let (api_version, kind) = self.call.rendered_type();
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"resourceVersion": revision.to_string()}});
        object.set(&["metadata", "annotations"], annotations);
        line("BOOKMARK", object.to_string().as_bytes())
    }

    /// An object that stops matching is reported as deleted, and one that starts as added.
    async fn event(&self, change: &Transition) -> Result<Option<Bytes>> {
        let [old, new] =
            [&change.old, &change.new].map(|side| side.as_ref().filter(|s| self.filter.matches(&s.value)));
        let (kind, object) = match (old, new) {
            _ if change.revision <= self.after => return Ok(None),
            (None, None) => return Ok(None),
            (None, Some(new)) => ("ADDED", new.clone()),
            (Some(_), Some(new)) => ("MODIFIED", new.clone()),
            (Some(old), None) => (
                "DELETED",
                Stored::at_revision(Value::clone(&old.value), old.entries.clone(), change.revision),
            ),
        };
        Ok(Some(line(kind, &self.call.render(&object).await?)))
    }
}

fn line(kind: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}
