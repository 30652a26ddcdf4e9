//! Finds the annotations that have no effect, because they name something that is not there.

use std::collections::BTreeSet;

use berth_api::annotations::{PRICE_PER_HOUR, Policy, Reservation, budget_subject};
use berth_api::field::{FieldError, Path};
use berth_api::resource::Key;
use berth_api::v1beta2::ResourceGroup;
use berth_engine::COST;

use super::Annotated;
use crate::base::{Source, Target};
use crate::store::Store;

/// Pairs of a flavor and a resource.
type Quotas<'a> = BTreeSet<(&'a str, &'a str)>;

fn quotas_of(groups: &[ResourceGroup]) -> impl Iterator<Item = (&str, &str)> {
    let flavors = groups.iter().flat_map(|group| &group.flavors);
    flavors
        .flat_map(|flavor| flavor.resources.iter().map(|quota| (flavor.name.as_str(), quota.name.as_str())))
}

/// Says why the quotas lack that resource, in that flavor if one is given.
fn lack(quotas: &Quotas, flavor: Option<&str>, resource: &str) -> Option<String> {
    let list = |names: BTreeSet<&str>| Vec::from_iter(names).join(", ");
    let in_flavor = || quotas.iter().filter(|(own, _)| flavor.is_none_or(|it| it == *own));
    match flavor {
        Some(flavor) if in_flavor().next().is_none() => {
            let flavors = list(quotas.iter().map(|(flavor, _)| *flavor).collect());
            Some(format!("flavor {flavor:?} has no quota here; the flavors are {flavors}"))
        }
        _ if resource == COST || in_flavor().any(|(_, own)| *own == resource) => None,
        _ => {
            let resources = list(in_flavor().map(|(_, resource)| *resource).collect());
            Some(format!("resource {resource:?} has no quota here; the resources are {resources}"))
        }
    }
}

impl Store {
    /// The object need not be stored yet. Nothing is said of resources while no ClusterQueue is concerned.
    pub(crate) fn dangling_references(
        &self,
        target: &Target,
        object: Annotated,
        policy: &Policy,
    ) -> Vec<FieldError> {
        let budgets = [
            ("berth/budget-per-day", &policy.budget_per_day),
            ("berth/budget-per-week", &policy.budget_per_week),
            ("berth/budget-per-month", &policy.budget_per_month),
        ];
        let caps = policy.max_running_resources.iter().map(|caps| ("berth/max-running-resources", caps));
        let caps = caps.chain(
            policy
                .max_running_resources_per_user
                .iter()
                .map(|caps| ("berth/max-running-resources-per-user", caps)),
        );
        let lists = budgets.into_iter().chain(caps).chain([(PRICE_PER_HOUR, &policy.price_per_hour)]);
        let named: Vec<_> = lists.flat_map(|(key, list)| list.keys().map(move |name| (key, name))).collect();
        let quotas = if named.is_empty() { Quotas::new() } else { self.quotas_under(target, object) };
        let mut found = Vec::new();
        for (key, name) in named.into_iter().filter(|_| !quotas.is_empty()) {
            let (resource, flavor) = budget_subject(name);
            let unpriced = || (resource == COST).then(|| self.unpriced(&quotas, flavor)).flatten();
            found.extend(lack(&quotas, flavor, resource).or_else(unpriced).map(|cause| (key, cause)));
        }
        for (index, reservation) in policy.reservations.iter().enumerate() {
            let causes = self.lacks_of(reservation, target.key.name(), object.groups);
            found.extend(
                causes.into_iter().map(|cause| ("berth/reservations", format!("[{index}]: {cause}"))),
            );
        }
        let classes = policy.limits.priority_classes.iter().flat_map(|names| names.iter());
        for name in classes
            .filter(|it| !self.workload_classes.contains_key(*it) && !self.pod_classes.contains_key(*it))
        {
            found.push(("berth/priority-classes", format!("there is no priority class {name:?}")));
        }
        if let Some(root) = self.cohorts_above(object.parent).last().filter(|_| policy.time_zone.is_some()) {
            found.push((
                "berth/time-zone",
                format!("it counts only at the root of the tree, which is Cohort {root:?}"),
            ));
        }
        if policy.defragments == Some(true) {
            let quotas = self.quotas_under(target, object);
            let is_plain =
                |flavor: &str| self.flavors().get(flavor).is_some_and(|it| it.spec.topology_name.is_none());
            if !quotas.is_empty() && quotas.iter().all(|(flavor, _)| is_plain(flavor)) {
                found.push((
                    "berth/defragment",
                    "it can do nothing, since no flavor here has a topology".to_owned(),
                ));
            }
        }
        let error = |(key, cause)| FieldError::malformed(Path::root("metadata.annotations").key(key), cause);
        found.into_iter().map(error).collect()
    }

    /// Returns the quotas of the ClusterQueues that the object's annotations apply to.
    fn quotas_under<'a>(&'a self, target: &Target, object: Annotated<'a>) -> Quotas<'a> {
        let (name, queues) =
            (target.key.name(), self.cluster_queues.values().map(|queue| &queue.object.spec));
        match target.source {
            Source::LocalQueue => self
                .cluster_queues
                .get(object.parent)
                .into_iter()
                .flat_map(|it| quotas_of(&it.object.spec.resource_groups))
                .collect(),
            Source::Cohort => {
                let below =
                    queues.filter(|spec| self.cohorts_above(&spec.cohort_name).any(|cohort| cohort == name));
                below.flat_map(|spec| quotas_of(&spec.resource_groups)).collect()
            }
            Source::Flavor => {
                queues.flat_map(|spec| quotas_of(&spec.resource_groups)).filter(|it| it.0 == name).collect()
            }
            _ => quotas_of(object.groups).collect(),
        }
    }

    fn unpriced(&self, quotas: &Quotas, only: Option<&str>) -> Option<String> {
        let mut flavors =
            quotas.iter().map(|(flavor, _)| *flavor).filter(|it| only.is_none_or(|only| only == *it));
        let is_free = |it: &&str| {
            self.policy(&Source::Flavor.named(it)).is_none_or(|policy| policy.price_per_hour.is_empty())
        };
        flavors
            .find(is_free)
            .map(|flavor| format!("flavor {flavor:?} has no {PRICE_PER_HOUR}, so it costs nothing"))
    }

    fn lacks_of(&self, reservation: &Reservation, queue: &str, groups: &[ResourceGroup]) -> BTreeSet<String> {
        let (quotas, resources) = (quotas_of(groups).collect(), reservation.resources.keys());
        let mut causes: BTreeSet<_> =
            resources.filter_map(|it| lack(&quotas, Some(&reservation.flavor), it)).collect();
        if let Some((namespace, name)) = reservation.local_queue.as_ref().and_then(|it| it.split_once('/')) {
            let key = Key::new(namespace, name);
            causes.extend(match self.local_queues.get(&key).map(|it| &it.spec.cluster_queue) {
                None => Some(format!("there is no LocalQueue {key}")),
                Some(other) => {
                    (other != queue).then(|| format!("LocalQueue {key} leads to ClusterQueue {other}"))
                }
            });
        }
        causes
    }
}
