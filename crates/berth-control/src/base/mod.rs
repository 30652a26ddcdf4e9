//! The values that every layer shares, and the queues that hold work until its turn comes.

mod collections;
pub(crate) mod conditions;
mod draft;
mod effects;
mod events;
mod optional_sources;
mod plan;
mod raw_object;
mod reasons;
mod request;
mod sent;
mod source;
mod versions;
mod work_queue;
mod write;

pub(crate) use self::collections::{Multimap, in_namespace, put};
pub(crate) use self::draft::{Draft, Priority};
pub(crate) use self::effects::{Effect, Effects};
pub(crate) use self::events::{Event, Outbox, Record, shortened};
pub(crate) use self::optional_sources::{
    CLUSTER, CONFIG, DeviceKind, MultiKueue, REQUEST, SOURCES, TEMPLATE, TURN, multikueue_sources,
};
pub(crate) use self::plan::{Plan, not_before};
pub(crate) use self::raw_object::{Head, RawObject, decoded, identify, report_unreadable};
pub(crate) use self::reasons::{GATED, INADMISSIBLE, Reason, has_detailed_reasons};
pub use self::request::{Failure, LONGEST_REQUEST, Request, Verb, is_too_large};
pub(crate) use self::request::{LONG_ENOUGH, lasting_cause};
pub(crate) use self::sent::Sent;
pub(crate) use self::source::Target;
pub use self::source::{Change, LEDGER_LABEL, Selection, Source};
pub(crate) use self::versions::{ObjectVersion, Versions};
pub use self::work_queue::Lane;
pub(crate) use self::work_queue::{Failures, LONGEST_RETRY, SubQueue, WorkQueue, later};
pub(crate) use self::write::{Action, Write, activity_write, add, changes, removal, remove};
