//! Random histories, checked by a model that adds everything up from nothing.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const QUEUES: [&str; 3] = ["first", "second", "third"];

#[derive(Default)]
struct World {
    engine: Engine,
    nodes: BTreeMap<Name, Node>,
    foreign: BTreeMap<u32, Name>,
    waiting: BTreeMap<u32, Waiting>,
    /// Each with whether it is evicted.
    holding: BTreeMap<u32, (Waiting, Vec<TopologyAssignment>, bool)>,
    has_flavor: bool,
    reservations: usize,
    preemptions: usize,
}

fn random_pod_sets(rng: &mut ChaCha8Rng) -> Vec<PodSet> {
    let level = rng.random_range(0..3);
    let constraint = match rng.random_range(0..4) {
        0 => TopologyConstraint::Unconstrained,
        1 => TopologyConstraint::Preferred(LEVELS[level].into()),
        _ => required(LEVELS[level]),
    };
    let (slices, size): (&[_], _) = match rng.random_range(0..4) {
        0 => (&[(HOST, 2)], 2),
        1 if level < 2 => (&[("rack", 4), (HOST, 2)], 4),
        _ => (&[], 1),
    };
    let workers = pods(size * rng.random_range(1..=8 / size), constraint, slices);
    match rng.random_range(0..5) {
        0 if workers.count > 1 => with_leader(workers, rng.random_range(1..=3)).into(),
        1 => vec![workers, pods(2, TopologyConstraint::Unstated, &[])],
        _ => vec![workers],
    }
}

impl World {
    fn change(&mut self, id: u32, rng: &mut ChaCha8Rng) {
        let host = Name::from(format!("n{}", rng.random_range(0..10)));
        match rng.random_range(0..16) {
            0..=3 => {
                let (block, rack, size) =
                    (rng.random_range(0..2), rng.random_range(0..2), rng.random_range(1..9));
                let mut node = Node {
                    ready: Some(rng.random_bool(0.9)),
                    ..node(&format!("b{block}/r{rack}/{host}:{size}"))
                };
                if let Some(before) = self.nodes.get(&host).filter(|_| rng.random_bool(0.7)) {
                    node.labels = before.labels.clone();
                }
                self.engine.set_node(&host, Some(node.clone()));
                self.nodes.insert(host, node);
            }
            4 => {
                self.engine.set_node(&host, None);
                self.nodes.remove(&host);
            }
            5 => {
                let pod = rng.random_range(0..4);
                let comes = self.foreign.remove(&pod).is_none();
                self.engine.set_foreign_pod(&pod.to_string(), comes.then(|| (host.clone(), cores(1))));
                self.foreign.extend(comes.then_some((pod, host)));
            }
            6 => {
                self.engine.set_flavor("racks", None);
                self.has_flavor = rng.random_bool(0.8);
                self.engine.set_flavor("racks", self.has_flavor.then(|| flavor(&LEVELS)));
            }
            7..=10 => {
                let Some(id) = self.holding.keys().chain(self.waiting.keys()).copied().choose(rng) else {
                    return;
                };
                self.waiting.remove(&id);
                match self.holding.remove(&id) {
                    Some((waiting, _, true)) => self.submit(id, waiting),
                    _ => self.engine.remove(WorkloadId(id)),
                }
            }
            _ => {
                let (queue, priority) = (QUEUES[rng.random_range(0..3)], rng.random_range(0..3));
                self.submit(id, waiting(id, queue, priority, &random_pod_sets(rng)));
            }
        }
    }

    fn submit(&mut self, id: u32, waiting: Waiting) {
        self.engine.set_waiting(WorkloadId(id), waiting.clone());
        self.waiting.insert(id, waiting);
    }

    /// How many more pods of one core the host can take. Negative if it is oversold.
    fn room(&self, host: &Name) -> Amount {
        let Some(node) = self.nodes.get(host).filter(|node| node.ready == Some(true)) else { return -1 };
        let foreign = self.foreign.values().filter(|node| *node == host).count() as Amount;
        let (mut cores, mut pods) = (node.allocatable[0].1 - foreign, node.allocatable[1].1 - foreign);
        for topology_assignment in
            self.holding.values().flat_map(|(_, topology_assignments, _)| topology_assignments)
        {
            for (_, count) in topology_assignment.domains.iter().filter(|(values, _)| values[0] == *host) {
                cores -= topology_assignment.per_pod[0].1 * Amount::from(*count);
                pods -= Amount::from(*count);
            }
        }
        cores.min(pods)
    }

    fn domain(&self, host: &Name, level: &str) -> &[(Name, Name)] {
        &self.nodes[host].labels[..=LEVELS.iter().position(|own| *own == level).unwrap()]
    }

