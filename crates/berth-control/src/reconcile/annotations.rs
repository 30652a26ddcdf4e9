//! Warns of an object's `berth/` annotations that cannot be read, or have no effect.

use berth_api::field::summarize;

use crate::base::{Event, Source, Target};
use crate::store::Store;

const BUDGETS_UNKNOWN: &str = "Only jobs with berth/movable: \"true\" are moved for a gang, since the manager cannot \
    list and watch poddisruptionbudgets.policy. Give its ClusterRole that right";

pub(super) fn warning(store: &Store, target: &Target) -> Option<Event> {
    let policy = store.policy(target)?;
    let faults = [
        store.faulty_annotations(target),
        &store.dangling_references(target, store.annotated(target)?, policy),
    ]
    .concat();
    let effect = match store.faulty_annotations(target) {
        _ if policy.has_faulty_budget => "No job starts until the budget is mended",
        [] => "An entry has no effect",
        _ => "Ignored",
    };
    let invalid = (!faults.is_empty())
        .then(|| Event::warning("InvalidAnnotation", format!("{effect}: {}", summarize(&faults))));
    let is_blind = policy.defragments == Some(true) && store.is_unavailable(Source::DisruptionBudget);
    invalid.or_else(|| is_blind.then(|| Event::warning("DisruptionBudgetsUnknown", BUDGETS_UNKNOWN)))
}
