//! One rule at a time.

use super::*;

pub(super) fn cluster(nodes: &str) -> Engine {
    cluster_with(Settings::default(), nodes)
}

pub(super) fn cluster_with(settings: Settings, nodes: &str) -> Engine {
    let mut engine = Engine::new(settings);
    engine.set_flavor("racks", Some(flavor(&LEVELS)));
    engine.set_queue("main", Some(queue(&["racks"])));
    nodes.split_whitespace().for_each(|text| assert!(set(&mut engine, node(text))));
    engine
}

pub(super) fn set(engine: &mut Engine, node: Node) -> bool {
    engine.set_node(&node.name.clone(), Some(node))
}

pub(super) fn spell(topology_assignments: &[Option<TopologyAssignment>]) -> String {
    let domain = |(values, count): &(Vec<Name>, i32)| format!("{}:{count}", values.join("/"));
    let topology_assignment = |topology_assignment: &TopologyAssignment| {
        topology_assignment.domains.iter().map(domain).collect::<Vec<_>>().join(" ")
    };
    topology_assignments.iter().flatten().map(topology_assignment).collect::<Vec<_>>().join(" + ")
}

/// Where pods go, whom they preempt, and what is said of those that wait.
pub(super) fn outcome(engine: &mut Engine) -> String {
    let spell = |decision: Decision| match decision {
        Decision::Reserve { reservation, .. } => spell(&topology_assignments(&reservation)),
        Decision::Preempt { victim, .. } => format!("evict {}", victim.0),
        Decision::Shrink { .. } => panic!("no holder here is elastic"),
        Decision::Refuse { refusal, .. } => {
            let message = refusal.message(&|_, amount| amount.to_string());
            message.rsplit(": ").next().unwrap().to_owned()
        }
    };
    decisions(engine).into_iter().map(spell).collect::<Vec<_>>().join(" | ")
}

pub(super) fn submit(engine: &mut Engine, id: u32, pod_sets: &[PodSet]) -> String {
    engine.set_waiting(WorkloadId(id), waiting(id, "main", 0, pod_sets));
    outcome(engine)
}

fn alone(nodes: &str, pod_set: PodSet) -> String {
    submit(&mut cluster(nodes), 0, &[pod_set])
}

#[test]
fn a_required_level_takes_the_smallest_domain_that_holds_all_or_names_the_nearest() {
    let nodes = "b/r1/a:2 b/r2/c:3 b/r2/d:2 b/r2/e:1 b/r3/f:4 b/r3/g:4";
    assert_eq!(alone(nodes, pods(4, required("rack"), &[])), "c:3 e:1");
    let nearest = "needs 9 pods in one rack; the best, b/r3, has room for 8";
    assert_eq!(alone(nodes, pods(9, required("rack"), &[])), nearest);
}

#[test]
fn a_preferred_level_widens_and_unconstrained_pods_fill_gaps() {
    let (nodes, rack) = ("b1/r1/a:2 b1/r2/c:2 b2/r1/d:3", || TopologyConstraint::Preferred("rack".into()));
    assert_eq!(alone(nodes, pods(3, rack(), &[])), "d:3");
    assert_eq!(alone(nodes, pods(4, rack(), &[])), "a:2 c:2");
    assert_eq!(alone(nodes, pods(6, rack(), &[])), "a:2 c:1 d:3");
    assert_eq!(alone(nodes, pods(5, TopologyConstraint::Unstated, &[])), "a:2 c:2 d:1");
    assert_eq!(alone(nodes, pods(8, rack(), &[])), "needs 8 pods; its nodes have room for 7");
}

#[test]
fn preferred_nodes_outrank_the_size_of_a_domain_but_not_a_required_level() {
    let preferring_a = |count, constraint| {
        let term = vec![Requirement { key: HOST.into(), operator: "In".into(), values: vec!["a".into()] }];
        let request = TopologyRequest {
            constraint,
            preferences: vec![(10, term)],
            per_pod: cores(1),
            ..TopologyRequest::default()
        };
        alone(
            "b/r1/a:3 b/r2/c:2 b/r3/d:4",
            PodSet { topology: Some(request.into()), ..pods(count, TopologyConstraint::Unstated, &[]) },
        )
    };
    assert_eq!(preferring_a(2, required("rack")), "a:2");
    assert_eq!(preferring_a(4, required("rack")), "d:4");
    assert_eq!(preferring_a(4, TopologyConstraint::Preferred("rack".into())), "a:3 c:1");
}

