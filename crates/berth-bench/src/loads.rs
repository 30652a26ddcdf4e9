//! The loads, and the figures that each one gives.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_testbed::{Patch, reference};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::objects::{GPUS_PER_NODE, TEAMS, in_one_rack, job, urgent};
use crate::site::Site;

const FOR_EVER: u32 = 86_400;
const CHURN_SECONDS: u32 = 10;
const HANDOVERS: usize = 9;

pub(crate) type Figures = Vec<(&'static str, f64)>;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Load {
    /// 1,000 Jobs that all fit
    Burst,
    /// 400 Jobs of ten seconds compete for 64 GPUs, and every fifth may preempt
    Churn,
    /// 3,000 Jobs wait for 16 GPUs; some end, one at a time, and then the manager is killed
    Backlog,
    /// 100 Jobs of 2 to 16 pods, each within one rack, on 1,024 nodes
    Gangs,
}

impl Load {
    fn jobs_and_gpus(self, percent: u32) -> (u32, u32) {
        let scaled = |count: u32| (count * percent).div_ceil(100);
        match self {
            Self::Burst => (scaled(1000), scaled(1000).next_multiple_of(TEAMS)),
            Self::Churn => (scaled(400), 64),
            Self::Backlog => (scaled(3000).max(32), 16),
            Self::Gangs => (scaled(100), scaled(64) * 16 * GPUS_PER_NODE),
        }
    }

    pub(crate) async fn run(self, site: &mut Site, percent: u32) -> Result<Figures> {
        let (jobs, gpus) = self.jobs_and_gpus(percent);
        site.open(gpus, matches!(self, Self::Gangs)).await?;
        let before = cpu_at_rest(site).await?;
        let mut figures = match self {
            Self::Burst => {
                start_all(site, vec![1; jobs as usize], |number, _| job(number, 1, 1, FOR_EVER)).await?
            }
            Self::Churn => churn(site, jobs, gpus).await?,
            Self::Backlog => backlog(site, jobs, gpus).await?,
            Self::Gangs => {
                let sizes = (0..jobs).map(|number| 2 << (number / TEAMS % 4)).collect();
                start_all(site, sizes, |number, pods| in_one_rack(job(number, pods, 4, FOR_EVER))).await?
            }
        };
        let after = cpu_at_rest(site).await?;
        let per_job = |side: usize| (after[side] - before[side]).as_secs_f64() * 1000.0 / f64::from(jobs);
        figures.extend([
            ("Manager CPU per job, ms", per_job(0)),
            ("Control plane CPU per job, ms", per_job(1)),
            ("Manager's peak memory, MiB", site.replica(0).peak_mib()?),
        ]);
        if matches!(self, Self::Backlog) {
            site.restart(0)?;
            figures.push(("From a restart to the next pod, s", hand_over(site).await?));
        }
        figures.push(("Most GPUs over the quota", site.census().most_gpus().saturating_sub(gpus).into()));
        Ok(figures)
    }
}

/// The CPU time of the manager and of the control plane, once the manager has caught up with its work.
async fn cpu_at_rest(site: &Site) -> Result<[Duration; 2]> {
    loop {
        let before = site.replica(0).cpu()?;
        sleep(Duration::from_secs(2)).await;
        let now = site.replica(0).cpu()?;
        if now - before <= Duration::from_millis(20) {
            return Ok([now, site.cluster().cpu()?]);
        }
    }
}

async fn start_all(
    site: &mut Site,
    sizes: Vec<u32>,
    job: fn(u32, u32) -> serde_json::Value,
) -> Result<Figures> {
    let (began, starts) = (Instant::now(), site.census().starts() + sizes.iter().sum::<u32>());
    site.create((1..).zip(sizes).map(|(number, pods)| job(number, pods))).await?;
    site.until("every pod has a node", |census| census.starts() >= starts).await?;
    Ok(vec![("Until every pod has a node, s", began.elapsed().as_secs_f64())])
}

async fn churn(site: &mut Site, count: u32, quota: u32) -> Result<Figures> {
    let (mut random, mut gpus) = (ChaCha8Rng::seed_from_u64(1), 0);
    let jobs = Vec::from_iter((1..=count).map(|number| {
        let size = *[1, 1, 1, 2, 4].choose(&mut random).unwrap_or(&1);
        gpus += size;
        let job = job(number, 1, size, CHURN_SECONDS);
        if random.random_ratio(1, 5) { urgent(job) } else { job }
    }));
    let (began, starts) = (Instant::now(), site.census().starts());
    site.create(jobs).await?;
    site.until("every Job is complete", |census| census.complete_jobs().len() > count as usize).await?;
    let seconds = began.elapsed().as_secs_f64();
    Ok(vec![
        ("Until every Job is complete, s", seconds),
        ("Quota doing useful work, %", f64::from(100 * gpus * CHURN_SECONDS) / f64::from(quota) / seconds),
        ("Starts per job", f64::from(site.census().starts() - starts) / f64::from(count)),
    ])
}

async fn backlog(site: &mut Site, count: u32, quota: u32) -> Result<Figures> {
    // The first jobs fill each team's own share, so that nothing is preempted later.
    start_all(site, vec![1; quota as usize], |number, _| job(number, 1, 1, FOR_EVER)).await?;
    site.create((quota + 1..=count).map(|number| job(number, 1, 1, FOR_EVER))).await?;
    let mut waits = Vec::new();
    for _ in 0..HANDOVERS {
        cpu_at_rest(site).await?;
        waits.push(hand_over(site).await?);
    }
    waits.sort_by(f64::total_cmp);
    Ok(vec![("From a pod's end to the next pod, s", waits[HANDOVERS / 2])])
}

/// Ends a pod, and returns the seconds until another has a node.
async fn hand_over(site: &mut Site) -> Result<f64> {
    let pod = reference("v1", "Pod", "default", site.census().oldest_pod().context("nothing runs")?);
    let (began, starts) = (Instant::now(), site.census().starts());
    let status = json!({"status": {"phase": "Succeeded", "conditions": []}});
    site.cluster().api().status().patch(&pod, Patch::Merge(status)).await?;
    site.until("the next pod has a node", |census| census.starts() > starts).await?;
    Ok(began.elapsed().as_secs_f64())
}
