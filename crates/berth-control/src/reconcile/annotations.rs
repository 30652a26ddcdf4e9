//! Warns of an object's `berth/` annotations that cannot be read, or have no effect.

use berth_api::field::summarize;

use crate::base::{Event, Target};
use crate::store::Store;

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
    (!faults.is_empty())
        .then(|| Event::warning("InvalidAnnotation", format!("{effect}: {}", summarize(&faults))))
}
