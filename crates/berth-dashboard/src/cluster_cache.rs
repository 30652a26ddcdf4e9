//! Keeps the dashboard's copy of the cluster current, and throttles the queries on it.

use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Settings;
use berth_control::mirror::Mirror;
use berth_runtime::Feed;
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use crate::history::History;
use crate::recent_events::RecentEvents;
use crate::refusal::Refusal;

const SAMPLING: Duration = Duration::from_secs(2);
/// After work, this many times as long is left to the watches and to the rest of the process.
const REST_FACTOR: u32 = 3;
/// Work runs without a pause until it owes this much rest, so that one click never waits for another.
const BURST_ALLOWANCE: Duration = Duration::from_secs(2);

pub(crate) struct ClusterState {
    pub(crate) mirror: Mirror,
    pub(crate) recent_events: RecentEvents,
    pub(crate) history: History,
    began: Timestamp,
    sampled: Option<(u64, bool)>,
}

pub(crate) struct ClusterCache {
    cluster_state: Arc<Mutex<ClusterState>>,
    questions: Throttle,
    /// This throttles work on copies, which need not lock the cluster state.
    pub(crate) trials: Throttle,
}

/// The lock holds the time at which all owed rest will have been taken.
pub(crate) struct Throttle(Arc<Mutex<Instant>>);

impl Throttle {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) async fn wait(&self) -> Permit {
        let rested = Arc::clone(&self.0).lock_owned().await;
        sleep_until(rested.checked_sub(BURST_ALLOWANCE).unwrap_or(*rested)).await;
        Permit(rested)
    }
}

pub(crate) struct Permit(OwnedMutexGuard<Instant>);

impl Permit {
    /// The permit moves into the work, so that the rest period applies even if the caller hangs up.
    pub(crate) async fn run<T: Send + 'static>(
        mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let done = spawn_blocking(move || {
            let (began, result) = (Instant::now(), work());
            *self.0 = began.max(*self.0) + began.elapsed() * (REST_FACTOR + 1);
            result
        });
        done.await.map_err(Refusal::broken)
    }
}

impl ClusterState {
    fn refresh(&mut self) -> Result<(), Refusal> {
        if !self.mirror.refresh(Timestamp::now()) {
            return Err(Refusal::loading());
        }
        for workload_event in self.mirror.take_workload_events() {
            if workload_event.at.0.as_second() >= self.began.as_second() {
                self.history.note(&workload_event);
            }
            self.recent_events.push(workload_event);
        }
        Ok(())
    }

    fn sample(&mut self) {
        let generation = Some((self.mirror.generation(), self.history.is_restored()));
        if self.sampled != generation && self.refresh().is_ok() {
            self.sampled = generation;
            self.history.sample(&self.mirror, Timestamp::now().as_second());
        }
    }
}

impl ClusterCache {
    pub(crate) fn start(
        settings: &Settings,
        feed: Feed,
        past: Option<&crate::Past>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (recent_events, history, sampled) = Default::default();
        let cluster_state = ClusterState {
            mirror: Mirror::new(settings),
            recent_events,
            history,
            began: Timestamp::now(),
            sampled,
        };
        let cluster_state = Arc::new(Mutex::new(cluster_state));
        tasks.spawn(follow(Arc::clone(&cluster_state), feed));
        tasks.spawn(keep_history(Arc::clone(&cluster_state)));
        past.into_iter().for_each(|past| past.start(&cluster_state, tasks));
        Self { cluster_state, questions: Throttle::new(), trials: Throttle::new() }
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut ClusterState) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.questions.wait().await;
        let mut cluster_state = Arc::clone(&self.cluster_state).lock_owned().await;
        turn.run(move || cluster_state.refresh().and_then(|()| question(&mut cluster_state))).await?
    }
}

async fn follow(cluster_state: Arc<Mutex<ClusterState>>, mut feed: Feed) {
    loop {
        let mut cluster_state = Arc::clone(&cluster_state).lock_owned().await;
        let delivered = spawn_blocking(move || {
            let now = Timestamp::now();
            feed.deliver(&mut cluster_state.mirror, now);
            // If the next query did this work, it would count against the throttle for everyone.
            cluster_state.mirror.refresh(now);
            feed
        });
        let Ok(returned) = delivered.await else { return };
        feed = returned;
        feed.gather().await;
    }
}

async fn keep_history(cluster_state: Arc<Mutex<ClusterState>>) {
    loop {
        sleep(SAMPLING).await;
        let mut cluster_state = Arc::clone(&cluster_state).lock_owned().await;
        if spawn_blocking(move || cluster_state.sample()).await.is_err() {
            return;
        }
    }
}
