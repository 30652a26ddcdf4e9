//! This benchmark measures the longest turn of the manager's loop. The manager is a real process on a sandbox.

mod world;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_api::KueueVersion;
use berth_api::config::DEFAULT_NAMESPACE;
use berth_runtime::Client;
use berth_sandbox::Sandbox;
use berth_testbed::fixtures::{With, named};
use berth_testbed::{Api, Patch, Process, free_port};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::random::Random;
use crate::view::Read;

const CLIENTS: i64 = 10;
const ENDS_PER_SECOND: usize = 10;

/// Measure the longest turn of the manager's loop, with every rule on and ten clients asking for estimates
#[derive(Clone, Debug, clap::Args)]
pub struct Turns {
    /// The manager's binary, best a release build
    berth: PathBuf,
    #[arg(long, default_value_t = 50_000)]
    waiting: i64,
    #[arg(long, default_value_t = 10_000)]
    running: i64,
    /// For how long jobs end and arrive, once the quota is full
    #[arg(long, default_value_t = 120)]
    seconds: u64,
}

/// These are the names of the Workloads that hold quota.
#[derive(Default)]
struct Holders {
    all: BTreeSet<String>,
    evicted: BTreeSet<String>,
}

#[derive(Default)]
struct Answers {
    pages: u64,
    with_estimates: u64,
}

fn lock<T>(shared: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Turns {
    /// Prints the figures as they come.
    pub fn run(&self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.measure())
    }

    async fn measure(&self) -> Result<()> {
        let sandbox =
            Sandbox::new(berth_sandbox::Settings { start: jiff::Timestamp::now(), ..Default::default() });
        let (api, holders, mut random) =
            (Api::in_process(&sandbox), follow_holders(&sandbox), Random::new(1));
        let mut install = berth_api::manifests::install(DEFAULT_NAMESPACE, KueueVersion::V0_19);
        install.retain(|object| object.get("webhooks").is_none());
        api.install(&install).await?;
        let mut made = self.waiting + self.running;
        let workloads = (0..made).map(|number| world::workload(number, &mut random));
        for object in world::objects(self.running, sandbox.now()).into_iter().chain(workloads) {
            api.create(&object).await?;
        }
        let (server, folder) = (sandbox.serve(0).await?, tempfile::tempdir()?);
        let ports = [free_port()?, free_port()?];
        let manager = self.start_manager(folder.path(), &server.kubeconfig(), ports)?;
        let metrics = client(folder.path(), ports[0], server.token()).await?;
        let visibility = client(folder.path(), ports[1], server.token()).await?;
        let (answers, mut clients) = (Arc::<Mutex<Answers>>::default(), JoinSet::new());
        for number in 0..CLIENTS {
            clients.spawn(keep_asking(visibility.clone(), number, Arc::clone(&answers)));
        }

        let (began, mut full_at, mut longest, mut held_before) = (Instant::now(), None, 0.0_f64, 0);
        for tick in 1.. {
            sleep(Duration::from_secs(1)).await;
            if let Some(full_at) = full_at {
                if Instant::now() > full_at + Duration::from_secs(self.seconds) {
                    break;
                }
                for name in choose_ends(&holders, &mut random) {
                    finish(&api, &name, sandbox.now()).await?;
                    api.create(&world::workload(made, &mut random)).await?;
                    made += 1;
                }
            }
            if tick % 10 == 0 {
                let (turn, held) =
                    (longest_turn(&metrics).await.with_context(|| manager.log())?, lock(&holders).all.len());
                println!(
                    "{:4.0?}: {held} running, longest recent turn {:.0} ms",
                    began.elapsed(),
                    turn * 1000.0
                );
                longest = longest.max(turn);
                full_at = full_at.or((held > 0 && held <= held_before + held / 100).then(Instant::now));
                held_before = held;
            }
            // A tenant's edit of a rule has the engine work everything out again.
            if tick % 30 == 0 {
                let edit = json!({}).annotated("berth/max-running-jobs", &(100_000 + tick).to_string());
                api.patch(&named("LocalQueue", &world::local_queue(0)), Patch::Merge(edit)).await?;
            }
        }
        longest = longest.max(longest_turn(&metrics).await?);
        let answers = lock(&answers);
        println!("{} pages were answered, {} of them with estimates", answers.pages, answers.with_estimates);
        println!("longest turn {:.0} ms, peak memory {:.0} MiB", longest * 1000.0, manager.peak_mib()?);
        Ok(())
    }

    fn start_manager(
        &self,
        folder: &Path,
        kubeconfig: &str,
        [metrics, visibility]: [u16; 2],
    ) -> Result<Process> {
        let configuration = world::configuration().with(json!({
            "webhook": {"host": "127.0.0.1", "port": free_port()?},
            "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": visibility},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": format!("127.0.0.1:{metrics}")},
        }));
        let mut command = Command::new(&self.berth);
        for (flag, text) in [("config", configuration.to_string().as_str()), ("kubeconfig", kubeconfig)] {
            std::fs::write(folder.join(flag), text)?;
            command.arg(format!("--{flag}")).arg(folder.join(flag));
        }
        Process::spawn(&mut command, &folder.join("log"))
    }
}

