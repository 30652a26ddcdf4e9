//! A fresh cluster with the replicas of one manager, and a census of it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_testbed::fixtures::With;
use berth_testbed::{Api, Cluster, Install, Ports, Process, reference, retry, run_pods};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::census::Census;
use crate::manager::Manager;
use crate::{objects, service};

const SUBMITTERS: usize = 8;
/// After so long without a change to a pod or a Job, a load has failed.
const PATIENCE: Duration = Duration::from_mins(5);

pub(crate) struct Site {
    tasks: JoinSet<Result<Infallible>>,
    census: watch::Receiver<Census>,
    /// Each has its process and the file of its Configuration.
    replicas: Vec<(Process, PathBuf)>,
    _controllers: [Process; 2],
    install: Install,
    binary: PathBuf,
    flags: Vec<String>,
}

impl Site {
    /// A single replica runs without an election, so that a restart waits for no Lease.
    pub(crate) async fn start(manager: &Manager, replicas: usize, flags: Vec<String>) -> Result<Self> {
        let (objects, shipped) = manager.install()?;
        let install = Install::start(objects).await?;
        let (api, certificates) = (install.cluster().api(), install.cluster().folder().join("certificates"));
        let ports = (0..replicas).map(|_| Ports::free()).collect::<Result<Vec<_>>>()?;
        let mut tasks = JoinSet::new();
        for port in [|it: Ports| it.webhook, |it: Ports| it.visibility] {
            tasks.spawn(service::route(port(install.ports()), ports.iter().copied().map(port).collect()));
        }
        tasks.spawn(service::mount_certificate(api.clone(), certificates.clone()));
        tasks.spawn(run_pods(api.clone(), objects::runtime_of).err_into());
        let census = take_census(&api, &mut tasks);
        let _controllers = install.cluster().start_controllers()?;
        let binary = manager.binary().into();
        let mut site = Self { tasks, census, replicas: Vec::new(), _controllers, install, binary, flags };
        let election =
            json!({"leaderElect": replicas > 1, "resourceNamespace": berth_api::config::DEFAULT_NAMESPACE});
        let configuration =
            shipped.with(json!({"webhook": {"certDir": certificates}, "leaderElection": election}));
        for (number, ports) in ports.into_iter().enumerate() {
            let file = site
                .install
                .configure(&format!("replica-{number}"), &configuration.clone().with(ports.listeners()))?;
            site.replicas.push((site.spawn(&file)?, file));
        }
        Ok(site)
    }

    fn spawn(&self, file: &std::path::Path) -> Result<Process> {
        Process::spawn(
            self.install.manager(&self.binary, file).args(&self.flags),
            &file.with_extension("log"),
        )
    }

    /// Kills a replica, and starts it again with an empty log.
    pub(crate) fn restart(&mut self, replica: usize) -> Result<()> {
        let (process, file) = self.replicas.remove(replica);
        drop(process);
        std::fs::remove_file(file.with_extension("log"))?;
        self.replicas.insert(replica, (self.spawn(&file)?, file));
        Ok(())
    }

    pub(crate) fn replica(&self, number: usize) -> &Process {
        &self.replicas[number].0
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.install.cluster()
    }

    pub(crate) fn census(&self) -> watch::Ref<'_, Census> {
        self.census.borrow()
    }

    /// Like a user, it tries again while the webhooks do not answer.
    pub(crate) async fn create(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let api = &self.cluster().api();
        let create = async |object: Value| {
            let attempt = async || match api.create(&object).await {
                Err(error) if error.code == 0 || error.code >= 429 => Err(error),
                answer => Ok(answer),
            };
            let answer = retry(PATIENCE, attempt).await.flatten();
            answer.map(drop).with_context(|| format!("creating {}", object["metadata"]["name"]))
        };
        stream::iter(objects).map(create).buffer_unordered(SUBMITTERS).try_collect().await
    }

    /// Creates nodes and teams, and returns once a first Job has run. The nodes have twice the GPUs of the quota,
    /// unless there is a topology, so that nothing but the manager keeps the teams within it.
    pub(crate) async fn open(&mut self, gpus: u32, has_topology: bool) -> Result<()> {
        let nodes = gpus.div_ceil(objects::GPUS_PER_NODE) * if has_topology { 1 } else { 2 };
        self.create(objects::nodes(nodes).chain(objects::teams(gpus, has_topology))).await?;
        self.create([objects::job(0, 1, 1, 0)]).await?;
        self.until("the first Job has run", |census| !census.complete_jobs().is_empty()).await
    }

    pub(crate) async fn until(&mut self, what: &str, is_done: impl Fn(&Census) -> bool) -> Result<()> {
        while !is_done(&self.census.borrow_and_update()) {
            let changed = timeout(PATIENCE, self.census.changed()).await;
            self.check()?;
            changed.with_context(|| format!("nothing happens any more, before {what}"))??;
        }
        Ok(())
    }

    /// Fails if a replica or a part of the cluster has ended, or if a Job has failed.
    pub(crate) fn check(&mut self) -> Result<()> {
        if let Some(ended) = self.tasks.try_join_next() {
            ended??;
        }
        if let Some(job) = self.census().failed_jobs().first() {
            bail!("the Job {job} has failed");
        }
        self.replicas.iter_mut().try_for_each(|(process, _)| process.check_alive())
    }
}

fn take_census(api: &Api, tasks: &mut JoinSet<Result<Infallible>>) -> watch::Receiver<Census> {
    let (api, (census, reader)) = (api.clone(), watch::channel(Census::default()));
    tasks.spawn(async move {
        let [pods, jobs] =
            [("v1", "Pod"), ("batch/v1", "Job")].map(|(api, kind)| reference(api, kind, "default", ""));
        let pods = api
            .follow(&pods, |pod, is_gone| census.send_modify(|it| it.see_pod(&pod, is_gone, Instant::now())));
        let jobs = api.follow(&jobs, |job, _| census.send_modify(|it| it.see_job(&job)));
        Ok(tokio::try_join!(pods, jobs)?.0)
    });
    reader
}
