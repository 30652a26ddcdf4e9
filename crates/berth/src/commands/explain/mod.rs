//! `berth explain`.

mod live;
mod trial;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use berth_api::KueueVersion;
use berth_control::JobState;
use berth_control::explain::{Explanation, State, Subject};
use berth_insight::Objects;
use berth_insight::explain::{self, Extent};
use clap::Args;
use jiff::Timestamp;

pub(super) use self::trial::try_job;
use super::connection::{Connection, NAMING_A_CLUSTER, runtime};
use super::files;
use super::history;
use super::kueue_version::VersionFlag;
use super::output::{BAD, Cell, Format, GOOD, NOTABLE, paint, print, print_if_read, warn};

/// A watch leaves the cluster alone for this many times as long as the last answer took.
const REST_FACTOR: u32 = 5;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A job of any kind or a Workload, such as job/train
    #[arg(value_name = "KIND/NAME", required_unless_present = "files", add = super::completion::jobs())]
    subject: Option<String>,
    /// The name, if the first argument is only the kind
    #[arg(hide = true)]
    name: Option<String>,
    /// A job that is not submitted yet, or - for standard input; nothing is created
    #[arg(short, long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Follow it until it starts
    #[arg(short, long)]
    watch: bool,
    /// Take the cluster's objects from these files instead
    #[arg(long, value_name = "FILE|DIR|-", conflicts_with = "watch", conflicts_with_all = NAMING_A_CLUSTER)]
    snapshot: Vec<PathBuf>,
    /// The time to answer for, with --snapshot [default: when the snapshot was taken, or now]
    #[arg(long, value_name = "TIME", requires = "snapshot")]
    now: Option<Timestamp>,
    /// The manager's Configuration; otherwise the one in the cluster
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    version: VersionFlag,
    #[command(flatten)]
    connection: Connection,
}

/// What is asked, with each file read once.
struct Question {
    subject: Subject,
    namespace: String,
    now: Option<Timestamp>,
    version: Option<KueueVersion>,
    background: Vec<(String, Vec<u8>)>,
    submissions: Vec<(String, Vec<u8>)>,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    if !arguments.snapshot.is_empty() {
        let question = Question::new(arguments, arguments.connection.namespace().unwrap_or("default"))?;
        let answer =
            question.answer(question.objects()?, Extent::Cluster)?.map_err(|absence| anyhow!(absence))?;
        return Ok(print(&render(&answer, arguments.output)?)?);
    }
    runtime()?.block_on(async {
        let cluster = arguments.connection.open().await?;
        let (question, mut last) = (Question::new(arguments, &cluster.namespace)?, None);
        loop {
            let began = Instant::now();
            let answer = match live::ask(&cluster, &question).await {
                Err(error) if error.is::<live::Absence>() => {
                    return tell_fate(cluster, &question.subject, arguments.output).await.ok_or(error)?;
                }
                answer => answer?,
            };
            if last.as_ref() != Some(&answer) {
                let gap = match (&last, arguments.output) {
                    (None, _) | (_, Format::Json) => String::new(),
                    (_, Format::Yaml) => "---\n".to_owned(),
                    (_, Format::Table) => format!("\n--- {:.0}\n", Timestamp::now()),
                };
                if !print_if_read(&(gap + &render(&answer, arguments.output)?))? {
                    return Ok(());
                }
            }
            let would_start = answer.state == State::Starting && !question.submissions.is_empty();
            if !arguments.watch
                || would_start
                || matches!(answer.state, State::Admitted | State::Finished | State::NotQueued)
            {
                return Ok(());
            }
            last = Some(answer);
            tokio::time::sleep(Duration::from_secs(1).max(began.elapsed() * REST_FACTOR)).await;
        }
    })
}

/// Prints what became of a job that is gone. Returns `None` if no history has it.
async fn tell_fate(
    cluster: super::connection::Cluster,
    subject: &Subject,
    format: Format,
) -> Option<anyhow::Result<()>> {
    let (namespace, name) = (Some(subject.key.namespace().into()), Some(subject.key.name().into()));
    let filter = berth_history::Filter { namespace, name, ..Default::default() };
    let page = history::Source::Manager(cluster).jobs(filter, 20).await;
    let page = page.inspect_err(history::warn_if_failing).ok()?;
    let Some(job) = page.jobs.iter().find(|job| subject.is(&job.kind, &job.name)) else {
        history::warn_of(&page.gaps[..page.gaps.len().min(1)]);
        return None;
    };
    history::warn_of(&page.gaps.into_iter().filter(|gap| gap.until >= job.submitted).collect::<Vec<_>>());
    let text = format.render(&serde_json::json!({"state": "gone", "record": job}), || Ok(history::fate(job)));
    Some(text.and_then(|text| Ok(print(&text)?)))
}

