//! Random events, applied to an engine and to the model alike.

use berth_engine::*;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::model::Model;

pub(crate) const FLAVORS: [&str; 3] = ["f0", "f1", "f2"];
pub(crate) const RESOURCES: [&str; 3] = ["cpu", "memory", "pods"];
const COHORTS: [&str; 4] = ["c0", "c1", "c2", "c3"];
const QUEUES: [&str; 5] = ["q0", "q1", "q2", "q3", "q4"];
const LOCAL_QUEUES: [&str; 2] = ["ns/a", "ns/b"];

pub(crate) struct World {
    pub seed: u64,
    pub rng: ChaCha8Rng,
    pub engine: Engine,
    pub model: Model,
    /// One flavor and one whole pod set, so that the model knows what a preemptor wants.
    plain: bool,
    allows_strict: bool,
    clock: i64,
}

impl World {
    pub(crate) fn new(seed: u64, plain: bool) -> Self {
        let strategies = [
            vec![],
            vec![FairStrategy::LessThanInitialShare],
            vec![FairStrategy::LessThanOrEqualToFinalShare],
        ];
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let fair_sharing = strategies.choose(&mut rng).filter(|_| seed % 2 == 1).cloned();
        let model = Model {
            settings: Settings {
                fair_sharing,
                own_victims_first: seed % 8 == 3,
                refills: seed % 8 == 5,
                ..Settings::default()
            },
            ..Model::default()
        };
        let (engine, allows_strict) = (Engine::default(), rng.random_bool(0.4));
        let mut world = Self { seed, rng, engine, model, plain, allows_strict, clock: 0 };
        world.model.flavors.extend(FLAVORS.map(|name| (name.into(), Flavor::default())));
        for (index, name) in COHORTS.into_iter().enumerate() {
            let cohort = world.cohort(&COHORTS[..index]);
            world.model.cohorts.insert(name.into(), cohort);
        }
        for name in QUEUES {
            let queue = world.queue();
            world.model.queues.insert(name.into(), queue);
        }
        world.engine = world.fresh_engine();
        world
    }

    /// Loads the model in a random order.
    pub(crate) fn fresh_engine(&mut self) -> Engine {
        type Input<'a> = Box<dyn Fn(&mut Engine) + 'a>;
        let model = &self.model;
        let mut inputs: Vec<Input> = Vec::new();
        for (name, flavor) in &model.flavors {
            inputs.push(Box::new(|engine| engine.set_flavor(name, Some(flavor.clone()))));
        }
        for (name, cohort) in &model.cohorts {
            inputs.push(Box::new(|engine| engine.set_cohort(name, Some(cohort.clone()))));
        }
        for (name, queue) in &model.queues {
            inputs.push(Box::new(|engine| engine.set_queue(name, Some(queue.clone()))));
        }
        for (name, usage) in &model.usage {
            inputs.push(Box::new(|engine| engine.set_local_queue_usage(name, *usage)));
        }
        for (id, spec) in &model.specs {
            inputs.push(Box::new(|engine| match model.holders.get(id) {
                Some(holding) => engine.set_holding(*id, holding.clone()),
                None => engine.set_waiting(*id, spec.clone()),
            }));
        }
        inputs.shuffle(&mut self.rng);
        let mut engine = Engine::new(model.settings.clone());
        inputs.iter().for_each(|input| input(&mut engine));
        engine
    }

    fn pick(&mut self, names: &[&str]) -> Option<Name> {
        names.choose(&mut self.rng).map(Name::new)
    }

    fn sometimes<T>(&mut self, chance: f64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.rng.random_bool(chance).then(|| make(self))
    }

    fn groups(&mut self, most: Amount) -> Vec<ResourceGroup> {
        let resources: Vec<Name> = RESOURCES[..self.rng.random_range(2..=3)].iter().map(Name::new).collect();
        let mut names = FLAVORS[..if self.plain { 1 } else { self.rng.random_range(1..=3) }].to_vec();
        names.shuffle(&mut self.rng);
        let mut quota = |resource: &Name| Quota {
            resource: resource.clone(),
            nominal: self.rng.random_range(0..=most),
            borrowing_limit: self.sometimes(0.2, |world| world.rng.random_range(0..6)),
            lending_limit: self.sometimes(0.2, |world| world.rng.random_range(0..6)),
        };
        let flavor = |name: &str| FlavorQuotas {
            flavor: name.into(),
            quotas: resources.iter().map(&mut quota).collect(),
        };
        vec![ResourceGroup { flavors: names.into_iter().map(flavor).collect(), resources }]
    }

