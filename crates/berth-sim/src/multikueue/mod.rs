//! One seed of a management cluster with its workers, whose links are cut, hung and restored.

mod checkers;
mod deeds;

use std::sync::Arc;
use std::time::Duration;

use berth_api::config::{DEFAULT_NAMESPACE, Settings};
use berth_embedded::{Embedded, Replica, dispatcher_objects, worker_objects};
use berth_runtime::Client;
use berth_sandbox::{RunningStandIns, StandIns};
use berth_testbed::fixtures::{self, With};
use berth_testbed::{Api, installed_sandbox};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use self::checkers::Witness;
use crate::checkers::{Checker, Violation};
use crate::dice::Dice;
use crate::fleet::{self, Mishap};
use crate::journal::Shared;
use crate::network::{Link, Network};
use crate::run::{Options, Report};
use crate::world::users::Deed;

const WORKERS: [&str; 2] = ["east", "west"];
const DISPATCHERS: [&str; 3] = [
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once",
    "berth/best-fit",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental",
];
const LOST_AFTER: Duration = Duration::from_secs(30);
/// Longer than it takes to notice a link that hangs, and to try it again.
const QUIET: Duration = Duration::from_secs(40);
const PATIENCE: Duration = Duration::from_secs(400);
const DEEDS: usize = 10;

/// One cluster.
struct Stage {
    cluster: Embedded,
    api: Api,
    journal: Shared,
    network: Arc<Network>,
}

struct Run {
    dice: Dice,
    home: Stage,
    workers: Vec<(Stage, Link)>,
    mishaps: mpsc::UnboundedSender<Mishap>,
    witness: Witness,
    outages_end: Instant,
    /// Whether every worker is asked before the run ends.
    asks_all: bool,
    _parts: Vec<(Replica, RunningStandIns)>,
}

pub(crate) fn settings(fields: Value) -> Arc<Settings> {
    let configuration = berth_api::config::blank().with(fields);
    Arc::new(Settings::from_value(configuration, None, None).expect("a valid Configuration"))
}

impl Stage {
    async fn new(seed: u64, fault_rate: u32, options: Options) -> Self {
        let cluster = installed_sandbox(|it| it.seed = seed).await;
        let (sandbox, journal) = (cluster.sandbox().clone(), Shared::new(options.trace));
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
        Self { cluster, api, journal, network: Arc::new(network) }
    }

    async fn perform(&self, deed: Deed) -> bool {
        self.journal.lock().note(format_args!("user: {deed}"));
        deed.perform(&self.api).await.is_ok()
    }

