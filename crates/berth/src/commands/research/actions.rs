//! `berth cancel`, `hold`, `release` and `requeue`. Each writes only to the job, and the manager does the rest.

use anyhow::{Context, bail, ensure};
use berth_api::annotations::{HOLD, REQUEUE};
use berth_control::JobState;
use berth_insight::tables::state_in_words;
use serde_json::{Value, json};

use super::targets::{Arguments, DryRun, Target, reference};
use crate::commands::api::{items, text, unless_absent};
use crate::commands::connection::Cluster;
use crate::commands::discovery::Discovery;
use crate::commands::output::print_to_stderr;
use crate::commands::{print, printable};

const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Cancel,
    Hold,
    Release,
    Requeue,
}

impl Action {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Cancel => ("Cancel", "cancelled"),
            Self::Hold => ("Hold", "held"),
            Self::Release => ("Release", "released"),
            Self::Requeue => ("Requeue", "requeued"),
        }
    }

    /// Returns the annotations to write, or none for a deletion. The error says why the job is left alone.
    fn change(self, target: &Target) -> anyhow::Result<Option<Value>> {
        let (kind, status) = (text(&target.job["kind"]), target.status());
        let state = status.as_ref().map_or(JobState::Waiting, |it| it.0.state);
        let has_ended = matches!(state, JobState::Finished | JobState::Failed);
        let may_requeue = matches!(
            state,
            JobState::Running | JobState::UnderNotice | JobState::Reserved | JobState::TimedOut
        );
        Ok(Some(match self {
            Self::Cancel => return Ok(None),
            _ if kind == "Deployment" => {
                bail!("each pod of a Deployment is queued by itself; scale it instead")
            }
            Self::Release => json!({HOLD: null}),
            _ if has_ended => bail!("it has {}", state_in_words(state)),
            Self::Hold => json!({HOLD: "true"}),
            Self::Requeue if kind == "Pod" => bail!("a pod that is stopped cannot start again"),
            Self::Requeue if state == JobState::Deactivated => {
                bail!("only an administrator can resume a deactivated job")
            }
            Self::Requeue if target.workloads.is_empty() => bail!("it has no Workload that you may list"),
            Self::Requeue if target.workloads.iter().all(is_finished) => {
                bail!("it has timed out and failed, so submit it again")
            }
            Self::Requeue if !may_requeue => {
                bail!("it is {}, so there is no run to stop", state_in_words(state))
            }
            Self::Requeue => json!({REQUEUE: status.map(|it| it.1)}),
        }))
    }
}

fn is_finished(workload: &Value) -> bool {
    items(&workload["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Finished" && it["status"] == "True")
}

pub(super) async fn run(action: Action, arguments: &Arguments) -> anyhow::Result<()> {
    let cluster = arguments.connection.open().await?;
    let (targets, (verb, done)) = (arguments.find(&cluster).await?, action.words());
    ensure!(!targets.is_empty(), "no queued job of namespace {} matches", cluster.namespace);
    let (is_indirect, is_real) = (arguments.is_indirect(targets.len()), arguments.dry_run == DryRun::None);
    if is_real && !arguments.yes && (is_indirect || targets.len() > MAX_LISTED) {
        confirm(verb, &targets)?;
    }
    let (mut discovery, mut failures) = (Discovery::new(&cluster), 0);
    for target in &targets {
        let name = reference(&target.job);
        let outcome = match action.change(target) {
            Ok(change) => write(&cluster, &mut discovery, target, change, arguments.dry_run).await,
            Err(cause) if is_indirect => {
                print(&format!("{}\n", printable(&format!("{name} is left as it is: {cause}"))))?;
                continue;
            }
            Err(cause) => Err(cause),
        };
        let has_quota = target.status().is_some_and(|it| it.0.state <= JobState::Reserved);
        let note = match action {
            _ if !is_real => " (dry run)",
            Action::Hold if has_quota => "; it goes on running, and `berth requeue` would stop it",
            _ => "",
        };
        match outcome {
            Ok(()) => print(&format!("{} {done}{note}\n", printable(&name)))?,
            Err(error) if targets.len() == 1 => return Err(error.context(format!("{name} is not {done}"))),
            Err(error) => {
                failures += 1;
                print_to_stderr(&format!("{name} is not {done}: {error:#}"));
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} jobs are not {done}", targets.len());
    Ok(())
}

fn confirm(verb: &str, targets: &[Target]) -> anyhow::Result<()> {
    let listed: String =
        targets.iter().take(MAX_LISTED).map(|it| format!("  {}\n", printable(&reference(&it.job)))).collect();
    let rest = if targets.len() > MAX_LISTED { "  ...\n" } else { "" };
    print(&format!("{listed}{rest}{verb} these {} jobs (y/n)? ", targets.len()))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let agrees = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
    ensure!(agrees, "nothing was changed; answer y, or give --yes");
    Ok(())
}

/// The UID spares a newer job of the same name.
async fn write(
    cluster: &Cluster,
    discovery: &mut Discovery<'_>,
    Target { job, workloads }: &Target,
    annotations: Option<Value>,
    dry_run: DryRun,
) -> anyhow::Result<()> {
    if dry_run == DryRun::Client {
        return Ok(());
    }
    let served = discovery
        .kind(text(&job["apiVersion"]), text(&job["kind"]))
        .await?
        .context("its kind is not served")?;
    let (all, is_dry) = (served.collection(cluster, &cluster.namespace), dry_run == DryRun::Server);
    // Any pod of a group may be the one that speaks for it.
    let group = workloads
        .iter()
        .filter(|_| job["kind"] == "Pod")
        .flat_map(|it| items(&it["metadata"]["ownerReferences"]));
    let others = group
        .filter(|it| it["kind"] == "Pod" && it["uid"] != job["metadata"]["uid"] && annotations.is_some());
    for it in [&job["metadata"]].into_iter().chain(others) {
        let call = all.child(text(&it["name"]));
        let written = match &annotations {
            Some(annotations) => {
                let patch = json!({"metadata": {"uid": it["uid"], "annotations": annotations}});
                call.with("dryRun", if is_dry { "All" } else { "" }).merge(&patch).await
            }
            None => {
                let dry_run = if is_dry { json!(["All"]) } else { json!([]) };
                call.delete(&json!({"propagationPolicy": "Background", "preconditions": {"uid": it["uid"]}, "dryRun": dry_run})).await
            }
        };
        unless_absent(written)?;
    }
    Ok(())
}
