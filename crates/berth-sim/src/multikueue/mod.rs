//! Such a run has a management cluster and its workers, whose links are cut, hung and restored.

mod actions;
mod checkers;

use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::{DEFAULT_NAMESPACE, Settings};
use berth_embedded::{Embedded, Replica, dispatcher_objects, worker_objects};
use berth_runtime::Client;
use berth_sandbox::{RunningStandIns, StandIns};
use berth_testbed::fixtures::{self, With};
use berth_testbed::{Api, installed_sandbox};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use self::checkers::Observer;
use crate::checkers::{Checker, Violation};
use crate::journal::SharedJournal;
use crate::network::{Link, Network};
use crate::random::Random;
use crate::replicas::{self, ReplicaFault};
use crate::run::{Options, Report};
use crate::world::users::Action;

const WORKERS: [&str; 2] = ["east", "west"];
const DISPATCHERS: [&str; 3] = [
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once",
    "berth/best-fit",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental",
];
const LOST_AFTER: Duration = Duration::from_secs(30);
/// This is longer than it takes to notice a link that hangs, and to try it again.
const QUIET: Duration = Duration::from_secs(40);
const REST_TIMEOUT: Duration = Duration::from_secs(400);
const ACTIONS: usize = 10;

struct Cluster {
    embedded: Embedded,
    api: Api,
    journal: SharedJournal,
    network: Arc<Network>,
}

struct Run {
    random: Random,
    management: Cluster,
    workers: Vec<(Cluster, Link)>,
    replica_faults: mpsc::UnboundedSender<ReplicaFault>,
    observer: Observer,
    outages_end: Instant,
    /// The incremental dispatcher may not have asked every worker by the end of a run.
    asks_all: bool,
    _parts: Vec<(Replica, RunningStandIns)>,
}

pub(crate) fn settings(fields: Value) -> Arc<Settings> {
    let configuration = berth_api::config::blank().with(fields);
    Arc::new(
        Settings::from_value(KueueVersion::V0_19, configuration, None, None).expect("a valid Configuration"),
    )
}

impl Cluster {
    async fn new(seed: u64, fault_rate: u32, options: Options) -> Self {
        let embedded = installed_sandbox(KueueVersion::V0_19, |it| it.seed = seed).await;
        let (sandbox, journal) = (embedded.sandbox().clone(), SharedJournal::new(options.trace));
        let observer = journal.clone();
        sandbox.observe(move |change| observer.lock().observe(change));
        let api = Api::in_process(&sandbox);
        let network = Network {
            sandbox,
            journal: journal.clone(),
            fault_rate,
            samples_usage: false,
            plant: None,
            unwritable: None,
        };
        Self { embedded, api, journal, network: Arc::new(network) }
    }

    async fn perform(&self, action: Action) -> bool {
        self.journal.lock().note(format_args!("user: {action}"));
        action.perform(&self.api).await.is_ok()
    }

    async fn set_up(&self, queue: Value, more: impl IntoIterator<Item = Value>) {
        let queue = queue.with_spec(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        let flavor =
            fixtures::named("ResourceFlavor", "plain").with_spec(json!({"nodeLabels": {"plain": "flavor"}}));
        let common = [flavor, fixtures::priority_class("low", 0), fixtures::priority_class("high", 9), queue];
        for object in common.into_iter().chain([fixtures::local_queue("a")]).chain(more) {
            assert!(self.perform(Action::Create(object.clone())).await, "the setup is refused: {object}");
        }
    }
}

pub(crate) async fn simulate(seed: u64, options: Options) -> Report {
    let mut run = Run::start(seed, options).await;
    let violation = run.play().await.err();
    let (mut counts, mut trace) = (std::mem::take(&mut run.management.journal.lock().counts), Vec::new());
    counts.extend(run.observer.counts());
    for (name, cluster) in ["mgmt"].into_iter().chain(WORKERS).zip(run.clusters()) {
        let lines = cluster.journal.lock().trace.take().into_iter().flatten();
        trace.extend(lines.map(|line| format!("{} {name:4}{}", &line[..8], &line[8..])));
    }
    trace.sort_by(|one, other| one[..8].cmp(&other[..8]));
    Report { violation, counts, trace }
}

impl Run {
    async fn start(seed: u64, options: Options) -> Self {
        let mut random = Random::new(seed);
        let (fault_rate, dispatcher, observer) =
            (random.one_of([2, 5, 10]), random.one_of([0, 0, 1, 1, 2]), Observer::default());
        let management = Cluster::new(seed * 3, fault_rate, options).await;
        observer.follow(None, management.embedded.sandbox());
        let (mut workers, mut parts, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (number, name) in (1..).zip(WORKERS) {
            let cluster = Cluster::new(seed * 3 + number, fault_rate, options).await;
            observer.follow(Some(workers.len()), cluster.embedded.sandbox());
            let link = Link::new(cluster.network.clone(), 0, random.split());
            entries.extend(worker_objects(
                name,
                DEFAULT_NAMESPACE,
                &management.embedded.route_to(name, Client::new(link.clone())),
            ));
            let stand_ins = StandIns {
                imaginary_node: Some("node"),
                stop_delay: random.millis(0..=1000),
                ..StandIns::default()
            };
            let replica = cluster.embedded.start(settings(json!({"leaderElection": {"leaderElect": false}})));
            parts.push((replica, cluster.embedded.sandbox().start_stand_ins(stand_ins)));
            workers.push((cluster, link));
        }
        let settings = settings(json!({
            "leaderElection": {"leaderElect": true, "leaseDuration": "9s", "renewDeadline": "7s", "retryPeriod": "3s"},
            "featureGates": {"MultiKueueOrchestratedPreemption": random.percent(20)},
            "multiKueue": {
                "dispatcherName": DISPATCHERS[dispatcher],
                "workerLostTimeout": format!("{}s", LOST_AFTER.as_secs()),
                "incrementalDispatcherConfig": (dispatcher == 2).then(|| json!({"stepSize": 1})),
            },
        }));
        let (replica_faults, inbox) = mpsc::unbounded_channel();
        tokio::spawn(replicas::keep_running(
            0,
            (management.embedded.clone(), settings, management.network.clone()),
            inbox,
            random.split(),
        ));
        sleep(Duration::from_millis(1)).await;
        for (worker, _) in &workers {
            let own = random.percent(20).then(actions::own_job);
            worker.set_up(fixtures::cluster_queue("a", &[("plain", random.number(0..=3))]), own).await;
        }
        let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
        let queue = fixtures::cluster_queue("a", &[("plain", random.number(2..=5))]).with_spec(checks);
        management.set_up(queue, entries.into_iter().chain(dispatcher_objects("workers", &WORKERS))).await;
        sleep(Duration::from_secs(1)).await;
        Self {
            random,
            management,
            workers,
            replica_faults,
            observer,
            outages_end: Instant::now(),
            asks_all: dispatcher != 2,
            _parts: parts,
        }
    }

    fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        [&self.management].into_iter().chain(self.workers.iter().map(|(cluster, _)| cluster))
    }

