//! This benchmark submits a steady stream of Jobs in paused time, to measure cost and memory.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::DEFAULT_NAMESPACE;
use berth_embedded::{Direct, Embedded, dispatcher_objects, worker_objects};
use berth_runtime::{BoxError, Client, ResponseBody, Transport};
use berth_sandbox::StandIns;
use berth_testbed::fixtures::{self, With};
use berth_testbed::installed_sandbox;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::multikueue::settings;
use crate::network::reply;
use crate::random::Random;
use crate::view::{JOBS, Read};

const WORKERS_PER_QUEUE: usize = 10;
const CORES_PER_WORKER: u64 = 8;
const MEAN_RUNTIME_MILLIS: u64 = 60_000;
const LATENCY: Duration = Duration::from_millis(5);

/// Runs Jobs of a minute each through queues that they keep about 80% full
#[derive(Debug, clap::Args)]
pub struct Load {
    #[arg(long, default_value_t = 1000)]
    jobs: u32,
    /// Worker clusters, ten to a queue. With none, the Jobs run where they are submitted
    #[arg(long, default_value_t = 0)]
    workers: usize,
    #[arg(long, default_value = "berth/best-fit")]
    dispatcher: String,
}

pub struct Measures {
    pub simulated: Duration,
    pub remote_writes_per_job: f64,
    /// The wait lasts from a Job's submission until it starts on the cluster that runs it.
    pub mean_wait: Duration,
    /// The time includes every manager, every API server and the load, since they share one process.
    pub time_per_job: Duration,
    /// Memory is sampled after each quarter of the Jobs, so that growth shows.
    pub resident_kib: Vec<u64>,
}

/// Counts writes, and drops Events, which a real server would expire.
struct CountingTransport(Direct, Arc<AtomicU64>);

impl Transport for CountingTransport {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        self.1.fetch_add((request.method() != http::Method::GET).into(), Relaxed);
        let answer = (!request.uri().path().ends_with("/events")).then(|| self.0.send(request));
        Box::pin(async move {
            sleep(LATENCY).await;
            match answer {
                Some(answer) => answer.await,
                None => Ok(reply(201, "{}".into())),
            }
        })
    }
}

fn resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

async fn create_all(cluster: &Embedded, objects: impl IntoIterator<Item = Value>) {
    for object in objects {
        cluster.load(object).await.expect("the setup is valid");
    }
}

impl Load {
    pub fn run(&self) -> Measures {
        crate::run::in_paused_time(self.measure())
    }

    async fn measure(&self) -> Measures {
        let (writes, starts) =
            (Arc::<AtomicU64>::default(), Arc::<Mutex<BTreeMap<String, Instant>>>::default());
        let waited = Arc::<AtomicU64>::default();
        let (mut clusters, mut parts) = (Vec::new(), Vec::new());
        for seed in 0..=self.workers as u64 {
            let cluster =
                installed_sandbox(KueueVersion::V0_19, |it| (it.seed, it.watch_history) = (seed, 50)).await;
            let fields = json!({"leaderElection": {"leaderElect": false}, "multiKueue": {"dispatcherName": self.dispatcher}});
            let client = Client::new(CountingTransport(Direct(cluster.sandbox().clone()), Arc::default()));
            let stand_ins = StandIns { imaginary_node: Some("node"), ..StandIns::default() };
            parts.push((
                cluster.start_over(settings(fields), client),
                cluster.sandbox().start_stand_ins(stand_ins),
            ));
            let (starts, waited) = (starts.clone(), waited.clone());
            cluster.sandbox().observe(move |change| {
                let job = change.new.as_deref().filter(|_| &*change.resource == JOBS);
                if let Some(job) = job.filter(|job| !job.is_suspended() && job["spec"]["managedBy"].is_null())
                    && let Some(since) =
                        starts.lock().unwrap_or_else(PoisonError::into_inner).remove(job.name())
                {
                    waited.fetch_add(since.elapsed().as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
                }
            });
            clusters.push(cluster);
        }
        let queues = self.set_up(&clusters, &writes).await;
        sleep(Duration::from_secs(5)).await;

        let (mut random, began, clock, mut resident) =
            (Random::new(0), Instant::now(), std::time::Instant::now(), Vec::new());
        let gap = Duration::from_millis(
            MEAN_RUNTIME_MILLIS * 10 / 8 / (CORES_PER_WORKER * self.workers.max(1) as u64),
        );
        for (number, queue) in (1..=self.jobs).zip(queues.iter().cycle()) {
            sleep_until(began + gap * number).await;
            let (name, runtime) =
                (format!("job-{number}"), random.millis(1..=2 * MEAN_RUNTIME_MILLIS).as_millis());
            starts.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), Instant::now());
            let job =
                fixtures::job(&name, queue, 1).annotated("berth/sandbox-runtime", &format!("{runtime}ms"));
            create_all(&clusters[0], [job.with_spec(json!({"ttlSecondsAfterFinished": 10}))]).await;
            resident.extend((number % self.jobs.div_ceil(4) == 0).then(resident_kib).flatten());
        }
        sleep(Duration::from_secs(600)).await;
        assert!(clusters.iter().all(|it| it.sandbox().objects(JOBS).is_empty()), "some Jobs never finished");
        let jobs = self.jobs.max(1);
        Measures {
            simulated: began.elapsed(),
            remote_writes_per_job: writes.load(Relaxed) as f64 / f64::from(jobs),
            mean_wait: Duration::from_millis(waited.load(Relaxed)) / jobs,
            time_per_job: clock.elapsed() / jobs,
            resident_kib: resident,
        }
    }

    /// Returns the names of the queues.
    async fn set_up(&self, clusters: &[Embedded], writes: &Arc<AtomicU64>) -> Vec<String> {
        let queue = |name: &str, cores: u64| {
            let queue = fixtures::cluster_queue(name, &[("plain", cores.try_into().unwrap_or(i64::MAX))]);
            [fixtures::named("ResourceFlavor", "plain"), queue, fixtures::local_queue(name)]
        };
        let (management, mut queues) = (&clusters[0], Vec::new());
        for group in clusters[1..].chunks(WORKERS_PER_QUEUE) {
            let name = format!("queue-{}", queues.len());
            let names: Vec<_> = (0..group.len()).map(|number| format!("{name}-worker-{number}")).collect();
            for (worker, cluster) in names.iter().zip(group) {
                create_all(cluster, queue(&name, CORES_PER_WORKER)).await;
                let client =
                    Client::new(CountingTransport(Direct(cluster.sandbox().clone()), writes.clone()));
                create_all(
                    management,
                    worker_objects(worker, DEFAULT_NAMESPACE, &management.route_to(worker, client)),
                )
                .await;
            }
            let mut own = queue(&name, 2 * CORES_PER_WORKER * group.len() as u64);
            own[1]["spec"]["admissionChecksStrategy"] = json!({"admissionChecks": [{"name": name}]});
            create_all(management, dispatcher_objects(&name, &names).into_iter().chain(own)).await;
            queues.push(name);
        }
        if queues.is_empty() {
            create_all(management, queue("main", CORES_PER_WORKER)).await;
            queues.push("main".to_owned());
        }
        queues
    }
}
