//! Queues, cohorts, flavors, checks and topologies, which the store and the scheduler take in together.

use berth_api::SmolStr;
use berth_api::field::FieldError;
use berth_api::meta::LabelSelector;
use berth_api::resource::Key;
use berth_api::v1beta2::{
    AdmissionCheck, AdmissionChecksStrategy, ClusterQueue, Cohort, EffectiveQuotas, LocalQueue,
    ResourceFlavor, ResourceFlavorSpec, StopPolicy, Topology,
};

use crate::base::{Effects, Source, Target};
use crate::features::budgets::Budgets;
use crate::scheduler::Scheduler;
use crate::store::{Mode, QueueEntry, Store};

/// What a ClusterQueue's Workloads depend on outside the engine. A mere quota edit changes none of it.
#[derive(PartialEq)]
struct QueueTerms<'a> {
    stop_policy: StopPolicy,
    deleting: bool,
    selector: &'a Option<LabelSelector>,
    checks: &'a Option<AdmissionChecksStrategy>,
    flavors: Vec<&'a SmolStr>,
}

fn terms(queue: &QueueEntry) -> QueueTerms<'_> {
    let ClusterQueue { metadata, spec, .. } = &queue.object;
    QueueTerms {
        stop_policy: spec.stop_policy,
        deleting: metadata.deletion_timestamp.is_some(),
        selector: &spec.namespace_selector,
        checks: &spec.admission_checks_strategy,
        flavors: queue.flavors().collect(),
    }
}

pub(super) fn set_topology(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    topology: Option<Topology>,
    effects: &mut Effects,
) {
    let (name, spec) = (key.text(), topology.as_ref().map(|topology| topology.spec.clone()));
    if store.put_topology(name, topology).map(|topology| topology.spec) == spec {
        return;
    }
    store.begin_node_sync();
    for (flavor, _) in store.flavors().iter().filter(|(_, it)| it.spec.topology_name.as_ref() == Some(name)) {
        scheduler.sync_flavor(flavor, store);
    }
    reconsider(store, scheduler, effects);
    reassess_queues(store, scheduler, |_| true, effects);
}

pub(super) fn set_flavor(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    flavor: Option<ResourceFlavor>,
    effects: &mut Effects,
) {
    let (name, spec) = (key.text(), flavor.as_ref().map(|flavor| flavor.spec.clone()));
    let before = store.put_flavor(name, flavor).map(|flavor| flavor.spec);
    if before == spec {
        return;
    }
    scheduler.sync_flavor(name, store);
    // Its Workloads may have been admitted, or may have to wait, as those of another kind of flavor.
    let topology = |spec: &Option<ResourceFlavorSpec>| spec.as_ref().and_then(|it| it.topology_name.clone());
    if topology(&before) != topology(&spec) {
        let users = store.cluster_queues().iter().filter(|(_, it)| it.flavors().any(|own| own == name));
        let users: Vec<_> = users.map(|(queue, _)| queue.clone()).collect();
        users.iter().for_each(|queue| store.enqueue_dependents(queue, true, effects));
    }
    if let Some(before) = before {
        reconsider(store, scheduler, effects);
        before
            .topology_name
            .into_iter()
            .for_each(|topology| effects.enqueue(Source::Topology.named(&topology)));
    }
    reassess_queues(store, scheduler, |queue| queue.flavors().any(|own| own == name), effects);
    effects.enqueue_blocked();
}

pub(super) fn set_check(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    check: Option<AdmissionCheck>,
    effects: &mut Effects,
) {
    store.put_check(key.text(), check);
    reassess_queues(
        store,
        scheduler,
        |queue| queue.check_rules().any(|rule| rule.name == key.name()),
        effects,
    );
}

