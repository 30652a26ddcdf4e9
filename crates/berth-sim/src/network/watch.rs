//! Each watch lags, breaks and expires on its own, so the manager hears of different kinds in any order.

use berth_runtime::{BoxError, ResponseBody};
use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::time::{Instant, sleep, sleep_until};

use super::Link;

const EXPIRED: &str = "{\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"an injected fault\"}}\n";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Lags,
    Breaks,
    Expires,
}

pub(super) fn unreliable(link: Link, path: String, body: ResponseBody) -> ResponseBody {
    let frames = futures_util::stream::unfold((link, path, body), async |(link, path, mut body)| {
        let event = body.frame().await?.ok()?.into_data().ok()?;
        Some((link.deliver(&path, event).await.map(Frame::data), (link, path, body)))
    });
    StreamBody::new(frames).boxed_unsync()
}

impl Link {
    async fn deliver(&self, path: &str, event: Bytes) -> Result<Bytes, BoxError> {
        if self.meets_a_fault(1) {
            let fault = self.state().random.one_of([
                Fault::Lags,
                Fault::Lags,
                Fault::Lags,
                Fault::Breaks,
                Fault::Expires,
            ]);
            let lag = self.state().random.millis(10..=2500);
            self.network.journal.lock().count(&format!("watch: {fault:?}"));
            self.network
                .journal
                .lock()
                .note(format_args!("replica {}'s watch of {path}: {fault:?}", self.replica));
            match fault {
                Fault::Lags => sleep(lag).await,
                Fault::Breaks => return Err("the connection was reset".into()),
                Fault::Expires => return Ok(EXPIRED.into()),
            }
        }
        let cut_until = self.state().cut_until;
        if cut_until > Instant::now() {
            sleep_until(cut_until).await;
        }
        if !path.ends_with("/workloads") && !path.ends_with("/jobs") {
            self.mark_seen(path, revision(&event).unwrap_or(0));
        }
        Ok(self.network.plant.iter().fold(event, |event, plant| plant.corrupt_response(path, event)))
    }
}

fn revision(event: &[u8]) -> Option<u64> {
    str::from_utf8(event).ok()?.split_once("\"resourceVersion\":\"")?.1.split('"').next()?.parse().ok()
}
