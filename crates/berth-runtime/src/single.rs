//! Follows one object.

use berth_api::resource::{Key, Resource};
use berth_control::{Change, Failure};
use serde_json::Value;

use crate::client::Client;
use crate::watch::{Watch, Watcher};

/// Why there is no object to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    NotFound,
    Forbidden,
}

/// Gives `take` each version of the object, or why there is none. It never ends.
pub async fn follow_object(
    client: Client,
    resource: Resource,
    key: &Key,
    mut take: impl FnMut(Result<Value, Absence>),
) {
    let watch = Watch { namespace: key.namespace().into(), name: key.name().into(), ..Watch::all(resource) };
    let (mut watcher, mut is_listed) = (Watcher::new(client, watch), false);
    loop {
        match watcher.try_next().await {
            Ok(Change::ListBegan) => is_listed = false,
            Ok(Change::Stored(json)) => {
                is_listed = true;
                take(serde_json::from_slice(&json).or(Err(Absence::NotFound)));
            }
            Ok(Change::ListEnded { .. }) if is_listed => {}
            Ok(_) => take(Err(Absence::NotFound)),
            Err(failure) => {
                if let Failure::Refused { code: code @ (403 | 404), .. } = failure {
                    take(Err(if code == 403 { Absence::Forbidden } else { Absence::NotFound }));
                    // A watch that resumed would not bring it back until it changes.
                    watcher.relist();
                }
                watcher.recover(&failure).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use bytes::Bytes;
    use futures_util::future::BoxFuture;
    use http_body_util::{BodyExt, Full};

    use super::*;
    use crate::client::{BoxError, ResponseBody, Transport};

    /// A server that refuses the first watch, as one does before it has loaded its roles. Later watches get no events.
    struct Restarting(Mutex<Option<u16>>);

    impl Transport for Restarting {
        fn send(
            &self,
            request: http::Request<Bytes>,
        ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
            let is_watch = request.uri().query().is_some_and(|query| query.starts_with("watch"));
            let code = if is_watch { self.0.lock().unwrap().take() } else { Some(200) };
            let Some(code) = code else { return Box::pin(std::future::pending()) };
            let list = Full::new(Bytes::from(r#"{"metadata": {"resourceVersion": "1"}, "items": [{}]} "#));
            let response =
                http::Response::builder().status(code).body(list.map_err(BoxError::from).boxed_unsync());
            Box::pin(async { Ok(response?) })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_comes_back_when_it_may_be_read_again() {
        let (client, mut seen) = (Client::new(Restarting(Mutex::new(Some(403)))), Vec::new());
        let (secret, key) = (Resource::of("v1", "Secret", "secrets"), Key::new("team", "worker"));
        let following = follow_object(client, secret, &key, |object| seen.push(object.err()));
        let _ = tokio::time::timeout(Duration::from_secs(10), following).await;
        assert_eq!(seen, [None, Some(Absence::Forbidden), None]);
    }
}