fn follow_holders(sandbox: &Sandbox) -> Arc<Mutex<Holders>> {
    let holders = Arc::<Mutex<Holders>>::default();
    let shared = Arc::clone(&holders);
    sandbox.observe(move |change| {
        let Some(workload) = change.new.as_deref().filter(|it| it["kind"] == "Workload") else { return };
        let (Holders { all, evicted }, holds) =
            (&mut *lock(&shared), workload.is("QuotaReserved") && !workload.is("Finished"));
        for (names, is_among) in [(all, holds), (evicted, holds && workload.is("Evicted"))] {
            if is_among {
                names.insert(workload.name().to_owned())
            } else {
                names.remove(workload.name())
            };
        }
    });
    holders
}

/// No job stands behind a Workload here, so a victim simply ends.
fn choose_ends(holders: &Mutex<Holders>, random: &mut Random) -> BTreeSet<String> {
    let holders = lock(holders);
    let others = (0..ENDS_PER_SECOND).filter_map(|_| random.any(&holders.all));
    holders.evicted.iter().chain(others).cloned().collect()
}

async fn finish(api: &Api, name: &str, now: jiff::Timestamp) -> Result<()> {
    let condition = json!({"type": "Finished", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": format!("{now:.0}")});
    let patch = Patch::Json(json!([{"op": "add", "path": "/status/conditions/-", "value": condition}]));
    api.status().patch(&named("Workload", name), patch).await?;
    Ok(())
}

/// Connects to one of the manager's own ports, whose certificate is self-signed.
async fn client(folder: &Path, port: u16, token: &str) -> Result<Client> {
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true});
    let config = json!({
        "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": {"token": token}}],
    });
    let file = folder.join(port.to_string());
    std::fs::write(&file, config.to_string())?;
    Ok(Client::new(berth_runtime::connect(Some(&file)).await?.connection()))
}

async fn get(client: &Client, path: &str) -> Result<bytes::Bytes> {
    let response = client.raw(http::Request::get(path), bytes::Bytes::new()).await?;
    ensure!(response.status().is_success(), "{path}: {}", response.status());
    Ok(response.into_body())
}

async fn longest_turn(metrics: &Client) -> Result<f64> {
    let text = String::from_utf8(get(metrics, "/metrics").await?.into())?;
    let line =
        text.lines().find(|line| line.starts_with("berth_longest_turn_seconds")).context("no such metric")?;
    Ok(line.rsplit(' ').next().unwrap_or_default().parse()?)
}

/// Each client has a LocalQueue of its own. The first also asks why a Workload waits.
async fn keep_asking(visibility: Client, number: i64, answers: Arc<Mutex<Answers>>) {
    let path = format!(
        "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/default/localqueues/{}/pendingworkloads",
        world::local_queue(number)
    );
    loop {
        sleep(Duration::from_millis(100)).await;
        let Ok(body) = get(&visibility, &format!("{path}?limit=50")).await else { continue };
        let page: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_known = |item: &Value| {
            ["likely", "noLaterThan"]
                .iter()
                .any(|key| item["estimatedStart"][key].as_str().is_some_and(|it| it != "unknown"))
        };
        lock(&answers).pages += 1;
        lock(&answers).with_estimates += u64::from(page["items"].items().any(is_known));
        if let Some(last) = page["items"].items().last().filter(|_| number == 0) {
            let _ = get(&visibility, &format!("{path}?explain={}", last.name())).await;
        }
    }
}
