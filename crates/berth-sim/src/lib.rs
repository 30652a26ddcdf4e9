//! The whole manager on the sandbox, on one thread in paused time, under random users and random faults.
//! A seed replays its run exactly. `docs/simulation.md` describes a run, and how a feature joins it.

mod checkers;
mod dice;
mod events;
mod fleet;
mod journal;
mod load;
mod multikueue;
mod network;
mod placement;
mod run;
mod turns;
mod view;
mod world;

pub use checkers::{Checker, Violation};
pub use journal::{COVERAGE, Tally};
pub use load::{Load, Measures};
pub use multikueue::FLEET_COVERAGE;
pub use network::Plant;
pub use run::{Features, Options, Report, simulate};
pub use turns::Turns;
