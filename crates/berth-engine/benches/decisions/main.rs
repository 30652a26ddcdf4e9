//! The cost of deciding: `cargo bench -p berth-engine --bench decisions`. `docs/performance.md` has the figures.

mod world;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use berth_engine::*;
use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use rand::RngExt;

use self::world::{Shape, World};

/// As in the manager.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Each benchmark runs at its size, and at ten times that.
const SCALES: [usize; 2] = [1, 10];

/// 1,000 queues in 10 cohorts get 50,000 Workloads, half of which fit. Queueing and deciding are timed apart.
fn fixpoint(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fixpoint");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for scale in SCALES {
        let count = 50_000 * scale;
        let empty = || World::new(Settings::default(), &Queue::default(), 10 * scale, 1_000 * scale, 25);
        let fill = |world: &mut World| {
            for index in 0..count {
                let priority = world.dice.random_range(0..3);
                world.submit(index, Shape { millicores: 1000, gibibytes: 1, priority });
            }
        };
        let filled = || {
            let mut world = empty();
            fill(&mut world);
            world
        };
        let settle = |world: &mut World| assert_eq!(world.settle().started.len(), count / 2);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new("queue", count), |bencher| {
            bencher.iter_batched_ref(empty, fill, BatchSize::PerIteration)
        });
        group.bench_function(BenchmarkId::new("decide", count), |bencher| {
            bencher.iter_batched_ref(filled, settle, BatchSize::PerIteration)
        });
    }
}

/// What the queues of [`backlog`] do and get.
#[derive(Clone, Copy, Default)]
struct Load {
    is_fair: bool,
    backfills: bool,
    /// One Workload in a hundred is fifty times as large, so that bookings lie far ahead.
    has_giants: bool,
}

impl Load {
    fn settings(self) -> Settings {
        Settings { fair_sharing: self.is_fair.then(Vec::new), ..Settings::default() }
    }

    fn shape(self, world: &mut World) -> Shape {
        let shape = world.any_shape();
        let times = if self.has_giants && world.dice.random_ratio(1, 100) { 50 } else { 1 };
        Shape { millicores: shape.millicores * times, ..shape }
    }
}

/// 100 queues in 10 cohorts, full with about 10,000 Workloads, behind which `waiting` of many shapes wait.
fn backlog(load: Load, waiting: usize) -> (World, VecDeque<WorkloadId>) {
    let mut world = World::new(load.settings(), &Queue::default(), 10, 100, 100);
    if load.backfills {
        world.backfill();
    }
    for queue in 0..waiting + 10_000 {
        let shape = load.shape(&mut world);
        world.submit(queue, shape);
    }
    let running = world.settle().started.into();
    (world, running)
}

/// Measures from one finish until the engine is idle. Untimed arrivals keep the backlog at its length.
fn finish(criterion: &mut Criterion, name: &str, load: Load) {
    let mut group = criterion.benchmark_group(name);
    let size = if load.backfills { 100_000 } else { 1_000_000 };
    for waiting in BTreeSet::from([100_000, size, 10 * size]) {
        let mut state = None;
        group.bench_function(BenchmarkId::from_parameter(waiting), |bencher| {
            let (world, running) = state.get_or_insert_with(|| backlog(load, waiting));
            bencher.iter_custom(|finishes| {
                let mut spent = Duration::ZERO;
                for _ in 0..finishes {
                    let began = Instant::now();
                    running.pop_front().into_iter().for_each(|id| world.finish(id));
                    let started = world.settle().started;
                    spent += began.elapsed();
                    for _ in &started {
                        let (queue, shape) = (world.dice.random_range(0..100), load.shape(world));
                        world.submit(queue, shape);
                    }
                    running.extend(started.into_iter().chain(world.settle().started));
                }
                spent
            })
        });
    }
}

/// An urgent Workload of 4 cores arrives in a full cohort, its victims stop, and it starts. When it has
/// finished, 4 of the 1,000,000 that wait take its place; that is timed too.
fn preemption(criterion: &mut Criterion, name: &str, settings: &Settings) {
    let policy = Queue { within_queue: Victims::LowerPriority, reclaim: Victims::Any, ..Queue::default() };
    let ordinary = |world: &mut World| Shape { millicores: 1000, priority: 0, ..world.any_shape() };
    let mut group = criterion.benchmark_group(name);
    for scale in SCALES {
        let crowded = || {
            let mut world = World::new(settings.clone(), &policy, 10, 100, 100 * scale as Amount);
            for queue in 0..1_000_000 + 10_000 * scale {
                let shape = ordinary(&mut world);
                world.submit(queue, shape);
            }
            assert_eq!(world.settle().started.len(), 10_000 * scale);
            world
        };
        let mut state = None;
        group.bench_function(BenchmarkId::from_parameter(10_000 * scale), |bencher| {
            let world = state.get_or_insert_with(crowded);
            bencher.iter(|| {
                let queue = world.dice.random_range(0..100);
                let urgent = world.submit(queue, Shape { millicores: 4000, gibibytes: 1, priority: 1 });
                let settled = world.settle();
                assert_eq!((&settled.started[..], settled.victims), (&[urgent][..], 4));
                world.finish(urgent);
                for _ in world.settle().started {
                    let shape = ordinary(world);
                    world.submit(queue, shape);
                }
            })
        });
    }
}

/// It must run first, while the process has no freed memory to use again.
fn memory() -> Option<()> {
    let resident_kib = || -> Option<usize> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
    };
    let (waiting, empty) = (200_000, resident_kib()?);
    let mut alike = World::new(Settings::default(), &Queue::default(), 10, 100, 1);
    for queue in 0..waiting {
        let shape = Shape { millicores: 1000, ..alike.any_shape() };
        alike.submit(queue, shape);
    }
    alike.settle();
    let between = resident_kib()?;
    let _distinct = backlog(Load::default(), waiting);
    for (shapes, kib) in [(160, between - empty), (160_000, resident_kib()? - between)] {
        println!("memory: {} bytes for each waiting Workload, of {shapes} shapes", kib * 1024 / waiting);
    }
    Some(())
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    memory();
    let mut criterion = Criterion::default().configure_from_args();
    let plain = Load::default();
    let (fair, giants) = (Load { is_fair: true, ..plain }, Load { has_giants: true, ..plain });
    fixpoint(&mut criterion);
    finish(&mut criterion, "finish", plain);
    finish(&mut criterion, "finish-backfill", Load { backfills: true, ..plain });
    finish(&mut criterion, "giants", giants);
    finish(&mut criterion, "giants-backfill", Load { backfills: true, ..giants });
    finish(&mut criterion, "finish-fair", fair);
    preemption(&mut criterion, "preempt", &plain.settings());
    preemption(&mut criterion, "preempt-fair", &fair.settings());
    criterion.final_summary();
}
