//! One seed: a storm, then calm, and often the deletion of everything.

use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Live;
use berth_api::config::Settings;
use berth_sandbox::StandIns;
use berth_testbed::{Api, installed_sandbox};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::checkers::{self, Checker, Rest, Violation};
use crate::dice::Dice;
use crate::fleet::{self, Mishap};
use crate::journal::Journal;
use crate::journal::{Shared, Tally};
use crate::network::{Network, Plant};
use crate::world::time::LIVE_CONFIG;
use crate::world::users::{self, Deed};
use crate::world::{Setup, outsider, provisioning, serving};

/// Longer than any timer of a run, and than the manager's longest wait between two tries.
const QUIET: Duration = Duration::from_secs(12);
/// Longer than the pause of a Workload whose writes keep failing, so that it cannot preempt unseen at long intervals.
const LONG_QUIET: Duration = Duration::from_secs(135);
const PATIENCE: Duration = Duration::from_secs(300);
const FIRST_JOBS: usize = 3;
const DEEDS: usize = 14;

/// The features that every run is to have.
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
}

impl Features {
    pub(crate) const NONE: Self = Self {
        topology: false,
        time: false,
        variants: false,
        provisioning: false,
        devices: false,
        serving: false,
    };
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
    pub tally: Tally,
    /// Every request, fault and stored change, if they were asked for.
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
        let mut journal = run.journal.lock();
        Report {
            violation,
            tally: std::mem::take(&mut journal.tally),
            trace: journal.trace.take().unwrap_or_default(),
        }
    })
}

struct Run {
    dice: Dice,
    setup: Arc<Setup>,
    api: Api,
    journal: Shared,
    fleet: Vec<mpsc::UnboundedSender<Mishap>>,
    _stand_ins: berth_sandbox::RunningStandIns,
}

impl Run {
    async fn start(seed: u64, options: Options) -> Self {
        let mut dice = Dice::new(seed);
        let features =
            options.plant.map_or(options.features, |plant| plant.add_its_feature(options.features));
        let setup =
            Arc::new(Setup::new(seed, &mut dice, features, options.plant.is_some_and(Plant::needs_checks)));
        let watch_history = dice.one_of([3, 1000]);
        let cluster = installed_sandbox(|it| (it.seed, it.watch_history) = (seed, watch_history)).await;
        let (sandbox, journal) = (cluster.sandbox().clone(), Shared::new(options.trace));
        let observer = journal.clone();
        sandbox.observe(move |change| observer.lock().observe(change));
        journal.lock().note(format_args!("configuration {}", setup.configuration));

        let mut settings =
            Settings::from_value(setup.configuration.clone(), None, None).expect("a valid Configuration");
        settings.live = features.time.then(|| Live { config_map: LIVE_CONFIG.into(), ..Live::default() });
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
        let fleet = (0..setup.replicas).map(|place| {
            let (sender, mishaps) = mpsc::unbounded_channel();
            tokio::spawn(fleet::keep_running(place, common.clone(), mishaps, dice.split()));
            sender
        });
        let (fleet, api) = (fleet.collect(), Api::in_process(&sandbox));
        tokio::spawn(outsider::run(api.clone(), journal.clone(), dice.split()));
        if features.provisioning {
            tokio::spawn(provisioning::run_autoscaler(
                api.clone(),
                journal.clone(),
                setup.clone(),
                dice.split(),
            ));
        }
        if features.serving {
            tokio::spawn(serving::run_controller(api.clone(), journal.clone(), dice.split()));
        }
        let delays = StandIns {
            start_delay: dice.millis(0..=1500),
            stop_delay: dice.millis(0..=1000),
            ..StandIns::default()
        };
        Self { _stand_ins: sandbox.start_stand_ins(delays), dice, setup, api, journal, fleet }
    }

    async fn play(&mut self) -> Result<(), Violation> {
        sleep(Duration::from_millis(1)).await;
        // The manager looks at nodes and foreign pods only from the first Topology on.
        let delays_topology = self.dice.percent(12);
        for object in self.setup.objects.iter().filter(|it| !delays_topology || it["kind"] != "Topology") {
            assert!(self.perform(Deed::Create(object.clone())).await, "the setup is refused: {object}");
        }
        self.storm().await?;
        if self.dice.percent(70) {
            let deeds = users::clear_the_way(&self.journal.lock().view, &self.setup);
            self.perform_all(deeds).await;
        }
        self.wait_for(if self.setup.unwritable.is_some() { LONG_QUIET } else { QUIET }, |it| {
            checkers::at_rest(&Rest { view: &it.view, runs: &it.history.runs, setup: &self.setup })
        })
        .await?;
        if !self.dice.percent(40) {
            return Ok(());
        }
        let deeds = users::delete_everything(&self.journal.lock().view, &mut self.dice);
        self.perform_all(deeds).await;
        // A group that lost a pod on the way may have got a new Workload, which waits for replacements.
        self.wait_for(Duration::from_secs(2), |_| Ok(())).await?;
        let deeds = users::delete_new_groups(&self.journal.lock().view, &mut self.dice);
        self.perform_all(deeds).await;
        self.wait_for(Duration::ZERO, |it| checkers::nothing_is_left(&it.view)).await
    }

    async fn storm(&mut self) -> Result<(), Violation> {
        self.journal.lock().stormy = true;
        for turn in 0..FIRST_JOBS + DEEDS {
            // Deeds close together race with the manager's writes, and those far apart let timers run out.
            let longest = self.dice.one_of([30, 1000, 5000]);
            sleep(self.dice.millis(0..=longest)).await;
            self.verdict()?;
            let choose = if turn < FIRST_JOBS { users::submit } else { users::choose };
            let deed = choose(&self.journal.lock().view, &self.setup, &mut self.dice);
            if let Some(deed) = deed {
                self.perform(deed).await;
            }
            if self.dice.percent(6) {
                sleep(self.dice.millis(0..=40)).await;
                self.strike();
            }
        }
        let mut journal = self.journal.lock();
        journal.stormy = false;
        journal.stir("the end of the storm");
        journal.note(format_args!("the storm is over"));
        Ok(())
    }

    /// Mostly at the leader.
    fn strike(&mut self) {
        let (mishap, mut journal) = (Mishap::any(&mut self.dice), self.journal.lock());
        let place = journal
            .leader
            .filter(|_| self.dice.percent(80))
            .or(self.dice.any(0..self.fleet.len()))
            .unwrap_or(0);
        journal.note(format_args!("replica {place} meets {mishap:?}"));
        journal.count(if matches!(mishap, Mishap::Kill) {
            "replica: killed"
        } else {
            "replica: stopped or cut off"
        });
        let _ = self.fleet[place].send(mishap);
    }

    async fn perform(&self, deed: Deed) -> bool {
        self.journal.lock().note(format_args!("user: {deed}"));
        let outcome = deed.perform(&self.api).await;
        outcome
            .inspect_err(|error| self.journal.lock().note(format_args!("user is refused: {error}")))
            .is_ok()
    }

    async fn perform_all(&mut self, deeds: Vec<Deed>) {
        for deed in deeds {
            sleep(self.dice.millis(0..=30)).await;
            self.perform(deed).await;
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
        let deadline = Instant::now() + PATIENCE + quiet;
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
