//! These checkers cover a parent, its variants, and its moves between flavors.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Rest, Step, Verdict, require};
use crate::view::{CLUSTER_QUEUES, LOCAL_QUEUES, Read, WORKLOADS};

/// This maps a parent's uid and a flavor to the admission of that variant, while it is admitted.
///
/// A deleted variant stays in it, because a user can delete one while a write that rests on it is under way.
#[derive(Default)]
pub(super) struct AdmittedVariants(BTreeMap<(String, String), Value>);

impl AdmittedVariants {
    pub(super) fn follow(&mut self, workload: &Value) {
        let Some(flavor) = workload.allowed_flavor() else { return };
        let key = (workload.owner()["uid"].text().to_owned(), flavor.to_owned());
        match workload.is("Admitted") {
            true => self.0.insert(key, workload["status"]["admission"].clone()),
            false => self.0.remove(&key),
        };
    }

    fn get(&self, parent: &Value, flavor: &str) -> Option<&Value> {
        self.0.get(&(parent["metadata"]["uid"].text().to_owned(), flavor.to_owned()))
    }
}

/// Returns whether the parent may move between these flavors. A single pod would not survive a move.
fn allows_move(queue: &Value, parent: &Value, from: &str, to: &str) -> bool {
    let is_single_pod = parent.stands_for_pods() && parent.owner()["controller"] == true;
    let rank = |flavor: &str| queue.quotas().position(|(name, _)| name == flavor);
    let last = rank(queue.migration()["constraints"]["lastAcceptableFlavorName"].text());
    queue.migration()["mode"] == "TryPreferredFlavors"
        && !is_single_pod
        && rank(to).is_some_and(|to| Some(to) < rank(from) && last.is_none_or(|last| to <= last))
}

pub(super) fn quota_comes_through_a_variant(step: &Step) -> Verdict {
    let (workload, name) = (step.new, step.new.name());
    let Some(reservation) = workload.reservation().filter(|_| step.old.reservation().is_none()) else {
        return Ok(());
    };
    if let Some(flavor) = workload.allowed_flavor() {
        require!(
            flavor == reservation.flavor,
            "{name} is the variant for {flavor}, and took {reservation:?}"
        );
    }
    if workload.is_parent() {
        let terms = |admission: &Value| {
            let assignment = &admission["podSetAssignments"][0];
            [&admission["clusterQueue"], &assignment["count"], &assignment["resourceUsage"]].map(Value::clone)
        };
        let admitted = step.history.admitted_variants.get(workload, reservation.flavor);
        require!(
            admitted.map(terms) == Some(terms(&workload["status"]["admission"])),
            "{name} took {reservation:?}, and its variant has {admitted:?}"
        );
    }
    Ok(())
}

pub(super) fn a_job_moves_only_to_a_better_admitted_variant(step: &Step) -> Verdict {
    let moves = step.new.condition("Evicted").is_some_and(|it| it["reason"] == "FlavorMigration");
    let Some(reservation) =
        step.old.reservation().filter(|_| moves && step.new.is_parent() && !step.old.is("Evicted"))
    else {
        return Ok(());
    };
    let has_target = |queue: &Value| {
        queue.quotas().any(|(flavor, _)| {
            allows_move(queue, step.new, reservation.flavor, flavor)
                && step.history.admitted_variants.get(step.new, flavor).is_some()
        })
    };
    require!(
        step.history.last_seen(CLUSTER_QUEUES, reservation.queue, step.seen).into_iter().any(has_target),
        "{} leaves {}, and has no admitted variant that its policy prefers",
        step.new.name(),
        reservation.flavor
    );
    Ok(())
}

pub(super) fn each_parent_has_its_variants(Rest { view, setup, .. }: &Rest) -> Verdict {
    for workload in view.all(WORKLOADS).filter(|it| it.is_live()) {
        let name = workload.name();
        if workload.is_variant() {
            let parent = view.parent_of(workload).filter(|parent| parent.is_live() && parent.is_parent());
            require!(parent.is_some(), "{name} has outlived its parent");
            continue;
        }
        let local_queue = view.get(LOCAL_QUEUES, workload["spec"]["queueName"].text());
        let queue = workload.reservation().map(|it| it.queue).or(local_queue.map(Read::name));
        let queue = queue.and_then(|it| view.get(CLUSTER_QUEUES, it));
        let Some(queue) = queue.filter(|it| !it.migration().is_null() && !workload.is_elastic()) else {
            require!(!workload.is_parent(), "{name} is a parent, and concurrent admission is not for it");
            continue;
        };
        require!(workload.is_parent(), "{name} has not become a parent");
        if workload["spec"]["active"] == true && !setup.is_unwritable(workload) {
            let variants: Vec<_> = view.owned_by(WORKLOADS, workload).collect();
            variants_suit(workload, queue, &variants).map_err(|fault| format!("{name} {fault}"))?;
        }
    }
    Ok(())
}

fn variants_suit(parent: &Value, queue: &Value, variants: &[&Value]) -> Verdict {
    let flavors: Vec<_> = variants.iter().filter_map(|variant| variant.allowed_flavor()).collect();
    require!(
        flavors.len() == queue.quotas().count() && queue.quotas().all(|(it, _)| flavors.contains(&it)),
        "has variants for {flavors:?}"
    );
    let current = parent.reservation().map(|it| it.flavor);
    for (variant, flavor) in variants.iter().zip(flavors) {
        let is_in_use = current == Some(flavor);
        // A variant that is admitted and not in use would be a move that was never made.
        require!(variant.is("Admitted") == is_in_use, "runs on {current:?}, unlike its variant for {flavor}");
        let is_wanted =
            is_in_use || current.is_none_or(|current| allows_move(queue, parent, current, flavor));
        let is_rejected = variant
            .condition("Evicted")
            .is_some_and(|it| it["reason"].text().starts_with("DeactivatedDueTo"));
        let is_active = variant["spec"]["active"] == true;
        require!(
            is_active == is_wanted || (is_rejected && !is_active),
            "runs on {current:?}, and its variant for {flavor} has active={is_active}"
        );
    }
    Ok(())
}
