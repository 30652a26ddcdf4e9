//! The cost of placing gangs: `cargo bench -p berth-engine --bench topology`. `docs/topology.md` has the figures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::*;

const HOST: &str = "kubernetes.io/hostname";
const GANGS: u32 = 2_000;
const JOINS: u32 = 20;

/// The thread's CPU time where the system tells it, so that a busy machine counts for less.
fn timed(work: impl FnOnce()) -> Duration {
    let on_cpu =
        || std::fs::read_to_string("/proc/thread-self/schedstat").ok()?.split(' ').next()?.parse().ok();
    let (began, before): (_, Option<u64>) = (Instant::now(), on_cpu());
    work();
    on_cpu().zip(before).map_or(began.elapsed(), |(after, before)| Duration::from_nanos(after - before))
}

/// Builds a node with 8 GPUs. Racks have 20 nodes, and blocks have 25 racks.
fn node(number: u32) -> Node {
    let name = Name::from(format!("node-{number}"));
    let labels = [
        ("block", format!("b{}", number / 500).into()),
        ("rack", format!("r{}", number / 20).into()),
        (HOST, name.clone()),
    ];
    let allocatable = [("cpu", 96_000), ("memory", 1 << 40), ("gpu", 8), ("pods", 110)];
    Node {
        name,
        labels: labels.map(|(key, value)| (key.into(), value)).into(),
        allocatable: allocatable.map(|(resource, amount)| (resource.into(), amount)).into(),
        ready: Some(true),
        ..Node::default()
    }
}

fn cluster(nodes: u32) -> Engine {
    let mut engine = Engine::new(Settings::default());
    let topology = Topology { name: "site".into(), levels: ["block", "rack", HOST].map(Name::new).into() };
    engine.set_flavor("gpus", Some(Flavor { topology: Some(topology), ..Flavor::default() }));
    let quotas = vec![Quota { resource: "gpu".into(), nominal: MAX_QUOTA, ..Quota::default() }];
    let flavors = vec![FlavorQuotas { flavor: "gpus".into(), quotas }];
    let groups = vec![ResourceGroup { resources: vec!["gpu".into()], flavors }];
    engine
        .set_queue("main", Some(Queue { groups, within_queue: Victims::LowerPriority, ..Queue::default() }));
    (0..nodes).map(node).for_each(|node| assert!(engine.set_node(&node.name.clone(), Some(node))));
    engine
}

fn gang(count: i32, gpus: Amount, priority: i32, constraint: TopologyConstraint) -> Waiting {
    let per_pod = [("cpu".into(), 4_000), ("memory".into(), 1 << 34), ("gpu".into(), gpus)].into();
    let topology = Some(Arc::new(TopologyRequest { constraint, per_pod, ..TopologyRequest::default() }));
    let pod_set = PodSet { count, requests: vec![("gpu".into(), gpus)], topology, ..PodSet::default() };
    let identity = Identity { priority, ..Identity::default() };
    Waiting { identity, queue: "main".into(), pod_sets: [pod_set].into(), obstacle: None }
}

/// Runs the engine until it is idle, and returns how many Workloads it reserved and preempted.
fn submit(engine: &mut Engine, id: u32, waiting: Waiting) -> usize {
    engine.set_waiting(WorkloadId(id), waiting);
    while engine.cycle(Seconds(id.into())) {}
    std::iter::from_fn(|| engine.poll_decision()).filter(|it| !matches!(it, Decision::Refuse { .. })).count()
}

/// Gangs of 16 to 64 pods come, and each leaves after 200 more.
fn placement(nodes: u32) {
    let mut engine = cluster(nodes);
    let first = timed(|| {
        assert_eq!(submit(&mut engine, GANGS, gang(16, 4, 0, TopologyConstraint::Unconstrained)), 1)
    });
    let shape = timed(|| {
        assert_eq!(submit(&mut engine, GANGS + 1, gang(16, 2, 0, TopologyConstraint::Unconstrained)), 1)
    });
    println!("{nodes} nodes: the first gang {first:.1?}, the first of another shape {shape:.1?}");
    let joined = timed(|| {
        for number in 0..JOINS {
            let node = Node { name: format!("new-{number}").into(), ..node(number * (nodes / JOINS)) };
            let labels = node
                .labels
                .iter()
                .map(|(key, value)| (key.clone(), if key == HOST { &node.name } else { value }.clone()));
            assert!(engine.set_node(&node.name, Some(Node { labels: labels.collect(), ..node.clone() })));
            assert_eq!(
                submit(&mut engine, GANGS + 2 + number, gang(16, 2, 0, TopologyConstraint::Unconstrained)),
                1
            );
        }
    });
    println!("{nodes} nodes: the first gang after a node joins {:.1?}", joined / JOINS);
    let modes = [
        TopologyConstraint::Required("rack".into()),
        TopologyConstraint::Preferred("rack".into()),
        TopologyConstraint::Unconstrained,
    ];
    for constraint in modes {
        let mut engine = engine.clone();
        let total = timed(|| {
            for id in 0..GANGS {
                id.checked_sub(200).into_iter().for_each(|old| engine.remove(WorkloadId(old)));
                let count = 16 + i32::try_from(id * 7 % 49).unwrap_or(0);
                assert_eq!(submit(&mut engine, id, gang(count, 2, 0, constraint.clone())), 1);
            }
        });
        println!("{nodes} nodes, {constraint:?}: {:.1?} a gang", total / GANGS);
    }
}

