//! Why a Workload waits, as a value and as the message that operators know.

use crate::timing::AllowanceExceeded;
use crate::{Amount, Name, Obstacle, PlacementFailure, Taint, WorkloadId};

/// Why a Workload waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// Some pod set has no flavor with free quota. If `victims` is above zero, their eviction will free it.
    Unassigned {
        pod_sets: Vec<PodSetRefusal>,
        victims: usize,
    },
    Obstacle(Obstacle),
    NoPodSets,
    /// A cap or a budget keeps it waiting, whatever quota there is.
    AllowanceExceeded(AllowanceExceeded),
    /// The head of another queue goes first, and needs the same quota or nodes.
    RoomTaken,
    /// The head of another queue goes first, and waits for one of the same victims.
    VictimsTaken,
    /// The victims of another queue's head make room for it too.
    FitsAfterPreemptions,
    AwaitingPodsReady,
    /// The head of its own queue cannot start yet, and blocks it.
    Behind {
        head: WorkloadId,
    },
    InactiveQueue(Name),
    MissingQueue(Name),
    CohortCycle(Vec<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSetRefusal {
    pub name: Name,
    pub causes: Vec<Cause>,
}

/// Why a pod set cannot have a flavor now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    Uncovered {
        resource: Name,
    },
    MissingFlavor {
        flavor: Name,
    },
    Taint {
        flavor: Name,
        taint: Taint,
    },
    Affinity {
        flavor: Name,
    },
    /// The pod set inherits pods that run on another flavor.
    FlavorInherited {
        flavor: Name,
        to: Name,
    },
    /// The request would not fit even if nothing else ran. `earlier` is the usage of the earlier pod sets.
    OverCapacity {
        flavor: Name,
        resource: Name,
        earlier: Amount,
        request: Amount,
        capacity: Amount,
        limit: Limit,
    },
    Short {
        flavor: Name,
        resource: Name,
        missing: Amount,
        limit: Limit,
    },
    Topology {
        flavor: Name,
        failure: PlacementFailure,
    },
    /// The pod set must be placed, but requests nothing that a topology flavor covers.
    NoTopologyFlavor,
    /// The quota is free, but the first Workload of that queue needs it before this one would end.
    Booked {
        flavor: Name,
        resource: Name,
        queue: Name,
    },
    /// The quota is free, but a window of that queue needs it before this Workload would end.
    Reserved {
        flavor: Name,
        resource: Name,
        queue: Name,
    },
    /// The allowance is too small for this many pods, or the queue's first Workload needs the rest of it.
    AllowanceExceeded(Box<AllowanceExceeded>),
}

/// The limit that binds, with the name of the queue or cohort that has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    QueueQuota(Name),
    QueueBorrowing(Name),
    /// The quota that is lent within the tree of this root.
    CohortQuota(Name),
    CohortBorrowing(Name),
}

type Format<'a> = &'a dyn Fn(&str, Amount) -> String;

impl Refusal {
    /// Returns the message of the QuotaReserved condition. `format` formats an amount of a resource.
    pub fn message(&self, format: &dyn Fn(&str, Amount) -> String) -> String {
        match self {
            Self::Unassigned { pod_sets, victims } => {
                let causes = pod_sets.iter().map(|each| each.message(format)).collect::<Vec<_>>().join("; ");
                match victims {
                    0 => causes,
                    _ => format!("{causes}. Pending the preemption of {victims} workload(s)"),
                }
            }
            Self::Obstacle(Obstacle::NamespaceMismatch) => {
                "workload namespace doesn't match ClusterQueue selector".into()
            }
            Self::Obstacle(Obstacle::Invalid(message)) => message.to_string(),
            Self::Obstacle(Obstacle::PreemptionGated) => {
                "Workload requires preemption, but it's gated".into()
            }
            Self::NoPodSets => "Workload has no pod sets".into(),
            Self::AllowanceExceeded(allowance_exceeded) => allowance_exceeded.message(format),
            Self::RoomTaken => "Workload no longer fits after processing another workload".into(),
            Self::VictimsTaken => "Workload has overlapping preemption targets with another workload".into(),
            Self::FitsAfterPreemptions => "Workload has overlapping preemption targets with another \
                workload, but will fit after these preemptions complete"
                .into(),
            Self::AwaitingPodsReady => {
                "waiting for all admitted workloads to be in PodsReady condition".into()
            }
            Self::Behind { .. } => {
                "Workload is behind the head of its ClusterQueue, which cannot start yet".into()
            }
            Self::InactiveQueue(queue) => format!("ClusterQueue {queue} is inactive"),
            Self::MissingQueue(queue) => format!("ClusterQueue {queue} doesn't exist"),
            Self::CohortCycle(cohorts) => format!("Cohorts {} form a cycle", cohorts.join(", ")),
        }
    }
}

impl PodSetRefusal {
    fn message(&self, format: Format) -> String {
        let mut causes: Vec<_> = self.causes.iter().map(|cause| cause.message(format)).collect();
        causes.sort();
        format!("couldn't assign flavors to pod set {}: {}", self.name, causes.join(", "))
    }
}

impl Cause {
    pub fn message(&self, format: &dyn Fn(&str, Amount) -> String) -> String {
        match self {
            Self::Uncovered { resource } => format!("resource {resource} unavailable in ClusterQueue"),
            Self::MissingFlavor { flavor } => format!("flavor {flavor} not found"),
            Self::Taint { flavor, taint: Taint { key, value, effect } } => {
                format!("untolerated taint {{{key} {value} {effect} <nil>}} in flavor {flavor}")
            }
            Self::Topology { flavor, failure } => failure.message(flavor),
            Self::NoTopologyFlavor => "it requests no resource of a flavor with a topology".into(),
            Self::Booked { flavor, resource, queue } => format!(
                "the unused {resource} in flavor {flavor} is booked for the first workload of ClusterQueue {queue}, \
                 and this one would not end in time"
            ),
            Self::Reserved { flavor, resource, queue } => format!(
                "the unused {resource} in flavor {flavor} is kept by a reservation of ClusterQueue {queue}, \
                 and this workload would not end before it"
            ),
            Self::AllowanceExceeded(allowance_exceeded) => allowance_exceeded.message(format),
            Self::Affinity { flavor } => format!("flavor {flavor} doesn't match node affinity"),
            Self::FlavorInherited { flavor, to } => {
                format!("could not assign {flavor} flavor since the original workload is assigned: {to}")
            }
            Self::OverCapacity { flavor, resource, earlier, request, capacity, .. } => {
                let [earlier, request, capacity] =
                    [earlier, request, capacity].map(|each| format(resource, *each));
                format!(
                    "insufficient quota for {resource} in flavor {flavor}, previously considered podsets \
                     requests ({earlier}) + current podset request ({request}) > maximum capacity ({capacity})"
                )
            }
            Self::Short { flavor, resource, missing, .. } => {
                let missing = format(resource, *missing);
                format!("insufficient unused quota for {resource} in flavor {flavor}, {missing} more needed")
            }
        }
    }
}
