//! Questions put to the state of a cluster, answered by the manager's own index and engine.

mod kinds;
mod objects;
mod plan;
pub mod simulate;
mod span;
mod spelling;
mod trace;

pub use kinds::{KnownKind, Rehearsal, rehearse};
pub use objects::{InputError, Objects};
pub use plan::{Answer, plan};
pub use span::span;
pub use spelling::did_you_mean;
pub use trace::Trace;
