//! These functions read nodes, topology requests and assignments without Berth's types or rules.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::view::{FLAVORS, NODES, Read, View, WORKLOADS};

pub(crate) const MOVING: &str = "berth/Moving";
pub(crate) const MAINTENANCE: &str = "berth/maintenance";
pub(crate) const HOST: &str = "kubernetes.io/hostname";
pub(crate) const GATE: &str = "kueue.x-k8s.io/topology";

/// This maps each hostname to its number of pods. A place is the room for one pod on one host.
pub(crate) type Places = BTreeMap<String, i64>;

/// The node `n3` has the hostname `h3`.
pub(crate) fn node_name(host: &str) -> String {
    host.replacen('h', "n", 1)
}

pub(crate) trait Placed: Read {
    /// Returns the topology assignment of a Workload that holds quota.
    fn places(&self) -> Places {
        self.places_in(&self.assignment()["topologyAssignment"])
    }

    /// Returns the places that are held for a Workload that is being moved.
    fn new_places(&self) -> Places {
        let moving = self.condition(MOVING).map_or("", |it| it["message"].text());
        let stored = moving.find('[').and_then(|start| serde_json::from_str::<Value>(&moving[start..]).ok());
        stored.map(|it| self.places_in(&it[0])).unwrap_or_default()
    }

    fn places_in(&self, assignment: &Value) -> Places {
        let mut places = Places::new();
        for slice in assignment["slices"].items().filter(|_| self.reservation().is_some()) {
            let (hosts, counts) = (&slice["valuesPerLevel"][0], &slice["podCounts"]);
            for index in 0..usize::try_from(slice["domainCount"].int()).unwrap_or(0) {
                let each = &hosts["individual"];
                let parts = [&hosts["universal"], &each["prefix"], &each["roots"][index], &each["suffix"]];
                *places.entry(parts.map(Read::text).concat()).or_default() +=
                    counts["universal"].int() + counts["individual"][index].int();
            }
        }
        places
    }

    /// Returns whether a Workload has its quota, and gets its places only once its nodes are provisioned.
    fn awaits_placement(&self) -> bool {
        self.assignment()["delayedTopologyRequest"] == "Pending"
    }

    fn required_level(&self) -> Option<&str> {
        self.pod_set()["topologyRequest"]["required"].as_str()
    }

    /// Returns the level and size of the pod set's slices. Without slices, each pod is one.
    fn slices(&self) -> (&str, i64) {
        let request = &self.pod_set()["topologyRequest"];
        let level = request["podSetSliceRequiredTopology"].as_str();
        level.map_or((HOST, 1), |level| (level, request["podSetSliceSize"].int()))
    }

    fn asks_for_topology(&self) -> bool {
        let modes = ["required", "preferred", "unconstrained", "podSetSliceSize"];
        modes.iter().any(|mode| !self.pod_set()["topologyRequest"][mode].is_null())
    }

    fn has_topology_annotation(&self) -> bool {
        let mut keys = self.json()["metadata"]["annotations"].as_object().into_iter().flatten();
        keys.any(|(key, _)| key.ends_with("-topology"))
    }

    fn has_topology_gate(&self) -> bool {
        self.json()["spec"]["schedulingGates"].items().any(|gate| gate["name"] == GATE)
    }

    fn has_only_topology_gate(&self) -> bool {
        self.has_topology_gate() && self.json()["spec"]["schedulingGates"].items().len() == 1
    }

    /// Returns the host that a pod's node selector names.
    fn selected_host(&self) -> &str {
        self.json()["spec"]["nodeSelector"][HOST].text()
    }

    /// Returns whether a pod takes room on that node outside any topology assignment.
    fn is_foreign_on(&self, node: &str) -> bool {
        self.json()["spec"]["nodeName"] == node && !self.has_ended() && !self.has_topology_annotation()
    }

    /// Returns whether a node is ready and has no taint, since no pod tolerates one.
    fn is_healthy(&self) -> bool {
        self.is("Ready") && self.json()["spec"]["taints"].items().len() == 0
    }

    /// Returns the second at which a node's window ends, which is the last of all for one without an end.
    fn end_of_maintenance(&self) -> Option<i64> {
        let window = self.json()["metadata"]["annotations"][MAINTENANCE].as_str()?;
        let until = window.split_once("until: ").and_then(|(_, time)| time.parse::<jiff::Timestamp>().ok());
        Some(until.map_or(i64::MAX, |it| it.as_second()))
    }

    /// At rest, every other window is over.
    fn is_out_for_good(&self) -> bool {
        self.end_of_maintenance() == Some(i64::MAX)
    }

    fn takes_pods(&self) -> bool {
        self.is_healthy() && self.json()["spec"]["unschedulable"] != true
    }

    /// Returns a node's labels from the widest level down to this one.
    fn domain(&self, level: &str) -> [&str; 3] {
        let (rack, host) = (level != "block", level == HOST);
        [("block", true), ("rack", rack), (HOST, host)]
            .map(|(it, counts)| if counts { self.label(it) } else { "" })
    }
}

impl Placed for Value {}

impl View {
    pub(crate) fn node(&self, host: &str) -> Option<&Value> {
        self.get(NODES, &node_name(host))
    }

    pub(crate) fn topology_name(&self, flavor: &str) -> Option<&str> {
        self.get(FLAVORS, flavor)?["spec"]["topologyName"].as_str()
    }

    /// Returns the Workload that holds quota for the pod.
    pub(crate) fn workload_of<'a>(&'a self, pod: &Value) -> Option<&'a Value> {
        match pod.group() {
            Some(group) => self.get(WORKLOADS, group).filter(|workload| workload.reservation().is_some()),
            None => {
                let owner = if pod.is_queued_pod() { &pod["metadata"] } else { pod.owner() };
                self.holders().map(|(it, _)| it).find(|it| it.owner()["uid"] == owner["uid"])
            }
        }
    }
}
