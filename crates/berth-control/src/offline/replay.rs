//! The manager's store and engine in virtual time, where every write is stored at once.

use std::collections::BTreeMap;

use berth_api::resource::Key;
use berth_api::v1beta2::{ResourceGroup, Workload, WorkloadStatus};
use berth_api::{ResourceList, SmolStr, Time};
use berth_engine::{Decision, Move, Seconds, StopCost, WorkloadId};
use jiff::Timestamp;

use crate::base::Effects;
use crate::base::conditions::{ADMITTED, Conditions, MOVING, Moment, PODS_READY, QUOTA_RESERVED, TIME_LIMIT};
use crate::control::Control;
use crate::features::time::{Estimate, Runtimes};
use crate::features::{Features, time, topology};
use crate::lifecycle::AssignmentUpdate;
use crate::reconcile::{Context, reason_for_waiting};
use crate::scheduler::{EngineInput, Scheduler, policy_for, seconds_left};
use crate::store::{Store, moving_message, record_default_limit, sum_by_resource};

/// A job starts from nothing each time, so one that is longer than a whole budget would be tried for ever.
const MAX_BUDGET_STOPS: u32 = 32;

/// Admission checks pass, pods start and victims stop without delay, apart from their notice.
///
/// For each second in which anything happens, call [`pass_time`](Self::pass_time), then every [`finish`](Self::finish)
/// and [`submit`](Self::submit), then [`schedule`](Self::schedule).
pub struct Replay {
    store: Store,
    scheduler: Scheduler,
    features: Features,
    now: Timestamp,
    next_sample: Option<Timestamp>,
    /// Holds each victim or mover that has notice, with its end.
    leaving: BTreeMap<WorkloadId, Seconds>,
    runtimes: Runtimes,
    /// How often each Workload was stopped because a budget had run out.
    budget_stops: BTreeMap<WorkloadId, u32>,
}

/// Stands for a Workload until it finishes, and may then be given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Submitted(WorkloadId);

pub enum Step {
    /// `seconds_left` is what remains of its time limit. `nodes` has the host of each pod, where there is a topology.
    Started {
        workload: Submitted,
        usage: ResourceList,
        seconds_left: Option<i64>,
        nodes: Vec<SmolStr>,
        cost: StopCost,
    },
    /// It waits again, or if it is moved it starts again in the next step.
    Stopped { workload: Submitted, is_moved: bool },
}

impl Replay {
    pub(crate) fn new(control: Control) -> Self {
        let (leaving, runtimes, budget_stops) = Default::default();
        let (mut store, scheduler, features) = control.into_parts();
        store.begin_replay();
        Self {
            store,
            scheduler,
            features,
            now: Timestamp::UNIX_EPOCH,
            next_sample: Some(Timestamp::MIN),
            leaving,
            runtimes,
            budget_stops,
        }
    }

    /// Returns each LocalQueue with its ClusterQueue.
    pub fn local_queues(&self) -> BTreeMap<Key, SmolStr> {
        let queues = self.store.local_queues().iter();
        queues.map(|(key, queue)| (key.clone(), queue.spec.cluster_queue.clone())).collect()
    }

    /// Returns the nominal quota of each ClusterQueue, summed over its flavors.
    pub fn quotas(&self) -> BTreeMap<SmolStr, ResourceList> {
        let queues = self.store.cluster_queues().iter();
        queues.map(|(name, queue)| (name.clone(), nominal(&queue.object.spec.resource_groups))).collect()
    }

    /// Returns the quota of all ClusterQueues and Cohorts together.
    pub fn total_quota(&self) -> ResourceList {
        let store = &self.store;
        let of_queues = store.cluster_queues().values().flat_map(|queue| &queue.object.spec.resource_groups);
        nominal(of_queues.chain(store.cohorts().values().flat_map(|cohort| &cohort.spec.resource_groups)))
    }

    /// Returns each flavor with the levels of its topology.
    pub fn flavors(&self) -> BTreeMap<SmolStr, Vec<SmolStr>> {
        let flavors = self.store.flavors().iter().map(|(name, flavor)| {
            let topology = flavor.spec.topology_name.as_ref().and_then(|it| self.store.topologies().get(it));
            (
                name.clone(),
                topology.iter().flat_map(|it| &it.spec.levels).map(|it| it.node_label.clone()).collect(),
            )
        });
        flavors.collect()
    }

    pub fn priority_classes(&self) -> BTreeMap<SmolStr, i32> {
        self.store.workload_classes().iter().map(|(name, class)| (name.clone(), class.value)).collect()
    }

    /// Usage is level between two calls, so one late sample stands for all that were due.
    pub fn pass_time(&mut self, now: Timestamp) {
        self.now = now;
        let Self { store, scheduler, .. } = self;
        scheduler.fade_use(store, now);
        if self.next_sample.is_some_and(|due| due <= now) {
            store.local_queues().keys().for_each(|key| scheduler.sample_usage(key, store, now));
            let due = |key| scheduler.history()?.next_sample(key);
            self.next_sample = store.local_queues().keys().filter_map(due).min();
        }
    }

