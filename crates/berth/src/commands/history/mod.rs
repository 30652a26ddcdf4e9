//! `berth history`, and what other commands read of the history.

mod flags;
mod source;
mod trace;
mod words;

use berth_api::history::{JobRecord, State};
use berth_api::{SmolStr, Time};
use berth_history::Filter;
use berth_insight::span;
use clap::{Args, ValueEnum};
use jiff::Timestamp;

pub(super) use self::flags::{HistoryFlags, location};
pub(super) use self::source::{Source, SourceFlag, warn_if_failing, warn_of};
pub(super) use self::trace::as_trace;
pub(super) use self::words::fate;
use super::connection::{Connection, runtime};
use super::output::{BAD, Cell, Format, GOOD, Table, csv_text, paint, print_to_stderr};
use super::print;
use super::values::moment;

#[derive(Debug, Args)]
#[command(mut_arg("user", |flag| flag.long("kubeconfig-user")))]
pub(crate) struct Arguments {
    /// Only jobs of this name
    #[arg(value_name = "[KIND/]NAME")]
    job: Option<String>,
    #[arg(long, hide = true, conflicts_with = "job")]
    name: Option<String>,
    /// Only those that this user has submitted
    #[arg(short = 'u', long = "user", value_name = "USER")]
    submitter: Option<SmolStr>,
    /// Only those of this LocalQueue or ClusterQueue
    #[arg(short, long, value_name = "NAME")]
    queue: Option<SmolStr>,
    /// waiting, running, finished, failed, timedOut, deactivated, deleted or unknown
    #[arg(long, value_parser = state)]
    state: Option<State>,
    /// Only those that waited or ran since then: 7d, 2026-01-31 or 2026-01-31T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Only those that were submitted before then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,
    /// The most jobs to show, those that have not ended first and then the latest; 0 for all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
    /// Every namespace that you may see, as without -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: SourceFlag,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
    Csv,
}

fn state(text: &str) -> anyhow::Result<State> {
    let other_words =
        [("succeeded", State::Finished), ("completed", State::Finished), ("cancelled", State::Deleted)];
    let mut words = State::ALL.into_iter().map(|it| (it.as_str(), it)).chain(other_words);
    let found = words.find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|it| it.1);
    found.ok_or_else(|| anyhow::anyhow!("expected one of {}", State::ALL.map(State::as_str).join(", ")))
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (since, until) = (arguments.since, arguments.until);
    anyhow::ensure!(
        since.zip(until).is_none_or(|(since, until)| since < until),
        "--until is not after --since; a date stands for the start of that day"
    );
    let name = arguments.job.as_ref().or(arguments.name.as_ref()).and_then(|it| it.rsplit('/').next());
    let filter = Filter {
        namespace: arguments.connection.namespace().filter(|_| !arguments.all_namespaces).map(SmolStr::from),
        user: arguments.submitter.clone(),
        queue: arguments.queue.clone(),
        state: arguments.state,
        name: name.map(SmolStr::from),
        since,
        until,
        ..Filter::default()
    };
    let limit = Some(arguments.limit).filter(|it| *it > 0).unwrap_or(usize::MAX);
    let page = runtime()?
        .block_on(async { arguments.source.open(&arguments.connection).await?.jobs(filter, limit).await })?;
    warn_of(&page.gaps);
    print(&match arguments.output {
        Output::Table => table(&page.jobs)?,
        Output::Csv => csv(&page.jobs)?,
        Output::Json => Format::Json.render(&page, || table(&[]))?,
        Output::Yaml => Format::Yaml.render(&page, || table(&[]))?,
    })?;
    if page.next.is_some() {
        print_to_stderr(&format!("These are only {limit}; --limit 0 shows all."));
    }
    Ok(())
}

/// Returns the seconds that it has run, up to now.
fn seconds_run(job: &JobRecord) -> i64 {
    let now = Timestamp::now().as_second();
    job.runs
        .iter()
        .map(|run| (run.end.map_or(now, |end| end.0.as_second()) - run.start.0.as_second()).max(0))
        .sum()
}

/// Returns what it has cost, up to now.
fn cost(job: &JobRecord) -> Option<f64> {
    let of_run = |mut run: berth_api::history::Run| {
        run.close(run.end.unwrap_or_else(|| Time::truncated(Timestamp::now())));
        run.cost
    };
    job.runs.iter().cloned().filter_map(of_run).reduce(|sum, cost| sum + cost)
}

fn requests(job: &JobRecord) -> String {
    Vec::from_iter(job.requests.iter().map(|(resource, amount)| format!("{resource}={amount}"))).join(",")
}

fn table(jobs: &[JobRecord]) -> anyhow::Result<String> {
    if jobs.is_empty() {
        return Ok("No job was found.\n".to_owned());
    }
    let mut table = Table::new([
        "NAMESPACE",
        "JOB",
        "USER",
        "QUEUE",
        "STATE",
        "SUBMITTED",
        "WAITED",
        "RAN",
        "RUNS",
        "REQUESTS",
        "COST",
    ]);
    let or_dash =
        |text: Option<String>| Cell::from(text.filter(|it| !it.is_empty()).unwrap_or_else(|| "-".to_owned()));
    for job in jobs {
        let state = match job.state {
            State::Finished => paint(GOOD, job.state.as_str()),
            State::Failed | State::TimedOut => paint(BAD, job.state.as_str()),
            other => other.as_str().into(),
        };
        table.row([
            (&job.namespace).into(),
            format!("{}/{}", job.kind.to_lowercase(), job.name).into(),
            or_dash(Some(job.user.to_string())),
            (&job.local_queue).into(),
            state,
            job.submitted.to_string().into(),
            or_dash(job.wait_seconds().map(span)),
            or_dash(job.runs.first().map(|_| span(seconds_run(job)))),
            job.runs.len().to_string().into(),
            or_dash(Some(requests(job))),
            or_dash(cost(job).map(|cost| format!("{cost:.2}"))),
        ]);
    }
    table.render()
}

fn csv(jobs: &[JobRecord]) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let titles = "namespace kind name user localQueue clusterQueue state cause requests submitted ended priority waitSeconds runSeconds runs cost";
    writer.write_record(titles.split(' '))?;
    for job in jobs {
        let names = [&job.namespace, &job.kind, &job.name, &job.user, &job.local_queue, &job.cluster_queue]
            .map(SmolStr::as_str);
        let requests = requests(job);
        let texts = names.into_iter().chain([job.state.as_str(), &job.cause, &requests]).map(csv_text);
        let figures = [
            Some(job.submitted.to_string()),
            job.ended.map(|it| it.to_string()),
            Some(job.priority.to_string()),
            job.wait_seconds().map(|it| it.to_string()),
            Some(seconds_run(job).to_string()),
            Some(job.runs.len().to_string()),
            cost(job).map(|cost| format!("{cost:.6}")),
        ];
        writer.write_record(texts.chain(figures.map(Option::unwrap_or_default)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
