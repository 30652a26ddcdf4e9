//! Why a Workload has no quota, in the words of its QuotaReserved condition.

use std::collections::BTreeMap;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_engine::{Cause, Obstacle, PodSetRefusal, Refusal};

pub(crate) const INADMISSIBLE: &str = "Inadmissible";
pub(crate) const GATED: &str = "AdmissionGated";
const PENDING: &str = "Pending";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reason {
    plain: &'static str,
    /// It is used with the gate `UnadmittedWorkloadsObservability`.
    detailed: &'static str,
}

pub(crate) fn has_detailed_reasons(settings: &Settings) -> bool {
    settings.gates.enabled(Gate::UnadmittedWorkloadsObservability)
}

impl Reason {
    pub(crate) const PENDING_EVALUATION: Self = Self::pending("PendingEvaluation");

    pub(crate) const MISCONFIGURED: Self = Self { plain: INADMISSIBLE, detailed: "Misconfigured" };

    pub(crate) const DEVICES_UNRESOLVED: Self =
        Self { plain: INADMISSIBLE, detailed: "DRAResourcesUnresolved" };

    pub(crate) const INVALID: Self = Self::pending(Self::MISCONFIGURED.detailed);

    pub(crate) const SUSPENDED: Self = Self { plain: INADMISSIBLE, detailed: "Suspended" };

    pub(crate) const DEACTIVATED: Self = Self::pending("Deactivated");

    pub(crate) const GATED: Self = Self { plain: GATED, detailed: GATED };

    pub(crate) const ON_HOLD: Self = Self { plain: "OnHold", detailed: "OnHold" };

    const AWAITS_VICTIMS: Self = Self::pending("WaitingForPreemptedWorkloads");

    const AWAITS_QUOTA: Self = Self::pending("WaitingForQuota");

    /// The least severe comes first.
    const PLACEMENT_FAILURES: [Self; 4] = [
        Self::pending("TopologyPlacementFailed"),
        Self::AWAITS_QUOTA,
        Self::pending("ExceedsMaxQuota"),
        Self::pending("NoMatchingFlavor"),
    ];

    const fn pending(detailed: &'static str) -> Self {
        Self { plain: PENDING, detailed }
    }

    pub(crate) fn word(self, settings: &Settings) -> &'static str {
        if has_detailed_reasons(settings) { self.detailed } else { self.plain }
    }

    pub(crate) fn is(self, told: &str) -> bool {
        told == self.detailed
    }

    /// Returns whether the scheduler gives that reason.
    pub(crate) fn is_verdict(told: &str) -> bool {
        let mut all = Self::PLACEMENT_FAILURES.iter().chain([&Self::AWAITS_VICTIMS]);
        told == PENDING || told.starts_with("Waiting") || all.any(|reason| reason.is(told))
    }

    pub(crate) fn of(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Unassigned { victims: 1.., .. } | Refusal::FitsAfterPreemptions => Self::AWAITS_VICTIMS,
            Refusal::Unassigned { pod_sets, .. } => pod_sets
                .iter()
                .map(severity)
                .max()
                .map_or(Self::AWAITS_QUOTA, |it| Self::PLACEMENT_FAILURES[it]),
            Refusal::AwaitingPodsReady => Self { plain: "Waiting", detailed: "WaitingForPodsReady" },
            Refusal::Obstacle(Obstacle::PreemptionGated) => Self::pending(GATED),
            Refusal::Obstacle(_)
            | Refusal::NoPodSets
            | Refusal::MissingQueue(_)
            | Refusal::CohortCycle(_) => Self::INVALID,
            Refusal::InactiveQueue(_) => Self::pending(Self::SUSPENDED.detailed),
            Refusal::Behind { .. } => Self::PENDING_EVALUATION,
            _ => Self::AWAITS_QUOTA,
        }
    }
}

/// Returns a flavor is as bad as its worst cause, and the pod set needs only its best flavor.
fn severity(pod_set: &PodSetRefusal) -> usize {
    let mut worst = BTreeMap::<&str, usize>::new();
    for cause in &pod_set.causes {
        let (flavor, severity) = match cause {
            Cause::Topology { flavor, .. } => (flavor.as_str(), 0),
            Cause::Short { flavor, .. } | Cause::Booked { flavor, .. } | Cause::Reserved { flavor, .. } => {
                (flavor.as_str(), 1)
            }
            Cause::AllowanceExceeded(_) => ("", 1),
            Cause::OverCapacity { flavor, .. } => (flavor.as_str(), 2),
            _ => ("", 3),
        };
        worst.entry(flavor).and_modify(|it| *it = severity.max(*it)).or_insert(severity);
    }
    worst.into_values().min().unwrap_or(1)
}
