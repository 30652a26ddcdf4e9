use berth_api::keys::{POD_SET_LABEL, TOPOLOGY_GATE, WORKLOAD_ANNOTATION};
use serde_json::json;

use super::TopologyState;
use crate::base::{Effects, Source};
use crate::scheduler::Scheduler;
use crate::store::fixtures::{NOW, check_plan, enqueued, key, parsed, status, with_raw};
use crate::store::{Mode, Store};

#[test]
fn a_gated_pod_gets_a_place_of_its_workload_while_there_is_one() {
    let mut store = Store::for_test(&json!({}), &json!({}));
    // A store of files needs no lists to know its nodes.
    store.set_mode(Mode::Offline);
    store.begin_node_sync();
    store.set_mode(Mode::Leading);
    let mut admitted = status("QuotaReserved Admitted");
    let slice =
        json!({"domainCount": 1, "podCounts": {"universal": 1}, "valuesPerLevel": [{"universal": "r1"}]});
    admitted["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": ["rack"], "slices": [slice]});
    store.add_workload(&json!({"status": admitted}));
    let (mut topology, mut scheduler, mut effects) =
        (TopologyState::default(), Scheduler::new(store.settings()), Effects::default());

    let [first, second] = ["p1", "p2"].map(|name| Source::Pod.at(&key(name)));
    let metadata = json!({"labels": {POD_SET_LABEL: "main"}, "annotations": {WORKLOAD_ANNOTATION: "w"}});
    let pod = json!({"metadata": metadata, "spec": {"schedulingGates": [{"name": TOPOLOGY_GATE}]}});
    for target in [&first, &second] {
        with_raw(target, &pod, |raw| {
            topology.on_change(&store, &mut scheduler, target, Some(raw), &mut effects)
        })
        .unwrap();
        assert_eq!(enqueued(&mut effects), [Source::Workload.at(&key("w"))]);
    }
    topology.before_plan(&store, &mut scheduler, &key("w"), NOW, &mut effects);
    assert_eq!(enqueued(&mut effects), std::slice::from_ref(&first));
    check_plan("the first pod", topology.plan(&first, NOW), r#"Patch Pod: {"rack":"r1"}"#);
    check_plan("a pod too many", topology.plan(&second, NOW), "nothing");

    topology.on_change(&store, &mut scheduler, &first, None, &mut effects).unwrap();
    topology.before_plan(&store, &mut scheduler, &key("w"), NOW, &mut effects);
    check_plan("once the first has gone", topology.plan(&second, NOW), r#"Patch Pod: {"rack":"r1"}"#);
}

#[test]
fn a_host_is_charged_until_its_replacement_is_stored() {
    let on = |host: &str| {
        let mut admitted = status("QuotaReserved Admitted");
        let slice =
            json!({"domainCount": 1, "podCounts": {"universal": 1}, "valuesPerLevel": [{"universal": host}]});
        admitted["admission"]["podSetAssignments"][0]["topologyAssignment"] =
            json!({"levels": ["kubernetes.io/hostname"], "slices": [slice]});
        admitted
    };
    let mut store = Store::for_test(&json!({}), &json!({}));
    store.add_workload(&json!({"status": on("old")}));
    let (updated, scheduler) = (parsed(on("new")["admission"].take()), Scheduler::new(store.settings()));
    let footprint =
        TopologyState::default().footprint_until_stored(&store, &scheduler, store.the_workload(), &updated);
    assert_eq!(Vec::from_iter(footprint.iter().flat_map(|it| it.hosts())), ["new", "old"]);
}
