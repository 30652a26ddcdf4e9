//! Compares what Berth has recorded with the census, once every Job is complete.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_testbed::fixtures::named;
use berth_testbed::retry;
use serde_json::Value;

use crate::objects::GPU;
use crate::site::Site;

/// Berth bills a run from its admission, and to whole seconds, so each pod may be billed for this much more or less.
const SECONDS_PER_POD: f64 = 3.0;

pub(super) async fn compare(
    site: &Site,
    berth: &Path,
    database: &str,
    quota: u32,
    out: &mut impl Write,
) -> Result<()> {
    retry(Duration::from_mins(2), async || holds_nothing(site).await).await?;
    let ask = |arguments: &[&str]| -> Result<Value> {
        let answer =
            Command::new(berth).args(arguments).env("KUBECONFIG", site.cluster().kubeconfig()).output()?;
        ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr));
        Ok(serde_json::from_slice(&answer.stdout)?)
    };
    let (usage, history) =
        (ask(&["usage", "-ojson"])?, ask(&["history", "--database", database, "--limit=0", "-ojson"])?);
    let jobs = items(&history["jobs"]);
    let runs = Vec::from_iter(jobs.iter().flat_map(|job| items(&job["runs"])));
    let ledger: f64 = items(&usage["usage"]).iter().filter_map(|row| row["hours"].as_f64()).sum();
    let recorded: f64 = runs.iter().filter_map(|run| run["resourceHours"][GPU].as_f64()).sum();
    let slack = jobs.iter().map(|job| gpus(job) * items(&job["runs"]).len() as f64).sum::<f64>()
        * SECONDS_PER_POD
        / 3600.0;

    let census = site.census();
    let (complete, counted) = (census.complete_jobs(), census.gpu_hours());
    writeln!(
        out,
        "{} Jobs are complete, and the history has {} with {} runs",
        complete.len(),
        jobs.len(),
        runs.len()
    )?;
    writeln!(
        out,
        "GPU-hours: {counted:.2} by the pods, {ledger:.2} in the ledgers, {recorded:.2} in the history"
    )?;
    writeln!(out, "At most {} of {quota} GPUs were in use", census.most_gpus())?;

    let finished =
        jobs.iter().filter(|job| job["state"] == "finished").filter_map(|job| job["name"].as_str());
    let finished = BTreeSet::from_iter(finished.map(str::to_owned));
    let wrong = Vec::from_iter(complete.symmetric_difference(&finished));
    ensure!(
        wrong.is_empty() && jobs.len() == complete.len(),
        "the history is wrong about these Jobs: {wrong:?}"
    );
    ensure!((ledger - recorded).abs() < 0.01, "the ledgers and the history differ");
    ensure!(
        (ledger - counted).abs() <= slack,
        "the ledgers are more than {slack:.2} GPU-hours from the pods"
    );
    ensure!(census.most_gpus() <= quota, "the pods were over the quota");
    Ok(())
}

async fn holds_nothing(site: &Site) -> Result<()> {
    let api = site.cluster().api();
    for queue in api.list(&named("ClusterQueue", "")).await? {
        let status = &queue["status"];
        ensure!(
            status["reservingWorkloads"] == 0 && status["pendingWorkloads"] == 0,
            "a queue is not empty: {status}"
        );
    }
    // Only the first Job has no time to live.
    let left = api.list(&named("Workload", "")).await?.len();
    ensure!(left == 1, "{left} Workloads are left");
    Ok(())
}

fn gpus(job: &Value) -> f64 {
    job["requests"][GPU].as_str().and_then(|it| it.parse().ok()).unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