/// 700 gangs fill 2,000 nodes. Candidates go by priority, which has nothing to do with where they are, so a block is
/// free only when nearly all have been taken. All but those in its way are then spared again.
fn preemption() {
    let mut engine = cluster(2_000);
    for id in 0..700 {
        let (count, priority) = (if id < 600 { 3 } else { 2 }, -i32::try_from(id * 37 % 700).unwrap_or(0));
        let mut waiting = gang(count, 8, priority, TopologyConstraint::Preferred("rack".into()));
        waiting.identity.uid = id.to_string().into();
        assert_eq!(submit(&mut engine, id, waiting), 1);
    }
    let wanted = [
        (20, TopologyConstraint::Required("rack".into())),
        (500, TopologyConstraint::Required("block".into())),
        (1_998, TopologyConstraint::Unconstrained),
    ];
    for (count, constraint) in wanted {
        let (mut engines, mut victims) = (vec![engine.clone(); 10], 0);
        let total = timed(|| {
            engines.iter_mut().for_each(|it| victims = submit(it, 700, gang(count, 8, 1, constraint.clone())))
        });
        println!("preempting for {count} pods, {constraint:?}: {victims} victims in {:.1?}", total / 10);
    }
}

/// Every node of 10,000 runs one job of 1 or 2 GPUs, so a gang finds no node that is free as a whole.
fn defragmenting() {
    let mut engine = cluster(10_000);
    engine.set_rules(Scope::Queue("main".into()), Rules { defragments: Some(true), ..Rules::default() });
    for id in 0..10_000 {
        let Waiting { identity, queue, pod_sets, .. } =
            gang(1, (1 + id % 2).into(), 0, TopologyConstraint::Unconstrained);
        let place = TopologyAssignment {
            flavor: "gpus".into(),
            per_pod: pod_sets[0].topology.iter().flat_map(|it| it.per_pod.to_vec()).collect(),
            levels: vec![HOST.into()],
            domains: vec![(vec![node(id).name], 1)],
            ..TopologyAssignment::default()
        };
        let since = Seconds((id * 37 % 3_600).into());
        let work = Some(Work { since, ..Work::default() });
        let run_times =
            RunTimes { started_at: Some(since), work, movable: Some(pod_sets), ..RunTimes::default() };
        let holding = Holding {
            identity: Identity { uid: format!("{:08x}", id.wrapping_mul(2_654_435_761)).into(), ..identity },
            queue,
            usage: vec![Usage { flavor: "gpus".into(), resource: "gpu".into(), amount: (1 + id % 2).into() }],
            topology_assignments: vec![place],
            pods_ready: true,
            run_times: Some(run_times.into()),
            ..Holding::default()
        };
        engine.set_holding(WorkloadId(id), holding);
    }
    // The shapes of running jobs were placed before, so their capacities are cached.
    for gpus in [1, 2] {
        assert_eq!(submit(&mut engine, 10_001, gang(1, gpus, 0, TopologyConstraint::Unconstrained)), 1);
        engine.remove(WorkloadId(10_001));
    }
    let wanted = [
        (2, TopologyConstraint::Unconstrained),
        (16, TopologyConstraint::Required("rack".into())),
        (64, TopologyConstraint::Required("block".into())),
    ];
    for (count, constraint) in wanted {
        let (mut engine, mut moves) = (engine.clone(), 0);
        assert_eq!(submit(&mut engine, 10_002, gang(count, 8, 0, constraint.clone())), 0);
        let mut engines = vec![engine; 10];
        let total = timed(|| engines.iter_mut().for_each(|it| moves = it.plan_moves().len()));
        assert!(moves > 0);
        println!("defragmenting for {count} pods, {constraint:?}: {moves} moves in {:.1?}", total / 10);
    }
}

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised.
    if std::env::args().any(|argument| argument == "--bench") {
        placement(10_000);
        placement(100_000);
        preemption();
        defragmenting();
    }
}