    fn check_reservation(&self, pod_sets: &[PodSet], topology_assignments: &[TopologyAssignment]) {
        assert_eq!(pod_sets.len(), topology_assignments.len());
        for (pod_set, topology_assignment) in pod_sets.iter().zip(topology_assignments) {
            let request = pod_set.topology.as_ref().unwrap();
            assert_eq!(
                topology_assignment.domains.iter().map(|(_, count)| count).sum::<i32>(),
                pod_set.count
            );
            assert!(
                topology_assignment.hosts().all(|host| self.room(host) >= 0),
                "a node is oversold: {topology_assignment:?}"
            );
            if let TopologyConstraint::Required(level) = &request.constraint {
                let together = if pod_set.group.is_some() {
                    topology_assignments
                } else {
                    std::slice::from_ref(topology_assignment)
                };
                let domains =
                    together.iter().flat_map(TopologyAssignment::hosts).map(|host| self.domain(host, level));
                assert_eq!(domains.collect::<BTreeSet<_>>().len(), 1, "{level} is broken: {together:?}");
            }
            for (level, size) in &request.slices {
                let mut counts = BTreeMap::<_, i32>::new();
                topology_assignment
                    .domains
                    .iter()
                    .for_each(|(it, count)| *counts.entry(self.domain(&it[0], level)).or_default() += count);
                assert!(
                    counts.values().all(|count| count % size == 0),
                    "a slice is broken: {topology_assignment:?}"
                );
            }
        }
    }

    /// For a single pod set without slices.
    fn would_fit(&self, pod_set: &PodSet) -> bool {
        let mut rooms = BTreeMap::<_, Amount>::new();
        for host in self.nodes.keys() {
            let domain = match &pod_set.topology.as_ref().unwrap().constraint {
                TopologyConstraint::Required(level) => self.domain(host, level),
                _ => &[],
            };
            *rooms.entry(domain).or_default() += self.room(host).max(0);
        }
        rooms.values().any(|room| *room >= pod_set.count.into())
    }

    fn settle(&mut self) {
        for decision in decisions(&mut self.engine) {
            match decision {
                Decision::Reserve { workload, reservation } => {
                    let waiting = self.waiting.remove(&workload.0).unwrap();
                    let topology_assignments: Vec<_> =
                        topology_assignments(&reservation).into_iter().flatten().collect();
                    self.holding.insert(workload.0, (waiting.clone(), topology_assignments.clone(), false));
                    self.check_reservation(&waiting.pod_sets, &topology_assignments);
                    self.reservations += 1;
                }
                Decision::Preempt { victim, .. } => {
                    self.holding.get_mut(&victim.0).unwrap().2 = true;
                    self.preemptions += 1;
                }
                Decision::Shrink { .. } => panic!("no holder here is elastic"),
                Decision::Refuse { .. } => {}
            }
        }
        // A preemptor keeps others off the nodes that it waits for.
        if self.has_flavor && self.holding.values().all(|(.., evicted)| !evicted) {
            for (id, waiting) in &self.waiting {
                if let [pod_set] = &*waiting.pod_sets {
                    let is_plain = pod_set.topology.as_ref().unwrap().slices.is_empty();
                    assert!(!(is_plain && self.would_fit(pod_set)), "{id} waits, and would fit: {pod_set:?}");
                }
            }
        }
    }
}

#[test]
fn no_node_is_oversold_no_level_broken_and_nothing_that_fits_left_waiting() {
    let (mut reservations, mut preemptions) = (0, 0);
    for seed in crate::properties::seeds(30) {
        println!("seed {seed}");
        let engine = Engine::new(Settings { balanced_placement: seed % 2 == 0, ..Settings::default() });
        let (mut rng, mut world) =
            (ChaCha8Rng::seed_from_u64(seed), World { engine, has_flavor: true, ..World::default() });
        ["racks", "spare"].iter().for_each(|name| world.engine.set_flavor(name, Some(flavor(&LEVELS))));
        for (name, flavors) in QUEUES.iter().zip([&["racks"][..], &["spare"], &["spare", "racks"]]) {
            let cohort = (*name != "third").then(|| "both".into());
            world.engine.set_queue(name, Some(Queue { cohort, ..queue(flavors) }));
        }
        for id in 0..150 {
            world.change(id, &mut rng);
            if rng.random_bool(0.4) {
                world.settle();
            }
        }
        (reservations, preemptions) = (reservations + world.reservations, preemptions + world.preemptions);
    }
    assert!(reservations > 200 && preemptions > 20, "{reservations} reservations, {preemptions} preemptions");
}

