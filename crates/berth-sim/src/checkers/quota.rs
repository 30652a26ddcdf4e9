//! This checker recounts quota from nothing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Step, Verdict, require};
use crate::view::{CPU, Read, Reservation, WORKLOADS};

/// The tree has the quotas and usage of one resource in one flavor, in thousandths. Queues and cohorts never share a name.
pub(super) struct QuotaTree<'a> {
    /// These are the ClusterQueues and Cohorts.
    pub(super) objects: &'a [&'a Value],
    pub(super) reservations: Vec<Reservation<'a>>,
    pub(super) flavor: &'a str,
    pub(super) resource: &'a str,
}

fn parent(object: &Value) -> Option<&str> {
    object["spec"]["cohortName"].as_str().or(object["spec"]["parentName"].as_str())
}

impl<'a> QuotaTree<'a> {
    fn object(&self, name: &str) -> Option<&'a Value> {
        self.objects.iter().copied().find(|object| object.name() == name)
    }

    fn setting(&self, name: &str, field: &str) -> Option<i64> {
        let (_, quotas) = self.object(name)?.quotas().find(|(flavor, _)| *flavor == self.flavor)?;
        quotas.items().find(|quota| quota["name"] == self.resource)?[field].thousandths()
    }

    fn children(&self, name: &str) -> BTreeSet<&'a str> {
        self.objects
            .iter()
            .filter(|object| parent(object) == Some(name))
            .map(|object| object.name())
            .collect()
    }

    pub(super) fn root(&self, name: &'a str) -> &'a str {
        self.object(name).and_then(parent).map_or(name, |parent| self.root(parent))
    }

    /// Returns its own quota, and what those below it lend.
    fn pool(&self, name: &str) -> i64 {
        let lent = self.children(name).into_iter().map(|child| self.pool(child) - self.kept(child));
        self.setting(name, "nominalQuota").unwrap_or(0) + lent.sum::<i64>()
    }

    /// Returns the part of its pool that it lends to nobody.
    fn kept(&self, name: &str) -> i64 {
        self.setting(name, "lendingLimit").map_or(0, |limit| (self.pool(name) - limit).max(0))
    }

    /// Returns what is taken from its pool.
    fn used(&self, name: &str) -> i64 {
        let own = self
            .reservations
            .iter()
            .filter(|it| it.queue == name && it.flavor == self.flavor)
            .map(|it| it.amount(self.resource) * 1000);
        own.chain(self.children(name).into_iter().map(|child| (self.used(child) - self.kept(child)).max(0)))
            .sum()
    }

    /// A cohort that is over its quota has less than nothing, and that counts against what its members keep.
    fn room(&self, name: &str) -> i64 {
        let unused = self.pool(name) - self.used(name);
        let Some(parent) = self.object(name).and_then(parent) else { return unused };
        let room = (self.kept(name) - self.used(name)).max(0) + self.room(parent);
        self.setting(name, "borrowingLimit").map_or(room, |limit| room.min(unused + limit))
    }

    /// Returns whether `amount` more may be used there.
    pub(super) fn has_room(&self, name: &str, amount: i64) -> bool {
        amount * 1000 <= self.room(name).max(0)
    }

    /// Returns whether `amount` more may be used there without borrowing.
    pub(super) fn owns(&self, name: &str, amount: i64) -> bool {
        self.used(name) + amount * 1000 <= self.pool(name)
    }

    pub(super) fn admits(&self, reservation: Reservation) -> bool {
        self.setting(reservation.queue, "nominalQuota").is_some()
            && self.has_room(reservation.queue, reservation.amount(self.resource))
    }
}

/// Lowering a quota evicts nobody, so it is each increase of usage that must fit.
pub(super) fn a_reservation_fits(step: &Step) -> Verdict {
    let Some(new) = step.new.reservation().filter(|_| step.resource == WORKLOADS) else { return Ok(()) };
    let name = step.new.name();
    if let Some(old) = step.old.reservation() {
        let same_place = (old.queue, old.flavor) == (new.queue, new.flavor);
        require!(same_place && new.cores <= old.cores, "{name} went from {old:?} to {new:?}");
        return Ok(());
    }
    let (assignment, pod_set) = (step.new.assignment(), step.new.pod_set());
    let (count, charged) = (assignment["count"].int(), assignment["resourceUsage"]["cpu"].int());
    // A variant asks for what its parent needs, which is checked when the parent takes the admission over.
    let needed = if step.new.is_variant() { 0 } else { step.new.needed_pods() };
    let least = pod_set["minCount"].number().unwrap_or(i64::MAX).min(needed);
    require!((least..=pod_set["count"].int()).contains(&count), "{name} got {count} pods, and needs {least}");
    require!(
        charged == count * pod_set.cores_per_pod(),
        "{name} is charged {charged} cores for {count} pods"
    );

    let others = step.view.holders().filter(|(workload, _)| workload.name() != name);
    let reservations: Vec<_> = others.map(|(_, reservation)| reservation).collect();
    let fits = |objects: &Vec<&Value>| {
        QuotaTree { objects, reservations: reservations.clone(), flavor: new.flavor, resource: CPU }
            .admits(new)
    };
    let inherited = step.view.inheritance(step.new);
    let stays = inherited.is_none_or(|old| (old.queue, old.flavor) == (new.queue, new.flavor));
    require!(stays, "{name} went from {inherited:?} to {new:?}");
    require!(
        new.cores <= inherited.map_or(0, |old| old.cores)
            || step.history.combinations(step.seen).iter().any(fits),
        "{name} took {new:?} beside {reservations:?}"
    );
    Ok(())
}
