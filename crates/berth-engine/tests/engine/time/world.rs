//! Random histories in which every job keeps its limit, and the engine is now and then replaced by a new one.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use berth_engine::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const HOST: &str = "kubernetes.io/hostname";
/// `a` and `b` are in the cohort `left`, and `c` is in `right`.
pub(super) const QUEUES: [&str; 3] = ["a", "b", "c"];

pub(super) struct Run {
    pub(super) holding: Holding,
    pub(super) ends_at: Seconds,
}

pub(super) struct World {
    dice: ChaCha8Rng,
    /// With all that is set up, and no Workload.
    blank: Engine,
    pub(super) engine: Engine,
    /// How many of the queues get jobs.
    width: usize,
    pub(super) now: Seconds,
    pub(super) jobs: Vec<Waiting>,
    pub(super) running: BTreeMap<WorkloadId, Run>,
    /// Those that got quota in the cycle whose decisions are being watched, and so are not admitted yet.
    pub(super) just_reserved: Vec<WorkloadId>,
    pub(super) spent: BTreeMap<(Name, i64), Amount>,
}

impl World {
    pub(super) fn new(
        seed: u64,
        width: usize,
        rules: impl FnOnce(&mut ChaCha8Rng) -> Vec<(Scope, Rules)>,
    ) -> Self {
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
                reclaim: if seed % 4 == 1 { Victims::Never } else { Victims::Any },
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
            just_reserved: Vec::new(),
            spent,
        }
    }

    fn submit(&mut self) {
        let (id, dice) = (WorkloadId(self.jobs.len().try_into().unwrap()), &mut self.dice);
        let queue = Name::new(QUEUES[dice.random_range(0..self.width)]);
        let identity = Identity {
            user: Default::default(),
            uid: format!("{:04}", id.0).into(),
            priority: [0, 0, 0, 1][dice.random_range(0..4)],
            queued_at: self.now,
            local_queue: format!("ns/{queue}").into(),
            run: NonZeroU32::new(dice.random_range(5..120)),
            traits: None,
        };
        let constraint = if dice.random_bool(0.5) {
            TopologyConstraint::Required("rack".into())
        } else {
            TopologyConstraint::Unconstrained
        };
        let request =
            TopologyRequest { constraint, per_pod: [("cpu".into(), 1)].into(), ..TopologyRequest::default() };
        let pod_set = PodSet {
            count: [1, 1, 2, 3, 4, 6][dice.random_range(0..6)],
            requests: vec![("cpu".into(), 1), ("memory".into(), dice.random_range(0..=1))],
            topology: self.engine.hostname("n0").map(|_| Arc::new(request)),
            ..PodSet::default()
        };
        self.jobs.push(Waiting { identity, queue, pod_sets: [pod_set].into(), obstacle: None });
        self.engine.set_waiting(id, self.jobs[id.0 as usize].clone());
    }

    pub(super) fn stop(&mut self, id: WorkloadId) {
        let Some(Run { holding, .. }) = self.running.remove(&id) else { return };
        let cores: Amount = holding.usage.iter().filter(|it| it.resource == "cpu").map(|it| it.amount).sum();
        for (day, seconds) in Calendar::default().days(holding.reserved_at..self.now) {
            *self.spent.entry((holding.queue.clone(), day)).or_default() += cores * Amount::from(seconds);
        }
        self.engine.remove(id);
        self.report_spending();
    }

    fn report_spending(&mut self) {
        let all = self.spent.iter().flat_map(|((queue, day), amount)| {
            [Scope::Queue(queue.clone()), Scope::Cohort("site".into())].map(|scope| Spent {
                scope,
                resource: "cpu".into(),
                flavor: "one".into(),
                day: *day,
                amount: *amount,
            })
        });
        self.engine.set_spending(&"all".into(), &Spending::Known(all.collect()));
    }

    pub(super) fn restart(&mut self) {
        let old = std::mem::replace(&mut self.engine, self.blank.clone());
        for (id, job) in (0..).map(WorkloadId).zip(&self.jobs).filter(|(id, _)| old.is_waiting(*id)) {
            self.engine.set_waiting(id, job.clone());
        }
        self.running.iter().for_each(|(id, run)| self.engine.set_holding(*id, run.holding.clone()));
        self.report_spending();
    }

    /// `watch` sees each decision before it is carried out. Victims stop at once, and do not come back.
    fn settle(&mut self, watch: &mut impl FnMut(&Self, &Decision)) {
        for _ in 0..1000 {
            if !self.engine.cycle(self.now) {
                return;
            }
            self.just_reserved.clear();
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
        let topology_assignments = granted.topology_assignment.into_iter().map(|it| *it).collect();
        let mut holding = Holding {
            identity,
            queue,
            usage: granted.usage,
            topology_assignments,
            reserved_at: self.now,
            ..Holding::default()
        };
        holding.run_times = super::run_times(&holding);
        self.engine.set_holding(id, holding.clone());
        self.just_reserved.push(id);
        self.running.insert(id, Run { holding, ends_at });
    }

    pub(super) fn play(
        &mut self,
        mut watch: impl FnMut(&Self, &Decision),
        mut at_rest: impl FnMut(&mut Self),
    ) {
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
