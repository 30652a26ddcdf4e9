//! The dispatcher `berth/best-fit`: an engine for each worker, fed from its queues, says where a job would start.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::v1beta2::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use berth_api::{Map, SmolStr, Time, keys};
use berth_engine::{Decision, Engine, Holding, PodSet, Seconds, Usage, Victims, Waiting, WorkloadId};
use jiff::Timestamp;

use crate::control::Control;
use crate::demand::to_amount;
use crate::index::{Totals, WorkloadEntry};
use crate::ingest::{Arrival, put};
use crate::lifecycle::conditions::{ACTIVE, Conditions};
use crate::scheduling::model;
use crate::source::{Source, Target};

/// Of those that found no room, how many are tried again at each change.
const RETRIED_AT_ONCE: usize = 16;

/// A Workload's place among those that wait for room.
type Place = (std::cmp::Reverse<i32>, Time);
type Choice = Result<SmolStr, Place>;

#[derive(Default)]
pub(super) struct Choices {
    by_workload: BTreeMap<Key, Choice>,
    roomless: BTreeSet<(Place, Key)>,
}

impl Choices {
    pub(super) fn worker_for(&self, key: &Key) -> Option<&SmolStr> {
        self.by_workload.get(key)?.as_ref().ok()
    }

    /// Returns the one before.
    fn set(&mut self, key: &Key, choice: Option<Choice>) -> Option<Choice> {
        let before = put(&mut self.by_workload, key.clone(), choice.clone());
        if let Some(Err(place)) = before {
            self.roomless.remove(&(place, key.clone()));
        }
        self.roomless.extend(choice.and_then(Result::err).map(|place| (place, key.clone())));
        before
    }
}

pub(super) struct Room {
    pub(super) queues: Map<ClusterQueue>,
    pub(super) routes: BTreeMap<Key, SmolStr>,
    engine: Engine,
    accounts: Map<Account>,
    /// The room that is charged for each Workload that was sent, until its copy has quota of its own.
    promises: BTreeMap<Key, WorkloadId>,
    ids: u32,
    knows_flavors: bool,
}

/// A queue's status lags behind, so what our own copies take and give back is counted too.
struct Account {
    id: WorkloadId,
    ours: Totals,
    released_since_status: Totals,
}

impl Room {
    pub(super) fn new(settings: &Settings) -> Self {
        let engine =
            Engine::new(berth_engine::Settings { block_admission: false, ..model::settings(settings) });
        let (queues, routes, accounts, promises) = Default::default();
        Self { queues, routes, engine, accounts, promises, ids: 0, knows_flavors: false }
    }

    fn next_id(&mut self) -> WorkloadId {
        self.ids = self.ids.wrapping_add(1);
        WorkloadId(self.ids)
    }

    fn account(&mut self, queue: &SmolStr) -> &mut Account {
        let id = self.next_id();
        let new = || Account { id, ours: Totals::new(), released_since_status: Totals::new() };
        self.accounts.entry(queue.clone()).or_insert_with(new)
    }

    pub(super) fn store(
        &mut self,
        target: &Target,
        arrival: Option<&Arrival>,
        settings: &Settings,
    ) -> Result<(), FieldError> {
        let name = target.key.text();
        match target.source {
            Source::LocalQueue => {
                let queue = arrival.map(Arrival::decode::<LocalQueue>).transpose()?;
                let queue = queue.filter(|it| it.spec.stop_policy == Default::default());
                put(&mut self.routes, target.key.clone(), queue.map(|it| it.spec.cluster_queue));
            }
            Source::Cohort => {
                let cohort = arrival.map(Arrival::decode::<Cohort>).transpose()?;
                self.engine.set_cohort(name, cohort.map(|it| model::cohort(&it.spec)));
            }
            Source::Flavor => {
                let flavor = arrival.map(Arrival::decode::<ResourceFlavor>).transpose()?;
                self.engine.set_flavor(name, flavor.map(|it| model::flavor(&it.spec, None)));
                self.knows_flavors = true;
            }
            _ => self.set_queue(name, arrival.map(Arrival::decode).transpose()?, settings),
        }
        Ok(())
    }

    fn set_queue(&mut self, name: &SmolStr, queue: Option<ClusterQueue>, settings: &Settings) {
        let policy = queue.as_ref().map(|it| berth_engine::Queue {
            // Whom the worker's own jobs would give way to is not known here.
            within_queue: Victims::Never,
            reclaim: Victims::Never,
            borrow_within_cohort: None,
            ..model::queue(&it.spec, it.status.conditions.holds(ACTIVE), Vec::new(), settings)
        });
        // The rights that MultiKueue usually has on a worker do not cover flavors.
        let flavors = policy.iter().flat_map(|it| &it.groups).flat_map(|group| &group.flavors);
        for quotas in flavors.filter(|_| !self.knows_flavors) {
            self.engine.set_flavor(&quotas.flavor, Some(Default::default()));
        }
        self.engine.set_queue(name, policy);
        put(&mut self.queues, name.clone(), queue);
        self.account(name).released_since_status.clear();
        self.charge(name);
    }

