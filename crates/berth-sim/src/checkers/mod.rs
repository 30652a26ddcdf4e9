//! Some checkers run after every stored change, and others once the run is at rest.
//!
//! They read stored JSON and work everything out anew, so they cannot share a mistake with the manager.

mod admissible;
mod admission_checks;
mod after;
mod devices;
mod history;
mod hosts;
mod latest;
mod live_pods;
mod moves;
mod pods;
mod provisioning;
mod quota;
mod room;
mod running;
mod serving;
mod settled;
mod submitters;
mod time;
mod variants;

use std::fmt;

pub(crate) use after::Ends;
pub(crate) use history::{History, SeenRevisions};
pub(crate) use pods::runs;
use serde_json::Value;
pub(crate) use settled::nothing_is_left;
pub(crate) use time::{Executions, billed_core_seconds};

use crate::view::{Read, View};
use crate::world::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checker {
    /// No reservation exceeds quota, or charges other than what is asked for.
    Quota,
    /// A job has one live Workload: never more, and at rest never fewer.
    OneWorkload,
    /// Nothing runs beyond its admission.
    Admitted,
    /// The pods that have not ended never use more than is held for them.
    LivePods,
    /// Admission waits for the checks, and other controllers' fields stay whole.
    AdmissionChecks,
    /// No pod is placed on a node that is full, or not for use.
    Room,
    /// Required levels and slices hold.
    Levels,
    /// No pod loses its topology gate without a free place on a healthy host.
    Ungated,
    /// At rest, no pod keeps its topology gate beside such a place.
    Gated,
    /// At rest, no Workload or pod counts on a host that has failed.
    Hosts,
    /// A job runs on one worker: never on two that can be reached, and at rest on the one that is recorded.
    OneCopy,
    /// A short outage evicts nothing, and a worker's own objects are left alone.
    Harmless,
    /// The API server finds none of the manager's writes invalid.
    ValidWrites,
    /// At rest, nothing waits that could start.
    Admissible,
    /// At rest, a Workload whose reservation cannot be stored says so.
    Reported,
    /// At rest, no Workload or job is halfway through a step of its life.
    Settled,
    /// At rest, planning every object again finds no write that is neither queued nor paused.
    Enqueued,
    /// At rest, the queues' status agrees with a recount.
    Status,
    /// No finalizer outlasts its purpose.
    Finalizers,
    /// Requests cease.
    Rest,
    /// Minimum runtimes, notice, caps and budgets hold, and the ledger agrees with a recount.
    Time,
    /// A job within its nominal quota starts within the notice, minimum runtime and shutdown of its victims.
    Guarantee,
    /// A short job fills a gap, and no filler delays the booked start.
    Backfill,
    /// A job overtakes one of a higher priority exactly if it has waited long enough.
    Aging,
    /// During a reservation its owner starts at once, and nobody else holds its quota.
    Reservations,
    /// The ledgers equal a recount from the pods.
    Bill,
    /// A parent runs on an admitted variant, and moves only as its queue's policy allows.
    Variants,
    /// The provisioning check follows the autoscaler, and a request lasts as long as its reservation.
    Provisioning,
    /// A reservation is charged what its claims cost, and that fits the quota.
    Devices,
    /// Each group of a serving object has one Workload, and its pods start within that Workload's admission.
    Serving,
    /// At rest, the effective quotas share the reported capacity in proportion to the specs.
    Orchestration,
    /// A preemption rule takes only its candidates, and only for its preemptors.
    PreemptionRules,
    /// A Workload that is spread goes to no block that has over its share.
    Spreading,
    NodeDevices,
    Growth,
    /// A Workload has its job's submitter, and no user holds more than the cap for each.
    Users,
    /// At rest, the history has each run once, or a gap where it lay, and its hours are the ledger's.
    History,
    /// No job gets quota while it is held or before its prerequisite is met, and none waits for one that is.
    Dependencies,
    /// A job that is moved keeps its quota, and gets the place that was held for it.
    Moves,
    /// At rest, no job holds a node that is in maintenance.
    Maintenance,
    /// A job gives up pods only down to its minimum, and then asks for its old size again.
    Shrinks,
    /// The manager does not panic.
    Alive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub checker: Checker,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.checker, self.message)
    }
}

/// The error says what is wrong.
pub(crate) type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use require;

/// A step is one stored change. An absent side is null, and `view` includes the change.
pub(crate) struct Step<'a> {
    pub(crate) resource: &'a str,
    pub(crate) old: &'a Value,
    pub(crate) new: &'a Value,
    pub(crate) view: &'a View,
    pub(crate) history: &'a History,
    pub(crate) ends: &'a Ends,
    pub(crate) seen: SeenRevisions,
    /// The change was stored in this second since the epoch.
    pub(crate) second: i64,
}

impl Step<'_> {
    /// Returns the revisions that a Workload's new places may rest on. A changed assignment may land once it
    /// has been sent, so the manager keeps it until the Workload changes.
    fn basis(&self) -> SeenRevisions {
        if self.old.reservation().is_some() {
            self.history.at_last_change(self.new.name())
        } else {
            self.seen
        }
    }
}