#[test]
fn slices_stay_whole_in_every_layer_and_a_last_one_may_be_short() {
    let nodes = "b/r1/a:3 b/r1/c:1 b/r2/d:3 b/r2/e:2 b/r3/f:4";
    assert_eq!(alone(nodes, pods(8, required("block"), &[("rack", 4), (HOST, 2)])), "d:2 e:2 f:4");
    assert_eq!(alone(nodes, pods(5, required("block"), &[(HOST, 3)])), "a:3 f:2");
}

#[test]
fn a_request_that_makes_no_sense_is_refused_with_its_cause() {
    let refusal = |slices| alone("b/r/a:6", pods(6, required("rack"), slices));
    assert_eq!(refusal(&[("rack", 0)]), "a slice needs a size above 0");
    assert_eq!(refusal(&[("block", 2)]), "the level of its slices is above its own");
    assert_eq!(refusal(&[("rack", 3), (HOST, 2)]), "each slice size must divide the one before");
    assert_eq!(refusal(&[("row", 2)]), "Flavor \"racks\" does not contain the requested level row");
    assert!(alone("b/r/a:6", pods(999, required("rack"), &[(HOST, i32::MAX)])).ends_with("room for 0"));
}

#[test]
fn a_leader_goes_where_it_leaves_room_for_all_workers() {
    let group = with_leader(pods(4, required("rack"), &[(HOST, 2)]), 1);
    assert_eq!(submit(&mut cluster("b/r1/a:4 b/r2/c:2 b/r2/d:3"), 0, &group), "d:1 + c:2 d:2");
}

#[test]
fn a_topology_without_hosts_names_every_level() {
    let mut engine = cluster("b1/r/a:1 b2/r/c:1 b2/r/d:1");
    engine.set_flavor("racks", Some(flavor(&LEVELS[..2])));
    assert_eq!(submit(&mut engine, 0, &[pods(2, required("rack"), &[])]), "b2/r:2");
    assert!(submit(&mut engine, 1, &[pods(2, required("rack"), &[])]).ends_with("b1/r, has room for 1"));
}

pub(super) fn without_hosts(nodes: &str) -> Engine {
    let mut engine = cluster(nodes);
    engine.set_flavor("racks", Some(flavor(&LEVELS[..2])));
    engine
}

/// So many pods of so many cores, in one rack.
pub(super) fn sized(count: i32, size: Amount) -> PodSet {
    let request =
        TopologyRequest { constraint: required("rack"), per_pod: cores(size), ..TopologyRequest::default() };
    PodSet {
        requests: cores(size).to_vec(),
        topology: Some(Arc::new(request)),
        ..pods(count, required("rack"), &[])
    }
}

#[test]
fn without_hosts_each_pod_still_needs_room_on_one_node() {
    let mut engine = without_hosts("b/r/a:4 b/r/c:4");
    assert!(submit(&mut engine, 0, &[sized(1, 6)]).ends_with("room for 0"));
    engine.remove(WorkloadId(0));
    assert_eq!(submit(&mut engine, 1, &[sized(2, 3)]), "b/r:2");
    assert!(submit(&mut engine, 2, &[sized(1, 2)]).ends_with("room for 0"));
    engine.remove(WorkloadId(2));
    assert_eq!(submit(&mut engine, 3, &[sized(2, 1)]), "b/r:2");

    let mut engine = without_hosts("b/r/a:3 b/r/c:3");
    assert!(submit(&mut engine, 0, &with_leader(sized(2, 2), 2)).ends_with("room for 1"));
    engine.remove(WorkloadId(0));
    assert_eq!(submit(&mut engine, 1, &with_leader(sized(2, 2), 1)), "b/r:1 + b/r:2");
}

#[test]
fn without_hosts_taints_and_selectors_still_rule_out_nodes() {
    let mut engine = without_hosts("b/r/c:4");
    let taint = Taint { key: "repair".into(), effect: "NoSchedule".into(), ..Taint::default() };
    set(&mut engine, Node { taints: vec![taint], ..node("b/r/a:4") });
    assert_eq!(submit(&mut engine, 0, &[sized(1, 4)]), "b/r:1");
    assert!(submit(&mut engine, 1, &[sized(1, 4)]).ends_with("room for 0"));
    engine.remove(WorkloadId(1));

    let on = |host: &str| {
        let tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }];
        let placement = Placement {
            tolerations,
            node_selector: vec![(HOST.into(), host.into())],
            ..Placement::default()
        };
        [PodSet { placement, ..sized(1, 4) }]
    };
    assert!(submit(&mut engine, 2, &on("c")).ends_with("room for 0"));
    engine.remove(WorkloadId(2));
    assert_eq!(submit(&mut engine, 3, &on("a")), "b/r:1");
}