    async fn furnish(&self, queue: Value, more: impl IntoIterator<Item = Value>) {
        let queue = queue.with_spec(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        let flavor =
            fixtures::named("ResourceFlavor", "plain").with_spec(json!({"nodeLabels": {"plain": "flavor"}}));
        let common = [flavor, fixtures::priority_class("low", 0), fixtures::priority_class("high", 9), queue];
        for object in common.into_iter().chain([fixtures::local_queue("a")]).chain(more) {
            assert!(self.perform(Deed::Create(object.clone())).await, "the setup is refused: {object}");
        }
    }
}

pub(crate) async fn simulate(seed: u64, options: Options) -> Report {
    let mut run = Run::start(seed, options).await;
    let violation = run.play().await.err();
    let (mut tally, mut trace) = (std::mem::take(&mut run.home.journal.lock().tally), Vec::new());
    tally.extend(run.witness.tally());
    for (name, stage) in ["home"].into_iter().chain(WORKERS).zip(run.stages()) {
        let lines = stage.journal.lock().trace.take().into_iter().flatten();
        trace.extend(lines.map(|line| format!("{} {name:4}{}", &line[..8], &line[8..])));
    }
    trace.sort_by(|one, other| one[..8].cmp(&other[..8]));
    Report { violation, tally, trace }
}

impl Run {
    async fn start(seed: u64, options: Options) -> Self {
        let mut dice = Dice::new(seed);
        let (fault_rate, dispatcher, witness) =
            (dice.one_of([2, 5, 10]), dice.one_of([0, 0, 1, 1, 2]), Witness::default());
        let home = Stage::new(seed * 3, fault_rate, options).await;
        witness.follow(None, home.cluster.sandbox());
        let (mut workers, mut parts, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (number, name) in (1..).zip(WORKERS) {
            let stage = Stage::new(seed * 3 + number, fault_rate, options).await;
            witness.follow(Some(workers.len()), stage.cluster.sandbox());
            let link = Link::new(stage.network.clone(), 0, dice.split());
            entries.extend(worker_objects(
                name,
                DEFAULT_NAMESPACE,
                &home.cluster.route_to(name, Client::new(link.clone())),
            ));
            let stand_ins = StandIns {
                imaginary_node: Some("node"),
                stop_delay: dice.millis(0..=1000),
                ..StandIns::default()
            };
            let replica = stage.cluster.start(settings(json!({"leaderElection": {"leaderElect": false}})));
            parts.push((replica, stage.cluster.sandbox().start_stand_ins(stand_ins)));
            workers.push((stage, link));
        }
        let settings = settings(json!({
            "leaderElection": {"leaderElect": true, "leaseDuration": "9s", "renewDeadline": "7s", "retryPeriod": "3s"},
            "featureGates": {"MultiKueueOrchestratedPreemption": dice.percent(20)},
            "multiKueue": {
                "dispatcherName": DISPATCHERS[dispatcher],
                "workerLostTimeout": format!("{}s", LOST_AFTER.as_secs()),
                "incrementalDispatcherConfig": (dispatcher == 2).then(|| json!({"stepSize": 1})),
            },
        }));
        let (mishaps, inbox) = mpsc::unbounded_channel();
        tokio::spawn(fleet::keep_running(
            0,
            (home.cluster.clone(), settings, home.network.clone()),
            inbox,
            dice.split(),
        ));
        sleep(Duration::from_millis(1)).await;
        for (worker, _) in &workers {
            let own = dice.percent(20).then(deeds::own_job);
            worker.furnish(fixtures::cluster_queue("a", &[("plain", dice.number(0..=3))]), own).await;
        }
        let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
        let queue = fixtures::cluster_queue("a", &[("plain", dice.number(2..=5))]).with_spec(checks);
        home.furnish(queue, entries.into_iter().chain(dispatcher_objects("workers", &WORKERS))).await;
        sleep(Duration::from_secs(1)).await;
        Self {
            dice,
            home,
            workers,
            mishaps,
            witness,
            outages_end: Instant::now(),
            asks_all: dispatcher != 2,
            _parts: parts,
        }
    }

    fn stages(&self) -> impl Iterator<Item = &Stage> {
        [&self.home].into_iter().chain(self.workers.iter().map(|(stage, _)| stage))
    }

    async fn play(&mut self) -> Result<(), Violation> {
        self.stages().for_each(|stage| stage.journal.lock().stormy = true);
        for turn in 0..DEEDS {
            let longest = self.dice.one_of([30, 200, 1000, 5000]);
            sleep(self.dice.millis(0..=longest)).await;
            self.verdict()?;
            self.do_a_deed(turn).await;
            if self.dice.percent(25) {
                sleep(self.dice.millis(0..=60)).await;
                self.strike();
            }
        }
        self.stages().for_each(|stage| stage.journal.lock().stormy = false);
        tokio::time::sleep_until(self.outages_end).await;
        self.rest().await?;
        if self.dice.percent(30) {
            self.delete_all_jobs().await;
            self.rest().await?;
        }
        Ok(())
    }

    fn strike(&mut self) {
        if self.dice.percent(20) {
            let mishap = Mishap::any(&mut self.dice);
            self.home.journal.lock().note(format_args!("the manager meets {mishap:?}"));
            let _ = self.mishaps.send(mishap);
            return;
        }
        let (place, is_long, hangs) =
            (usize::from(self.dice.percent(50)), self.dice.percent(35), self.dice.percent(50));
        let outage = self.dice.millis(if is_long { 20_000..=90_000 } else { 100..=2500 });
        let (stage, link) = &self.workers[place];
        stage.journal.lock().note(format_args!("the link is out for {outage:?}; hangs={hangs}"));
        if hangs {
            link.hang(outage)
        } else {
            link.cut(outage)
        }
        self.outages_end = self.outages_end.max(Instant::now() + outage);
        self.witness.note_outage(place, is_long);
    }

    fn verdict(&self) -> Result<(), Violation> {
        let own = self.stages().find_map(|stage| stage.journal.lock().violation.clone());
        own.or_else(|| self.witness.violation()).map_or(Ok(()), Err)
    }

    async fn rest(&self) -> Result<(), Violation> {
        let began = Instant::now();
        loop {
            sleep(Duration::from_secs(5)).await;
            self.verdict()?;
            let latest = self.stages().map(|stage| stage.journal.lock().activity.clone()).max();
            let outcome = match latest.filter(|(time, _)| time.max(&began).elapsed() < QUIET) {
                Some((_, what)) => {
                    Err(Violation { checker: Checker::Rest, message: format!("there is no end to {what}") })
                }
                None => self.witness.at_rest(self.asks_all),
            };
            if outcome.is_ok() || began.elapsed() >= PATIENCE {
                return outcome;
            }
        }
    }
}
