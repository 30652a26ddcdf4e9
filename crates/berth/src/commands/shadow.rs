//! `berth shadow`.

use std::path::PathBuf;
use std::time::Duration;

use berth_control::Source;
use berth_control::shadow::{Finding, Shadow, Summary, Verdict};

use berth_runtime::{Clock, Shadowing};
use clap::Args;

use super::connection::{Connection, runtime};
use super::interruption::interruption;
use super::kueue_version::VersionFlag;
use super::output::{Cell, Format, GOOD, NOTABLE, paint, print, print_if_read, print_to_stderr};
use super::plan::placement;
use super::values::duration;
use super::{cluster, files};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Stop after this long, such as 8h [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    length: Option<Duration>,
    /// How long Kueue may take before a decision that it has not made counts as a difference
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    patience: Duration,
    /// Print only the differences, and the summary
    #[arg(long)]
    differences: bool,
    /// Kueue's Configuration; otherwise the one in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut objects = files::objects(arguments.version, &arguments.config)?;
    runtime()?.block_on(async {
        let client = arguments.connection.open().await?.client;
        cluster::check_right(&client, Source::Workload).await?;
        cluster::read_configuration(&client, &mut objects).await;
        let shadow = Shadow::new(&objects.settings_or_default(), arguments.patience);
        cluster::check_rights(&client, shadow.control().sources()).await?;
        let summary = follow(Shadowing::new(shadow, client, Clock::System), arguments).await?;
        Ok(print(&item(arguments.output, &summary, || conclusion(&summary))?)?)
    })
}

async fn follow(mut shadowing: Shadowing, arguments: &Arguments) -> anyhow::Result<Summary> {
    let mut interrupted = std::pin::pin!(interruption()?);
    let mut end = std::pin::pin!(tokio::time::sleep(arguments.length.unwrap_or(Duration::MAX)));
    let mut summary = Summary::default();
    loop {
        let had_begun = shadowing.has_begun();
        let findings = tokio::select! {
            findings = shadowing.next() => findings,
            () = &mut interrupted => return Ok(summary),
            () = &mut end => return Ok(summary),
        };
        if !had_begun && shadowing.has_begun() {
            print_to_stderr("Following the cluster. Nothing is written to it.");
        }
        findings.iter().for_each(|finding| summary.add(finding));
        for finding in findings.iter().filter(|finding| finding.is_difference() || !arguments.differences) {
            if !print_if_read(&item(arguments.output, finding, || line(finding))?)? {
                return Ok(summary);
            }
        }
    }
}

/// Renders one item of a stream.
fn item(
    format: Format,
    value: &impl serde::Serialize,
    for_people: impl Fn() -> String,
) -> anyhow::Result<String> {
    Ok(match format {
        Format::Json => serde_json::to_string(value)? + "\n",
        Format::Yaml => "---\n".to_owned() + &format.render(value, || Ok(String::new()))?,
        Format::Table => for_people(),
    })
}

fn line(finding: &Finding) -> String {
    let sooner =
        finding.sooner_seconds.map(|seconds| format!(", {} sooner", length(seconds))).unwrap_or_default();
    let words = match &finding.verdict {
        Verdict::SameStart => format!("started; Berth would have too{sooner}"),
        Verdict::SamePreemption => format!("preempted; Berth would have too{sooner}"),
        Verdict::OtherPlace { admission, theirs } => match (placement(theirs), placement(admission)) {
            (theirs, ours) if theirs == ours => {
                format!("started {theirs}; Berth would have chosen other nodes{sooner}")
            }
            (theirs, ours) => format!("started {theirs}; Berth would have started it {ours}{sooner}"),
        },
        Verdict::WouldWait { reason } => format!("started; Berth would have kept it waiting: {reason}"),
        Verdict::WouldSpare => "preempted; Berth would have left it running".to_owned(),
        Verdict::WouldStart { admission } => {
            format!("still waits; Berth would have started it {}", placement(admission))
        }
        Verdict::WouldPreempt { by } => format!("still runs; Berth would have preempted it for {by}"),
    };
    let mark = if finding.is_difference() { paint(NOTABLE, "differs") } else { paint(GOOD, "same   ") };
    format!("{}  {mark}  {} {}\n", finding.time, Cell::from(&finding.workload), Cell::from(words))
}

fn conclusion(summary: &Summary) -> String {
    let mut text = format!("Decisions: {} the same, {} different.\n", summary.same, summary.different);
    if summary.starts > 0 {
        let (mean, most) = (length(summary.mean_sooner_seconds), length(summary.most_sooner_seconds));
        text += &format!(
            "Jobs that both start: {}. Berth would have been {mean} sooner on average, and {most} at most.\n",
            summary.starts
        );
    }
    text
}

#[expect(clippy::cast_possible_truncation, reason = "the fraction is not wanted")]
fn length(seconds: f64) -> String {
    if seconds < 60.0 { format!("{seconds:.2}s") } else { berth_insight::span(seconds as i64) }
}
