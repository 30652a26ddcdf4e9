//! `berth usage`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use berth_control::{Period, counts_bytes};
use berth_history::{ReportFilter, UsageRow};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::Date;
use serde_json::{Map, Value, json};

use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::history::{SourceFlag, warn_of};
use super::kueue_version::VersionFlag;
use super::output::{Table, csv_text, print, warn};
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
    source: SourceFlag,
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
    /// It needs the history
    User,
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
            Self::User => "user",
        }
    }

    fn of(self, row: &UsageRow) -> String {
        match self {
            Self::ClusterQueue => row.cluster_queue.to_string(),
            Self::Namespace => row.namespace.to_string(),
            Self::LocalQueue => row.local_queue.to_string(),
            Self::Flavor if row.flavor.is_empty() => "unknown".to_owned(),
            Self::Flavor => row.flavor.to_string(),
            Self::User if row.user.is_empty() => "unknown".to_owned(),
            Self::User => row.user.to_string(),
        }
    }
}

fn from_ledgers(
    arguments: &Arguments,
    period: Period,
    filter: &ReportFilter,
) -> anyhow::Result<Vec<UsageRow>> {
    let mut objects =
        files::objects(VersionFlag::default(), arguments.config.iter().chain(&arguments.files))?;
    if arguments.files.is_empty()
        && let Some(rows) = runtime()?.block_on(read(arguments, filter, &mut objects))?
    {
        return Ok(rows);
    }
    let is_asked = |namespace: &str, queue: &str| {
        arguments.connection.namespace().is_none_or(|it| it == namespace)
            && arguments.clusterqueue.as_ref().is_none_or(|it| it == queue)
    };
    let now = arguments.now.or(objects.taken_at()).unwrap_or_else(Timestamp::now);
    let (rows, warnings) = berth_insight::usage(objects, now, period, filter.days(), &is_asked)?;
    warnings.iter().for_each(|warning| warn(warning));
    Ok(rows.into_iter().map(without_user).collect())
}

/// Reads the cluster into `objects`, or else returns the manager's rows for the namespaces that the user may see.
async fn read(
    arguments: &Arguments,
    filter: &ReportFilter,
    objects: &mut berth_insight::Objects,
) -> anyhow::Result<Option<Vec<UsageRow>>> {
    #[derive(serde::Deserialize)]
    struct Reply {
        rows: Vec<berth_control::UsageRow>,
        warnings: Vec<String>,
    }
    let cluster = arguments.connection.open().await?;
    match cluster::check_right(&cluster.client, berth_control::Source::Workload).await {
        Err(denial) if super::api::is_forbidden(&denial) => {
            let reply = cluster.ask_manager::<Reply>("usage", filter).await;
            let reply =
                reply.map_err(|error| if error.is::<super::api::NoManager>() { denial } else { error })?;
            reply.warnings.iter().for_each(|warning| warn(warning));
            Ok(Some(reply.rows.into_iter().map(without_user).collect()))
        }
        _ => cluster::read_usage(&cluster.client, objects).await.map(|()| None),
    }
}

fn without_user(row: berth_control::UsageRow) -> UsageRow {
    let berth_control::UsageRow {
        period,
        cluster_queue,
        namespace,
        local_queue,
        flavor,
        resource,
        hours,
        cost,
        ..
    } = row;
    UsageRow {
        period,
        namespace,
        local_queue,
        cluster_queue,
        user: "".into(),
        flavor,
        resource,
        hours,
        lost_hours: 0.0,
        cost,
    }
}

fn from_history(arguments: &Arguments, filter: &ReportFilter) -> anyhow::Result<Vec<UsageRow>> {
    ensure!(
        arguments.files.is_empty() && arguments.now.is_none(),
        "--by user and --database read the history, and take no -f or --now"
    );
    let report = runtime()?
        .block_on(async { arguments.source.open(&arguments.connection).await?.report(filter).await })?;
    warn_of(&report.gaps);
    Ok(report.usage)
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let period = match arguments.period {
        Length::Day => Period::Day,
        Length::Week => Period::Week,
        Length::Month => Period::Month,
    };
    let filter = ReportFilter {
        from: arguments.from,
        to: arguments.to,
        period: period.as_str().into(),
        namespace: arguments.connection.namespace().map(Into::into),
        cluster_queue: arguments.clusterqueue.as_deref().map(Into::into),
    };
    ensure!(!filter.days().is_empty(), "--to is before --from");
    let rows = match arguments.source.is_given() || arguments.by.iter().any(|it| matches!(it, Column::User)) {
        true => from_history(arguments, &filter)?,
        false => from_ledgers(arguments, period, &filter)?,
    };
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
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(keys)?;
    let has_costs = has_costs(&totals);
    for (cells, Total { hours, cost, .. }) in totals {
        let cost = has_costs.then(|| cost.map(|cost| format!("{cost:.6}")).unwrap_or_default());
        writer.write_record(
            cells.iter().map(|cell| csv_text(cell)).chain([format!("{hours:.6}")]).chain(cost),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
