//! The history as a table of jobs, for `berth simulate`.

use std::collections::BTreeSet;
use std::fs::File;

use berth_api::Quantity;
use berth_api::history::{JobRecord, State};

use super::seconds_run;

/// A job that has finished needs the time of its last admission. Any other asks for all the time that it has run.
fn runtime(job: &JobRecord) -> i64 {
    let last = job.runs.last().filter(|_| job.state == State::Finished);
    last.and_then(|run| Some(run.end?.0.as_second() - run.admitted.0.as_second()))
        .unwrap_or_else(|| seconds_run(job))
}

pub(crate) fn as_trace(mut jobs: Vec<JobRecord>) -> anyhow::Result<File> {
    jobs.sort_by_key(|job| job.submitted);
    let resources: BTreeSet<_> =
        jobs.iter().flat_map(|job| job.requests.keys()).filter(|it| *it != "pods").collect();
    let mut writer = csv::Writer::from_writer(tempfile::tempfile()?);
    let titles = ["name", "queue", "user", "submit", "runtime", "limit", "priority", "pods"];
    writer.write_record(titles.into_iter().chain(resources.iter().map(|it| it.as_str())))?;
    for job in &jobs {
        let cells = [
            format!("{}/{}", job.namespace, job.name),
            format!("{}/{}", job.namespace, job.local_queue),
            job.user.to_string(),
            job.submitted.to_string(),
            runtime(job).max(job.runs.len().min(1).try_into()?).to_string(),
            job.time_limit_seconds.map(|it| it.to_string()).unwrap_or_default(),
            job.priority.to_string(),
            job.pods.to_string(),
        ];
        // Pods that differ cannot be told apart any more, so such a job is replayed as one pod.
        let pods = i128::from(job.pods.max(1));
        let is_even = job
            .requests
            .iter()
            .all(|(name, it)| if name == "cpu" { it.milli_ceil() } else { it.units_ceil() } % pods == 0);
        let each = |resource| {
            job.requests
                .get(resource)
                .map(|all| Quantity::from_nanos(all.nanos() / if is_even { pods } else { 1 }).to_string())
        };
        let mut cells = Vec::from(cells);
        if !is_even {
            "1".clone_into(&mut cells[7]);
        }
        writer.write_record(
            cells.into_iter().chain(resources.iter().map(|it| each(*it).unwrap_or_default())),
        )?;
    }
    Ok(writer.into_inner()?)
}
