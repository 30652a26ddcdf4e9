//! Placement on nodes. A node is written `block/rack/host:cores`, and a pod takes one core.

mod balance;
mod histories;
mod replacement;
mod rules;
mod spreading;

use std::sync::Arc;

use berth_engine::*;

const HOST: &str = "kubernetes.io/hostname";
const LEVELS: [&str; 3] = ["block", "rack", HOST];

fn node(text: &str) -> Node {
    let (path, cores) = text.split_once(':').unwrap();
    Node {
        name: path.rsplit('/').next().unwrap().into(),
        labels: LEVELS
            .into_iter()
            .zip(path.split('/'))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        allocatable: vec![("cpu".into(), cores.parse().unwrap()), ("pods".into(), 6)],
        ready: Some(true),
        ..Node::default()
    }
}

fn flavor(levels: &[&str]) -> Flavor {
    let topology = Topology { name: "site".into(), levels: levels.iter().map(Name::new).collect() };
    Flavor { topology: Some(topology), ..Flavor::default() }
}

fn queue(flavors: &[&str]) -> Queue {
    let quotas = vec![Quota { resource: "cpu".into(), nominal: 1_000, ..Quota::default() }];
    let flavors = flavors.iter().map(|&name| FlavorQuotas { flavor: name.into(), quotas: quotas.clone() });
    let groups = vec![ResourceGroup { resources: vec!["cpu".into()], flavors: flavors.collect() }];
    Queue { groups, within_queue: Victims::LowerPriority, ..Queue::default() }
}

fn cores(amount: Amount) -> PodRequests {
    [("cpu".into(), amount)].into()
}

fn pods(count: i32, constraint: TopologyConstraint, slices: &[(&str, i32)]) -> PodSet {
    let slices = slices.iter().map(|&(level, size)| (level.into(), size)).collect();
    let topology = Some(Arc::new(TopologyRequest {
        constraint,
        slices,
        per_pod: cores(1),
        ..TopologyRequest::default()
    }));
    PodSet { name: "main".into(), count, requests: cores(1).to_vec(), topology, ..PodSet::default() }
}

fn with_leader(workers: PodSet, size: Amount) -> [PodSet; 2] {
    let workers = PodSet { group: Some("crew".into()), ..workers };
    let constraint = workers.topology.as_ref().unwrap().constraint.clone();
    let topology =
        Some(Arc::new(TopologyRequest { constraint, per_pod: cores(size), ..TopologyRequest::default() }));
    [
        PodSet {
            name: "leader".into(),
            count: 1,
            requests: cores(size).to_vec(),
            topology,
            ..workers.clone()
        },
        workers,
    ]
}

fn required(level: &str) -> TopologyConstraint {
    TopologyConstraint::Required(level.into())
}

fn waiting(id: u32, queue: &str, priority: i32, pod_sets: &[PodSet]) -> Waiting {
    let identity = Identity {
        uid: id.to_string().into(),
        priority,
        queued_at: Seconds(id.into()),
        ..Identity::default()
    };
    Waiting { identity, queue: queue.into(), pod_sets: pod_sets.into(), obstacle: None }
}

fn decisions(engine: &mut Engine) -> Vec<Decision> {
    assert!((0..1_000).any(|_| !engine.cycle(Seconds(0))), "the engine does not rest");
    std::iter::from_fn(|| engine.poll_decision()).collect()
}

fn topology_assignments(reservation: &Reservation) -> Vec<Option<TopologyAssignment>> {
    reservation.pod_sets.iter().map(|pod_set| pod_set.topology_assignment.as_deref().cloned()).collect()
}
