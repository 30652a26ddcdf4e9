//! Pods that have their quota, and need places.

use super::rules::{cluster, cluster_with, outcome, set, spell, submit};
use super::*;

fn reserve(
    engine: &mut Engine,
    id: u32,
    priority: i32,
    pod_sets: &[PodSet],
) -> Vec<Option<TopologyAssignment>> {
    engine.set_waiting(WorkloadId(id), waiting(id, "main", priority, pod_sets));
    let Decision::Reserve { reservation, .. } = decisions(engine).remove(0) else { panic!("it waits") };
    topology_assignments(&reservation)
}

fn replace(nodes: &str, pod_sets: &[PodSet], spares: &str, host: &str) -> String {
    let mut engine = cluster(nodes);
    let topology_assignments = reserve(&mut engine, 0, 0, pod_sets);
    spares.split_whitespace().for_each(|text| assert!(set(&mut engine, node(text))));
    engine.set_node(host, None);
    engine
        .replace_host(WorkloadId(0), pod_sets, &topology_assignments, host, false)
        .map_or("none".into(), |it| spell(&it))
}

#[test]
fn a_host_is_replaced_inside_what_is_required() {
    let (rack, pair) = ([pods(2, required("rack"), &[])], "b/r1/a:1 b/r1/c:1");
    assert_eq!(replace(pair, &rack, "b/r0/far:1 b/r1/near:2", "a"), "c:1 near:1");
    let in_slices = [pods(4, required("block"), &[("rack", 2)])];
    assert_eq!(
        replace("b/r1/a:2 b/r2/c:2", &in_slices, "b/r3/d:2", "a"),
        "d:2 c:2",
        "ranks keep their slices"
    );
    assert_eq!(replace(pair, &rack, "b/r0/far:1", "a"), "none");
    let sliced = [pods(4, required("block"), &[("rack", 2)])];
    assert_eq!(
        replace("b/r1/a:2 b/r2/c:1 b/r2/d:1", &sliced, "b/r1/far:1 b/r2/near:2", "d"),
        "a:2 c:1 near:1"
    );
    let group = with_leader(pods(2, required("rack"), &[]), 3);
    assert_eq!(replace("b/r1/a:3 b/r1/c:2", &group, "b/r0/far:3 b/r1/near:4", "a"), "near:1 + c:2");
}

#[test]
fn the_hosts_of_a_short_slice_are_replaced_too() {
    let sliced = [pods(3, required("block"), &[("rack", 2)])];
    assert_eq!(replace("b/r1/a:2 b/r2/c:2", &sliced, "b/r3/d:2", "c"), "a:2 d:1");
    let sliced = [pods(5, required("block"), &[("rack", 3)])];
    assert_eq!(replace("b/r1/a:3 b/r2/c:1 b/r2/d:1 b/r2/e:1", &sliced, "b/r0/far:1", "c"), "a:3 e:1 d:1");
}

#[test]
fn a_delayed_placement_preempts_and_keeps_the_nodes_until_its_last_victim_has_gone() {
    let (mut engine, one) = (cluster("b/r1/a:2 b/r2/c:1"), [pods(1, required("rack"), &[])]);
    assert_eq!([0, 1, 2].map(|id| submit(&mut engine, id, &one)), ["c:1", "a:1", "a:1"]);
    engine.set_queue("main", Some(Queue { placed_later: vec!["racks".into()], ..queue(&["racks"]) }));
    engine.set_queue("other", Some(queue(&["racks"])));
    let pair = [pods(2, required("rack"), &[])];
    let place = |engine: &mut Engine, id| {
        engine.place(WorkloadId(id), &pair, &[Some("racks".into())]).map_or("none".into(), |it| spell(&it))
    };
    reserve(&mut engine, 3, 0, &pair);
    assert_eq!([place(&mut engine, 3), outcome(&mut engine)], ["none", ""]);
    reserve(&mut engine, 4, 1, &pair);
    assert_eq!([place(&mut engine, 4), outcome(&mut engine)], ["none", "evict 2 | evict 1"]);

    engine.set_waiting(WorkloadId(1), waiting(1, "other", 0, &one));
    let generation = engine.capacity_generation();
    assert_eq!([place(&mut engine, 4), place(&mut engine, 3)], ["none", "none"]);
    assert!(outcome(&mut engine).ends_with("room for 0") && engine.capacity_generation() == generation);
    let mut abandoned = engine.clone();
    abandoned.stop_making_room(WorkloadId(4));
    assert_eq!(outcome(&mut abandoned), "a:1");
    engine.remove(WorkloadId(2));
    assert_eq!(place(&mut engine, 4), "a:2");
    assert!(!engine.is_making_room(WorkloadId(4)));
}

#[test]
fn a_replacement_preempts_only_if_it_can_wait_and_only_inside_its_domain() {
    let (mut engine, pair) = (cluster("b/r1/a:1 b/r1/c:1"), [pods(2, required("rack"), &[])]);
    let topology_assignments = reserve(&mut engine, 0, 1, &pair);
    for (id, spare) in [(1, "b/r0/far:1"), (2, "b/r1/near:1")] {
        set(&mut engine, node(spare));
        reserve(&mut engine, id, 0, &[pods(1, TopologyConstraint::Unconstrained, &[])]);
    }
    engine.set_node("a", None);
    for (can_wait, expected) in [(false, ""), (true, "evict 2")] {
        assert!(engine.replace_host(WorkloadId(0), &pair, &topology_assignments, "a", can_wait).is_err());
        assert_eq!(outcome(&mut engine), expected);
    }
}

#[test]
fn a_taint_that_is_tolerated_only_for_a_while_makes_a_host_unfit() {
    let taints = vec![Taint { key: "repair".into(), effect: "NoExecute".into(), ..Taint::default() }];
    let try_out = |expires, needs_lasting_tolerations| {
        let mut engine =
            cluster_with(Settings { needs_lasting_tolerations, ..Settings::default() }, "b/r/c:2");
        set(&mut engine, Node { taints: taints.clone(), ..node("b/r/a:1") });
        let mut pod_set = pods(1, required("rack"), &[]);
        pod_set.placement.tolerations =
            vec![Toleration { operator: "Exists".into(), expires, ..Toleration::default() }];
        (engine.health("a", "racks", &pod_set.placement), submit(&mut engine, 0, &[pod_set]))
    };
    assert_eq!(try_out(false, true), (Health::Healthy, "a:1".into()));
    assert_eq!(try_out(true, true), (Health::Expiring, "c:1".into()));
    assert_eq!(try_out(true, false), (Health::Expiring, "a:1".into()));
}

#[test]
fn a_host_where_only_taints_apply_takes_pods_that_tolerate_them() {
    let try_out = |only_taints_apply, tolerates: bool| {
        let mut engine = cluster("b/r/c:2");
        let taints = vec![Taint { key: "cordon".into(), effect: "NoSchedule".into(), ..Taint::default() }];
        set(&mut engine, Node { taints, unschedulable: true, only_taints_apply, ..node("b/r/a:1") });
        let mut pod_set = pods(1, required("rack"), &[]);
        let any = Toleration { operator: "Exists".into(), ..Toleration::default() };
        pod_set.placement.tolerations.extend(tolerates.then_some(any));
        submit(&mut engine, 0, &[pod_set])
    };
    assert_eq!([try_out(true, true), try_out(true, false), try_out(false, true)], ["a:1", "c:1", "c:1"]);
}
