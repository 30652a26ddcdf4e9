//! Devices as resources of their nodes, so that a topology places pods only where their claims can be met.
//!
//! A node has so many devices of each class, and so many of those without a taint. The engine counts these like any
//! other resource, which lets preemption free them. Selectors and tolerations only rule nodes out.

use berth_api::gates::{Gate, Gates};
use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use berth_engine::Amount;

use super::objects::{Exactly, expressions};
use super::{Claim, Devices};
use crate::store::engine_taint;

/// A device that several claims may share counts as so many.
const SHARED: Amount = 1 << 32;

/// What the claims of one pod need of its node.
#[derive(Clone, Default)]
pub(crate) struct NodeNeeds {
    pub(crate) amounts: Vec<(SmolStr, Amount)>,
    /// These have devices of the class, but too few that the claim can use.
    pub(crate) unsuited: Vec<SmolStr>,
}

/// The devices of a class that a request could get on one node.
#[derive(Clone, Copy, Default)]
struct Count {
    all: Amount,
    tolerated: Amount,
}

fn untainted(class: &str) -> SmolStr {
    format!("untainted.deviceclass.resource.kubernetes.io/{class}").into()
}

fn heeds_taints(gates: Gates) -> bool {
    gates.enabled(Gate::KueueDRAIntegrationDeviceTaints)
}

impl Devices {
    /// Pods may ask for a class by its extended resource, which Kubernetes names like this unless the class does.
    fn resource_of(&self, class: &str) -> SmolStr {
        let own = self.classes.get(class).and_then(|it| it.spec.extended_resource_name.clone());
        own.unwrap_or_else(|| format!("deviceclass.resource.kubernetes.io/{class}").into())
    }

    /// Returns `None` if some of the devices belong to no single node, or if their selectors cannot be used.
    fn count_by_node(&self, request: &Exactly, gates: Gates) -> Option<Map<Count>> {
        let of_class = self.classes.get(&request.device_class_name).map_or(&[][..], |it| &it.spec.selectors);
        let all = expressions(of_class).chain(expressions(&request.selectors));
        let mut counts = Map::<Count>::new();
        for (slice, device) in self.inventory.select(all.cloned().collect(), None).ok()?.devices {
            let slice = self.inventory.slice(slice)?;
            let by_rules = self.taint_rules.values().filter_map(|rule| rule.taint_on(slice, device));
            let mut taints = device.taints.iter().chain(by_rules).map(engine_taint).filter(|it| it.repels());
            let is_usable = !heeds_taints(gates)
                || taints.all(|taint| request.tolerations.iter().any(|it| it.tolerates(&taint)));
            let count = counts.entry(slice.node_name.clone().or(device.node_name.clone())?).or_default();
            let amount = if device.allow_multiple_allocations { SHARED } else { 1 };
            count.all += amount;
            count.tolerated += if is_usable { amount } else { 0 };
        }
        Some(counts)
    }

    /// Returns nothing for a class that doesn't exist.
    fn count_class(&self, class: &SmolStr, gates: Gates) -> Option<Map<Count>> {
        match self.classes.contains_key(class) {
            true => {
                self.count_by_node(&Exactly { device_class_name: class.clone(), ..Exactly::default() }, gates)
            }
            false => Some(Map::new()),
        }
    }

    /// Returns what each node has, by its name.
    pub(crate) fn on_nodes(&self, gates: Gates) -> Map<Vec<(SmolStr, Amount)>> {
        let mut nodes = Map::<Vec<_>>::new();
        for class in self.classes.keys() {
            for (node, count) in self.count_class(class, gates).unwrap_or_default() {
                let amounts = nodes.entry(node).or_default();
                amounts.push((self.resource_of(class), count.all));
                amounts.extend(heeds_taints(gates).then(|| (untainted(class), count.tolerated)));
            }
        }
        nodes
    }

    pub(crate) fn node_needs(&self, namespace: &str, claims: &[Claim], gates: Gates) -> NodeNeeds {
        let mut needs = NodeNeeds::default();
        let named = claims.iter().filter(|_| gates.enabled(Gate::KueueDRADeviceFeasibility));
        let templates =
            named.filter_map(|it| self.templates.get(&Key::new(namespace, it.template.as_ref()?)));
        // kube-scheduler chooses among alternatives, and a request with admin access takes no device from others.
        let requests = templates.flatten().filter_map(|it| it.exactly.as_ref());
        for request in requests.filter(|it| it.admin_access != Some(true)) {
            let mut known = self.node_needs.borrow_mut();
            let own = known
                .entry(request.clone())
                .or_insert_with(|| self.needs_of(request, gates).unwrap_or_default());
            needs.amounts.extend_from_slice(&own.amounts);
            needs.unsuited.extend_from_slice(&own.unsuited);
        }
        needs
    }

    fn needs_of(&self, request: &Exactly, gates: Gates) -> Option<NodeNeeds> {
        let (class, wanted) = (&request.device_class_name, Amount::from(request.wanted()));
        let (of_class, usable) = (self.count_class(class, gates)?, self.count_by_node(request, gates)?);
        let mut amounts = vec![(self.resource_of(class), wanted)];
        amounts.extend(
            (heeds_taints(gates) && request.tolerations.is_empty()).then(|| (untainted(class), wanted)),
        );
        let lacks = |node: &SmolStr| usable.get(node).is_none_or(|it| it.tolerated < wanted);
        let unsuited = of_class.into_iter().filter(|(node, count)| count.all >= wanted && lacks(node));
        Some(NodeNeeds { amounts, unsuited: unsuited.map(|(node, _)| node).collect() })
    }
}
