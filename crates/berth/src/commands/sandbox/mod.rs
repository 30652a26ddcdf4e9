//! `berth sandbox`.

mod demo;
mod event_log;
mod input;
mod kubeconfig;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_dashboard::Dashboard;
use berth_embedded::Embedded;
use berth_sandbox::{Sandbox, StandIns};
use clap::Args;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::event_log::EventLog;
use self::input::Input;
use self::kubeconfig::Kubeconfig;
use super::connection::runtime;
use super::interruption::interruption;
use super::kueue_version::VersionFlag;
use super::values::duration;

#[derive(Debug, Default, Args)]
pub(crate) struct Arguments {
    /// Start with no queues or jobs, instead of the demo
    #[arg(long)]
    empty: bool,
    /// Load these instead of the demo: a file, a folder of .yaml, .yml and .json files, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// End with a summary after this long, such as 45s or 5m [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// Start this many more clusters with the same queues, and run each job on one of them
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=20))]
    workers: u8,
    /// Listen on loopback, and write credentials for kubectl to this file once ready
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The dashboard's port on loopback [default: any that is free]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    dashboard_port: u16,
    /// Serve no dashboard
    #[arg(long, conflicts_with = "dashboard_port")]
    no_dashboard: bool,
    /// Keep the history of jobs in this database [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    history: Option<String>,
    #[command(flatten)]
    version: VersionFlag,
}

const NOTICE: &str = "\
Berth sandbox: the real manager on a pretend Kubernetes cluster, all inside this process.
It keeps nothing, its pods only pretend to run, and it is not for production.
";

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    crate::logging::start_with_warnings_only();
    let input = Input::read(&arguments.files, arguments.version.given()?)?;
    runtime()?.block_on(async {
        let interrupted = interruption()?;
        let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
        let url = arguments
            .history
            .clone()
            .unwrap_or_else(|| format!("sqlite:{}/history.db", folder.path().display()));
        let history =
            berth_history::Database::for_writing(super::history::location("--history", &url)?, None);
        run_sandbox(arguments, input, Some(history), interrupted, super::print).await
    })
}

async fn run_sandbox(
    arguments: &Arguments,
    mut input: Input,
    history: Option<berth_history::Database>,
    interrupted: impl Future<Output = ()>,
    mut print: impl FnMut(&str) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let kubeconfig = arguments.kubeconfig.as_deref().map(Kubeconfig::claim).transpose()?;
    let shows_demo = !arguments.empty && arguments.files.is_empty();
    let sandbox = Sandbox::new(berth_sandbox::Settings::default());
    let cluster =
        Embedded::install(sandbox.clone(), &input.settings.namespace, input.settings.version()).await?;
    let (sender, mut changes) = mpsc::unbounded_channel();
    sandbox.observe(move |change| drop(sender.send(change.clone())));
    let _stand_ins =
        sandbox.start_stand_ins(StandIns { imaginary_node: Some("sandbox"), ..StandIns::default() });
    // Its one user may name any submitter, to try the settings for users.
    input.settings.extras.trusted_submitters = vec![berth_sandbox::USER.to_owned()];
    let workers = workers::Workers::start(&cluster, arguments.workers, &Arc::new(input.settings.clone()));
    input.settings.extras.records_history = history.is_some();
    let settings = Arc::new(input.settings);
    let cluster = history.iter().fold(cluster, |cluster, database| cluster.recording(database.sink()));
    let mut manager = cluster.start(settings.clone());
    cluster.serve_visibility(&manager, history.clone());
    workers.register(&cluster, &settings.namespace).await?;

    for (origin, object) in input.objects {
        workers.load(&cluster, object).await.context(origin)?;
    }
    for object in shows_demo.then(demo::cluster).into_iter().flatten() {
        workers.load(&cluster, object).await.context("cannot set up the demo")?;
    }
    print(NOTICE)?;
    let mut dashboard = None;
    if !arguments.no_dashboard {
        let port = arguments.dashboard_port;
        let served = Dashboard::on_loopback(
            &settings,
            cluster.client(),
            (port, None),
            history.map(|database| berth_dashboard::Past { database, records_jobs: false }),
        )
        .await;
        let served = served.with_context(|| format!("--dashboard-port: cannot listen on port {port}"))?;
        let (_, links) = dashboard.insert(served);
        print(&super::ui::login_link(links).await)?;
    }
    let _server = match &kubeconfig {
        Some(kubeconfig) => {
            let server = sandbox.serve(0).await.context("cannot listen on loopback")?;
            kubeconfig.write(&server.kubeconfig())?;
            print(&format!(
                "Look inside, or add your own: kubectl --kubeconfig {kubeconfig} get workloads -A\n"
            ))?;
            Some(server)
        }
        None => print("With --kubeconfig PATH, kubectl works against it.\n").map(|()| None)?,
    };
    print(if shows_demo { demo::INTRODUCTION } else { "\n" })?;

    let (start, mut event_log) = (Instant::now(), EventLog::new(sandbox.now()));
    let mut script = if shows_demo { demo::SCRIPT } else { &[] }.iter().peekable();
    let mut interrupted = std::pin::pin!(interrupted);
    let (end, mut concluded) = (arguments.duration.map(|duration| start + duration), !shows_demo);
    loop {
        let next_scene = script.peek().map(|submission| start + Duration::from_secs(submission.second));
        tokio::select! {
            biased;
            () = &mut interrupted => break,
            exit = manager.ended() => return exit.context("the manager has ended"),
            Some(change) = changes.recv() => event_log.follow(&change).iter().try_for_each(|line| print(line))?,
            () = sleep_until_due(end) => break,
            Some(line) = async { Some(super::ui::login_link(&mut dashboard.as_mut()?.1).await) } => print(&line)?,
            () = sleep_until_due(next_scene) => if let Some(submission) = script.next() {
                print(&format!("\n{}\n", submission.caption))?;
                cluster.load(submission.job()).await.context("cannot submit the demo's job")?;
            },
        }
        if !concluded && event_log.finished() >= demo::SCRIPT.len() {
            concluded = true;
            print(if end.is_some() {
                "\nThat was the demo.\n"
            } else {
                "\nThat was the demo. Ctrl-C ends the sandbox.\n"
            })?;
        }
    }
    Ok(print(&event_log.summary(sandbox.now()))?)
}

async fn sleep_until_due(at: Option<Instant>) {
    match at {
        Some(at) => sleep_until(at).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_demo_shows_what_its_captions_say_within_a_minute() {
        let duration = Some(Duration::from_secs(60));
        let arguments = Arguments { duration, no_dashboard: true, ..Arguments::default() };
        let mut output = String::new();
        let print = |text: &str| {
            output.push_str(text);
            Ok(())
        };
        run_sandbox(&arguments, Input::read(&[], None).unwrap(), None, std::future::pending(), print)
            .await
            .unwrap();
        expect_test::expect_file!["demo.txt"].assert_eq(&output);
    }
}
