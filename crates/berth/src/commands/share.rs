//! `berth share`.

use std::path::PathBuf;

use berth_api::Map;
use berth_control::{ShareRow, counts_bytes};
use berth_insight::span;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::kueue_version::VersionFlag;
use super::output::{Format, Table};
use super::{cluster, files, print, warn};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Only this ClusterQueue and its users
    #[arg(short, long, value_name = "NAME")]
    clusterqueue: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// A file, a folder, or - for standard input; without any, the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut objects = files::objects(VersionFlag::default(), &arguments.files)?;
    if arguments.files.is_empty() {
        runtime()?.block_on(async {
            cluster::read_usage(&arguments.connection.open().await?.client, &mut objects).await
        })?;
    }
    let now = objects.taken_at().unwrap_or_else(Timestamp::now);
    let (mut rows, warnings) = berth_insight::shares(objects, now)?;
    warnings.iter().for_each(|warning| warn(warning));
    if let Some(name) = &arguments.clusterqueue {
        rows.retain(|row| {
            row.kind != "Cohort" && *name == if row.kind == "User" { &*row.within } else { &*row.name }
        });
    }
    Ok(print(&arguments.output.render(&json!({"shares": rows}), || table(&rows))?)?)
}

fn hours(amounts: &Map<f64>) -> String {
    let one = |(resource, hours): (&berth_api::SmolStr, &f64)| match counts_bytes(resource) {
        true => format!("{resource} {:.2}Gi", hours / f64::from(1 << 30)),
        false => format!("{resource} {hours:.2}"),
    };
    amounts.iter().map(one).reduce(|all, one| format!("{all}, {one}")).unwrap_or_else(|| "-".to_owned())
}

fn table(rows: &[ShareRow]) -> anyhow::Result<String> {
    if rows.is_empty() {
        return Ok(
            "No recent use is remembered here. Set berth/fair-share-by or berth/fair-share-half-life.\n"
                .to_owned(),
        );
    }
    let mut table = Table::new([
        "KIND",
        "NAME",
        "WITHIN",
        "RANK",
        "USED",
        "ENTITLED",
        "RECENT HOURS",
        "BORROWED",
        "HALF-LIFE",
    ]);
    for row in rows {
        let or = |text: &str, otherwise: &str| {
            if text.is_empty() { otherwise.to_owned() } else { text.to_owned() }
        };
        let [used, entitled] = [row.used, row.entitlement].map(|part| format!("{:.1}%", part * 100.0));
        let (name, within, half_life) =
            (or(&row.name, "(unknown)"), or(&row.within, "-"), span(row.half_life_seconds.into()));
        table.row([
            row.kind.to_string(),
            name,
            within,
            row.rank.to_string(),
            used,
            entitled,
            hours(&row.recent_hours),
            hours(&row.borrowed_hours),
            half_life,
        ]);
    }
    table.render()
}