    fn weight(&mut self) -> f64 {
        *[0.0, 0.5, 1.0, 1.0, 1.0, 3.0].choose(&mut self.rng).unwrap()
    }

    fn cohort(&mut self, parents: &[&str]) -> Cohort {
        Cohort {
            parent: self.sometimes(0.85, |world| world.pick(parents)).flatten(),
            groups: self.sometimes(0.4, |world| world.groups(4)).unwrap_or_default(),
            weight: self.weight(),
        }
    }

    fn queue(&mut self) -> Queue {
        use Victims::*;
        let max_priority = self.sometimes(0.5, |_| 1);
        let reclaim = *[Never, LowerPriority, Any, Any].choose(&mut self.rng).unwrap();
        Queue {
            placed_later: Vec::new(),
            preemption_rules: Vec::new(),
            cohort: self.sometimes(0.9, |world| world.pick(&COHORTS)).flatten(),
            groups: self.groups(8),
            weight: self.weight(),
            active: self.rng.random_bool(0.95),
            strict_fifo: self.allows_strict && self.rng.random_bool(0.3),
            orders_by_usage: self.rng.random_bool(0.2),
            within_queue: *[Never, LowerPriority, LowerOrNewerEqualPriority].choose(&mut self.rng).unwrap(),
            reclaim,
            borrow_within_cohort: self.sometimes(0.3, |_| BorrowWithinCohort { max_priority }),
            try_next_when_borrowing: self.rng.random(),
            try_next_when_preempting: self.rng.random(),
            prefers_preemption: self.rng.random_bool(0.2),
        }
    }

    fn pod_set(&mut self) -> PodSet {
        let tolerate_all = |_: &mut Self| Toleration { operator: "Exists".into(), ..Toleration::default() };
        let tolerations = self.sometimes(0.2, tolerate_all).into_iter().collect();
        let resources = &RESOURCES[..self.rng.random_range(1..=2)];
        PodSet {
            count: self.rng.random_range(1..=3),
            min_count: self.sometimes(0.15, |_| 1).filter(|_| !self.plain),
            requests: resources.iter().map(|&name| (name.into(), self.rng.random_range(1..=2))).collect(),
            placement: Placement { tolerations, ..Placement::default() },
            ..PodSet::default()
        }
    }

    pub(crate) fn tick(&mut self) -> Seconds {
        self.clock += 1;
        Seconds(self.clock)
    }

    pub(crate) fn submit(&mut self) {
        let id = (0..).map(WorkloadId).find(|id| !self.model.specs.contains_key(id)).unwrap();
        let now = self.tick().0;
        let identity = Identity {
            user: Default::default(),
            uid: format!("u{now}").into(),
            priority: self.rng.random_range(0..3),
            queued_at: Seconds(now - self.rng.random_range(0..20)),
            local_queue: self.pick(&LOCAL_QUEUES).unwrap(),
            run: None,
            traits: None,
        };
        let sets = if self.plain || self.rng.random_bool(0.8) { 1 } else { 2 };
        let pod_sets = (0..sets).map(|_| self.pod_set()).collect();
        let waiting = Waiting { identity, queue: self.pick(&QUEUES).unwrap(), pod_sets, obstacle: None };
        self.model.specs.insert(id, waiting.clone());
        self.engine.set_waiting(id, waiting);
    }

    pub(crate) fn requeue(&mut self, id: WorkloadId) {
        self.model.holders.remove(&id);
        self.engine.set_waiting(id, self.model.specs[&id].clone());
    }

    pub(crate) fn step(&mut self) {
        let any = Vec::from_iter(self.model.specs.keys().copied()).choose(&mut self.rng).copied();
        let victim = self.model.evicted().choose(&mut self.rng).copied();
        match (self.rng.random_range(0..20), any, victim) {
            (0..2, ..) => self.reconfigure(),
            (2..7, Some(id), _) => {
                self.model.specs.remove(&id);
                self.model.holders.remove(&id);
                self.engine.remove(id);
            }
            (7, Some(id), _) => self.requeue(id),
            (8, Some(id), _) if self.model.holders.contains_key(&id) => {
                let holding = self.model.holders.get_mut(&id).unwrap();
                holding.evicted = !holding.evicted;
                self.engine.set_holding(id, holding.clone());
            }
            (9..13, _, Some(id)) => self.requeue(id),
            _ => self.submit(),
        }
    }

