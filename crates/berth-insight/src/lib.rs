//! Questions put to the state of a cluster, answered by the manager's own index and engine.

mod kinds;
mod objects;
mod plan;
mod spelling;

pub use kinds::{KnownKind, Rehearsal, rehearse};
pub use objects::{InputError, Objects};
pub use plan::{Answer, plan};
pub use spelling::did_you_mean;
