//! Random histories in which every job keeps its limit, and the engine is now and then replaced by a new one.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use berth_engine::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const SEEDS: u64 = 60;
const HOST: &str = "kubernetes.io/hostname";
/// `a` and `b` are in the cohort `left`, and `c` is in `right`.
const QUEUES: [&str; 3] = ["a", "b", "c"];

struct Run {
    holding: Holding,
    ends_at: Seconds,
}

struct World {
    dice: ChaCha8Rng,
    /// With all that is set up, and no Workload.
    blank: Engine,
    engine: Engine,
    /// How many of the queues get jobs.
    width: usize,
    now: Seconds,
    jobs: Vec<Waiting>,
    running: BTreeMap<WorkloadId, Run>,
    spent: BTreeMap<(Name, i64), Amount>,
}

impl World {
    fn new(seed: u64, width: usize, rules: impl FnOnce(&mut ChaCha8Rng) -> Vec<(Scope, Rules)>) -> Self {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        let mut blank =
            Engine::new(Settings { fair_sharing: (seed % 5 == 4).then(Vec::new), ..Settings::default() });
        let topology = seed
            .is_multiple_of(3)
            .then(|| Topology { name: "site".into(), levels: vec!["rack".into(), HOST.into()] });
        let flavors = &["one", "two"][..if topology.is_some() { 1 } else { dice.random_range(1..=2) }];
        for host in (0..6).filter(|_| topology.is_some()) {
            let name = Name::new(format!("n{host}"));
            let labels = vec![("rack".into(), format!("r{}", host / 2).into()), (HOST.into(), name.clone())];
            let allocatable = vec![("cpu".into(), 2), ("pods".into(), 9)];
            blank.set_node(
                &name.clone(),
                Some(Node { name, labels, allocatable, ready: Some(true), ..Node::default() }),
            );
        }
        flavors.iter().for_each(|it| {
            blank.set_flavor(it, Some(Flavor { topology: topology.clone(), ..Flavor::default() }))
        });
        for cohort in ["left", "right"] {
            blank.set_cohort(cohort, Some(Cohort { parent: Some("site".into()), ..Cohort::default() }));
        }
        for (name, cohort) in QUEUES.into_iter().zip(["left", "left", "right"]) {
            let mut quota = |resource: &str| Quota {
                resource: resource.into(),
                nominal: dice.random_range(2..6),
                ..Quota::default()
            };
            let flavors = flavors.iter().map(|it| FlavorQuotas {
                flavor: Name::new(it),
                quotas: vec![quota("cpu"), quota("memory")],
            });
            let groups = vec![ResourceGroup {
                resources: vec!["cpu".into(), "memory".into()],
                flavors: flavors.collect(),
            }];
            let within_queue = if dice.random_bool(0.6) { Victims::LowerPriority } else { Victims::Never };
            let queue = Queue {
                cohort: Some(cohort.into()),
                groups,
                within_queue,
                reclaim: Victims::Any,
                ..Queue::default()
            };
            blank.set_queue(name, Some(queue));
        }
        rules(&mut dice).into_iter().for_each(|(scope, rules)| _ = blank.set_rules(scope, rules));
        let (jobs, running, spent) = Default::default();
        Self {
            dice,
            engine: blank.clone(),
            blank,
            width,
            now: Seconds::of_day(1).plus(-400),
            jobs,
            running,
            spent,
        }
    }

    fn submit(&mut self) {
        let (id, dice) = (WorkloadId(self.jobs.len().try_into().unwrap()), &mut self.dice);
        let queue = Name::new(QUEUES[dice.random_range(0..self.width)]);
        let identity = Identity {
            uid: format!("{:04}", id.0).into(),
            priority: [0, 0, 0, 1][dice.random_range(0..4)],
            queued_at: self.now,
            local_queue: format!("ns/{queue}").into(),
            run: NonZeroU32::new(dice.random_range(5..120)),
        };
        let closeness =
            if dice.random_bool(0.5) { Closeness::Required("rack".into()) } else { Closeness::Unconstrained };
        let request =
            TopologyRequest { closeness, per_pod: [("cpu".into(), 1)].into(), ..TopologyRequest::default() };
        let pod_set = PodSet {
            count: [1, 1, 2, 3, 4, 6][dice.random_range(0..6)],
            requests: vec![("cpu".into(), 1), ("memory".into(), dice.random_range(0..=1))],
            topology: self.engine.hostname("n0").map(|_| Arc::new(request)),
            ..PodSet::default()
        };
        self.jobs.push(Waiting { identity, queue, pod_sets: [pod_set].into(), obstacle: None });
        self.engine.set_waiting(id, self.jobs[id.0 as usize].clone());
    }