    fn reconfigure(&mut self) {
        fn put<T>(map: &mut std::collections::BTreeMap<Name, T>, name: Name, value: Option<T>) {
            map.remove(&name);
            map.extend(value.map(|value| (name, value)));
        }
        match self.rng.random_range(0..6) {
            0 => {
                let taint = |_: &mut Self| Taint { effect: "NoSchedule".into(), ..Taint::default() };
                let taints = self.sometimes(0.4, taint).into_iter().collect();
                let flavor = self.sometimes(0.9, |_| Flavor { taints, ..Flavor::default() });
                let name = self.pick(&FLAVORS).unwrap();
                self.engine.set_flavor(&name, flavor.clone());
                put(&mut self.model.flavors, name, flavor);
            }
            1 => {
                let (name, cohort) =
                    (self.pick(&COHORTS).unwrap(), self.sometimes(0.7, |world| world.cohort(&COHORTS)));
                self.engine.set_cohort(&name, cohort.clone());
                put(&mut self.model.cohorts, name, cohort);
            }
            2 => {
                let (name, usage) = (self.pick(&LOCAL_QUEUES).unwrap(), self.weight());
                self.engine.set_local_queue_usage(&name, usage);
                self.model.usage.insert(name, usage);
            }
            _ => {
                let (name, queue) = (self.pick(&QUEUES).unwrap(), self.sometimes(0.85, Self::queue));
                self.engine.set_queue(&name, queue.clone());
                put(&mut self.model.queues, name, queue);
            }
        }
    }

    /// Runs one cycle, checks every decision and applies it to the model. Returns `None` once the engine is idle.
    pub(crate) fn cycle(&mut self) -> Option<Vec<Decision>> {
        let now = self.tick();
        let busy = self.engine.cycle(now);
        let decisions: Vec<_> = std::iter::from_fn(|| self.engine.poll_decision()).collect();
        for decision in &decisions {
            match decision {
                Decision::Reserve { workload, reservation } => self.reserve(*workload, reservation, now),
                Decision::Preempt { victim, .. } => {
                    let holding = self.model.holders.get_mut(victim).unwrap();
                    assert!(
                        !std::mem::replace(&mut holding.evicted, true),
                        "seed {}: evicted twice",
                        self.seed
                    );
                }
                Decision::Shrink { .. } => panic!("no holder here is elastic"),
                Decision::Refuse { workload, .. } => assert!(self.model.specs.contains_key(workload)),
            }
        }
        busy.then_some(decisions)
    }

    fn reserve(&mut self, id: WorkloadId, reservation: &Reservation, now: Seconds) {
        let (seed, Waiting { identity, queue, pod_sets, .. }) = (self.seed, self.model.specs[&id].clone());
        assert_eq!((&reservation.queue, reservation.pod_sets.len()), (&queue, pod_sets.len()), "seed {seed}");
        for (got, asked) in reservation.pod_sets.iter().zip(&*pod_sets) {
            assert!(
                (asked.min_count.unwrap_or(asked.count)..=asked.count).contains(&got.count),
                "seed {seed}"
            );
            let cost = self.model.cost(&queue, asked, got.count, &got.usage[0].flavor);
            assert_eq!(cost.as_ref(), Some(&got.usage), "seed {seed}");
        }
        let usage: Vec<_> = reservation.pod_sets.iter().flat_map(|pod_set| pod_set.usage.clone()).collect();
        assert!(self.model.fits(&queue, &usage), "seed {seed}: {id:?} is over a limit");
        let holding = Holding {
            topology_assignments: Vec::new(),
            identity,
            queue,
            usage,
            reserved_at: now,
            evicted: false,
            unstoppable: false,
            pods_ready: false,
            run_times: None,
        };
        assert!(self.model.holders.insert(id, holding).is_none(), "seed {seed}: reserved twice");
    }

    pub(crate) fn settle(&mut self) -> Vec<Decision> {
        let cycles: Vec<_> = std::iter::from_fn(|| self.cycle()).take(1000).collect();
        assert!(cycles.len() < 1000, "seed {}: never comes to rest", self.seed);
        cycles.concat()
    }
}
