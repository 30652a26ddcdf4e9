//! A timed run has no faults but a restart, so its checkers can say by when a job must start.
//!
//! It draws one story, and any mix of the other rules about time. A third of the runs send their jobs to a worker cluster.

mod stories;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_api::KueueVersion;
use berth_api::config::{DEFAULT_NAMESPACE, Settings};
use berth_embedded::{Embedded, Replica, dispatcher_objects, worker_objects};
use berth_sandbox::{RunningStandIns, StandIns};
use berth_testbed::fixtures::{self, With, named};
use berth_testbed::{Api, installed_sandbox};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::checkers::{self, Checker, Violation};
use crate::journal::SharedJournal;
use crate::multikueue::settings;
use crate::random::Random;
use crate::run::Report;
use crate::view::{PODS, Read, WORKLOADS};
use crate::world::submitters;
use crate::world::users::Action;

/// The manager, the stand-ins and a restart together may add this many seconds to any wait.
const SLACK: i64 = 8;
/// Every pod has this grace period.
const GRACE: i64 = 20;

struct Cluster {
    embedded: Embedded,
    api: Api,
    journal: SharedJournal,
    settings: Arc<Settings>,
    replica: Option<Replica>,
    _stand_ins: RunningStandIns,
}

/// When a job first got quota, and when it first gave that back. Times are seconds since the run began.
#[derive(Clone, Copy, Debug)]
struct Held {
    from: i64,
    until: Option<i64>,
}

struct Run {
    random: Random,
    cluster: Cluster,
    worker: Option<Cluster>,
    began: Instant,
    restart_at: Option<i64>,
    held: BTreeMap<String, Held>,
    /// The core-seconds that pods have run.
    recount: i64,
    /// The cores of all the admissions so far.
    admitted_cores: BTreeMap<(String, String), i64>,
}

impl Cluster {
    async fn new(seed: u64, trace: bool) -> Self {
        let embedded = installed_sandbox(KueueVersion::V0_19, |it| it.seed = seed).await;
        let (sandbox, journal) = (embedded.sandbox().clone(), SharedJournal::new(trace));
        let observer = journal.clone();
        sandbox.observe(move |change| observer.lock().observe(change));
        let stand_ins =
            sandbox.start_stand_ins(StandIns { imaginary_node: Some("node"), ..StandIns::default() });
        let mut settings = Arc::unwrap_or_clone(settings(json!({"leaderElection": {"leaderElect": false}})));
        let embedded = submitters::record(embedded, &mut settings, &journal, Random::new(seed));
        let (api, settings) = (Api::in_process(&sandbox), Arc::new(settings));
        let mut cluster = Self { embedded, api, journal, settings, replica: None, _stand_ins: stand_ins };
        cluster.restart().await;
        cluster
            .create(named("ResourceFlavor", "plain").with_spec(json!({"nodeLabels": {"plain": "flavor"}})))
            .await;
        cluster.create(fixtures::priority_class("high", 20)).await;
        cluster
    }

    async fn restart(&mut self) {
        self.replica = None;
        self.replica = Some(self.embedded.start(self.settings.clone()));
        sleep(Duration::from_millis(100)).await;
    }

    async fn create(&self, object: Value) {
        let action = Action::Create(object);
        self.journal.lock().note(format_args!("user: {action}"));
        let outcome = action.perform(&self.api).await;
        assert!(outcome.is_ok(), "the setup is refused: {outcome:?}");
    }
}

pub(crate) async fn simulate(seed: u64, trace: bool) -> Report {
    let mut random = Random::new(seed.rotate_left(32) ^ 4);
    let cluster = Cluster::new(seed, trace).await;
    let worker = if random.percent(33) { Some(Cluster::new(!seed, false).await) } else { None };
    if let Some(worker) = &worker {
        let entries = worker_objects(
            "east",
            DEFAULT_NAMESPACE,
            &cluster.embedded.route_to("east", worker.embedded.client()),
        );
        for object in entries.into_iter().chain(dispatcher_objects("workers", &["east"])) {
            cluster.create(object).await;
        }
    }
    let restart_at = random.percent(40).then(|| random.number(5..=60));
    let (held, recount, admitted_cores) = Default::default();
    let mut run =
        Run { random, cluster, worker, began: Instant::now(), restart_at, held, recount, admitted_cores };
    let (story, told) = run.tell_a_story().await;
    let billed = run.ledgers_agree_with_the_pods().await;
    let stepwise = run.clusters().find_map(|it| it.journal.lock().violation.clone());
    let mut journal = run.cluster.journal.lock();
    journal.count(&format!("timed: {story:?}{}", if run.worker.is_some() { " on a worker" } else { "" }));
    let blame = |checker| move |message| Violation { checker, message };
    Report {
        violation: stepwise.or(told.err().map(blame(story))).or(billed.err().map(blame(Checker::Bill))),
        counts: std::mem::take(&mut journal.counts),
        trace: journal.trace.take().unwrap_or_default(),
    }
}

