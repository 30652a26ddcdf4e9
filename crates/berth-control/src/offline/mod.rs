//! The same store and scheduler without a writer: for files, a dashboard, a shadow run and a replay.

mod maintenance;
pub mod mirror;
mod outcome;
mod replay;
pub mod shadow;
mod snapshot;

pub use self::maintenance::{HitJob, MaintenanceReport, NodeWindow};
pub use self::outcome::{Outcome, Start, Stop};
pub use self::replay::{Replay, Step, Submitted};
pub use self::snapshot::Snapshot;
