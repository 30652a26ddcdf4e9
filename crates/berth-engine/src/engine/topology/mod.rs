//! The steps of the engine that place pods on nodes. The placement itself is in [`crate::topology`].

mod assumed;
mod defragment;
mod maintenance;
mod move_plan;
mod nodes;
mod replacement;

pub(super) use self::assumed::AssumedPlacements;
pub(super) use self::defragment::Defragmenter;
pub use self::defragment::Move;
pub(super) use self::nodes::Neighbours;
