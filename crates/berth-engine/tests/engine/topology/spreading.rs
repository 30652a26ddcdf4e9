//! Workloads of one service, each of one pod, that are spread over blocks and racks.

use super::*;

const NODES: [&str; 4] = ["b1/r1/a:6", "b1/r2/b:6", "b2/r1/c:6", "b3/r1/d:6"];

fn site(nodes: &[&str]) -> Engine {
    let mut engine = Engine::new(Settings::default());
    engine.set_flavor("gpus", Some(flavor(&LEVELS)));
    engine.set_queue("q", Some(queue(&["gpus"])));
    for node in nodes.iter().copied().map(node) {
        engine.set_node(&node.name.clone(), Some(node));
    }
    engine
}

/// Each rule has its level, its share in percent, and whether it is required.
fn replica(namespace: &str, level: &str, rules: &[(&str, u32, bool)]) -> [PodSet; 1] {
    let rule = |&(level, percent, is_required): &(&str, u32, bool)| SpreadingRule {
        level: level.into(),
        max_share: percent * 10_000_000,
        is_required,
    };
    let spreading = Spreading {
        label: "app".into(),
        values: ["chat".into()].into(),
        rules: rules.iter().map(rule).collect(),
    };
    let peer = Peer {
        namespace: namespace.into(),
        pod_set: "main".into(),
        labels: vec![("app".into(), "chat".into())],
    };
    let request = TopologyRequest {
        constraint: required(level),
        per_pod: cores(1),
        peer: Some(peer.into()),
        spreading: Some(spreading.into()),
        ..TopologyRequest::default()
    };
    [PodSet { topology: Some(request.into()), ..pods(1, required(level), &[]) }]
}

/// Returns the hosts of those that start, in order.
fn started(engine: &mut Engine) -> String {
    let hosts = decisions(engine).into_iter().filter_map(|decision| match decision {
        Decision::Reserve { reservation, .. } => {
            topology_assignments(&reservation)[0].as_ref()?.hosts().next().cloned()
        }
        _ => None,
    });
    hosts.collect::<Vec<_>>().concat()
}

fn spread(nodes: &[&str], count: u32, pod_sets: &[PodSet]) -> String {
    let mut engine = site(nodes);
    (0..count).for_each(|id| engine.set_waiting(WorkloadId(id), waiting(id, "q", 0, pod_sets)));
    started(&mut engine)
}

#[test]
fn a_domain_takes_the_next_only_while_it_is_within_its_share() {
    let three = ["b1/r1/a:6", "b2/r1/b:6", "b3/r1/c:6"];
    assert_eq!(spread(&three, 6, &replica("web", "block", &[("block", 34, true)])), "abcabc");
    // A third block is not opened while two will do.
    assert_eq!(spread(&three, 5, &replica("web", "block", &[("block", 50, true)])), "ababa");
    assert_eq!(spread(&three[..2], 4, &replica("web", "block", &[("block", 34, true)])), "ab");
    assert_eq!(spread(&three[..2], 4, &replica("web", "block", &[("block", 34, false)])), "abab");
}

#[test]
fn a_lower_rule_counts_within_the_domain_above() {
    assert_eq!(
        spread(&NODES[..3], 4, &replica("web", "rack", &[("rack", 50, true), ("block", 50, true)])),
        "acb"
    );
}

#[test]
fn a_rule_that_cannot_be_kept_starts_nothing_unless_it_is_only_preferred() {
    assert_eq!(spread(&NODES, 1, &replica("web", "block", &[("rack", 50, true)])), "");
    assert_eq!(spread(&NODES, 1, &replica("web", "rack", &[("zone", 50, true)])), "");
    assert_eq!(spread(&NODES, 2, &replica("web", "rack", &[("zone", 50, false)])), "aa");
}

#[test]
fn peers_count_across_queues_but_not_namespaces_and_wake_those_that_wait() {
    let mut engine = site(&["b1/r1/a:6", "b2/r1/b:1"]);
    engine.set_queue("other", Some(queue(&["gpus"])));
    let on = |host: &str, namespace| {
        let [mut pod_set] = replica(namespace, "block", &[("block", 50, true)]);
        pod_set.placement.node_selector.push((HOST.into(), host.into()));
        [pod_set]
    };
    engine.set_waiting(WorkloadId(0), waiting(0, "q", 0, &on("a", "web")));
    engine.set_waiting(WorkloadId(1), waiting(1, "other", 0, &on("a", "web")));
    assert_eq!(started(&mut engine), "a");
    engine.set_waiting(WorkloadId(2), waiting(2, "q", 0, &on("a", "lab")));
    assert_eq!(started(&mut engine), "a");
    engine.set_waiting(WorkloadId(3), waiting(3, "q", 0, &on("b", "web")));
    assert_eq!(started(&mut engine), "ba");
}
