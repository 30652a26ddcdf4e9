//! `berth simulate`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use berth_insight::Trace;
use berth_insight::simulate::{JobRecord, Observer, Setup, Simulation, page, simulate};
use clap::{Args, ValueEnum};

use super::files;
use super::history;
use super::kueue_version::VersionFlag;
use super::output::{Table, print, print_to_stderr, printable, warn};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The queues: a file, a folder, or - for standard input; later files override earlier ones
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", required = true)]
    files: Vec<PathBuf>,
    /// The jobs: CSV, the output of sacct -P, the Standard Workload Format or a snapshot, gzipped or not, or - for standard input
    #[arg(long, value_name = "FILE|-", required_unless_present = "history")]
    trace: Option<PathBuf>,
    /// Take the jobs from the history instead: through the manager, or from the database at this URL
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "", conflicts_with = "trace")]
    history: Option<String>,
    /// With --history, only the jobs since then: 30d, 2026-01-31 or 2026-01-31T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = super::values::moment, requires = "history")]
    since: Option<berth_api::Time>,
    /// With --history, only the jobs that were submitted before then
    #[arg(long, value_name = "TIME", value_parser = super::values::moment, requires = "history")]
    until: Option<berth_api::Time>,
    /// The LocalQueue of jobs that name none [default: the only one]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    queue: Option<String>,
    /// Compare with these objects; without a LocalQueue among them, they are laid over those of -f
    #[arg(long, value_name = "FILE|DIR")]
    against: Vec<PathBuf>,
    /// Also report how far start estimates are off, for one job in N
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1")]
    estimates: Option<std::num::NonZeroU64>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    source: history::SourceFlag,
    #[command(flatten)]
    connection: super::connection::Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut setups = setups(arguments)?;
    setups.iter_mut().for_each(|setup| setup.estimate_every = arguments.estimates);
    let (name, file) = match &arguments.trace {
        Some(path) => open_trace(path)?,
        None => ("the history".to_owned(), trace_of_history(arguments)?),
    };
    let open = || {
        (&file).rewind()?;
        Ok(Box::new(&file) as Box<dyn Read>)
    };
    let lists = setups.iter().filter(|_| arguments.output == Format::Json).map(|_| JobList::new());
    let lists = lists.collect::<io::Result<_>>().context("cannot create a temporary file")?;
    let mut console =
        Console { lists, next_report: Instant::now() + Duration::from_secs(2), line_is_open: false };
    let simulation = simulate(setups, &Trace { name: &name, open: &open }, &mut console);
    if console.line_is_open {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
    let simulation = simulation?;
    if let Some(path) = &arguments.report {
        std::fs::write(path, page(&name, &simulation))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    match arguments.output {
        Format::Table => Ok(print(&table(&simulation)?)?),
        Format::Json => match write_json(&simulation, console.lists) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        },
    }
}

fn setups(arguments: &Arguments) -> anyhow::Result<Vec<Setup>> {
    let setup = |paths: &[PathBuf], objects| {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        Setup::new(&names.join("+"), objects, arguments.queue.as_deref())
    };
    let base = files::objects(arguments.version, &arguments.files)?;
    let other = (!arguments.against.is_empty())
        .then(|| files::objects(arguments.version, &arguments.against))
        .transpose()?;
    let other = other.map(|other| if other.has_kind("LocalQueue") { other } else { other.laid_over(&base) });
    let setups = [setup(&arguments.files, base)]
        .into_iter()
        .chain(other.map(|other| setup(&arguments.against, other)));
    Ok(setups.collect::<Result<_, _>>()?)
}

fn trace_of_history(arguments: &Arguments) -> anyhow::Result<File> {
    let namespace = arguments.connection.namespace().map(Into::into);
    let filter = berth_history::Filter {
        namespace,
        since: arguments.since,
        until: arguments.until,
        ..Default::default()
    };
    let page = super::connection::runtime()?.block_on(async {
        let source = match arguments.history.as_deref().filter(|url| !url.is_empty()) {
            Some(url) => history::Source::at("--history", url)?,
            None => arguments.source.open(&arguments.connection).await?,
        };
        source.jobs(filter, usize::MAX).await
    })?;
    history::warn_of(&page.gaps);
    history::as_trace(page.jobs)
}

/// A trace is read twice, so what comes through a pipe is kept in a temporary file.
fn open_trace(path: &Path) -> anyhow::Result<(String, File)> {
    let from_input = path == Path::new("-");
    let name = if from_input { "standard input".to_owned() } else { path.display().to_string() };
    let open = || {
        let mut pipe: Box<dyn Read> = match (!from_input).then(|| File::open(path)).transpose()? {
            Some(file) if file.metadata()?.is_file() => return Ok(file),
            Some(file) => Box::new(file),
            None => Box::new(io::stdin()),
        };
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy).map(|_| copy)
    };
    let file = open().with_context(|| format!("cannot read {name}"))?;
    Ok((name, file))
}

/// The items of a JSON list, kept on disk.
struct JobList {
    file: BufWriter<File>,
    separator: &'static str,
    fault: io::Result<()>,
}

impl JobList {
    fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile()?), separator: "\n    ", fault: Ok(()) })
    }

    fn push(&mut self, record: &JobRecord) -> io::Result<()> {
        self.file.write_all(std::mem::replace(&mut self.separator, ",\n    ").as_bytes())?;
        Ok(serde_json::to_writer(&mut self.file, record)?)
    }
}

struct Console {
    lists: Vec<JobList>,
    next_report: Instant,
    line_is_open: bool,
}

impl Observer for Console {
    fn warning(&mut self, text: &str) {
        warn(text);
    }

    fn job(&mut self, setup: usize, record: JobRecord) {
        if let Some(list) = self.lists.get_mut(setup).filter(|list| list.fault.is_ok()) {
            list.fault = list.push(&record);
        }
    }

    fn progress(&mut self, arrived: u64, of: u64) {
        if !arrived.is_multiple_of(256) || Instant::now() < self.next_report {
            return;
        }
        let text = format!("{arrived} of {of} jobs have arrived ({}%)", arrived * 100 / of);
        self.line_is_open = io::stderr().is_terminal();
        match self.line_is_open {
            true => drop(write!(io::stderr(), "\r{text}")),
            false => print_to_stderr(&text),
        }
        self.next_report =
            Instant::now() + Duration::from_millis(if self.line_is_open { 200 } else { 10_000 });
    }
}

fn write_json(simulation: &Simulation, lists: Vec<JobList>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let summary = serde_json::to_string_pretty(simulation)?;
    out.write_all(summary.strip_suffix("\n}").unwrap_or(&summary).as_bytes())?;
    for (key, list) in ["jobs", "jobsAgainst"].into_iter().zip(lists) {
        list.fault?;
        let mut file = list.file.into_inner()?;
        file.rewind()?;
        write!(out, ",\n  \"{key}\": [")?;
        io::copy(&mut file, &mut out)?;
        out.write_all(b"\n  ]")?;
    }
    out.write_all(b"\n}\n")?;
    out.flush()
}

fn table(simulation: &Simulation) -> anyhow::Result<String> {
    let mut table = Table::default();
    simulation.table().into_iter().for_each(|row| table.row(row));
    let notes: String = simulation.notes().iter().map(|note| printable(note) + "\n").collect();
    Ok(table.render()? + if notes.is_empty() { "" } else { "\n" } + &notes)
}
