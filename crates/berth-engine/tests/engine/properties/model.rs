//! The world as plain maps, with quota worked out from nothing each time. It shares no code with
//! the engine, and states the limits differently: nothing may add to an overdraft.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::*;

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub settings: Settings,
    pub flavors: BTreeMap<Name, Flavor>,
    pub cohorts: BTreeMap<Name, Cohort>,
    pub queues: BTreeMap<Name, Queue>,
    pub usage: BTreeMap<Name, f64>,
    /// Holders too, for when they are evicted.
    pub specs: BTreeMap<WorkloadId, Waiting>,
    pub holders: BTreeMap<WorkloadId, Holding>,
}

/// A flavor and a resource.
pub(crate) type Key<'a> = (&'a str, &'a str);

/// Queues and cohorts never share a name here, so a name is a node.
impl Model {
    fn parent(&self, node: &str) -> Option<&Name> {
        let of_cohort = || self.cohorts.get(node)?.parent.as_ref();
        self.queues.get(node).map_or_else(of_cohort, |queue| queue.cohort.as_ref())
    }

    /// The node and its ancestors, unless there is a cycle.
    pub(crate) fn path<'a>(&'a self, node: &'a Name) -> Option<Vec<&'a Name>> {
        let longest = self.cohorts.len() + 2;
        let path: Vec<_> =
            std::iter::successors(Some(node), |node| self.parent(node)).take(longest + 1).collect();
        (path.len() <= longest).then_some(path)
    }

    pub(crate) fn root<'a>(&'a self, node: &'a Name) -> Option<&'a Name> {
        self.path(node)?.pop()
    }

    pub(crate) fn cohort_names(&self) -> BTreeSet<&Name> {
        let named = self.queues.keys().chain(self.cohorts.keys()).filter_map(|node| self.parent(node));
        named.chain(self.cohorts.keys()).collect()
    }

    fn terms(&self, node: &str, key: Key) -> Option<&Quota> {
        let of_cohort = || self.cohorts.get(node).map(|cohort| &cohort.groups);
        let groups = self.queues.get(node).map(|queue| &queue.groups).or_else(of_cohort)?;
        let flavors = groups.iter().flat_map(|group| &group.flavors).filter(|each| each.flavor == key.0);
        flavors.flat_map(|each| &each.quotas).find(|quota| quota.resource == key.1)
    }

    pub(crate) fn held(&self, queue: &str, key: Key) -> Amount {
        total(
            self.holders.values().filter(|holder| holder.queue == queue).flat_map(|holder| &holder.usage),
            key,
        )
    }

    /// The subtree's quota and usage, with `extra` more in use in one queue.
    pub(crate) fn sums(&self, node: &str, key: Key, extra: (&str, Amount)) -> (Amount, Amount) {
        let mut quota = self.terms(node, key).map_or(0, |terms| terms.nominal);
        let mut usage = self.held(node, key) + if node == extra.0 { extra.1 } else { 0 };
        for child in self.queues.keys().chain(self.cohorts.keys()) {
            if self.parent(child).is_some_and(|parent| parent == node) {
                let (child_quota, child_usage) = self.sums(child, key, extra);
                let lent =
                    self.terms(child, key).and_then(|terms| terms.lending_limit).unwrap_or(Amount::MAX);
                let lent = lent.min(child_quota);
                quota += lent;
                usage += (child_usage - (child_quota - lent)).max(0);
            }
        }
        (quota, usage)
    }

    fn overdraft(&self, node: &str, key: Key, extra: (&str, Amount)) -> Amount {
        let limit = match self.parent(node) {
            Some(_) => self.terms(node, key).and_then(|terms| terms.borrowing_limit),
            None => Some(0),
        };
        let (quota, usage) = self.sums(node, key, extra);
        limit.map_or(0, |limit| (usage - quota - limit).max(0))
    }

    pub(crate) fn fits(&self, queue: &Name, usage: &[Usage]) -> bool {
        let Some(path) = self.path(queue) else { return false };
        usage.iter().all(|each| {
            let key = (&*each.flavor, &*each.resource);
            let with = (&**queue, total(usage, key));
            path.iter().all(|node| self.overdraft(node, key, with) == self.overdraft(node, key, (queue, 0)))
        })
    }

    /// An overdraft that is already there may keep out even what would not add to it.
    pub(crate) fn fits_without_overdraft(&self, queue: &Name, usage: &[Usage]) -> bool {
        let clear = |node: &&Name| {
            usage.iter().all(|each| self.overdraft(node, (&each.flavor, &each.resource), (queue, 0)) == 0)
        };
        self.fits(queue, usage) && self.path(queue).is_some_and(|path| path.iter().all(clear))
    }

    pub(crate) fn within_nominal(&self, queue: &Name, usage: &[Usage]) -> bool {
        usage.iter().all(|each| {
            let key = (&*each.flavor, &*each.resource);
            let (quota, used) = self.sums(queue, key, (queue, total(usage, key)));
            used <= quota
        })
    }

    /// What `count` pods cost in one flavor of a queue's only resource group, if they may run there.
    pub(crate) fn cost(
        &self,
        queue: &Name,
        pod_set: &PodSet,
        count: i32,
        flavor: &Name,
    ) -> Option<Vec<Usage>> {
        let group = &self.queues.get(queue).filter(|queue| queue.active)?.groups[0];
        let allowed = group.flavors.iter().any(|each| each.flavor == *flavor)
            && (self.flavors.get(flavor)?.taints.is_empty() || !pod_set.placement.tolerations.is_empty())
            && pod_set.requests.iter().all(|(resource, _)| group.resources.contains(resource));
        let pods = group.resources.iter().filter(|name| *name == "pods").map(|name| (name.clone(), 1));
        let usage =
            |(resource, each)| Usage { flavor: flavor.clone(), resource, amount: each * Amount::from(count) };
        allowed.then(|| pod_set.requests.iter().cloned().chain(pods).map(usage).collect())
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = (WorkloadId, &Waiting)> {
        self.specs.iter().filter(|(id, _)| !self.holders.contains_key(id)).map(|(&id, spec)| (id, spec))
    }

    pub(crate) fn evicted(&self) -> Vec<WorkloadId> {
        self.holders.iter().filter(|(_, holder)| holder.evicted).map(|(&id, _)| id).collect()
    }

    pub(crate) fn without(&self, gone: impl IntoIterator<Item = WorkloadId>) -> Self {
        let mut rest = self.clone();
        gone.into_iter().for_each(|id| drop(rest.holders.remove(&id)));
        rest
    }
}

fn total<'a>(usage: impl IntoIterator<Item = &'a Usage>, key: Key) -> Amount {
    usage.into_iter().filter(|each| (&*each.flavor, &*each.resource) == key).map(|each| each.amount).sum()
}