impl Question {
    fn new(arguments: &Arguments, namespace: &str) -> anyhow::Result<Self> {
        let background = files::read_all(arguments.config.iter().chain(&arguments.snapshot))?;
        let submissions = files::read_all(&arguments.files)?;
        let mut objects = Objects::default();
        let jobs = submissions.iter().map(|(name, content)| objects.add_submission(name, content, namespace));
        let jobs = jobs.collect::<Result<Vec<_>, _>>()?.concat();
        let subject = match &arguments.subject {
            Some(text) => {
                let text = arguments.name.as_ref().map_or(text.clone(), |name| format!("{text}/{name}"));
                let named = explain::subject(&text, namespace).map_err(|cause| anyhow!(cause))?;
                let is_meant = |job: &&Subject| {
                    job.kind.eq_ignore_ascii_case(&named.kind) && job.key.name() == named.key.name()
                };
                jobs.iter().find(is_meant).cloned().unwrap_or(named)
            }
            None => {
                let first =
                    jobs.first().context("-f: no document has the apiVersion and kind of a built-in job; for a described kind, give KIND/NAME too")?;
                if jobs.len() > 1 {
                    warn(&format!(
                        "-f holds {} jobs; this is about the first, unless you give a KIND/NAME",
                        jobs.len()
                    ));
                }
                first.clone()
            }
        };
        Ok(Self {
            subject,
            namespace: namespace.to_owned(),
            now: arguments.now,
            version: arguments.version.given()?,
            background,
            submissions,
        })
    }

    /// Returns the manifest of the subject, if the files hold it and no change to a queue.
    fn submitted_job(&self) -> Option<serde_json::Value> {
        let files = self
            .submissions
            .iter()
            .filter_map(|(_, content)| berth_api::documents::read_values(content).ok());
        let all: Vec<_> = files.flatten().collect();
        let is_its = |it: &&serde_json::Value| {
            let name = it["metadata"]["name"].as_str();
            self.subject.is(super::api::text(&it["kind"]), name.unwrap_or(self.subject.key.name()))
        };
        let is_alone =
            all.iter().all(|it| !super::api::text(&it["apiVersion"]).starts_with(berth_api::GROUP));
        let mut job = all.iter().find(is_its).filter(|_| is_alone)?.clone();
        let (name, namespace) = (self.subject.key.name(), self.subject.key.namespace());
        json_patch::merge(&mut job, &serde_json::json!({"metadata": {"name": name, "namespace": namespace}}));
        Some(job)
    }

    fn objects(&self) -> anyhow::Result<Objects> {
        let mut objects = Objects::new(self.version);
        self.background.iter().try_for_each(|(name, content)| objects.add_file(name, content))?;
        Ok(objects)
    }

    /// The inner error says that there is no such job.
    fn answer(&self, mut objects: Objects, extent: Extent) -> anyhow::Result<Result<Explanation, String>> {
        for (name, content) in &self.submissions {
            objects.add_submission(name, content, &self.namespace)?;
        }
        let now = self.now.or(objects.taken_at()).unwrap_or_else(Timestamp::now);
        let explained = explain::explain(objects, &self.subject, extent, now)?;
        explained.warnings.iter().filter(|_| extent == Extent::Cluster).for_each(|warning| warn(warning));
        Ok(explained.explanation)
    }
}

pub(super) fn render(answer: &Explanation, format: Format) -> anyhow::Result<String> {
    let job_state = answer.job_status.as_ref().map(|it| it.state);
    let style = match answer.state {
        _ if matches!(job_state, Some(JobState::Failed | JobState::TimedOut)) => BAD,
        _ if job_state == Some(JobState::UnderNotice) || answer.unschedulable.is_some() => NOTABLE,
        State::Starting | State::Admitted | State::Finished => GOOD,
        State::NeverFits => BAD,
        _ => NOTABLE,
    };
    format.render(answer, || {
        let mut text = String::new();
        for paragraph in explain::lines(answer) {
            text.extend((!text.is_empty()).then_some('\n'));
            for line in paragraph {
                let shown = if text.is_empty() { paint(style, line.text) } else { Cell::from(line.text) };
                text += &format!("{}{shown}\n", "  ".repeat(line.depth));
            }
        }
        Ok(text)
    })
}
