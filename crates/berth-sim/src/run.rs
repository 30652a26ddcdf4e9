//! A run injects faults while users act, waits for rest, and often deletes everything.

use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::Live;
use berth_api::config::Settings;
use berth_sandbox::StandIns;
use berth_testbed::{Api, installed_sandbox};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::checkers::{self, Checker, Rest, Violation};
use crate::journal::Journal;
use crate::journal::{Counts, SharedJournal};
use crate::network::{Network, Plant};
use crate::random::Random;
use crate::replicas::{self, ReplicaFault};
use crate::world::time::LIVE_CONFIG;
use crate::world::users::{self, Action};
use crate::world::{Setup, check_controller, provisioning, serving, submitters};

/// This is longer than any timer of a run, and than the manager's longest wait between two tries.
const QUIET: Duration = Duration::from_secs(12);
/// A Workload whose writes keep failing pauses for less than this, so it cannot preempt unseen.
const LONG_QUIET: Duration = Duration::from_secs(135);
const REST_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_JOBS: usize = 3;
const ACTIONS: usize = 14;

/// These flags give a feature to every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Features {
    /// Give every run a topology
    #[arg(long)]
    pub topology: bool,
    /// Give every run rules about time, and live settings
    #[arg(long)]
    pub time: bool,
    /// Give every run concurrent admission
    #[arg(long)]
    pub variants: bool,
    /// Give every run a ProvisioningRequest check and an autoscaler
    #[arg(long)]
    pub provisioning: bool,
    /// Give every run DRA devices
    #[arg(long)]
    pub devices: bool,
    /// Give every run Deployments, StatefulSets and LeaderWorkerSets
    #[arg(long)]
    pub serving: bool,
    /// Follow Kueue 0.20, with some of its alpha features
    #[arg(long)]
    pub latest: bool,
    /// Give every run submitters, caps for each of them, dependencies, holds, and a history whose database fails
    #[arg(long)]
    pub users: bool,
    /// Give every run a topology, the cheapest victims, moves for gangs, Jobs that shrink, and maintenance
    #[arg(long)]
    pub waste: bool,
}

impl Features {
    pub(crate) const NONE: Self = Self {
        topology: false,
        time: false,
        variants: false,
        provisioning: false,
        devices: false,
        serving: false,
        latest: false,
        users: false,
        waste: false,
    };

    pub(crate) fn version(self) -> KueueVersion {
        if self.latest { KueueVersion::LATEST } else { KueueVersion::V0_19 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub trace: bool,
    pub plant: Option<Plant>,
    pub features: Features,
    /// The run is of a management cluster and its workers.
    pub multikueue: bool,
}

pub struct Report {
    pub violation: Option<Violation>,
    pub counts: Counts,
    /// The trace lists every request, fault and stored change, if the options ask for it.
    pub trace: Vec<String>,
}

pub(crate) fn in_paused_time<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O always builds").block_on(work)
}

pub fn simulate(seed: u64, options: Options) -> Report {
    in_paused_time(async {
        if options.multikueue {
            return crate::multikueue::simulate(seed, options).await;
        }
        let mut run = Run::start(seed, options).await;
        let violation = run.play().await.err();
        let mut report = {
            let mut journal = run.journal.lock();
            Report {
                violation,
                counts: std::mem::take(&mut journal.counts),
                trace: journal.trace.take().unwrap_or_default(),
            }
        };
        drop(run);
        if options.features.time && report.violation.is_none() {
            let timed = crate::timed::simulate(seed, options.trace).await;
            report.violation = timed.violation;
            report.counts.extend(timed.counts.into_iter().filter(|(event, _)| event.starts_with("timed")));
            report.trace.extend(timed.trace);
        }
        report
    })
}

struct Run {
    random: Random,
    setup: Arc<Setup>,
    api: Api,
    journal: SharedJournal,
    replicas: Vec<mpsc::UnboundedSender<ReplicaFault>>,
    _stand_ins: berth_sandbox::RunningStandIns,
}

impl Run {
    async fn start(seed: u64, options: Options) -> Self {
        let mut random = Random::new(seed);
        let features =
            options.plant.map_or(options.features, |plant| plant.add_its_feature(options.features));
        let setup = Arc::new(Setup::new(seed, &mut random, features, options.plant));
        let watch_history = random.one_of([3, 1000]);
        let cluster =
            installed_sandbox(features.version(), |it| (it.seed, it.watch_history) = (seed, watch_history))
                .await;
        let (sandbox, journal) = (cluster.sandbox().clone(), SharedJournal::new(options.trace));
        let observer = journal.clone();
        sandbox.observe(move |change| observer.lock().observe(change));
        journal.lock().note(format_args!("configuration {}", setup.configuration));

        let mut settings = Settings::from_value(features.version(), setup.configuration.clone(), None, None)
            .expect("a valid Configuration");
        settings.live = features.time.then(|| Live { config_map: LIVE_CONFIG.into(), ..Live::default() });
        let cluster = match features.users {
            true => submitters::record(cluster, &mut settings, &journal, random.split()),
            false => cluster,
        };
        let Setup { fault_rate, samples_usage, .. } = *setup;
        let network = Network {
            sandbox: sandbox.clone(),
            journal: journal.clone(),
            fault_rate,
            samples_usage,
            plant: options.plant,
            unwritable: setup.unwritable,
        };
        let common = (cluster, Arc::new(settings), Arc::new(network));
        let replicas = (0..setup.replicas).map(|index| {
            let (sender, faults) = mpsc::unbounded_channel();
            tokio::spawn(replicas::keep_running(index, common.clone(), faults, random.split()));
            sender
        });
        let (replicas, api) = (replicas.collect(), Api::in_process(&sandbox));
        tokio::spawn(check_controller::run(api.clone(), journal.clone(), random.split()));
        if features.provisioning {
            tokio::spawn(provisioning::run_autoscaler(
                api.clone(),
                journal.clone(),
                setup.clone(),
                random.split(),
            ));
        }
        if features.serving {
            tokio::spawn(serving::run_controller(api.clone(), journal.clone(), random.split()));
        }
        let delays = StandIns {
            start_delay: random.millis(0..=1500),
            stop_delay: random.millis(0..=1000),
            ..StandIns::default()
        };
        Self { _stand_ins: sandbox.start_stand_ins(delays), random, setup, api, journal, replicas }
    }

