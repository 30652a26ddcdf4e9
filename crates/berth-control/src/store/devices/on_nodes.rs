//! Devices as resources of their nodes, so that a topology places pods only where their claims can be met.
//!
//! A node has so many devices of each class, and so many that each kind of request can use. The engine counts these like
//! any other resource, which lets preemption free them.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::gates::{Gate, Gates};
use berth_api::resource::Key;
use berth_api::{Map, SmolStr};
use berth_engine::Amount;

use super::objects::{DeviceToleration, Exactly, expressions};
use super::{Claim, Devices};
use crate::store::engine_taint;

/// A device that several claims may share counts as so many.
const SHARED: Amount = 1 << 32;
/// Every node has a count for each, so only so many subsets with selectors or tolerations are counted.
const MAX_SUBSETS: usize = 64;

/// Some of the devices of a class.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subset {
    class: SmolStr,
    selectors: Vec<SmolStr>,
    /// Without this, taints do not matter.
    tolerations: Option<Vec<DeviceToleration>>,
}

/// Has the resource that stands for each subset, and how much of it each node has.
pub(super) type Counts = BTreeMap<Subset, (SmolStr, Map<Amount>)>;

impl Subset {
    /// Returns the whole class, and its devices without a taint if taints matter.
    fn of_class(class: &SmolStr, gates: Gates) -> impl Iterator<Item = Self> {
        let whole = Self { class: class.clone(), selectors: Vec::new(), tolerations: None };
        let untainted = Self { tolerations: Some(Vec::new()), ..whole.clone() };
        [whole].into_iter().chain(gates.enabled(Gate::KueueDRAIntegrationDeviceTaints).then_some(untainted))
    }

    /// Returns the subsets that are sure to have each device which the request gets. Its own comes last.
    fn of_request(request: &Exactly, gates: Gates) -> Vec<Self> {
        let class = &request.device_class_name;
        let is_wider = |it: &Self| it.tolerations.is_none() || request.tolerations.is_empty();
        let mut all = Vec::from_iter(Self::of_class(class, gates).filter(is_wider));
        all.push(Self {
            class: class.clone(),
            selectors: expressions(&request.selectors).cloned().collect(),
            tolerations: gates
                .enabled(Gate::KueueDRAIntegrationDeviceTaints)
                .then(|| request.tolerations.clone()),
        });
        all.dedup();
        all
    }
}

/// kube-scheduler chooses among alternatives, and a request with admin access takes no device from others.
fn counted<'a>(requests: impl Iterator<Item = &'a super::Request>) -> impl Iterator<Item = &'a Exactly> {
    requests.filter_map(|it| it.exactly.as_ref()).filter(|it| it.admin_access != Some(true))
}

impl Devices {
    /// Pods may ask for a class by its extended resource, which Kubernetes names like this unless the class does.
    fn resource_of(&self, Subset { class, selectors, tolerations }: &Subset) -> SmolStr {
        let own = self.classes.get(class).and_then(|it| it.spec.extended_resource_name.as_deref());
        let mut name =
            own.map_or_else(|| format!("deviceclass.resource.kubernetes.io/{class}"), str::to_owned);
        name.extend(selectors.iter().map(|it| format!(" where {it}")));
        if let Some(tolerations) = tolerations {
            name += " without taints";
            name.extend(tolerations.iter().map(|it| format!(", but for {it}")));
        }
        name.into()
    }

    /// Returns `None` if some of the devices belong to no single node, or if their selectors cannot be used.
    fn count_by_node(&self, subset: &Subset) -> Option<Map<Amount>> {
        let mut counts = Map::new();
        let Some(class) = self.classes.get(&subset.class) else { return Some(counts) };
        let all = expressions(&class.spec.selectors).chain(&subset.selectors);
        for (slice, device) in self.inventory.select(all.cloned().collect(), None).ok()?.devices {
            let slice = self.inventory.slice(slice)?;
            let by_rules = self.taint_rules.values().filter_map(|rule| rule.taint_on(slice, device));
            let mut taints = device.taints.iter().chain(by_rules).map(engine_taint).filter(|it| it.repels());
            let tolerations = subset.tolerations.as_ref();
            let is_usable =
                tolerations.is_none_or(|own| taints.all(|taint| own.iter().any(|it| it.tolerates(&taint))));
            let amount = if device.allow_multiple_allocations { SHARED } else { 1 };
            *counts.entry(slice.node_name.clone().or(device.node_name.clone())?).or_default() +=
                amount * Amount::from(is_usable);
        }
        Some(counts)
    }

    fn counts(&self, gates: Gates) -> &Counts {
        self.counts.get_or_init(|| {
            let requests = || counted(self.templates.values().flatten());
            let classes = self.classes.keys().chain(requests().map(|it| &it.device_class_name));
            let plain = BTreeSet::from_iter(classes.flat_map(|class| Subset::of_class(class, gates)));
            let own = BTreeSet::from_iter(requests().filter_map(|it| Subset::of_request(it, gates).pop()));
            let all = plain.iter().chain(own.difference(&plain).take(MAX_SUBSETS));
            all.filter_map(|it| Some((it.clone(), (self.resource_of(it), self.count_by_node(it)?)))).collect()
        })
    }

    /// Returns what each node has, by its name.
    pub(crate) fn on_nodes(&self, gates: Gates) -> Map<Vec<(SmolStr, Amount)>> {
        let mut nodes = Map::<Vec<_>>::new();
        for (resource, by_node) in self.counts(gates).values() {
            for (node, amount) in by_node {
                nodes.entry(node.clone()).or_default().push((resource.clone(), *amount));
            }
        }
        nodes
    }

    /// Returns what the claims of one pod take of its node.
    pub(crate) fn node_needs(
        &self,
        namespace: &str,
        claims: &[Claim],
        gates: Gates,
    ) -> Vec<(SmolStr, Amount)> {
        let named = claims.iter().filter(|_| gates.enabled(Gate::KueueDRADeviceFeasibility));
        let templates =
            named.filter_map(|it| self.templates.get(&Key::new(namespace, it.template.as_ref()?)));
        let needs = counted(templates.flatten()).flat_map(|request| {
            let subsets = Subset::of_request(request, gates).into_iter();
            subsets
                .filter_map(move |it| Some((self.counts(gates).get(&it)?.0.clone(), request.wanted().into())))
        });
        needs.collect()
    }
}
