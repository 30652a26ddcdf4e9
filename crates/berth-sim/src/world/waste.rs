//! This module has every queue take the cheapest victims, and move jobs for gangs.

use berth_testbed::fixtures::With;

use super::Setup;
use crate::random::Random;

impl Setup {
    /// A stop loses at most a second, so that a move pays within a run.
    pub(super) fn add_waste(&mut self, random: &mut Random) {
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            *queue = queue
                .take()
                .annotated("berth/victim-choice", "LeastWaste")
                .annotated("berth/defragment", "true")
                .annotated("berth/checkpoint-interval", random.one_of(["1s", "1s", "2s"]))
                .annotated("berth/preemption-notice", random.one_of(["0s", "0s", "2s"]));
        }
    }
}
