//! Queues and Workloads for the benchmarks.

use std::num::NonZeroU32;

use berth_engine::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const GIB: Amount = 1 << 30;

/// What one Workload asks for.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) millicores: Amount,
    pub(crate) gibibytes: Amount,
    pub(crate) priority: i32,
}

pub(crate) struct World {
    pub(crate) engine: Engine,
    pub(crate) dice: ChaCha8Rng,
    queues: Vec<Name>,
    free_ids: Vec<WorkloadId>,
    next_id: u32,
    clock: i64,
    has_limits: bool,
}

impl World {
    /// Each queue has `cores`, and memory to spare.
    pub(crate) fn new(
        settings: Settings,
        policy: &Queue,
        cohorts: usize,
        queues: usize,
        cores: Amount,
    ) -> Self {
        let mut engine = Engine::new(settings);
        engine.set_flavor("default", Some(Flavor::default()));
        let quota =
            |resource: &str, nominal| Quota { resource: resource.into(), nominal, ..Quota::default() };
        let quotas = vec![quota("cpu", cores * 1000), quota("memory", cores * 1000 * GIB)];
        let flavors = vec![FlavorQuotas { flavor: "default".into(), quotas }];
        let groups = vec![ResourceGroup { resources: vec!["cpu".into(), "memory".into()], flavors }];
        let queues: Vec<Name> = (0..queues).map(|index| format!("queue-{index}").into()).collect();
        for (index, name) in queues.iter().enumerate() {
            let cohort = Some(format!("cohort-{}", index % cohorts).into());
            engine.set_queue(name, Some(Queue { cohort, groups: groups.clone(), ..policy.clone() }));
        }
        Self {
            engine,
            dice: ChaCha8Rng::seed_from_u64(1),
            queues,
            free_ids: Vec::new(),
            next_id: 0,
            clock: 0,
            has_limits: false,
        }
    }

    /// Every queue backfills, and later Workloads have limits from ten minutes to a day.
    pub(crate) fn backfill(&mut self) {
        self.has_limits = true;
        for queue in &self.queues {
            self.engine
                .set_rules(Scope::Queue(queue.clone()), Rules { backfill: Some(true), ..Rules::default() });
        }
    }

    /// One of 160,000: half a core to a core and a half, 1 to 16 GiB, and ten priorities.
    pub(crate) fn any_shape(&mut self) -> Shape {
        Shape {
            millicores: self.dice.random_range(500..1500),
            gibibytes: self.dice.random_range(1..=16),
            priority: self.dice.random_range(0..10),
        }
    }

    pub(crate) fn submit(&mut self, queue: usize, shape: Shape) -> WorkloadId {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.next_id += 1;
            WorkloadId(self.next_id - 1)
        });
        self.clock += 1;
        let queue = self.queues[queue % self.queues.len()].clone();
        let identity = Identity {
            user: Default::default(),
            uid: format!("{:036}", self.clock).into(),
            priority: shape.priority,
            queued_at: Seconds(self.clock),
            local_queue: queue.clone(),
            run: self.has_limits.then(|| NonZeroU32::new(self.dice.random_range(600..86_400))).flatten(),
            traits: None,
        };
        let requests = vec![("cpu".into(), shape.millicores), ("memory".into(), shape.gibibytes * GIB)];
        let pod_set = PodSet { name: "main".into(), count: 1, requests, ..PodSet::default() };
        self.engine.set_waiting(id, Waiting { identity, queue, pod_sets: [pod_set].into(), obstacle: None });
        id
    }

    pub(crate) fn finish(&mut self, id: WorkloadId) {
        self.engine.remove(id);
        self.free_ids.push(id);
    }

    /// Runs the engine until it is idle. Victims stop at once, and do not come back.
    pub(crate) fn settle(&mut self) -> Settled {
        let mut settled = Settled::default();
        while self.engine.cycle(Seconds(self.clock)) {
            while let Some(decision) = self.engine.poll_decision() {
                match decision {
                    Decision::Reserve { workload, .. } => settled.started.push(workload),
                    Decision::Preempt { victim, .. } => {
                        self.finish(victim);
                        settled.victims += 1;
                    }
                    Decision::Shrink { .. } | Decision::Refuse { .. } => {}
                }
            }
        }
        settled
    }
}

#[derive(Default)]
pub(crate) struct Settled {
    pub(crate) started: Vec<WorkloadId>,
    pub(crate) victims: usize,
}
