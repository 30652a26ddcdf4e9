//! Each mode lists the events that its seeds must reach, since a checker proves nothing about a case that no run
//! meets.

use crate::journal::Counts;
use crate::run::{Features, Options};

/// A mode is one flag of the command, or none, with the events that its runs must produce.
pub struct Mode {
    pub name: &'static str,
    /// So many seeds run even if the list is complete sooner, so that every mode gets its share of faults.
    pub fewest_seeds: u64,
    /// An event that so many seeds have not produced counts as out of reach.
    pub most_seeds: u64,
    multikueue: bool,
    features: Features,
    must_happen: &'static [&'static str],
}

impl Mode {
    /// Returns the mode that these options select. A combination of flags or a planted fault selects none.
    pub fn of(options: Options) -> Option<&'static Self> {
        let matches =
            |mode: &&Self| (mode.multikueue, mode.features) == (options.multikueue, options.features);
        MODES.iter().find(matches).filter(|_| options.plant.is_none())
    }

    pub fn options(&self) -> Options {
        Options { multikueue: self.multikueue, features: self.features, ..Options::default() }
    }

    /// Returns the events of this mode's list that have not happened.
    pub fn missing(&self, counts: &Counts) -> Vec<&'static str> {
        let faults = FAULTS.iter().filter(|_| !self.multikueue);
        self.must_happen.iter().chain(faults).copied().filter(|event| !counts.contains_key(*event)).collect()
    }
}

/// Every mode with one cluster must meet these, so that its feature is known to have run beside them.
const FAULTS: &[&str] = &[
    "replica: killed",
    "replica: took over from another",
    "request: AlwaysRefused",
    "request: LandsLate",
    "request: Overtaken",
    "request: ReplyLost",
    "watch: Breaks",
    "watch: Expires",
];

pub const MODES: &[Mode] = &[
    Mode {
        name: "default",
        fewest_seeds: 60,
        most_seeds: 200,
        multikueue: false,
        features: Features::NONE,
        must_happen: &[
            "admitted",
            "admitted after a check",
            "admitted in part",
            "admitted: pods",
            "admitted: a larger slice",
            "a slice shrank",
            "a group got replacements",
            "evicted: AdmissionCheck",
            "evicted: ClusterQueueStopped",
            "evicted: Deactivated",
            "evicted: DeactivatedDueToAdmissionCheck",
            "evicted: DeactivatedDueToMaximumExecutionTimeExceeded",
            "evicted: DeactivatedDueToRequeuingLimitExceeded",
            "evicted: LocalQueueStopped",
            "evicted: PodsExceedAdmission",
            "evicted: PodsReadyTimeout",
            "evicted with orphaned pods",
            "preempted: InClusterQueue",
            "preempted: InCohortFairSharing",
            "preempted: InCohortReclamation",
            "reclaimed pods",
            "replica: lost its Lease",
        ],
    },
    Mode {
        name: "topology",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { topology: true, ..Features::NONE },
        must_happen: &[
            "evicted: NodeFailures",
            "placed",
            "placed: a larger slice",
            "placed: in a required domain",
            "placed: in slices",
            "placed: pods",
            "a host was replaced",
            "a pod was failed with its host",
        ],
    },
    Mode {
        name: "time",
        fewest_seeds: 60,
        most_seeds: 200,
        multikueue: false,
        features: Features { time: true, ..Features::NONE },
        must_happen: &[
            "a ledger was written",
            "a pod got notice",
            "a start had a bound",
            "evicted: DeactivatedDueToMaximumExecutionTimeExceeded",
            "preempted: InClusterQueue",
            "preempted: InCohortReclamation",
            "refused: budget of",
            "refused: is booked",
            "refused: kept by a reservation",
            "refused: may run only",
            "evicted: BudgetExhausted",
            "timed: Aging",
            "timed: Backfill",
            "timed: Guarantee",
            "timed: Reservations",
            "timed: Aging on a worker",
            "timed: Backfill on a worker",
            "timed: Guarantee on a worker",
            "timed: Reservations on a worker",
        ],
    },
    Mode {
        name: "multikueue",
        fewest_seeds: 20,
        most_seeds: 200,
        multikueue: true,
        features: Features::NONE,
        must_happen: &[
            "evicted: AdmissionCheck",
            "evicted: Preempted",
            "finished: Succeeded",
            "a worker was lost",
            "a lost worker still ran the job",
            "outage while nominated",
            "outage while placed",
            "outage while evicted",
        ],
    },
    Mode {
        name: "variants",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { variants: true, ..Features::NONE },
        must_happen: &[
            "evicted: ConcurrentAdmission",
            "evicted: FlavorMigration",
            "evicted: VariantEvicted",
            "variants: a parent was admitted",
            "variants: a parent of pods was admitted",
            "variants: a parent was placed",
            "variants: a parent was preempted",
            "variants: one passed a check",
            "variants: one was rejected",
            "variants: one was deleted while in use",
        ],
    },
    Mode {
        name: "provisioning",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { provisioning: true, ..Features::NONE },
        must_happen: &[
            "provisioning: a second attempt",
            "provisioning: an open request was deleted",
            "provisioning: a booking expired after the admission",
            "provisioning: Ready",
            "provisioning: Ready without a request",
            "provisioning: Retry",
            "provisioning: Rejected after its retries",
            "provisioning: Rejected with its nodes revoked",
            "provisioning: admitted beside another check",
            "provisioning: placed once its nodes came",
        ],
    },
    Mode {
        name: "devices",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { devices: true, ..Features::NONE },
        must_happen: &[
            "devices: reserved",
            "devices: reserved for pods",
            "devices: reserved for a larger slice",
            "devices: reserved once they could be counted",
            "devices: reclaimed",
            "devices: a holder was preempted",
            "devices: refused for quota",
            "devices: refused for a selector",
            "devices: refused for a missing object",
        ],
    },
    Mode {
        name: "serving",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { serving: true, ..Features::NONE },
        must_happen: &[
            "serving: a group was preempted",
            "serving: a group was placed",
            "serving: quota was released at zero replicas",
            "serving: a group was resized",
            "serving: a Workload was taken over",
            "serving: a Deployment's pod started",
            "serving: a StatefulSet's pod started",
            "serving: a LeaderWorkerSet's pod started",
            "serving: a new image started within an admission",
        ],
    },
    Mode {
        name: "latest",
        fewest_seeds: 40,
        most_seeds: 200,
        multikueue: false,
        features: Features { latest: true, ..Features::NONE },
        must_happen: &[
            "latest: effective quotas changed",
            "latest: preempted by a rule",
            "latest: evicted while unscheduled",
            "latest: kept from a crowded domain",
            "latest: grew in part",
            "latest: placed by its devices",
        ],
    },
    Mode {
        name: "users",
        fewest_seeds: 30,
        most_seeds: 200,
        multikueue: false,
        features: Features { users: true, ..Features::NONE },
        must_happen: &[
            "admitted after another job",
            "evicted: RequeuedByUser",
            "refused: cannot start",
            "refused: is held",
            "history: a gap",
            "history: a reply was lost",
            "history: the database was down",
            "preempted: InClusterQueue",
            "refused: user \"ada\"",
        ],
    },
    Mode {
        name: "waste",
        fewest_seeds: 30,
        most_seeds: 300,
        multikueue: false,
        features: Features { waste: true, ..Features::NONE },
        must_happen: &[
            "a move began",
            "a move ended",
            "a move for maintenance began",
            "a slice shrank for a preemptor",
            "evicted: NodeMaintenance",
            "preempted: InClusterQueue",
        ],
    },
];
