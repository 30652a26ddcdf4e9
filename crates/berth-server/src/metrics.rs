//! The metrics endpoint.

use std::time::Duration;

use berth_runtime::{Client, Handle};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::access::{Access, CacheTtls, Denial, Wanted};
use crate::listen::{Responder, reply, text};

const PATH: &str = "/metrics";

pub(crate) struct Scrapes {
    access: Access,
    manager: Handle,
    /// One scrape is put together at a time, since a large cluster's takes megabytes.
    turn: Mutex<()>,
}

impl Scrapes {
    pub(crate) fn new(client: &Client, manager: Handle) -> Self {
        let ttls = CacheTtls {
            identity: Duration::from_mins(1),
            allowed: Duration::from_mins(5),
            denied: Duration::from_secs(30),
        };
        Self { access: Access::new(client, ttls), manager, turn: Mutex::new(()) }
    }

    async fn admit(&self, headers: &HeaderMap) -> Result<(), Denial> {
        self.access.authorize(&self.access.identify(headers).await?, Wanted::Path(PATH)).await
    }

    async fn scrape(&self) -> Option<String> {
        let _turn = self.turn.lock().await;
        let metrics = self.manager.ask(|control| control.metrics(Timestamp::now())).await?;
        // The webhooks share this thread.
        let write = move || format!("{metrics}{}", process_metrics().unwrap_or_default());
        tokio::task::spawn_blocking(write).await.ok()
    }
}

impl Responder for Scrapes {
    async fn respond(&self, request: Request<Bytes>) -> Response<Bytes> {
        if request.uri().path() != PATH {
            return text(StatusCode::NOT_FOUND, "not found");
        }
        if let Err(denial) = self.admit(request.headers()).await {
            return text(denial.status(), denial.to_string());
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "metrics can only be read");
        }
        match self.scrape().await {
            Some(body) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body),
            None => text(StatusCode::SERVICE_UNAVAILABLE, "the manager is stopping"),
        }
    }
}

/// Returns `None` where there is no `/proc`.
fn process_metrics() -> Option<String> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let [stat, status] = ["stat", "status"].map(|file| std::fs::read_to_string(format!("/proc/self/{file}")));
    let (stat, status) = (stat.ok()?, status.ok()?);
    // The user's and the kernel's time are fields 14 and 15. Field 2, the program's name, may hold spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let seconds = times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND;
    let bytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024;
    Some(format!(
        "# HELP process_cpu_seconds_total CPU time used.\n\
         # TYPE process_cpu_seconds_total counter\n\
         process_cpu_seconds_total {seconds}\n\
         # HELP process_resident_memory_bytes Memory in use.\n\
         # TYPE process_resident_memory_bytes gauge\n\
         process_resident_memory_bytes {bytes}\n"
    ))
}

#[cfg(test)]
mod tests {
    use berth_runtime::{Clock, Manager};

    use super::*;
    use crate::access::tests::{Health, Reviews, get};

    #[tokio::test]
    async fn only_a_caller_with_the_right_gets_any_metric() {
        let reviews = Reviews::default();
        let client = Client::new(reviews.clone());
        let manager = Manager::new(Default::default(), client.clone(), Clock::System, String::new());
        let scrapes = Scrapes::new(&client, manager.handle());
        tokio::spawn(manager.run(std::future::pending()));
        let answer = async |token| {
            let (head, body) = scrapes.respond(get(PATH, token)).await.into_parts();
            (head.status.as_u16(), String::from_utf8_lossy(&body).contains("kueue_build_info{"))
        };
        reviews.set(Health::Down);
        assert_eq!(answer("scraper-token").await, (401, false));
        reviews.set(Health::Up);
        assert_eq!([answer("").await, answer("made-up").await], [(401, false); 2]);
        assert_eq!(answer("ada-token").await, (403, false));
        assert_eq!(answer("scraper-token").await, (200, true));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_process_reports_its_memory() {
        let text = process_metrics().unwrap();
        assert!(text.split_whitespace().last().unwrap().parse::<u64>().unwrap() > 1 << 20, "{text}");
    }
}