#[test]
fn a_tree_that_follows_its_nodes_places_as_one_that_is_made_anew() {
    let mut placed = 0;
    for seed in crate::properties::seeds(12) {
        let (mut rng, mut engine) = (ChaCha8Rng::seed_from_u64(seed), Engine::default());
        let racks = flavor([&LEVELS[..], &LEVELS[..2], &LEVELS[2..]][rng.random_range(0..3)]);
        engine.set_flavor("racks", Some(racks.clone()));
        for _ in 0..80 {
            for _ in 0..rng.random_range(1..4) {
                let [block, rack, number, size] = [2, 3, 12, 7].map(|count| rng.random_range(0..count));
                let (name, host) = (format!("n{number}"), if rng.random_bool(0.05) { 0 } else { number });
                let node =
                    Node { name: Name::new(&name), ..node(&format!("b{block}/r{rack}/h{host}:{size}")) };
                match rng.random_range(0..4) {
                    0 => engine.set_foreign_pod(&size.to_string(), Some((node.name, cores(1)))),
                    kind => drop(engine.set_node(&name, (kind > 1).then_some(node))),
                }
            }
            let mut anew = engine.clone();
            [None, Some(racks.clone())].into_iter().for_each(|flavor| anew.set_flavor("racks", flavor));
            let pod_sets = random_pod_sets(&mut rng);
            let flavors = vec![Some("racks".into()); pod_sets.len()];
            let [followed, expected] =
                [&mut engine, &mut anew].map(|it| it.place(WorkloadId(0), &pod_sets, &flavors).ok());
            assert_eq!(followed, expected, "seed {seed}: {pod_sets:?}");
            placed += usize::from(expected.is_some());
        }
    }
    assert!(placed > 200, "{placed} placements");
}

/// Returns true if these pods can all have a node, by trying every way.
fn can_be_packed(pods: &[Amount], free: &mut [Amount]) -> bool {
    let Some((size, rest)) = pods.split_first() else { return true };
    (0..free.len()).any(|index| {
        free[index] -= size;
        let fits = free[index] >= 0 && can_be_packed(rest, free);
        free[index] += size;
        fits
    })
}

#[test]
fn without_hosts_the_pods_of_a_rack_can_always_be_packed_onto_its_nodes() {
    let (mut reservations, mut preemptions) = (0, 0);
    for seed in crate::properties::seeds(40) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let sizes: [[Amount; 3]; 2] = [(); 2].map(|()| [(); 3].map(|()| rng.random_range(2..7)));
        let nodes = (0..6).map(|index| format!("b/{}/n{index}:{}", index / 3, sizes[index / 3][index % 3]));
        let mut engine = rules::without_hosts(&nodes.collect::<Vec<_>>().join(" "));
        let (mut holding, mut evicted) = (BTreeMap::<u32, Vec<TopologyAssignment>>::new(), Vec::new());
        for id in 0..40 {
            let workers = rules::sized(rng.random_range(2..4), rng.random_range(1..5));
            let pod_sets: Vec<_> = match rng.random_range(0..3) {
                0 => with_leader(workers, rng.random_range(1..4)).into(),
                _ => vec![workers],
            };
            engine.set_waiting(WorkloadId(id), waiting(id, "main", rng.random_range(0..3), &pod_sets));
            let ended = holding.keys().copied().choose(&mut rng).filter(|_| rng.random_bool(0.4));
            for id in evicted.drain(..).chain(ended) {
                holding.remove(&id);
                engine.remove(WorkloadId(id));
            }
            for decision in decisions(&mut engine) {
                match decision {
                    Decision::Reserve { workload, reservation } => {
                        holding.insert(
                            workload.0,
                            topology_assignments(&reservation).into_iter().flatten().collect(),
                        );
                        reservations += 1;
                    }
                    Decision::Preempt { victim, .. } => evicted.push(victim.0),
                    Decision::Shrink { .. } => panic!("no holder here is elastic"),
                    Decision::Refuse { .. } => {}
                }
            }
            preemptions += evicted.len();
            for (rack, mut free) in ["0", "1"].into_iter().zip(sizes) {
                let mut pods = Vec::new();
                for topology_assignment in holding.values().flatten() {
                    let own = topology_assignment.domains.iter().filter(|(values, _)| values[1] == rack);
                    own.for_each(|(_, count)| {
                        pods.extend((0..*count).map(|_| topology_assignment.per_pod[0].1))
                    });
                }
                pods.sort_by_key(|size| -size);
                assert!(can_be_packed(&pods, &mut free), "seed {seed}: {pods:?} on {free:?}");
            }
        }
    }
    assert!(reservations > 200 && preemptions > 20, "{reservations} reservations, {preemptions} preemptions");
}
