//! A long run of Berth with its features on, two replicas and regular kills.

mod recount;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_testbed::fixtures::With;
use berth_testbed::{Patch, Postgres};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::manager::Manager;
use crate::objects::{self, GPU, GPUS_PER_NODE};
use crate::site::Site;

const GPUS: u32 = 16 * GPUS_PER_NODE;
/// So many Jobs wait or run at any time, which is about twice what fits.
const JOBS: usize = 80;
const REPLICAS: usize = 2;
const MOST_GROWTH: f64 = 1.1;

/// Run Berth under churn with notice, budgets, history and moves, kill its replicas, and recount
#[derive(Debug, clap::Parser)]
pub struct Soak {
    /// Berth's binary
    berth: Manager,
    /// How many replicas to kill: the leader in the first half of the run, and then the follower
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u32).range(2..))]
    kills: u32,
    /// The time before each kill
    #[arg(long, default_value_t = 300)]
    seconds: u64,
}

impl Soak {
    /// Fails if the memory grows, or if the recount does not agree.
    pub async fn run(&self, out: &mut impl Write) -> Result<()> {
        let database = Postgres::start()?;
        let mut site =
            Site::start(&self.berth, REPLICAS, vec![format!("--history={}", database.url())]).await?;
        site.open(GPUS, true).await?;
        site.cluster().api().patch(&objects::cohort(), Patch::Merge(settings())).await?;
        let (mut users, mut memory) =
            (Users { random: ChaCha8Rng::seed_from_u64(1), submitted: 1 }, Vec::new());
        for kill in 1..=self.kills {
            users.submit_for(&mut site, Duration::from_secs(self.seconds)).await?;
            let leader = (0..REPLICAS).find(|it| site.replica(*it).log().contains("elected leader"));
            let leader = leader.context("no replica leads")?;
            let follower = (leader + 1) % REPLICAS;
            let [leading, following] =
                [site.replica(leader).resident_mib()?, site.replica(follower).resident_mib()?];
            let complete = site.census().complete_jobs().len();
            writeln!(
                out,
                "{complete} Jobs are complete; the leader has {leading:.1} MiB, the follower {following:.1}"
            )?;
            if kill <= self.kills / 2 {
                site.restart(leader)?;
            } else {
                // One leader stays, so that a leak has time to show.
                memory.push(leading);
                site.restart(follower)?;
            }
        }
        site.until("every Job is complete", |census| {
            census.complete_jobs().len() == users.submitted as usize
        })
        .await?;
        recount::compare(&site, self.berth.binary(), &database.url(), GPUS, out).await?;
        let growth = memory[memory.len() - 1] / memory[0];
        ensure!(growth <= MOST_GROWTH, "the last leader's memory has grown to {growth:.2} times its size");
        Ok(())
    }
}

fn settings() -> Value {
    json!({})
        .annotated("berth/preemption-notice", "3s")
        .annotated("berth/budget-per-day", &format!("{GPU}: {}", GPUS * 24))
        .annotated("berth/default-time-limit", "1h")
        .annotated("berth/checkpoint-interval", "10s")
        .annotated("berth/victim-choice", "LeastWaste")
        .annotated("berth/defragment", "true")
}

struct Users {
    random: ChaCha8Rng,
    submitted: u32,
}

impl Users {
    async fn submit_for(&mut self, site: &mut Site, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            site.check()?;
            let open = self.submitted as usize - site.census().complete_jobs().len();
            site.create((open..JOBS).map(|_| self.next_job())).await?;
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    fn next_job(&mut self) -> Value {
        let shapes = [(1, 1), (1, 1), (1, 1), (1, 2), (1, 2), (1, 2), (1, 4), (2, GPUS_PER_NODE)];
        let (pods, gpus) = *shapes.choose(&mut self.random).unwrap_or(&shapes[0]);
        let job = objects::job(self.submitted, pods, gpus, self.random.random_range(5..60));
        self.submitted += 1;
        let job = job.with_spec(json!({"ttlSecondsAfterFinished": 0}));
        if self.random.random_ratio(1, 10) { objects::urgent(job) } else { job }
    }
}
