//! The reads and the one write between an election and the first decision. If any fails, a list takes its place.

use std::future::pending;
use std::time::Duration;

use berth_control::{Control, Source};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::manager::State;

/// The timeout of each step.
const TIMEOUT: Duration = Duration::from_secs(3);

impl State {
    pub(crate) async fn take_over(&mut self) {
        self.control.lead();
        self.await_lists().await;
        let is_long = self.control.workload_count() >= self.client.page_size;
        if !(is_long && self.pass_marker().await && self.read_doubtful_jobs().await) {
            self.control.relist(Source::is_backlog);
        }
        self.await_lists().await;
        self.control.caught_up();
    }

    async fn await_lists(&mut self) {
        self.follow_until(pending::<()>(), Control::has_listed, None).await;
    }

    async fn pass_marker(&mut self) -> bool {
        let (client, marker) = (self.client.clone(), self.control.marker(&self.identity));
        // The API server asks our own webhooks about it, and those may have only just started.
        let writing = async {
            loop {
                match client.call(&marker).await {
                    Ok(reply) => return reply,
                    Err(failure) => tracing::debug!(%failure, "cannot write the takeover marker"),
                }
                sleep(TIMEOUT / 20).await;
            }
        };
        let Some(Ok(reply)) = self.follow_until(timeout(TIMEOUT, writing), |_| false, None).await else {
            return false;
        };
        self.follow_until(sleep(TIMEOUT), |control| control.has_seen_marker(&reply), None).await.is_none()
    }

    async fn read_doubtful_jobs(&mut self) -> bool {
        let (client, doubts) = (self.client.clone(), self.control.unconfirmed_starts());
        if doubts.len() > client.page_size {
            return false;
        }
        let reading = timeout(TIMEOUT, join_all(doubts.iter().map(|(_, request)| client.call(request))));
        let Some(Ok(replies)) = self.follow_until(reading, |_| false, None).await else { return false };
        doubts.iter().zip(replies).all(|((source, request), reply)| {
            reply.is_ok_and(|reply| {
                self.control.confirm_start(self.clock.now(), *source, &request.key, &reply)
            })
        })
    }
}
