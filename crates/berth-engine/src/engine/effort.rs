//! A measure of work that is the same on every machine. Its unit is one simulated change in the quota tree.

pub(super) const CYCLE: u64 = 30;
pub(super) const VERDICT: u64 = 100;
pub(super) const PLACEMENT: u64 = 2000;
pub(super) const AGING: u64 = 40;
/// The cost of one step along the timeline to a booked start.
pub(super) const STOP: u64 = 20;

impl super::Engine {
    /// Returns all the work done so far, including that of the engine it was copied from. A million takes some 50 ms.
    pub fn effort(&self) -> u64 {
        self.effort + self.forest.moves
    }
}