    async fn play(&mut self) -> Result<(), Violation> {
        self.clusters().for_each(|cluster| cluster.journal.lock().injects_faults = true);
        for turn in 0..ACTIONS {
            let longest = self.random.one_of([30, 200, 1000, 5000]);
            sleep(self.random.millis(0..=longest)).await;
            self.verdict()?;
            self.act(turn).await;
            if self.random.percent(25) {
                sleep(self.random.millis(0..=60)).await;
                self.disrupt_a_link_or_the_manager();
            }
        }
        if self.random.percent(40) {
            self.cut_off_a_busy_worker();
        }
        self.clusters().for_each(|cluster| cluster.journal.lock().injects_faults = false);
        tokio::time::sleep_until(self.outages_end).await;
        self.rest().await?;
        if self.random.percent(30) {
            self.delete_all_jobs().await;
            self.rest().await?;
        }
        Ok(())
    }

    fn disrupt_a_link_or_the_manager(&mut self) {
        if self.random.percent(20) {
            let fault = ReplicaFault::any(&mut self.random);
            self.management.journal.lock().note(format_args!("the manager meets {fault:?}"));
            let _ = self.replica_faults.send(fault);
            return;
        }
        let (index, is_long, hangs) =
            (usize::from(self.random.percent(50)), self.random.percent(35), self.random.percent(50));
        let outage = self.random.millis(if is_long { 20_000..=90_000 } else { 100..=2500 });
        self.interrupt_link(index, outage, is_long, hangs);
    }

    /// Random outages seldom hit a worker that runs a job for long enough that the job is dispatched again.
    fn cut_off_a_busy_worker(&mut self) {
        let is_busy = |(worker, _): &(Cluster, Link)| worker.journal.lock().view.holders().next().is_some();
        if let Some(index) = self.workers.iter().position(is_busy) {
            let (outage, hangs) = (self.random.millis(70_000..=90_000), self.random.percent(50));
            self.interrupt_link(index, outage, true, hangs);
        }
    }

    fn interrupt_link(&mut self, index: usize, outage: Duration, is_long: bool, hangs: bool) {
        let (cluster, link) = &self.workers[index];
        cluster.journal.lock().note(format_args!("the link is out for {outage:?}; hangs={hangs}"));
        if hangs {
            link.hang(outage)
        } else {
            link.cut(outage)
        }
        self.outages_end = self.outages_end.max(Instant::now() + outage);
        self.observer.note_outage(index, is_long);
    }

    fn verdict(&self) -> Result<(), Violation> {
        let own = self.clusters().find_map(|cluster| cluster.journal.lock().violation.clone());
        own.or_else(|| self.observer.violation()).map_or(Ok(()), Err)
    }

    async fn rest(&self) -> Result<(), Violation> {
        let began = Instant::now();
        loop {
            sleep(Duration::from_secs(5)).await;
            self.verdict()?;
            let latest = self.clusters().map(|cluster| cluster.journal.lock().activity.clone()).max();
            let outcome = match latest.filter(|(time, _)| time.max(&began).elapsed() < QUIET) {
                Some((_, what)) => {
                    Err(Violation { checker: Checker::Rest, message: format!("there is no end to {what}") })
                }
                None => self.observer.at_rest(self.asks_all),
            };
            if outcome.is_ok() || began.elapsed() >= REST_TIMEOUT {
                return outcome;
            }
        }
    }
}
