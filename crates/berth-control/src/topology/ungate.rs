//! Gives each gated pod a domain of its Workload's assignment, in the patch that opens its topology gate.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::resource::Key;
use berth_api::{Map, SmolStr, Time, keys};
use berth_engine::{Health, PodSet, TopologyAssignment};
use jiff::Timestamp;
use serde_json::json;

use super::spreads::Layout;
use super::tenant::{Duty, Tenant};
use crate::agenda::Lane;
use crate::control::Control;
use crate::events::Event;
use crate::index::WorkloadEntry;
use crate::lifecycle::may_start;
use crate::reconcile::{Action, Cluster, Write, add, remove};
use crate::source::{Source, Target};

/// For each pod that has a duty: that, and the selector of its domain.
type Duties = BTreeMap<Key, (Duty, Map<SmolStr>)>;

impl Control {
    /// Marks the pods whose duties change. The Workload need not exist.
    pub(super) fn seat_tenants(
        &mut self,
        key: &Key,
        layout: Option<&Layout>,
        failed: &BTreeSet<SmolStr>,
        now: Timestamp,
    ) {
        let found = self.index.workloads.find(key);
        let key = &found.map_or_else(|| key.clone(), |(_, workload)| workload.known_as());
        // Another slice of the same job answers for them.
        if self
            .index
            .workloads
            .holder_known_as(key)
            .is_some_and(|holder| found.is_none_or(|(id, _)| id != holder))
        {
            return;
        }
        let settled = found.filter(|(id, workload)| {
            may_start(workload)
                && !self.index.sites.amendments.contains_key(id)
                && self.scheduler.intents.preemption(*id).is_none()
        });
        let mut duties =
            settled.map(|(_, it)| self.cluster(now).duties(it, layout, failed)).unwrap_or_default();
        let sites = &mut self.index.sites;
        for pod in sites.by_workload.get(key) {
            let Some(tenant) = sites.tenants.get_mut(pod) else { continue };
            let (duty, aim) = duties.remove(pod).unwrap_or((Duty::None, Map::new()));
            if std::mem::replace(&mut tenant.duty, duty) != duty {
                self.agenda.touch(Source::Pod.at(pod));
            }
            if !tenant.sent.may_land() || duty == Duty::Ungate {
                tenant.aim = aim;
            }
        }
    }
}

impl Cluster<'_> {
    fn duties(
        &self,
        workload: &WorkloadEntry,
        layout: Option<&Layout>,
        failed: &BTreeSet<SmolStr>,
    ) -> Duties {
        let mut duties = Duties::new();
        for (index, assignment) in workload.held().iter().flat_map(|it| &it.pod_set_assignments).enumerate() {
            let tenants = self.index.sites.tenants_of(workload);
            let tenants: Vec<_> = tenants.filter(|(_, it)| it.pod_set == assignment.name).collect();
            let Some((layout, spread)) = layout.and_then(|it| Some((it, it.spreads.get(index)?.as_ref()?)))
            else {
                // An empty pod set on a topology flavor gets its places with the next slice.
                let is_free = !assignment.flavors.values().any(|flavor| self.index.has_topology(flavor));
                let due = tenants.iter().filter(|(_, tenant)| is_free && is_due(tenant));
                duties.extend(due.map(|(key, _)| ((*key).clone(), (Duty::Ungate, Map::new()))));
                continue;
            };
            let pod_set = &layout.pod_sets[index];
            let is_sound = |host: &SmolStr| self.health(host, pod_set, spread) == Health::Healthy;
            let rank = |tenant: &Tenant| rank(tenant, workload, pod_set, layout);
            for (key, aim) in seats(spread, &tenants, rank, is_sound) {
                duties.insert(key.clone(), (Duty::Ungate, aim));
            }
            let (own, stays_put) = (spread.hosts().collect::<BTreeSet<_>>(), self.stays_put(workload));
            // A host that was replaced may have recovered, but its room is no longer theirs.
            let is_given_up =
                |host| !own.is_empty() && (!own.contains(host) || (stays_put && failed.contains(host)));
            for (key, tenant) in tenants {
                if tenant.gate.is_none()
                    && tenant.room.is_none()
                    && !tenant.deleting
                    && tenant.host().is_some_and(is_given_up)
                {
                    duties.insert(key.clone(), (Duty::Fail, Map::new()));
                }
            }
        }
        duties
    }

    pub(crate) fn plan_tenant(&self, target: &Target) -> Option<Write> {
        let tenant = self.index.sites.tenants.get(&target.key)?;
        let write = |action| Write::new(Lane::Decide, target.clone(), action);
        match tenant.duty {
            Duty::None => None,
            Duty::Ungate => {
                let selector: BTreeMap<_, _> = tenant.selector.iter().chain(&tenant.aim).collect();
                let gate = format!("/spec/schedulingGates/{}", tenant.gate?);
                Some(write(Action::Seat(vec![add("/spec/nodeSelector", selector), remove(&gate)])))
            }
            Duty::Fail => {
                let message = format!("Its assigned node {} has failed", tenant.host()?);
                let condition = json!({
                    "type": "TerminatedByKueue", "status": "True", "reason": "UnschedulableOnAssignedNode",
                    "message": message, "lastTransitionTime": Time::truncated(self.now),
                });
                let status = json!({"phase": "Failed", "conditions": [condition]});
                let write = write(Action::ApplyPart { manager: keys::MANAGER, status });
                Some(write.with(target, Event::normal("PodTerminatedByKueue", message)))
            }
        }
    }
}