    fn stop(&mut self, id: WorkloadId) {
        let Some(Run { holding, .. }) = self.running.remove(&id) else { return };
        let cores: Amount = holding.usage.iter().filter(|it| it.resource == "cpu").map(|it| it.amount).sum();
        for (day, seconds) in holding.reserved_at.days_until(self.now) {
            *self.spent.entry((holding.queue.clone(), day)).or_default() += cores * Amount::from(seconds);
        }
        self.engine.remove(id);
        self.tell_spending();
    }

    fn tell_spending(&mut self) {
        let all = self.spent.iter().flat_map(|((queue, day), amount)| {
            [Scope::Queue(queue.clone()), Scope::Cohort("site".into())].map(|scope| Spent {
                scope,
                resource: "cpu".into(),
                day: *day,
                amount: *amount,
            })
        });
        self.engine.set_spending(&"all".into(), Spending::Known(all.collect()));
    }

    fn restart(&mut self) {
        let old = std::mem::replace(&mut self.engine, self.blank.clone());
        for (id, job) in (0..).map(WorkloadId).zip(&self.jobs).filter(|(id, _)| old.is_waiting(*id)) {
            self.engine.set_waiting(id, job.clone());
        }
        self.running.iter().for_each(|(id, run)| self.engine.set_holding(*id, run.holding.clone()));
        self.tell_spending();
    }

    /// `watch` sees each decision before it is carried out. Victims stop at once, and do not come back.
    fn settle(&mut self, watch: &mut impl FnMut(&Self, &Decision)) {
        for _ in 0..1000 {
            if !self.engine.cycle(self.now) {
                return;
            }
            while let Some(decision) = self.engine.poll_decision() {
                watch(self, &decision);
                match decision {
                    Decision::Reserve { workload, reservation } => self.start(workload, reservation),
                    Decision::Preempt { victim, .. } => self.stop(victim),
                    _ => {}
                }
            }
        }
        panic!("the engine does not rest");
    }

    fn start(&mut self, id: WorkloadId, Reservation { queue, mut pod_sets }: Reservation) {
        let (identity, granted) = (self.jobs[id.0 as usize].identity.clone(), pod_sets.remove(0));
        let limit = i64::from(identity.run.unwrap().get());
        let ends_at = self.now.plus(self.dice.random_range(1..limit * 2).min(limit));
        let spreads = granted.spread.into_iter().map(|it| *it).collect();
        let mut holding = Holding {
            identity,
            queue,
            usage: granted.usage,
            spreads,
            reserved_at: self.now,
            ..Holding::default()
        };
        holding.tenure = super::tenure(&holding);
        self.engine.set_holding(id, holding.clone());
        self.running.insert(id, Run { holding, ends_at });
    }

    fn play(&mut self, mut watch: impl FnMut(&Self, &Decision), mut at_rest: impl FnMut(&mut Self)) {
        for _ in 0..80 {
            let ends = self.running.values().map(|run| run.ends_at).chain(self.engine.next_deadline());
            self.now = ends.fold(self.now.plus(self.dice.random_range(1..25)), Ord::min).max(self.now);
            let ended = self.running.iter().filter(|(_, run)| run.ends_at <= self.now).map(|(id, _)| *id);
            ended.collect::<Vec<_>>().into_iter().for_each(|id| self.stop(id));
            (0..self.dice.random_range(0..=2)).for_each(|_| self.submit());
            if self.dice.random_bool(0.05) {
                self.restart();
            }
            self.settle(&mut watch);
            at_rest(self);
        }
    }
}

fn everywhere(rules: Rules) -> (Scope, Rules) {
    (Scope::Cohort("site".into()), rules)
}

/// The promise is what a strict order would give the first Workload if every holder took its whole limit.
#[test]
fn a_backfilled_job_never_delays_the_booked_one() {
    let mut overtakings = 0;
    for seed in 0..SEEDS {
        let mut world =
            World::new(seed, 1, |_| vec![everywhere(Rules { backfill: Some(true), ..Rules::default() })]);
        let promise = std::cell::Cell::new(None::<(WorkloadId, Seconds)>);
        let watch = |world: &World, decision: &Decision| {
            if let (Decision::Reserve { workload, .. }, Some((first, _))) = (decision, promise.get()) {
                let priority = |id: WorkloadId| world.jobs[id.0 as usize].identity.priority;
                promise.set(promise.get().filter(|_| priority(*workload) <= priority(first)));
                overtakings += usize::from(*workload != first && world.engine.is_waiting(first));
            }
        };
        world.play(watch, |world| {
            let course = |id: WorkloadId| {
                let run = world.jobs[id.0 as usize].identity.run.unwrap().get();
                let start = world.running.get(&id).map_or(world.now, |run| run.holding.reserved_at);
                Course { remaining: Some(start.plus(run.into()).0 - world.now.0), stopping: 0 }
            };
            let starts = world.engine.rehearse("a", world.now, true, course);
            let first =
                world.engine.waiting_in_order("a").into_iter().find_map(|id| Some((id, *starts.get(&id)?)));
            if let Some(((id, before), (_, after))) =
                promise.replace(first).zip(first).filter(|(a, b)| a.0 == b.0)
            {
                assert!(
                    world.now < after && after <= before,
                    "seed {seed}: {id:?} slips from {before:?} to {after:?}"
                );
            }
        });
    }
    assert!(overtakings > 200, "{overtakings}");
}

