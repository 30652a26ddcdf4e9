//! Replays a trace against queues, in virtual time.

mod accumulator;
mod errors;
mod page;
mod plot;
mod run;
mod setup;
mod summary;

use berth_api::Map;
use serde::Serialize;

pub use self::accumulator::{Figures, Outcome};
pub use self::errors::{Distribution, Errors};
pub use self::page::page;
pub use self::run::JobRecord;
use self::run::Run;
pub use self::setup::Setup;
use crate::objects::InputError;
use crate::trace::{Job, Trace};

/// A trace that is not in order of time has to be held in memory.
const MAX_UNSORTED_JOBS: u64 = 2_000_000;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Simulation {
    /// Jobs without a runtime or pods, and Workloads that have never run.
    pub skipped: u64,
    /// For a snapshot, the share of each resource's hours that the cluster ran and that is not replayed.
    #[serde(rename = "leftOut", skip_serializing_if = "Map::is_empty")]
    pub left_out: Map<f64>,
    /// One for each setup, in their order.
    pub configurations: Vec<Outcome>,
}

/// Receives the progress of a simulation. By the first call, the whole trace is known to be readable.
pub trait Observer {
    fn warning(&mut self, text: &str);

    /// Jobs are reported in order of arrival, except one that outlasts very many later ones.
    fn job(&mut self, setup: usize, record: JobRecord);

    fn progress(&mut self, arrived: u64, of: u64);
}

pub fn simulate(
    mut setups: Vec<Setup>,
    trace: &Trace,
    observer: &mut dyn Observer,
) -> Result<Simulation, InputError> {
    let resources: Vec<_> = setups.iter().flat_map(|setup| setup.replay.total_quota().into_keys()).collect();
    let (mut total, mut latest, mut sorted) = (0, i64::MIN, true);
    let summary = trace.read(&resources, &mut |job| {
        (total, sorted, latest) = (total + 1, sorted && latest <= job.submit, job.submit);
        if !sorted && total > MAX_UNSORTED_JOBS {
            return Err(format!("a trace of over {MAX_UNSORTED_JOBS} jobs must be sorted by submit time"));
        }
        setups.iter().try_for_each(|setup| setup.route(&job).map(drop))
    })?;
    if total == 0 {
        let cause = format!("it has no job that ran ({} skipped)", summary.skipped);
        return Err(InputError::new(trace.name, cause));
    }
    setups.iter_mut().flat_map(|setup| setup.warnings.drain(..)).for_each(|text| observer.warning(&text));
    summary.warnings.iter().for_each(|text| observer.warning(&format!("{}: {text}", trace.name)));

    let mut runs: Vec<_> = setups.into_iter().map(|setup| Run::new(setup, summary.epoch)).collect();
    let mut arrived = 0;
    let mut arrive = |job: Job| {
        for (index, run) in runs.iter_mut().enumerate() {
            run.arrive(&job, &mut |record| observer.job(index, record))?;
        }
        arrived += 1;
        observer.progress(arrived, total);
        Ok(())
    };
    if sorted {
        trace.read(&resources, &mut arrive)?;
    } else {
        let mut jobs = Vec::new();
        trace.read(&resources, &mut |job| {
            jobs.push(job);
            Ok(())
        })?;
        jobs.sort_by_key(|job| job.submit);
        jobs.into_iter().try_for_each(arrive).map_err(|cause| InputError::new(trace.name, cause))?;
    }
    let outcomes =
        runs.into_iter().enumerate().map(|(index, run)| run.end(&mut |record| observer.job(index, record)));
    Ok(Simulation {
        skipped: summary.skipped,
        left_out: summary.left_out,
        configurations: outcomes.collect(),
    })
}