    async fn play(&mut self) -> Result<(), Violation> {
        sleep(Duration::from_millis(1)).await;
        // The manager looks at nodes and foreign pods only from the first Topology on.
        let delays_topology = self.random.percent(12);
        for object in self.setup.objects.iter().filter(|it| !delays_topology || it["kind"] != "Topology") {
            assert!(self.perform(Action::Create(object.clone())).await, "the setup is refused: {object}");
        }
        self.act_under_faults().await?;
        if self.random.percent(70) {
            let actions = users::unblock_everything(&self.journal.lock().view, &self.setup);
            self.perform_all(actions).await;
        }
        self.wait_for(if self.setup.unwritable.is_some() { LONG_QUIET } else { QUIET }, |it| {
            checkers::at_rest(&Rest {
                view: &it.view,
                executions: &it.history.executions,
                setup: &self.setup,
                database: &it.database,
            })
        })
        .await?;
        if !self.random.percent(40) {
            return Ok(());
        }
        let actions = users::delete_everything(&self.journal.lock().view, &mut self.random);
        self.perform_all(actions).await;
        // A group that lost a pod on the way may have got a new Workload, which waits for replacements.
        self.wait_for(Duration::from_secs(2), |_| Ok(())).await?;
        let actions = users::delete_new_groups(&self.journal.lock().view, &mut self.random);
        self.perform_all(actions).await;
        self.wait_for(Duration::ZERO, |it| checkers::nothing_is_left(&it.view)).await
    }

    async fn act_under_faults(&mut self) -> Result<(), Violation> {
        self.journal.lock().injects_faults = true;
        if let Some(script) = self.setup.script {
            tokio::spawn(script.run(
                self.api.clone(),
                self.journal.clone(),
                self.setup.clone(),
                self.random.split(),
            ));
        }
        for turn in 0..FIRST_JOBS + ACTIONS {
            // Actions close together race with the manager's writes, and those far apart let timers run out.
            let longest = self.random.one_of([30, 1000, 5000]);
            sleep(self.random.millis(0..=longest)).await;
            self.verdict()?;
            let choose = if turn < FIRST_JOBS { users::submit } else { users::choose };
            let action = choose(&self.journal.lock().view, &self.setup, &mut self.random);
            if let Some(action) = action {
                self.perform(action).await;
            }
            if self.random.percent(6) {
                sleep(self.random.millis(0..=40)).await;
                self.disrupt_a_replica();
            }
        }
        let mut journal = self.journal.lock();
        journal.injects_faults = false;
        journal.note_activity("the end of the faults");
        journal.note(format_args!("the faults have ended"));
        Ok(())
    }

    /// Disrupts the leader most of the time, since the loss of a follower changes little.
    fn disrupt_a_replica(&mut self) {
        let (fault, mut journal) = (ReplicaFault::any(&mut self.random), self.journal.lock());
        let index = journal
            .leader
            .filter(|_| self.random.percent(80))
            .or(self.random.any(0..self.replicas.len()))
            .unwrap_or(0);
        journal.note(format_args!("replica {index} meets {fault:?}"));
        journal.count(if matches!(fault, ReplicaFault::Kill) {
            "replica: killed"
        } else {
            "replica: stopped or cut off"
        });
        let _ = self.replicas[index].send(fault);
    }

    async fn perform(&self, action: Action) -> bool {
        self.journal.lock().note(format_args!("user: {action}"));
        let outcome = action.perform(&self.api).await;
        outcome
            .inspect_err(|error| self.journal.lock().note(format_args!("user is refused: {error}")))
            .is_ok()
    }

    async fn perform_all(&mut self, actions: Vec<Action>) {
        for action in actions {
            sleep(self.random.millis(0..=30)).await;
            self.perform(action).await;
        }
    }

    fn verdict(&self) -> Result<(), Violation> {
        self.journal.lock().violation.clone().map_or(Ok(()), Err)
    }

    /// Waits until nothing has happened for `quiet`, and `goal` holds.
    async fn wait_for(
        &self,
        quiet: Duration,
        goal: impl Fn(&Journal) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let deadline = Instant::now() + REST_TIMEOUT + quiet;
        loop {
            sleep(Duration::from_secs(1)).await;
            self.verdict()?;
            let journal = self.journal.lock();
            let outcome = match &journal.activity {
                (time, _) if time.elapsed() >= quiet => goal(&journal),
                (_, what) => {
                    Err(Violation { checker: Checker::Rest, message: format!("there is no end to {what}") })
                }
            };
            if outcome.is_ok() || Instant::now() >= deadline {
                return outcome;
            }
        }
    }
}