pub(super) fn set_cohort(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    cohort: Option<Cohort>,
    effects: &mut Effects,
) {
    let before = store.put_cohort(key.text(), cohort);
    if before.as_ref().map(|it| &it.spec) != store.cohorts().get(key.text()).map(|it| &it.spec) {
        scheduler.sync_cohort(key.name(), store);
        if before.is_some() {
            effects.pause_for_edits();
        }
        reconsider(store, scheduler, effects);
        reassess_queues(store, scheduler, |queue| !queue.object.spec.cohort_name.is_empty(), effects);
        store.enqueue_shares(effects);
    }
}

pub(super) fn set_cluster_queue(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    queue: Option<(ClusterQueue, Option<&FieldError>)>,
    effects: &mut Effects,
) {
    let name = key.text();
    let before = store.put_cluster_queue(name, queue);
    let marks =
        |queue: &QueueEntry| (queue.object.metadata.labels.clone(), queue.preemption_config().cloned());
    if store.has_preemption_configs()
        && before.as_ref().map(marks) != store.cluster_queues().get(name).map(marks)
    {
        // A rule may select queues by their labels.
        reconsider(store, scheduler, effects);
        let is_concerned =
            |it: &QueueEntry| it.preemption_config().is_some() || it.object.metadata.name == *name;
        reassess_queues(store, scheduler, is_concerned, effects);
    }
    let after = store.cluster_queues().get(name);
    let terms_changed = before.as_ref().map(terms) != after.map(terms);
    let basis = |queue: &'_ QueueEntry| (queue.object.spec.clone(), queue.fault.clone());
    if !terms_changed && before.as_ref().map(basis) == after.map(basis) {
        return;
    }
    if let Some(before) = &before {
        effects.pause_for_edits();
        reconsider(store, scheduler, effects);
        before.flavors().for_each(|flavor| effects.enqueue(Source::Flavor.named(flavor)));
        before.check_rules().for_each(|rule| effects.enqueue(Source::AdmissionCheck.named(&rule.name)));
    }
    if terms_changed && store.settings().extras.populator.is_some() && store.is_current() {
        store.namespaces().keys().for_each(|name| effects.enqueue(Source::Namespace.named(name)));
    }
    // Their annotations may name its resources.
    if let Some(queue) = store.cluster_queues().get(name) {
        let cohorts = store.cohorts_above(&queue.object.spec.cohort_name).map(|it| Source::Cohort.named(it));
        let related = cohorts.chain(queue.flavors().map(|it| Source::Flavor.named(it)));
        related.filter(|it| store.policy(it).is_some()).for_each(|it| effects.enqueue(it));
    }
    let activity_changed = reassess_queue(store, scheduler, name);
    store.enqueue_dependents(name, terms_changed || activity_changed, effects);
    store.enqueue_shares(effects);
}

/// A fixed set of objects gets no writes, so it is given at once what they would come to.
pub(super) fn suppose_effective_quotas(
    store: &mut Store,
    scheduler: &mut Scheduler,
    Target { source, key }: &Target,
    quotas: Option<EffectiveQuotas>,
    effects: &mut Effects,
) {
    if *source == Source::Cohort {
        let mut cohort = store.cohorts().get(key.name()).cloned();
        cohort.iter_mut().for_each(|it| it.status.effective_quotas.clone_from(&quotas));
        set_cohort(store, scheduler, key, cohort, effects);
    } else if let Some(mut queue) = store.cluster_queues().get(key.name()).map(|it| it.object.clone()) {
        queue.status.effective_quotas = quotas;
        set_cluster_queue(store, scheduler, key, Some((queue, None)), effects);
    }
}