    /// One of our copies has changed.
    pub(super) fn follow(&mut self, before: Option<&WorkloadEntry>, after: Option<&WorkloadEntry>) {
        let [old, new] = [before, after].map(|copy| {
            let (copy, admission) = copy.zip(copy?.held())?;
            Some((admission.cluster_queue.clone(), copy.usage(admission, true)))
        });
        if let Some(copy) = after.filter(|_| new.is_some()) {
            self.withdraw(&copy.key);
        }
        if old == new {
            return;
        }
        for (holding, sign) in [(old, -1), (new, 1)] {
            let Some((queue, usage)) = holding else { continue };
            let account = self.account(&queue);
            for Usage { flavor, resource, amount } in usage {
                *account.ours.entry((flavor.clone(), resource.clone())).or_default() += sign * amount;
                *account.released_since_status.entry((flavor, resource)).or_default() -= sign * amount;
            }
            self.charge(&queue);
        }
    }

    fn charge(&mut self, name: &SmolStr) {
        let Some(account) = self.accounts.get(name) else { return };
        let mut totals = account.ours.clone();
        for flavor in self.queues.get(name).into_iter().flat_map(|queue| &queue.status.flavors_reservation) {
            for resource in &flavor.resources {
                let pair = (flavor.name.clone(), resource.name.clone());
                let released = account.released_since_status.get(&pair).copied().unwrap_or(0);
                let total = totals.entry(pair).or_default();
                *total = (to_amount(&resource.name, resource.total) - released).max(*total);
            }
        }
        let usage = totals
            .into_iter()
            .map(|((flavor, resource), amount)| Usage { flavor, resource, amount })
            .collect();
        self.engine.set_holding(account.id, Holding { queue: name.clone(), usage, ..Holding::default() });
    }

    /// Charges the room if it is there.
    fn promise(&mut self, key: &Key, local_queue: &Key, pod_sets: &[PodSet]) -> bool {
        let Some(queue) = self.routes.get(local_queue).cloned() else { return false };
        let id = self.next_id();
        self.engine.set_waiting(id, Waiting { queue, pod_sets: pod_sets.into(), ..Waiting::default() });
        while self.engine.cycle(Seconds(0)) {}
        let decisions: Vec<_> = std::iter::from_fn(|| self.engine.poll_decision()).collect();
        let fits = decisions.iter().any(|decision| matches!(decision, Decision::Reserve { .. }));
        self.promises.insert(key.clone(), id);
        if !fits {
            self.withdraw(key);
        }
        fits
    }

    fn withdraw(&mut self, key: &Key) {
        self.promises.remove(key).into_iter().for_each(|id| self.engine.remove(id));
    }
}

impl Control {
    pub(super) fn choose_worker(&mut self, key: &Key, now: Timestamp) {
        if self.settings.multi_kueue.dispatcher_name != keys::BEST_FIT_DISPATCHER {
            return;
        }
        let (cluster, fleet) = (self.cluster(now), &self.index.fleet);
        let workload = self.index.workloads.find(key).map(|(_, workload)| workload);
        let seeker =
            workload.filter(|it| cluster.seeking_since(it).is_some() && cluster.bound_to(it).is_none());
        let choice = fleet.choices.worker_for(key);
        let Some(workload) =
            seeker.filter(|it| it.status.nominated_cluster_names.is_empty() || choice.is_some())
        else {
            if let Some(Ok(name)) = self.index.fleet.choices.set(key, None) {
                self.index
                    .fleet
                    .workers
                    .get_mut(&name)
                    .into_iter()
                    .for_each(|worker| worker.room.withdraw(key));
            }
            return;
        };
        if choice.is_some() {
            return;
        }
        // Topology is left to the worker.
        let pod_sets: Vec<_> =
            cluster.demand(workload).0.into_iter().map(|it| PodSet { topology: None, ..it }).collect();
        let sites = cluster.candidates_for(workload).into_iter().filter(|site| site.worker.connected);
        let (names, local_queue): (Vec<_>, _) =
            (sites.map(|site| site.name.clone()).collect(), workload.local_queue.clone());
        let place = (std::cmp::Reverse(workload.boosted(workload.priority)), workload.created);
        let workers = &mut self.index.fleet.workers;
        let found = names.into_iter().find(|name| {
            workers.get_mut(name).is_some_and(|it| it.room.promise(key, &local_queue, &pod_sets))
        });
        let is_found = found.is_some();
        self.index.fleet.choices.set(key, Some(found.ok_or(place)));
        if is_found {
            self.retry_choices();
        }
    }

    /// A worker may have gained room.
    pub(super) fn retry_choices(&mut self) {
        let first = self.index.fleet.choices.roomless.iter().take(RETRIED_AT_ONCE);
        first.for_each(|(_, key)| self.agenda.touch(Source::Workload.at(key)));
    }
}