    /// It needs a UID, and a name that no unfinished Workload has.
    pub fn submit(&mut self, workload: Workload) -> Option<Submitted> {
        let id = self.store.insert_workload(workload)?;
        self.place(id);
        Some(Submitted(id))
    }

    pub fn finish(&mut self, Submitted(id): Submitted) {
        let Self { store, scheduler, .. } = self;
        let key = store.workloads().get(id).map(|workload| workload.key.clone());
        if let Some((id, workload)) = key.and_then(|key| store.take_workload(&key)) {
            scheduler.forget(id, &workload, store);
            self.features.budgets.close_run(store, scheduler, &workload, self.now, &mut Effects::default());
            self.leaving.remove(&id);
            self.budget_stops.remove(&id);
            let ran = workload.since(ADMITTED).map_or(0, |start| self.now.as_second() - start.0);
            self.runtimes.record(&workload.local_queue, self.store.time_limit(&workload), ran);
        }
    }

    /// Returns when to schedule again although no job arrives or ends.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let due = self.leaving.values().copied().chain(self.scheduler.engine().next_deadline()).min()?;
        Timestamp::from_second(due.0).ok()
    }

    /// Returns a waiting Workload's estimate, and its start if every job took its whole limit.
    pub fn estimate(&self, Submitted(id): Submitted) -> Option<(Estimate, Option<i64>)> {
        let workload = self.store.workloads().get(id)?;
        let queue = self.store.route(&workload.local_queue, None).cluster_name;
        let estimator =
            time::estimator_for(&self.store, &self.scheduler, queue, |other| other == id, self.now);
        let estimate = estimator.estimates(&self.runtimes).remove(&id)?;
        Some((estimate, estimator.starts_by_limits().get(&id).map(|start| start.0)))
    }

    /// Runs the scheduler until it rests, lets the victims stop, and so on until there are none.
    pub fn schedule(&mut self) -> Vec<Step> {
        let now = Seconds(self.now.as_second());
        let due: Vec<_> = self.leaving.extract_if(.., |_, end| *end <= now).map(|(id, _)| id).collect();
        let (mut steps, mut victims): (Vec<_>, _) =
            (due.into_iter().flat_map(|id| self.end_notice(id)).collect(), Vec::new());
        loop {
            while let Some(decision) = self.scheduler.next_decision(self.now) {
                match decision {
                    Decision::Reserve { .. } => steps.extend(self.start(&decision)),
                    Decision::Preempt { victim, .. } => victims.push(victim),
                    // No job of a trace is elastic.
                    Decision::Shrink { .. } | Decision::Refuse { .. } => {}
                }
            }
            for id in self.scheduler.take_out_of_budget() {
                if (!self.leaving.contains_key(&id) || self.is_moving(id)) && !victims.contains(&id) {
                    *self.budget_stops.entry(id).or_default() += 1;
                    victims.push(id);
                }
            }
            if victims.is_empty() {
                let moves = self.scheduler.plan_moves();
                if moves.is_empty() {
                    return steps;
                }
                steps.extend(moves.iter().flat_map(|decided| self.begin_move(decided)));
            }
            victims.sort();
            steps.extend(victims.drain(..).filter_map(|victim| self.preempt(victim)));
        }
    }

    pub fn why_waiting(&self, Submitted(id): Submitted) -> Option<String> {
        if self.is_given_up(id) {
            return Some(format!("It ran out of budget {MAX_BUDGET_STOPS} times"));
        }
        Some(reason_for_waiting(&self.store, &self.scheduler, id, self.store.workloads().get(id)?, self.now))
    }

    fn start(&mut self, reservation: &Decision) -> Option<Step> {
        let id = self.scheduler.adopt(reservation, self.context().basis_of(reservation), &self.store);
        let admission = self.scheduler.intents().reservation(id)?.admission.clone();
        let workload = self.store.workloads().get(id)?;
        let spent = workload.status.accumulated_past_execution_time_seconds;
        let mut status = WorkloadStatus {
            admission: Some(admission.into()),
            accumulated_past_execution_time_seconds: spent,
            ..WorkloadStatus::default()
        };
        for kind in [QUOTA_RESERVED, ADMITTED, PODS_READY] {
            Moment { time: Time(self.now), generation: 0 }.set(&mut status.conditions, kind, true, kind, "");
        }
        record_default_limit(
            &mut status.conditions,
            self.store.default_limit(workload),
            Moment { time: Time(self.now), generation: 0 },
        );
        self.store(id, status);
        self.started(id)
    }

    fn started(&self, id: WorkloadId) -> Option<Step> {
        let workload = self.store.workloads().get(id)?;
        let (admission, ran) = (workload.held()?, self.now.as_second() - workload.since(ADMITTED)?.0);
        let amounts = admission.pod_set_assignments.iter().flat_map(|it| &it.resource_usage);
        let mut nodes = Vec::new();
        for assignment in topology::topology_assignments(&self.store, workload, admission) {
            for (host, (_, pods)) in assignment.hosts().zip(&assignment.domains) {
                nodes.extend((0..*pods).map(|_| host.clone()));
            }
        }
        Some(Step::Started {
            workload: Submitted(id),
            usage: sum_by_resource(amounts),
            seconds_left: seconds_left(&self.store, workload).map(|left| left - ran),
            nodes,
            cost: workload.work()?.cost.or(policy_for(&self.store, &self.scheduler, workload).stop_cost),
        })
    }

    fn is_moving(&self, id: WorkloadId) -> bool {
        self.store.workloads().get(id).is_some_and(|it| it.status.holds(MOVING))
    }

    fn change_status(&mut self, id: WorkloadId, change: impl FnOnce(&mut WorkloadStatus, Moment)) {
        if let Some(mut status) = self.store.workloads().get(id).map(|it| (*it.status).clone()) {
            change(&mut status, Moment { time: Time(self.now), generation: 0 });
            self.store(id, status);
        }
    }

    fn begin_move(&mut self, decided: &Move) -> Vec<Step> {
        let (id, described) = (decided.workload, topology::begin_move(&self.store, decided));
        let Some((AssignmentUpdate::Moving { cause, admission, .. }, workload)) =
            described.zip(self.store.workloads().get(id))
        else {
            return Vec::new();
        };
        let (notice, message) =
            (policy_for(&self.store, &self.scheduler, workload).notice, moving_message(&cause, &admission));
        self.change_status(id, |status, at| at.set(&mut status.conditions, MOVING, true, MOVING, &message));
        if notice == 0 {
            return self.end_notice(id);
        }
        self.leaving.insert(id, Seconds(self.now.as_second()).plus(notice));
        Vec::new()
    }

    fn end_notice(&mut self, id: WorkloadId) -> Vec<Step> {
        let Some(admission) = self.store.workloads().get(id).and_then(|it| it.admission_after_move()) else {
            return Vec::from_iter(self.stop(id));
        };
        self.change_status(id, |status, at| {
            status.admission = Some(admission.into());
            at.set(&mut status.conditions, MOVING, false, MOVING, "");
        });
        [Step::Stopped { workload: Submitted(id), is_moved: true }]
            .into_iter()
            .chain(self.started(id))
            .collect()
    }

    fn preempt(&mut self, id: WorkloadId) -> Option<Step> {
        // A mover has had its notice, and gives up its new place.
        if self.is_moving(id) {
            self.leaving.remove(&id);
            return self.stop(id);
        }
        match policy_for(&self.store, &self.scheduler, self.store.workloads().get(id)?).notice {
            0 => self.stop(id),
            notice => self.leaving.insert(id, Seconds(self.now.as_second()).plus(notice)).and(None),
        }
    }

    fn stop(&mut self, id: WorkloadId) -> Option<Step> {
        let workload = self.store.workloads().get(id)?;
        self.features.budgets.close_run(
            &self.store,
            &mut self.scheduler,
            workload,
            self.now,
            &mut Effects::default(),
        );
        let status = &workload.status;
        let conditions = status.condition(TIME_LIMIT).cloned().into_iter().collect();
        let ran = self.now.as_second() - status.affirmed(ADMITTED)?.last_transition_time.0.as_second();
        let spent = status.accumulated_past_execution_time_seconds.unwrap_or(0);
        let spent = Some(spent.saturating_add(i32::try_from(ran).unwrap_or(i32::MAX)));
        self.store(
            id,
            WorkloadStatus {
                conditions,
                accumulated_past_execution_time_seconds: spent,
                ..WorkloadStatus::default()
            },
        );
        Some(Step::Stopped { workload: Submitted(id), is_moved: false })
    }

    fn store(&mut self, id: WorkloadId, status: WorkloadStatus) {
        self.store.set_status(id, status);
        self.place(id);
    }

    fn place(&mut self, id: WorkloadId) {
        if let Some(workload) = self.store.workloads().get(id) {
            let input = if self.is_given_up(id) {
                EngineInput::Outside
            } else {
                self.context().engine_input(id, workload)
            };
            self.scheduler.place(id, workload, input, &self.store);
        }
    }

    fn is_given_up(&self, id: WorkloadId) -> bool {
        self.budget_stops.get(&id).is_some_and(|stops| *stops >= MAX_BUDGET_STOPS)
    }

    fn context(&self) -> Context<'_> {
        Context { store: &self.store, scheduler: &self.scheduler, features: &self.features, now: self.now }
    }
}

fn nominal<'a>(groups: impl IntoIterator<Item = &'a ResourceGroup>) -> ResourceList {
    let quotas = groups.into_iter().flat_map(|group| &group.flavors).flat_map(|flavor| &flavor.resources);
    sum_by_resource(quotas.map(|quota| (&quota.name, &quota.nominal_quota)))
}