pub(super) fn set_local_queue(
    store: &mut Store,
    scheduler: &mut Scheduler,
    key: &Key,
    queue: Option<LocalQueue>,
    effects: &mut Effects,
) {
    let terms = |queue: &LocalQueue| {
        (queue.spec.cluster_queue.clone(), queue.spec.stop_policy, queue.metadata.deletion_timestamp)
    };
    let after = queue.as_ref().map(terms);
    let before = store.put_local_queue(key, queue).as_ref().map(terms);
    scheduler.sync_usage(key, store.mode() == Mode::Leading, store);
    if before == after {
        return;
    }
    [before, after]
        .into_iter()
        .flatten()
        .for_each(|(cluster_queue, ..)| effects.enqueue_queue_status(&cluster_queue));
    if store.is_current() {
        store.workloads().in_local_queue(key).for_each(|(_, workload)| effects.enqueue(workload.target()));
    }
}

/// Decisions that are not stored yet were made under rules that no longer hold.
pub(crate) fn reconsider(store: &Store, scheduler: &mut Scheduler, effects: &mut Effects) {
    let affected = scheduler.reconsider();
    store.enqueue_reconsidered(affected, effects);
}

pub(super) fn reassess_queues(
    store: &mut Store,
    scheduler: &mut Scheduler,
    concerned: impl Fn(&QueueEntry) -> bool,
    effects: &mut Effects,
) {
    if !store.is_current() {
        return;
    }
    let names: Vec<_> = store
        .cluster_queues()
        .iter()
        .filter(|(_, queue)| concerned(queue))
        .map(|(name, _)| name.clone())
        .collect();
    for name in names {
        if reassess_queue(store, scheduler, &name) {
            store.enqueue_dependents(&name, true, effects);
        }
    }
}

/// Tells the engine of the queue, and returns whether its activity has changed.
fn reassess_queue(store: &mut Store, scheduler: &mut Scheduler, name: &SmolStr) -> bool {
    let gates = &store.settings().gates;
    let queue = store.cluster_queues().get(name);
    // The engine halts a cycle by itself, and can only tell of one once it knows the queue.
    let active = queue.is_some_and(|queue| store.inactivity(queue, None, gates).is_none());
    scheduler.sync_queue(name, active, store);
    let inactive = queue
        .and_then(|queue| store.inactivity(queue, scheduler.engine().cohort_cycle(name).as_deref(), gates));
    store.set_inactive(name, inactive)
}

/// Follows the `berth/` annotations of an object that has been stored or has gone.
pub(super) fn follow_rules(
    store: &mut Store,
    scheduler: &mut Scheduler,
    budgets: &mut Budgets,
    target: &Target,
    effects: &mut Effects,
) {
    if store.read_annotations(target) {
        enqueue_limited(store, target, effects);
    }
    let Some(change) = scheduler.sync_rules(store, target) else { return };
    for queue in &change.queues {
        if scheduler.sync_policy(queue) || change.is_switched {
            if scheduler.policies().in_force(queue).notice > 0 {
                // That is how the pods of a Workload are found.
                store.begin_node_sync();
            }
            if scheduler.policies().in_force(queue).defragments {
                store.follow_disruption_budgets();
            }
            store.enqueue_dependents(queue, true, effects);
        }
        for local_queue in store.local_queues_of().get(queue) {
            budgets.count_ended_runs(store, scheduler, local_queue, effects);
        }
    }
    if change.has_new_rules {
        reconsider(store, scheduler, effects);
    }
    if target.source == Source::LocalQueue && store.is_current() {
        budgets.count_ended_runs(store, scheduler, &target.key, effects);
        store.enqueue_workloads(store.workloads().in_local_queue(&target.key).map(|(id, _)| id), effects);
    }
}

/// Enqueues the Workloads that the object's limits may apply to.
fn enqueue_limited(store: &Store, Target { source, key }: &Target, effects: &mut Effects) {
    match source {
        _ if !store.is_current() => {}
        Source::LocalQueue => {
            store.enqueue_workloads(store.workloads().in_local_queue(key).map(|(id, _)| id), effects)
        }
        Source::ClusterQueue => store.enqueue_dependents(key.text(), true, effects),
        _ => store.cluster_queues().keys().for_each(|queue| store.enqueue_dependents(queue, true, effects)),
    }
}
