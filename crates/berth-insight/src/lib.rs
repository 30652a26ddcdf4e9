//! Answers questions about the state of a cluster, with the manager's own store and engine.

pub mod explain;
mod import;
mod kinds;
mod lint;
mod objects;
mod plan;
mod schemas;
pub mod simulate;
mod snapshot;
mod span;
mod spelling;
pub mod tables;
mod top;
mod trace;
mod usage;

pub use import::{Importer, Mapping, PodImport};
pub use kinds::{KnownKind, TrialRun, trial_run};
pub use lint::{Finding, LINT_RULES, lint};
pub use objects::{InputError, Objects};
pub use plan::{Answer, plan};
pub use snapshot::is_in_snapshots;
pub use span::span;
pub use spelling::did_you_mean;
pub use top::{Member, Quota, top, tree};
pub use trace::Trace;
pub use usage::{ask, maintenance, shares, usage};
