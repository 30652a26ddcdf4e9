//! The finalizer that keeps a queue, flavor, check or topology for as long as something uses it.

use berth_api::keys::IN_USE_FINALIZER;
use berth_api::meta::ObjectMeta;

use crate::base::{Action, Lane, Source, Target, Write, add, removal};
use crate::scheduler::Scheduler;
use crate::store::{QueueEntry, Store};

pub(super) fn guard_cluster_queue(
    store: &Store,
    scheduler: &Scheduler,
    target: &Target,
    queue: &QueueEntry,
) -> Option<Write> {
    let name = &queue.object.metadata.name;
    guard(target, &queue.object.metadata, || {
        store.workloads().totals().cluster_queue(name).reserving > 0 || scheduler.intents().reserves_in(name)
    })
}

pub(super) fn guard_referenced(store: &Store, target: &Target) -> Option<Write> {
    let name = target.key.name();
    let mut queues = store.cluster_queues().values();
    match target.source {
        Source::Flavor => guard(target, &store.flavors().get(name)?.metadata, || {
            queues.any(|it| it.flavors().any(|own| own == name))
        }),
        Source::AdmissionCheck => guard(target, &store.checks().get(name)?.metadata, || {
            queues.any(|it| it.check_rules().any(|rule| rule.name == name))
        }),
        _ => guard(target, &store.topologies().get(name)?.metadata, || {
            store.flavors().values().any(|flavor| flavor.spec.topology_name.as_deref() == Some(name))
        }),
    }
}

fn guard(target: &Target, metadata: &ObjectMeta, in_use: impl FnOnce() -> bool) -> Option<Write> {
    let place = metadata.finalizers.iter().position(|name| name == IN_USE_FINALIZER);
    let operations = match (metadata.deletion_timestamp, place) {
        (None, None) if metadata.finalizers.is_empty() => {
            vec![add("/metadata/finalizers", [IN_USE_FINALIZER])]
        }
        (None, None) => vec![add("/metadata/finalizers/-", IN_USE_FINALIZER)],
        (Some(_), Some(place)) if !in_use() => removal(place),
        _ => return None,
    };
    Some(Write::new(Lane::Tidy, target.clone(), Action::Patch(operations)))
}