#[test]
fn a_protected_job_is_never_preempted() {
    let mut victims = 0;
    for seed in 0..SEEDS {
        let reclaim = |seconds| Rules { reclaim_min_runtime: Some(seconds), ..Rules::default() };
        let rules = vec![
            everywhere(Rules { min_runtime: Some(15), backfill: Some(seed % 2 == 0), ..reclaim(10) }),
            (Scope::Cohort("left".into()), reclaim(20)),
            (Scope::Queue("a".into()), reclaim(40)),
        ];
        let watch = |world: &World, decision: &Decision| {
            let Decision::Preempt { victim, by, .. } = decision else { return };
            let holding = &world.running[victim].holding;
            let least = match (holding.queue.as_str(), world.jobs[by.0 as usize].queue.as_str()) {
                (of, by) if of == by => 15,
                ("a", "b") => 40,
                ("c", _) => 10,
                _ => 20,
            };
            assert!(world.now.0 - holding.reserved_at.0 >= least, "seed {seed}: {decision:?}");
            victims += 1;
        };
        World::new(seed, 3, |_| rules).play(watch, |_| {});
    }
    assert!(victims > 100, "{victims}");
}

#[test]
fn spending_never_passes_a_budget() {
    let mut nearly_spent = 0;
    for seed in 0..SEEDS {
        let daily = |amount| Rules {
            budgets: vec![Budget { period: Period::Day, resource: "cpu".into(), amount }],
            ..Rules::default()
        };
        let rules = vec![
            everywhere(Rules { backfill: Some(seed % 2 == 0), ..daily(1500) }),
            (Scope::Queue("a".into()), daily(400)),
        ];
        let mut world = World::new(seed, 3, |_| rules);
        world.play(|_, _| {}, |_| {});
        while let Some((id, end)) =
            world.running.iter().map(|(id, run)| (*id, run.ends_at)).min_by_key(|it| it.1)
        {
            world.now = end;
            world.stop(id);
        }
        for day in 0..2 {
            let [a, b, c] = QUEUES.map(|queue| world.spent.get(&(queue.into(), day)).copied().unwrap_or(0));
            assert!(a <= 400 && a + b + c <= 1500, "seed {seed}: {:?}", world.spent);
            nearly_spent += usize::from(a + b + c > 1200);
        }
    }
    assert!(nearly_spent > 30, "{nearly_spent}");
}

#[test]
fn nothing_is_left_asleep_that_a_new_engine_would_start() {
    for seed in 0..SEEDS {
        let rules = |dice: &mut ChaCha8Rng| {
            let window = Window {
                from: Seconds::of_day(1).plus(-200),
                until: Seconds::of_day(1).plus(-100),
                local_queue: None,
                usage: vec![Usage { flavor: "one".into(), resource: "cpu".into(), amount: 3 }],
            };
            let rules = Rules {
                backfill: Some(dice.random_bool(0.8)),
                min_runtime: dice.random_bool(0.5).then_some(20),
                reclaim_min_runtime: dice.random_bool(0.5).then_some(30),
                aging: dice.random_bool(0.3).then_some(Aging { step: 1, every: 40, max: 2 }),
                max_jobs: dice.random_bool(0.3).then_some(2),
                ..Rules::default()
            };
            let windows = Vec::from_iter(dice.random_bool(0.3).then_some(window));
            vec![everywhere(rules), (Scope::Queue("b".into()), Rules { windows, ..Rules::default() })]
        };
        World::new(seed, 3, rules).play(
            |_, _| {},
            |world| {
                let old = world.engine.clone();
                world.restart();
                while world.engine.cycle(world.now) {}
                let mut decisions = std::iter::from_fn(|| world.engine.poll_decision());
                let missed = decisions.find(|it| matches!(it, Decision::Reserve { .. }));
                assert_eq!(missed, None, "seed {seed} at {:?}", world.now);
                world.engine = old;
            },
        );
    }
}
