//! The dispatcher `berth/best-fit`: an engine for each worker, fed from its queues, says where a job would start.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::v1beta2::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor};
use berth_api::{Map, SmolStr, Time, keys};
use berth_engine::{Decision, Engine, Holding, PodSet, Seconds, Usage, Victims, Waiting, WorkloadId};
use jiff::Timestamp;

use super::Workers;
use super::dispatch::{bound_to, seeking_since};
use crate::base::conditions::{ACTIVE, Conditions};
use crate::base::{Effects, RawObject, Source, Target, put};
use crate::scheduler::{model, settle};
use crate::store::{Store, Totals, WorkloadEntry, to_amount};

/// So many of the Workloads that found no room are tried again at each change.
const RETRIED_AT_ONCE: usize = 16;

/// A Workload's place among those that wait for room.
type Place = (std::cmp::Reverse<i32>, Time);

type Choice = Result<SmolStr, Place>;

#[derive(Default)]
pub(super) struct Choices {
    by_workload: BTreeMap<Key, Choice>,
    without_room: BTreeSet<(Place, Key)>,
}

impl Choices {
    pub(super) fn worker_for(&self, key: &Key) -> Option<&SmolStr> {
        self.by_workload.get(key)?.as_ref().ok()
    }

    /// Returns the choice before.
    fn set(&mut self, key: &Key, choice: Option<Choice>) -> Option<Choice> {
        let before = put(&mut self.by_workload, key.clone(), choice.clone());
        if let Some(Err(place)) = before {
            self.without_room.remove(&(place, key.clone()));
        }
        self.without_room.extend(choice.and_then(Result::err).map(|place| (place, key.clone())));
        before
    }
}

pub(super) struct WorkerModel {
    pub(super) queues: Map<ClusterQueue>,
    pub(super) routes: BTreeMap<Key, SmolStr>,
    engine: Engine,
    accounts: Map<Account>,
    /// Holds the room that is charged for each Workload that was sent, until its copy has quota of its own.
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

impl WorkerModel {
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
        raw: Option<&RawObject>,
        settings: &Settings,
    ) -> Result<(), FieldError> {
        let name = target.key.text();
        match target.source {
            Source::LocalQueue => {
                let queue = raw.map(RawObject::decode::<LocalQueue>).transpose()?;
                let queue = queue.filter(|it| it.spec.stop_policy == Default::default());
                put(&mut self.routes, target.key.clone(), queue.map(|it| it.spec.cluster_queue));
            }
            Source::Cohort => {
                let cohort = raw.map(RawObject::decode::<Cohort>).transpose()?;
                self.engine.set_cohort(name, cohort.map(|it| model::cohort(&it.spec)));
            }
            Source::Flavor => {
                let flavor = raw.map(RawObject::decode::<ResourceFlavor>).transpose()?;
                self.engine.set_flavor(name, flavor.map(|it| model::flavor(&it.spec, None)));
                self.knows_flavors = true;
            }
            _ => self.set_queue(name, raw.map(RawObject::decode).transpose()?, settings),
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
        let decisions: Vec<_> = settle(&mut self.engine, Seconds(0), u64::MAX).collect();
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

impl Workers {
    pub(super) fn choose_worker(&mut self, store: &Store, key: &Key, now: Timestamp, effects: &mut Effects) {
        if store.settings().multi_kueue.dispatcher_name != keys::BEST_FIT_DISPATCHER {
            return;
        }

        let workload = store.workloads().find(key).map(|(_, workload)| workload);
        let waiting =
            workload.filter(|it| seeking_since(store, it).is_some() && bound_to(store, it).is_none());
        let choice = self.choices.worker_for(key);
        let Some(workload) =
            waiting.filter(|it| it.status.nominated_cluster_names.is_empty() || choice.is_some())
        else {
            if let Some(Ok(name)) = self.choices.set(key, None) {
                self.workers.get_mut(&name).into_iter().for_each(|worker| worker.model.withdraw(key));
            }
            return;
        };
        if choice.is_some() {
            return;
        }
        // Topology is left to the worker.
        let pod_sets: Vec<_> =
            store.demand(workload).0.into_iter().map(|it| PodSet { topology: None, ..it }).collect();
        let worker_views = self
            .candidates_for(store, workload, now)
            .into_iter()
            .filter(|worker_view| worker_view.worker.connected);
        let (names, local_queue): (Vec<_>, _) = (
            worker_views.map(|worker_view| worker_view.name.clone()).collect(),
            workload.local_queue.clone(),
        );
        let place = (std::cmp::Reverse(workload.boosted(workload.priority)), workload.created);
        let workers = &mut self.workers;
        let found = names.into_iter().find(|name| {
            workers.get_mut(name).is_some_and(|it| it.model.promise(key, &local_queue, &pod_sets))
        });
        let is_found = found.is_some();
        self.choices.set(key, Some(found.ok_or(place)));
        if is_found {
            self.retry_choices(effects);
        }
    }

    /// A worker may have gained room.
    pub(super) fn retry_choices(&self, effects: &mut Effects) {
        let first = self.choices.without_room.iter().take(RETRIED_AT_ONCE);
        first.for_each(|(_, key)| effects.enqueue(Source::Workload.at(key)));
    }
}
