//! The dashboard's picture of the cluster: keeping it current, and taking turns to question it.

use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Settings;
use berth_control::mirror::Mirror;
use berth_runtime::{Client, Feed};
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use crate::history::History;
use crate::journal::Journal;
use crate::refusal::Refusal;

const SAMPLING: Duration = Duration::from_secs(2);
/// After work, this many times as long is left to the watches and to the rest of the process.
const REST_FACTOR: u32 = 3;
/// A burst of work goes without rest until it owes this much, so that one click never waits for another.
const CREDIT: Duration = Duration::from_secs(2);

pub(crate) struct Picture {
    pub(crate) mirror: Mirror,
    pub(crate) journal: Journal,
    pub(crate) history: History,
    began: Timestamp,
    sampled: Option<u64>,
}

pub(crate) struct Observatory {
    picture: Arc<Mutex<Picture>>,
    questions: Turns,
    /// For work on copies, which need not keep others from the picture.
    pub(crate) trials: Turns,
}

/// Holds when all rest will have been taken.
pub(crate) struct Turns(Arc<Mutex<Instant>>);

impl Turns {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) async fn wait(&self) -> Turn {
        let rested = Arc::clone(&self.0).lock_owned().await;
        sleep_until(rested.checked_sub(CREDIT).unwrap_or(*rested)).await;
        Turn(rested)
    }
}

pub(crate) struct Turn(OwnedMutexGuard<Instant>);

impl Turn {
    /// The turn goes with the work, so that a caller who hangs up still pays for it.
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

impl Picture {
    fn refresh(&mut self) -> Result<(), Refusal> {
        if !self.mirror.refresh(Timestamp::now()) {
            return Err(Refusal::loading());
        }
        for happening in self.mirror.take_happenings() {
            if happening.at.0.as_second() >= self.began.as_second() {
                self.history.note(&happening);
            }
            self.journal.push(happening);
        }
        Ok(())
    }

    fn sample(&mut self) {
        let edition = Some(self.mirror.edition());
        if self.sampled != edition && self.refresh().is_ok() {
            self.sampled = edition;
            self.history.sample(&self.mirror, Timestamp::now().as_second());
        }
    }
}

impl Observatory {
    pub(crate) fn start(settings: &Settings, client: Client, tasks: &mut JoinSet<()>) -> Self {
        let (journal, history, sampled) = Default::default();
        let picture =
            Picture { mirror: Mirror::new(settings), journal, history, began: Timestamp::now(), sampled };
        let picture = Arc::new(Mutex::new(picture));
        tasks.spawn(follow(Arc::clone(&picture), Feed::new(client)));
        tasks.spawn(keep_history(Arc::clone(&picture)));
        Self { picture, questions: Turns::new(), trials: Turns::new() }
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Picture) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.questions.wait().await;
        let mut picture = Arc::clone(&self.picture).lock_owned().await;
        turn.run(move || picture.refresh().and_then(|()| question(&mut picture))).await?
    }
}

async fn follow(picture: Arc<Mutex<Picture>>, mut feed: Feed) {
    loop {
        let mut picture = Arc::clone(&picture).lock_owned().await;
        let delivered = spawn_blocking(move || {
            let now = Timestamp::now();
            feed.deliver(&mut picture.mirror, now);
            // Left to the next question, this work would count against everyone's turns.
            picture.mirror.refresh(now);
            feed
        });
        let Ok(returned) = delivered.await else { return };
        feed = returned;
        feed.gather().await;
    }
}

async fn keep_history(picture: Arc<Mutex<Picture>>) {
    loop {
        sleep(SAMPLING).await;
        let mut picture = Arc::clone(&picture).lock_owned().await;
        if spawn_blocking(move || picture.sample()).await.is_err() {
            return;
        }
    }
}
