//! Scheduling in time, as far as it is not the engine's: the annotations, time limits, notice and estimates.

mod estimates;
mod limits;
mod rules;
mod runtimes;

use std::collections::BTreeMap;

use berth_api::{Map, SmolStr};
use berth_engine::Scope;

pub use self::estimates::Estimate;
pub(crate) use self::estimates::Estimator;
pub(crate) use self::runtimes::Runtimes;
use crate::events::Event;
use crate::source::Target;

/// What the rules in force for a ClusterQueue ask of its Workloads' lives.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct InForce {
    pub(crate) default_limit: Option<i32>,
    /// In seconds; 0 for none.
    pub(crate) notice: i64,
    /// Its runs go into the usage ledger.
    pub(crate) is_accounted: bool,
}

#[derive(Default)]
pub(crate) struct Timetable {
    /// Only those that differ from the default.
    in_force: Map<InForce>,
    /// The cohort that each queue and cohort names, by which a move in the tree is noticed.
    parents: BTreeMap<Scope, SmolStr>,
    /// For those whose stored annotations make no sense.
    warnings: BTreeMap<Target, Event>,
}

impl Timetable {
    pub(crate) fn in_force(&self, queue: &str) -> InForce {
        self.in_force.get(queue).copied().unwrap_or_default()
    }

    pub(crate) fn warning(&self, target: &Target) -> Option<Event> {
        self.warnings.get(target).cloned()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_force.is_empty()
    }
}