impl Run {
    fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        [&self.cluster].into_iter().chain(&self.worker)
    }

    fn now(&self) -> i64 {
        self.began.elapsed().as_secs().cast_signed()
    }

    /// Creates a ClusterQueue in the cohort `lab`, with its LocalQueue.
    async fn queue(&self, name: &str, cores: i64, fields: Value) {
        let checks = self.worker.as_ref().map(|_| json!({"admissionChecks": [{"name": "workers"}]}));
        let spec = json!({"cohortName": "lab", "admissionChecksStrategy": checks});
        self.cluster
            .create(fixtures::cluster_queue(name, &[("plain", cores)]).with_spec(spec).with(fields))
            .await;
        if let Some(worker) = &self.worker {
            worker.create(fixtures::cluster_queue(name, &[("plain", 100)])).await;
        }
        for cluster in self.clusters() {
            cluster.create(fixtures::local_queue(name)).await;
        }
        sleep(Duration::from_millis(500)).await;
    }

    /// Lets time pass up to that second, and notes what holds quota and what runs in each.
    async fn watch_until(&mut self, second: i64) {
        while self.now() < second {
            sleep(Duration::from_secs(1)).await;
            let now = self.now();
            if self.restart_at.take_if(|at| *at <= now).is_some() {
                self.cluster.restart().await;
            }
            for workload in self.cluster.journal.lock().view.all(WORKLOADS) {
                let (job, holds) = (workload.owner()["name"].text(), workload.reservation().is_some());
                match self.held.get_mut(job) {
                    None if holds => _ = self.held.insert(job.to_owned(), Held { from: now, until: None }),
                    Some(held) if !holds => _ = held.until.get_or_insert(now),
                    _ => {}
                }
            }
            let journal = self.worker.as_ref().unwrap_or(&self.cluster).journal.lock();
            self.recount += journal.view.all(PODS).filter(checkers::runs).map(|_| 1).sum::<i64>();
            for (workload, reservation) in journal.view.holders() {
                let since =
                    workload.condition("QuotaReserved").map_or("", |it| it["lastTransitionTime"].text());
                self.admitted_cores.insert((workload.name().to_owned(), since.to_owned()), reservation.cores);
            }
        }
    }

    /// Deletes the jobs, and compares the ledgers of the cluster that ran their pods with the recount.
    async fn ledgers_agree_with_the_pods(&mut self) -> Result<(), String> {
        self.restart_at = None;
        let jobs = berth_testbed::reference("batch/v1", "Job", "default", "");
        self.cluster
            .api
            .with("propagationPolicy", "Background")
            .delete(&jobs)
            .await
            .map_err(|it| it.to_string())?;
        self.watch_until(self.now() + GRACE + 25).await;
        let journal = self.worker.as_ref().unwrap_or(&self.cluster).journal.lock();
        let billed: i64 =
            ["owner", "guest"].map(|queue| checkers::billed_core_seconds(&journal.view, queue)).iter().sum();
        let recorded: i64 = ["owner", "guest"].map(|queue| journal.database.core_seconds(queue)).iter().sum();
        checkers::require!(
            recorded == billed,
            "the ledgers have {billed} core-seconds, and the history {recorded}"
        );
        // Both counts are in whole seconds, and a pod starts a moment after its admission.
        let cores: i64 = self.admitted_cores.values().sum();
        match (self.recount - cores..=self.recount + 3 * cores).contains(&billed) {
            true => Ok(()),
            false => Err(format!(
                "the ledgers have {billed} core-seconds, and the pods of {cores} cores ran {}",
                self.recount
            )),
        }
    }
}