#[test]
fn without_hosts_a_preemptor_takes_victims_until_one_node_has_room() {
    let mut engine = without_hosts("b/r/a:4 b/r/c:4");
    assert_eq!(submit(&mut engine, 0, &[sized(1, 3)]), "b/r:1");
    assert_eq!(submit(&mut engine, 1, &[sized(1, 3)]), "b/r:1");
    engine.set_waiting(WorkloadId(2), waiting(2, "main", 1, &[sized(1, 2)]));
    let verdict = outcome(&mut engine);
    assert!(verdict.starts_with("evict 1 | needs"), "{verdict}");
    engine.remove(WorkloadId(1));
    assert_eq!(outcome(&mut engine), "b/r:1");
}

#[test]
fn nodes_without_a_label_or_with_one_hostname_in_two_racks_are_left_out() {
    let mut engine = cluster("b/r1/a:1 b/r3:5");
    set(&mut engine, Node { name: "twin".into(), ..node("b/r2/a:1") });
    assert_eq!(
        submit(&mut engine, 0, &[pods(1, TopologyConstraint::Unconstrained, &[])]),
        "needs 1 pod; its nodes have room for 0"
    );
    set(&mut engine, Node { ready: Some(false), ..node("b/r1/a:1") });
    assert_eq!(outcome(&mut engine), "a:1");
}

#[test]
fn heads_of_one_cycle_share_a_node_across_flavors_and_trees_and_count_its_pods() {
    let mut engine = cluster("b/r/a:99 b/r/c:2");
    engine.set_flavor("other", Some(flavor(&[HOST])));
    engine.set_queue("other", Some(queue(&["other"])));
    engine.set_waiting(WorkloadId(0), waiting(0, "other", 0, &[pods(4, required(HOST), &[])]));
    assert_eq!(submit(&mut engine, 1, &[pods(4, required("rack"), &[])]), "a:4 | a:2 c:2");
}

#[test]
fn flavors_that_do_not_share_nodes_each_count_only_their_own_pods() {
    let mut engine = cluster_with(Settings { flavors_share_nodes: false, ..Settings::default() }, "b/r/a:2");
    engine.set_flavor("other", Some(flavor(&[HOST])));
    engine.set_queue("other", Some(queue(&["other"])));
    engine.set_waiting(WorkloadId(0), waiting(0, "other", 0, &[pods(2, required(HOST), &[])]));
    assert_eq!(submit(&mut engine, 1, &[pods(2, required(HOST), &[])]), "a:2 | a:2");
    assert!(submit(&mut engine, 2, &[pods(1, required(HOST), &[])]).ends_with("room for 0"));
    assert!(!engine.is_oversold("a"));
}

#[test]
fn room_wakes_a_waiter_and_a_heartbeat_wakes_nothing() {
    let mut engine = cluster("b/r/a:2");
    engine.set_foreign_pod("default/other", Some(("a".into(), cores(1))));
    assert!(submit(&mut engine, 0, &[pods(2, required(HOST), &[])]).ends_with("room for 1"));
    assert!(!set(&mut engine, node("b/r/a:2")) && !engine.cycle(Seconds(0)));
    engine.set_foreign_pod("default/other", None);
    assert_eq!(outcome(&mut engine), "a:2");
}

#[test]
fn only_holders_in_the_way_are_preempted_and_their_nodes_are_kept_for_the_preemptor() {
    let mut engine = cluster("b/r1/a:3 b/r2/c:1");
    engine.set_queue("other", Some(queue(&["racks"])));
    assert_eq!(submit(&mut engine, 0, &[pods(2, required("rack"), &[])]), "a:2");
    engine.set_foreign_pod("default/other", Some(("a".into(), cores(1))));
    assert_eq!(submit(&mut engine, 1, &[pods(1, required("rack"), &[])]), "c:1");
    engine.set_foreign_pod("default/other", None);
    engine.set_waiting(WorkloadId(3), waiting(3, "main", 1, &[pods(3, required("rack"), &[])]));
    assert!(outcome(&mut engine).starts_with("evict 0 | needs"));
    engine.set_waiting(WorkloadId(2), waiting(2, "other", 0, &[pods(1, required("rack"), &[])]));
    assert!(!outcome(&mut engine).contains("a:1"));
    engine.remove(WorkloadId(0));
    assert!(outcome(&mut engine).starts_with("a:3"));
}