fn is_due(tenant: &Tenant) -> bool {
    tenant.gate.is_some() && !tenant.held && !tenant.deleting
}

/// Its place among the pods of its pod set, if its labels tell.
fn rank(tenant: &Tenant, workload: &WorkloadEntry, pod_set: &PodSet, layout: &Layout) -> Option<i64> {
    let request = workload.shapes.iter().find(|shape| shape.name == pod_set.name)?.topology.as_ref()?;
    let mut rank = tenant.number(request.pod_index_label.as_ref()?)? - i64::from(tenant.offset);
    if let Some(label) = &request.sub_group_index_label {
        let size = pod_set.count.checked_div(request.sub_group_count?)?;
        rank = rank.checked_add(tenant.number(label)? * i64::from(size))?;
    }
    // The leader has the first number. Of two single pods, that is the first.
    let mates =
        layout.pod_sets.iter().filter(|other| pod_set.group.is_some() && other.group == pod_set.group);
    let leader = mates.min_by_key(|mate| mate.count).filter(|leader| leader.name != pod_set.name);
    rank.checked_sub(leader.map_or(0, |leader| leader.count.into()))
}

/// The domains that gated pods may have now. Each goes to that of its rank while there is room, and
/// the others take what is left. No domain gets more pods than it was given.
fn seats<'a>(
    spread: &TopologyAssignment,
    tenants: &[(&'a Key, &Tenant)],
    rank: impl Fn(&Tenant) -> Option<i64>,
    is_sound: impl Fn(&SmolStr) -> bool,
) -> Vec<(&'a Key, Map<SmolStr>)> {
    if !tenants.iter().any(|(_, tenant)| is_due(tenant)) {
        return Vec::new();
    }
    let TopologyAssignment { levels, domains, .. } = spread;
    let places: BTreeMap<&[SmolStr], usize> =
        domains.iter().map(|(values, _)| values.as_slice()).zip(0..).collect();
    let mut free: Vec<i64> = domains.iter().map(|(_, count)| i64::from(*count.max(&0))).collect();
    let sum = |total: &mut i64, count: &i64| {
        *total += count;
        Some(*total)
    };
    let ends: Vec<_> = free.iter().scan(0, sum).collect();
    let (mut seated, mut unranked) = (Vec::new(), Vec::new());
    for (key, tenant) in tenants {
        if let Some(&domain) = tenant.domain(levels).and_then(|values| places.get(values.as_slice())) {
            free[domain] -= 1;
            seated.extend(is_due(tenant).then_some((*key, domain)));
        }
    }
    // The API server lets a selector gain keys, but not change them.
    let suits = |tenant: &Tenant, domain: usize| {
        levels
            .iter()
            .zip(&domains[domain].0)
            .all(|(level, value)| tenant.selector.get(level).is_none_or(|own| own == value))
    };
    for (key, tenant) in tenants.iter().filter(|(_, tenant)| is_due(tenant) && tenant.seat().is_none()) {
        let own = rank(tenant).filter(|rank| *rank >= 0).map(|rank| ends.partition_point(|end| *end <= rank));
        match own.filter(|&domain| free.get(domain).is_some_and(|left| *left > 0) && suits(tenant, domain)) {
            Some(domain) => {
                free[domain] -= 1;
                seated.push((*key, domain));
            }
            None => unranked.push((*key, *tenant)),
        }
    }
    let hosts: Vec<_> = spread.hosts().collect();
    let is_open = |domain: &usize| hosts.get(*domain).is_none_or(|host| is_sound(host));
    let mut open: BTreeSet<_> = (0..free.len()).filter(|domain| free[*domain] > 0).filter(is_open).collect();
    for (key, tenant) in unranked {
        let Some(&domain) = open.iter().find(|&&domain| suits(tenant, domain)) else { continue };
        free[domain] -= 1;
        if free[domain] == 0 {
            open.remove(&domain);
        }
        seated.push((key, domain));
    }
    let selector = |domain: usize| levels.iter().cloned().zip(domains[domain].0.iter().cloned()).collect();
    seated
        .into_iter()
        .filter(|(_, domain)| is_open(domain))
        .map(|(key, domain)| (key, selector(domain)))
        .collect()
}
