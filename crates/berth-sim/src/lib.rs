//! The whole manager on the sandbox, on one thread in paused time, under random users and random faults.
//! A seed replays its run exactly. `docs/simulation.md` describes a run, and how a feature joins it.

mod checkers;
mod coverage;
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
pub use coverage::{MODES, Mode};
pub use journal::Tally;
pub use load::{Load, Measures};
pub use network::Plant;
pub use run::{Features, Options, Report, simulate};
pub use turns::Turns;
