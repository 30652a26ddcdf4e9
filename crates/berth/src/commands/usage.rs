//! `berth usage`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use berth_control::{Period, Source, UsageRow, counts_bytes};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::Date;
use serde_json::{Map, Value, json};

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::kueue_version::VersionFlag;
use super::output::{Table, print, printable, warn};
use super::{cluster, files};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The length of a row's period, in the queue's time zone; weeks begin on Monday
    #[arg(long, default_value = "month")]
    period: Length,
    /// What gets a column; the rest is summed
    #[arg(long, value_delimiter = ',', default_value = "clusterqueue,namespace,localqueue")]
    by: Vec<Column>,
    /// The first day to count, such as 2026-01-01 [default: all that is kept]
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// The last day to count
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
    /// Only this ClusterQueue
    #[arg(short, long, value_name = "NAME")]
    clusterqueue: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// A file, a folder, or - for standard input; without any, the live cluster
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", conflicts_with_all = NAMING_A_CLUSTER)]
    files: Vec<PathBuf>,
    /// The time up to which running jobs count [default: a snapshot's, or now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// The manager's Configuration; otherwise the one among the files or in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Length {
    Day,
    Week,
    Month,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "lower")]
enum Column {
    #[value(alias = "queue")]
    ClusterQueue,
    Namespace,
    LocalQueue,
    Flavor,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

#[derive(Default)]
struct Total {
    hours: f64,
    /// This is `None` if none of the hours had a price.
    cost: Option<f64>,
    has_unpriced_hours: bool,
}

/// The key has the cells of the other columns, of which the last is the resource.
type Totals = BTreeMap<Vec<String>, Total>;

/// There is a column for the cost only if anything has one.
fn has_costs(totals: &Totals) -> bool {
    totals.values().any(|total| total.cost.is_some())
}

impl Column {
    fn key(self) -> &'static str {
        match self {
            Self::ClusterQueue => "clusterQueue",
            Self::Namespace => "namespace",
            Self::LocalQueue => "localQueue",
            Self::Flavor => "flavor",
        }
    }

    fn of(self, row: &UsageRow) -> String {
        match self {
            Self::ClusterQueue => row.cluster_queue.to_string(),
            Self::Namespace => row.namespace.to_string(),
            Self::LocalQueue => row.local_queue.to_string(),
            Self::Flavor if row.flavor.is_empty() => "unknown".to_owned(),
            Self::Flavor => row.flavor.to_string(),
        }
    }
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let day = |date: Date| date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
    let days = arguments.from.map_or(i64::MIN, day)..arguments.to.map_or(i64::MAX, |last| day(last) + 1);
    ensure!(!days.is_empty(), "--to is before --from");
    let mut objects =
        files::objects(VersionFlag::default(), arguments.config.iter().chain(&arguments.files))?;
    if arguments.files.is_empty() {
        runtime()?.block_on(async {
            let is_needed = |source| {
                matches!(
                    source,
                    Source::Flavor
                        | Source::Cohort
                        | Source::ClusterQueue
                        | Source::LocalQueue
                        | Source::Workload
                        | Source::UsageLedger
                )
            };
            // The ledgers are read last, so a run that ends meanwhile is in one or the other.
            cluster::read_only(&arguments.connection.open().await?.client, &mut objects, is_needed).await
        })?;
    }
    let period = match arguments.period {
        Length::Day => Period::Day,
        Length::Week => Period::Week,
        Length::Month => Period::Month,
    };
    let is_asked = |namespace: &str, queue: &str| {
        arguments.connection.namespace().is_none_or(|it| it == namespace)
            && arguments.clusterqueue.as_ref().is_none_or(|it| it == queue)
    };
    let now = arguments.now.or(objects.taken_at()).unwrap_or_else(Timestamp::now);
    let (rows, warnings) = berth_insight::usage(objects, now, period, days, &is_asked)?;
    warnings.iter().for_each(|warning| warn(warning));

    let mut totals = Totals::new();
    for row in &rows {
        let cells = arguments.by.iter().map(|column| column.of(row));
        let cells = [row.period.to_string()].into_iter().chain(cells).chain([row.resource.to_string()]);
        let total = totals.entry(cells.collect()).or_default();
        total.hours += row.hours;
        total.cost = total.cost.into_iter().chain(row.cost).reduce(|sum, cost| sum + cost);
        total.has_unpriced_hours |= row.cost.is_none();
    }
    if let Some((cells, _)) =
        totals.iter().find(|(_, total)| total.cost.is_some() && total.has_unpriced_hours)
    {
        warn(&format!("some hours had no price and are not in the cost, as in the row {}", cells.join(" ")));
    }
    let keys = ["period"]
        .into_iter()
        .chain(arguments.by.iter().map(|it| it.key()))
        .chain(["resource", "hours"])
        .chain(has_costs(&totals).then_some("cost"));
    let render = match arguments.output {
        Format::Table => table,
        Format::Json => json,
        Format::Csv => csv,
    };
    Ok(print(&render(&keys.collect::<Vec<_>>(), totals)?)?)
}

fn table(keys: &[&str], totals: Totals) -> anyhow::Result<String> {
    if totals.is_empty() {
        return Ok("No usage was found.\n".to_owned());
    }
    let mut table = Table::new(keys.iter().map(|key| key.to_uppercase()));
    let has_costs = has_costs(&totals);
    for (cells, Total { hours, cost, .. }) in totals {
        let cost = has_costs.then(|| cost.map_or("-".to_owned(), |cost| format!("{cost:.2}")));
        let hours = match cells.last().is_some_and(|resource| counts_bytes(resource)) {
            true => format!("{:.2}Gi", hours / f64::from(1 << 30)),
            false => format!("{hours:.2}"),
        };
        table.row(cells.into_iter().chain([hours]).chain(cost));
    }
    table.render()
}

fn json(keys: &[&str], totals: Totals) -> anyhow::Result<String> {
    let row = |(cells, total): (Vec<String>, Total)| -> Map<_, _> {
        let values = cells.into_iter().map(Value::from).chain([total.hours.into(), total.cost.into()]);
        keys.iter().map(ToString::to_string).zip(values).collect()
    };
    Ok(serde_json::to_string_pretty(&json!({"usage": Vec::from_iter(totals.into_iter().map(row))}))? + "\n")
}

fn csv(keys: &[&str], totals: Totals) -> anyhow::Result<String> {
    // A spreadsheet would take these for the start of a formula.
    let text = |cell: &String| {
        format!(
            "{}{}",
            if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" },
            printable(cell)
        )
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(keys)?;
    let has_costs = has_costs(&totals);
    for (cells, Total { hours, cost, .. }) in totals {
        let cost = has_costs.then(|| cost.map(|cost| format!("{cost:.6}")).unwrap_or_default());
        writer.write_record(cells.iter().map(text).chain([format!("{hours:.6}")]).chain(cost))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