#[test]
fn a_preemptor_that_waits_long_does_not_start_on_a_host_that_was_tainted_meanwhile() {
    let (mut engine, one) = (cluster("b/r/a:1"), [pods(1, required("rack"), &[])]);
    engine.set_rules(Scope::Queue("main".into()), Rules { notice: Some(300), ..Rules::default() });
    assert_eq!(submit(&mut engine, 0, &one), "a:1");
    engine.set_waiting(WorkloadId(1), waiting(1, "main", 1, &one));
    assert!(outcome(&mut engine).starts_with("evict 0"));
    let taint = Taint { key: "repair".into(), value: "".into(), effect: "NoSchedule".into() };
    engine.set_node("a", Some(Node { taints: vec![taint], ..node("b/r/a:1") }));
    engine.remove(WorkloadId(0));
    let verdict = outcome(&mut engine);
    assert!(verdict.ends_with("room for 0"), "{verdict}");
}

#[test]
fn the_nodes_that_are_out_of_service_are_named_with_what_the_others_lack() {
    let mut engine = cluster("b/r/a:0");
    let taint = Taint { key: "repair".into(), value: "".into(), effect: "NoSchedule".into() };
    engine.set_node("c", Some(Node { unschedulable: true, ..node("b/r/c:1") }));
    engine.set_node("d", Some(Node { ready: Some(false), ..node("b/r/d:1") }));
    engine.set_node("e", Some(Node { taints: vec![taint], ..node("b/r/e:1") }));
    let three = [pods(3, required("rack"), &[])];
    let expected = NodeFindings {
        in_maintenance: Vec::new(),
        not_ready: vec!["d".into()],
        cordoned: vec!["c".into()],
        tainted: vec![("e".into(), "repair".into())],
        lacking: vec!["cpu".into()],
    };
    assert_eq!(engine.node_findings("racks", &three[0], None), expected);
    engine.suppose_nodes_in_service();
    assert_eq!(submit(&mut engine, 0, &three), "c:1 d:1 e:1");
}

#[test]
fn the_victim_among_those_stored_in_one_second_does_not_depend_on_which_came_first() {
    for order in [[0, 1], [1, 0]] {
        let (mut engine, one) = (cluster("b/r/a:9"), [pods(1, required("rack"), &[])]);
        for id in order {
            assert_eq!(submit(&mut engine, id, &one), "a:1");
            let usage = vec![Usage { flavor: "racks".into(), resource: "cpu".into(), amount: 500 }];
            let identity = waiting(id, "main", 0, &one).identity;
            engine.set_holding(
                WorkloadId(id),
                Holding { identity, queue: "main".into(), usage, ..Holding::default() },
            );
        }
        engine.set_waiting(WorkloadId(2), waiting(2, "main", 1, &one));
        assert!(outcome(&mut engine).starts_with("evict 0"), "{order:?}");
    }
}

#[test]
fn a_leader_may_take_a_host_that_its_workers_cannot_use() {
    let mut group = with_leader(pods(2, required("rack"), &[]), 1);
    for (pod_set, host) in group.iter_mut().zip(["a", "c"]) {
        pod_set.placement.node_selector = vec![(HOST.into(), host.into())];
    }
    assert_eq!(submit(&mut cluster("b/r/a:4 b/r/c:4"), 0, &group), "a:1 + c:2");
}

#[test]
fn a_short_slice_needs_only_its_own_room_and_comes_last() {
    assert_eq!(alone("b/r/a:4 b/r/c:2", pods(6, required("rack"), &[(HOST, 4)])), "a:4 c:2");
    assert_eq!(alone("b/r/a:2 b/r/c:4", pods(6, required("rack"), &[(HOST, 4)])), "c:4 a:2");
    assert_eq!(
        alone("b/r/a:1 b/r/c:1 b/s/d:3 b/s/e:1", pods(6, required("block"), &[("rack", 4)])),
        "e:1 d:3 a:1 c:1"
    );
}
