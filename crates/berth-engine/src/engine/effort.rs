//! A measure of work that is the same on every machine. Its unit is one trial move in the tree of quota.

pub(super) const CYCLE: u64 = 30;
pub(super) const VERDICT: u64 = 100;
pub(super) const PLACEMENT: u64 = 2000;
pub(super) const AGING: u64 = 40;
/// One stop on the way to a booked start.
pub(super) const STOP: u64 = 20;

impl super::Engine {
    /// The work of all its life, and that of the engine that it is a copy of. A million takes some 50 ms.
    pub fn effort(&self) -> u64 {
        self.effort + self.forest.moves
    }
}
