//! This crate runs the whole manager on the sandbox, in paused time, under random users and random faults.
//! A seed replays its run exactly. `docs/simulation.md` describes a run, and how to add a feature.

mod checkers;
mod coverage;
mod events;
mod journal;
mod load;
mod multikueue;
mod network;
mod placement;
mod random;
mod replicas;
mod run;
mod timed;
mod turns;
mod view;
mod world;

pub use checkers::{Checker, Violation};
pub use coverage::{MODES, Mode};
pub use journal::Counts;
pub use load::{Load, Measures};
pub use network::Plant;
pub use run::{Features, Options, Report, simulate};
pub use turns::Turns;