pub(crate) struct Rest<'a> {
    pub(crate) view: &'a View,
    pub(crate) setup: &'a Setup,
    pub(crate) executions: &'a Executions,
    pub(crate) database: &'a crate::world::submitters::Database,
}

type Table<'a, T> = &'a [(Checker, fn(&T) -> Verdict)];

pub(crate) fn at_every_change(step: &Step) -> Result<(), Violation> {
    let table: Table<Step> = &[
        (Checker::Variants, variants::quota_comes_through_a_variant),
        (Checker::Variants, variants::a_job_moves_only_to_a_better_admitted_variant),
        (Checker::Provisioning, provisioning::a_state_follows_the_autoscaler),
        (Checker::Provisioning, provisioning::a_job_starts_on_its_request),
        (Checker::Devices, devices::a_reservation_pays_for_its_claims),
        (Checker::Serving, serving::a_pod_starts_within_its_groups_admission),
        (Checker::PreemptionRules, latest::a_rule_takes_only_its_candidates),
        (Checker::NodeDevices, room::new_places_have_their_devices),
        (Checker::Spreading, latest::no_block_is_crowded),
        (Checker::Growth, time::a_growing_job_runs_without_a_gap),
        (Checker::Growth, latest::a_slice_admitted_in_part_adds_pods),
        (Checker::Quota, quota::a_reservation_fits),
        (Checker::LivePods, live_pods::quota_is_held_until_its_pods_have_ended),
        (Checker::OneWorkload, running::at_most_one_workload),
        (Checker::Admitted, running::within_its_admission),
        (Checker::Admitted, pods::queued_pods_run_within_their_admission),
        (Checker::Admitted, pods::an_elastic_job_runs_within_one_slice),
        (Checker::AdmissionChecks, admission_checks::admission_waits_for_them),
        (Checker::AdmissionChecks, admission_checks::foreign_fields_stay),
        (Checker::Room, room::new_places_are_free),
        (Checker::Levels, room::required_levels_hold),
        (Checker::Time, time::a_protected_job_is_not_preempted),
        (Checker::Time, time::a_victim_has_its_notice),
        (Checker::Time, time::a_reservation_is_within_cap_and_budget),
        (Checker::Users, submitters::a_user_keeps_to_the_cap),
        (Checker::Moves, moves::a_mover_gets_the_place_that_was_held),
        (Checker::Shrinks, moves::a_job_shrinks_only_to_its_minimum_and_gets_its_size_back),
        (Checker::Dependencies, after::nothing_starts_before_its_time),
        (Checker::Ungated, hosts::a_pod_is_ungated_into_a_free_place),
    ];
    judge(table, step)
}

pub(crate) fn at_rest(rest: &Rest) -> Result<(), Violation> {
    let table: Table<Rest> = &[
        (Checker::Variants, variants::each_parent_has_its_variants),
        (Checker::Provisioning, provisioning::requests_follow_reservations),
        (Checker::Devices, devices::an_uncountable_claim_is_reported),
        (Checker::Orchestration, latest::the_usable_nodes_are_reported),
        (Checker::Orchestration, latest::capacity_is_shared_by_weight),
        (Checker::Serving, serving::each_group_has_its_workload),
        (Checker::LivePods, live_pods::live_pods_are_within_each_queues_charge),
        (Checker::OneWorkload, settled::each_job_has_its_workload),
        (Checker::OneWorkload, pods::each_elastic_job_has_its_slices),
        (Checker::Settled, pods::no_pod_is_forgotten),
        (Checker::Settled, settled::no_step_is_half_done),
        (Checker::Gated, hosts::no_pod_is_gated_beside_a_free_place),
        (Checker::Hosts, hosts::failed_hosts_are_given_up),
        (Checker::Admissible, admissible::nothing_waits_in_vain),
        (Checker::Reported, admissible::an_unwritable_workload_says_why),
        (Checker::Finalizers, settled::only_what_is_used_is_kept),
        (Checker::Status, settled::counts_agree),
        (Checker::Time, time::the_ledger_has_each_run_once),
        (Checker::Time, time::default_limits_have_run_out),
        (Checker::Moves, moves::no_move_is_left_halfway),
        (Checker::Maintenance, moves::a_node_in_maintenance_is_empty),
        (Checker::Shrinks, moves::no_job_is_left_shrunk),
        (Checker::Dependencies, after::what_is_met_is_recorded),
        (Checker::Users, submitters::each_workload_has_its_jobs_submitter),
        (Checker::History, submitters::the_history_has_each_run_once),
        (Checker::History, submitters::its_hours_are_the_ledgers),
    ];
    judge(table, rest)
}

fn judge<T>(table: Table<T>, subject: &T) -> Result<(), Violation> {
    table.iter().try_for_each(|(checker, check)| {
        check(subject).map_err(|message| Violation { checker: *checker, message })
    })
}
