//! `berth top`.

use std::path::PathBuf;
use std::time::Duration;

use berth_api::Kind;
use berth_control::Source;
use berth_insight::{Member, Objects, Quota, top};
use clap::Args;
use serde_json::json;

use super::connection::{Cluster, Connection, NAMING_A_CLUSTER, runtime};
use super::kueue_version::VersionFlag;
use super::output::{BAD, Cell, Format, GOOD, NOTABLE, Table, is_terminal, paint, print_if_read};
use super::{cluster, files, print, warn};

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const USAGE_WIDTH: u8 = 16;
const COUNT_WIDTH: u8 = 5;
/// Deeper members are indented no further.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A snapshot, in place of the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    /// Show it again whenever it changes
    #[arg(short, long, conflicts_with = "files")]
    watch: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let render = |objects: Objects| {
        let members = top(&objects);
        arguments.output.render(&json!({"members": members}), || table(&members))
    };
    if !arguments.files.is_empty() {
        let objects = files::objects(VersionFlag::default(), &arguments.files)?;
        files::require_some(&objects)?;
        return Ok(print(&render(objects)?)?);
    }
    let (first, between) = match arguments.output {
        Format::Table if arguments.watch && is_terminal() => (CLEAR_SCREEN, CLEAR_SCREEN),
        Format::Yaml => ("", "---\n"),
        _ => ("", "\n"),
    };
    runtime()?.block_on(async {
        let client = arguments.connection.open().await?;
        let mut shown = render(read(&client).await?)?;
        let mut is_read = print_if_read(&format!("{first}{shown}"))?;
        while arguments.watch && is_read {
            tokio::time::sleep(REFRESH).await;
            // A restart of the API server should not end a display that has run for hours.
            let (next, failed) = match read(&client).await {
                Ok(objects) => (render(objects)?, false),
                Err(error) => (format!("this is out of date: {error:#}"), true),
            };
            match (next == shown, failed) {
                (true, _) => {}
                (false, true) => warn(&next),
                (false, false) => is_read = print_if_read(&format!("{between}{next}"))?,
            }
            shown = next;
        }
        Ok(())
    })
}

async fn read(cluster: &Cluster) -> anyhow::Result<Objects> {
    let mut objects = Objects::default();
    if let Err(denial) = cluster::read_source(&cluster.client, Source::ClusterQueue, &mut objects).await {
        for mut queue in cluster.own_queues_after(denial).await? {
            // A cohort would seem to have only these members.
            queue["spec"].as_object_mut().and_then(|spec| spec.remove("cohortName"));
            objects.add_stored(queue);
        }
        return Ok(objects);
    }
    cluster::read_source(&cluster.client, Source::Cohort, &mut objects).await?;
    Ok(objects)
}

fn table(members: &[Member]) -> anyhow::Result<String> {
    if members.is_empty() {
        return Ok("There is no ClusterQueue.\n".to_owned());
    }
    let most = |figure: fn(&Member) -> i64| {
        members.iter().map(figure).filter(|it| *it < i64::MAX).max().unwrap_or(0)
    };
    let (most_waiting, most_share) = (most(|it| it.waiting), most(|it| it.weighted_share.unwrap_or(0)));
    let mut table = Table::new([
        "QUEUE", "RUNNING", "WAITING", "SHARE", "FLAVOR", "RESOURCE", "USED", "BORROWED", "USAGE",
    ]);
    for (member, (branch, trunk)) in members.iter().zip(branches(members)) {
        let name = format!("{branch}{}{}", member.name, if member.kind == Kind::Cohort { "/" } else { "" });
        let mut lead = vec![
            member
                .inactive
                .as_ref()
                .map_or_else(|| Cell::from(&name), |why| paint(BAD, format!("{name} ({why})"))),
            match member.reserved {
                0 => member.running.to_string().into(),
                reserved => format!("{} (+{reserved} in checks)", member.running).into(),
            },
            count(member.waiting, most_waiting),
            member.weighted_share.map_or("-".into(), |share| count(share, most_share)),
        ];
        for quota in &member.quotas {
            let below = vec![Cell::from(&trunk), "".into(), "".into(), "".into()];
            table.row(std::mem::replace(&mut lead, below).into_iter().chain(usage(quota)));
        }
        if member.quotas.is_empty() {
            table.row(lead.into_iter().chain(["-"; 5].map(Cell::from)));
        }
    }
    table.render()
}

/// Returns what is drawn before each member's name, and before its further lines.
fn branches(members: &[Member]) -> Vec<(String, String)> {
    let (mut drawn, mut goes_on) = (Vec::new(), Vec::new());
    // This goes from the bottom up, to know at which depths a sibling follows.
    for member in members.iter().rev() {
        let (depth, has_members) =
            (member.depth.min(MAX_DEPTH), goes_on.len() > member.depth.min(MAX_DEPTH) + 1);
        goes_on.resize(depth + 1, false);
        let lines = |depths: &[bool]| {
            depths.iter().skip(1).map(|it| if *it { "│ " } else { "  " }).collect::<String>()
        };
        let fork = if depth == 0 {
            ""
        } else if goes_on[depth] {
            "├ "
        } else {
            "└ "
        };
        drawn.push((lines(&goes_on[..depth]) + fork, lines(&goes_on) + if has_members { "│" } else { "" }));
        goes_on[depth] = true;
    }
    drawn.reverse();
    drawn
}

fn count(count: i64, most: i64) -> Cell {
    let bar = "■".repeat(cells(count.min(most) as f64, most as f64, COUNT_WIDTH));
    // That is how the status spells the share of a borrower whose weight is zero.
    (if count == i64::MAX { "∞".to_owned() } else { format!("{count} {bar}") }).trim_end().into()
}

/// The bar has the quota in use, what is used beyond it, and the quota that is idle.
fn usage(Quota { flavor, resource, nominal, used, borrowed, .. }: &Quota) -> [Cell; 5] {
    let whole = nominal.max(used).to_f64();
    let (taken, beyond) = (
        cells(used.to_f64(), whole, USAGE_WIDTH),
        cells(used.to_f64() - nominal.to_f64(), whole, USAGE_WIDTH),
    );
    let bar = "█".repeat(taken.saturating_sub(beyond))
        + &"▒".repeat(beyond)
        + &"·".repeat(usize::from(USAGE_WIDTH) - taken);
    let borrowed = if borrowed.is_zero() { "-".to_owned() } else { borrowed.to_string() };
    [
        flavor.into(),
        resource.into(),
        format!("{used}/{nominal}").into(),
        borrowed.into(),
        paint(if beyond > 0 { NOTABLE } else { GOOD }, bar),
    ]
}

/// Rounds up, so that a small amount looks different from none.
fn cells(part: f64, whole: f64, width: u8) -> usize {
    (0..width).filter(|cell| f64::from(*cell) * whole < part * f64::from(width)).count()
}
