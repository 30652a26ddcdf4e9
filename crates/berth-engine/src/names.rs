//! Dense ids for flavors and resources, and amounts keyed by them.

use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use crate::{Amount, Flavor, Name, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlavorId(usize);

/// One resource of one flavor, in which quota is counted. Sorting keeps the flavors of one resource together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FlavorResource {
    pub resource: ResourceId,
    pub flavor: FlavorId,
}

/// Only names that have had quota get an id, so waiting Workloads cannot grow this.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    resources: IndexSet<Name>,
    flavors: IndexMap<Name, Option<Flavor>>,
}

impl Names {
    pub(crate) fn resource_id(&mut self, name: &Name) -> ResourceId {
        ResourceId(self.resources.insert_full(name.clone()).0)
    }

    pub(crate) fn flavor_id(&mut self, name: &Name) -> FlavorId {
        let entry = self.flavors.entry(name.clone());
        let id = FlavorId(entry.index());
        entry.or_default();
        id
    }

    pub(crate) fn flavor_resource(&mut self, flavor: &Name, resource: &Name) -> FlavorResource {
        FlavorResource { resource: self.resource_id(resource), flavor: self.flavor_id(flavor) }
    }

    pub(crate) fn resource_name(&self, id: ResourceId) -> Name {
        self.resources[id.0].clone()
    }

    pub(crate) fn flavor_name(&self, id: FlavorId) -> Name {
        self.flavors.keys()[id.0].clone()
    }

    pub(crate) fn flavor(&self, id: FlavorId) -> Option<&Flavor> {
        self.flavors[id.0].as_ref()
    }

    pub(crate) fn find_flavor(&self, name: &str) -> Option<FlavorId> {
        self.flavors.get_index_of(name).map(FlavorId)
    }

    pub(crate) fn find_resource(&self, name: &str) -> Option<ResourceId> {
        self.resources.get_index_of(name).map(ResourceId)
    }

    pub(crate) fn topology(&self, id: FlavorId) -> Option<&Topology> {
        self.flavor(id)?.topology.as_ref().filter(|topology| !topology.levels.is_empty())
    }

    pub(crate) fn set_flavor(&mut self, id: FlavorId, flavor: Option<Flavor>) {
        self.flavors[id.0] = flavor;
    }
}

/// A sorted list of amounts by flavor resource. An amount of zero is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts(SmallVec<[(FlavorResource, Amount); 2]>);

impl Amounts {
    pub(crate) fn add(&mut self, flavor_resource: FlavorResource, amount: Amount) {
        match self.0.binary_search_by_key(&flavor_resource, |entry| entry.0) {
            Ok(index) => self.0[index].1 += amount,
            Err(index) => self.0.insert(index, (flavor_resource, amount)),
        }
    }

    pub(crate) fn get(&self, flavor_resource: FlavorResource) -> Option<Amount> {
        self.iter().find(|entry| entry.0 == flavor_resource).map(|entry| entry.1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FlavorResource, Amount)> + Clone {
        self.0.iter().copied()
    }

    pub(crate) fn positive(&self) -> impl Iterator<Item = (FlavorResource, Amount)> {
        self.iter().filter(|entry| entry.1 > 0)
    }
}

impl FromIterator<(FlavorResource, Amount)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (FlavorResource, Amount)>>(entries: I) -> Self {
        let mut amounts = Self::default();
        entries.into_iter().for_each(|(flavor_resource, amount)| amounts.add(flavor_resource, amount));
        amounts
    }
}
