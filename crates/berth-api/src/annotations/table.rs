//! Every `berth/` annotation.

use super::{
    EXTENSION, MAINTENANCE, PRICE_HISTORY, PRICE_PER_HOUR, Policy, REVIEWED, STOP_AT, SUBMITTER, forms,
    of_jobs,
};

pub(super) struct Annotation {
    pub(super) key: &'static str,
    /// The kinds that may have the annotation. An empty list allows any.
    pub(super) kinds: &'static [&'static str],
    pub(super) form: &'static str,
    /// The error is the cause of a refusal.
    pub(super) read: fn(&str, &mut Policy) -> Result<(), String>,
}

impl Annotation {
    pub(super) fn applies_to(&self, kind: &str) -> bool {
        let is_job =
            !ANY_QUEUE.contains(&kind) && !["ResourceFlavor", "Node", "CapacityProvider"].contains(&kind);
        self.kinds.contains(&kind) || if self.is_of_jobs() { is_job } else { self.kinds.is_empty() }
    }

    /// Returns true if a user may want to write it there.
    pub(super) fn is_offered_to(&self, kind: &str) -> bool {
        self.kinds.contains(&kind)
            || (self.is_of_jobs()
                && ![of_jobs::REQUEUE, of_jobs::SHRUNK].contains(&self.key)
                && self.applies_to(kind))
    }

    fn is_of_jobs(&self) -> bool {
        of_jobs::JobAnnotations::KEYS.contains(&self.key)
    }

    pub(super) fn misplaced(&self) -> String {
        let kinds = self.kinds.iter().copied().chain(self.is_of_jobs().then_some("job"));
        format!("may only stand on a {}", Vec::from_iter(kinds).join(" or "))
    }
}

/// Declares an annotation that Berth writes itself, or that only the sandbox reads.
const fn mark(key: &'static str) -> Annotation {
    Annotation { key, kinds: &[], form: "any text", read: |_, _| Ok(()) }
}

/// Declares an annotation of jobs, which is only checked here.
macro_rules! of_job {
    ($key:ident, $form:expr, $reader:path) => {
        Annotation { key: of_jobs::$key, kinds: &[], form: $form, read: |text, _| $reader(text).map(drop) }
    };
}

/// `key` on `kinds` fills `field` with what `reader` makes of it.
macro_rules! setting {
    ($key:expr, $kinds:expr, $form:expr, $($field:ident).+ = $reader:ident) => {
        Annotation {
            key: $key,
            kinds: $kinds,
            form: $form,
            read: |text, policy| forms::$reader(text).map(|value| policy.$($field).+ = value.into()),
        }
    };
}

const TREE: &[&str] = &["ClusterQueue", "Cohort"];
const ANY_QUEUE: &[&str] = &["ClusterQueue", "Cohort", "LocalQueue"];

const SWITCH: &str = r#""true" or "false""#;
const JOBS: &str = r#"jobs of the same namespace, such as "job/prepare, jobset/shard""#;
const COUNT: &str = "a whole number";
const DURATION: &str = "a duration such as 90s, 1h30m or 7d";
const AGING: &str = r#""step: 10, every: 1h, max: 100""#;
const AMOUNTS: &str = r#"amounts such as "cpu: 64, nvidia.com/gpu: 8""#;
const HOURS: &str = r#"resource-hours such as "nvidia.com/gpu: 5000, nvidia.com/gpu@h100: 800", or money as "berth/cost: 9000""#;
const PRICES: &str =
    r#"prices such as "nvidia.com/gpu: 2.5, cpu: 0.04, memory: 0.005", with memory by the GiB"#;
const WINDOW: &str = r#""from: 2027-03-01T08:00:00Z, until: 2027-03-01T18:00:00Z", where until is optional"#;
const TIMEOUT_KINDS: &[&str] = &["ClusterQueue", "Cohort", "LocalQueue", "Job"];
const RESERVATIONS: &str = "a list such as [{from: 2027-03-01T08:00:00Z, until: 2027-03-01T18:00:00Z, \
    flavor: a100, resources: {nvidia.com/gpu: 8}, localQueue: namespace/name}], where localQueue is optional";

pub(super) const TABLE: &[Annotation] = &[
    setting!("berth/accounting", TREE, SWITCH, accounting = switch),
    setting!("berth/aging", TREE, AGING, aging = aging),
    setting!("berth/backfill", TREE, SWITCH, backfill = switch),
    setting!("berth/budget-per-day", ANY_QUEUE, HOURS, budget_per_day = budget),
    setting!("berth/budget-per-month", ANY_QUEUE, HOURS, budget_per_month = budget),
    setting!("berth/budget-per-week", ANY_QUEUE, HOURS, budget_per_week = budget),
    setting!(of_jobs::CHECKPOINT_INTERVAL, TREE, DURATION, checkpoint_interval = positive_seconds),
    setting!("berth/default-time-limit", ANY_QUEUE, DURATION, limits.default_time = seconds),
    setting!("berth/defragment", TREE, SWITCH, defragments = switch),
    setting!(EXTENSION, &["Workload"], DURATION, extension = seconds),
    setting!("berth/fair-share-by", TREE, "User or None", shares_by_user = fair_share_by),
    setting!("berth/fair-share-half-life", TREE, DURATION, half_life = positive_seconds),
    setting!(MAINTENANCE, &["Node"], WINDOW, maintenance = maintenance),
    setting!("berth/max-running-jobs", ANY_QUEUE, COUNT, max_running_jobs = count),
    setting!("berth/max-running-jobs-per-user", ANY_QUEUE, COUNT, max_running_jobs_per_user = count),
    setting!("berth/max-running-resources", ANY_QUEUE, AMOUNTS, max_running_resources = resources),
    setting!(
        "berth/max-running-resources-per-user",
        ANY_QUEUE,
        AMOUNTS,
        max_running_resources_per_user = resources
    ),
    setting!("berth/max-time-limit", ANY_QUEUE, DURATION, limits.max_time = seconds),
    setting!("berth/min-runtime", TREE, DURATION, min_runtime = seconds),
    setting!(of_jobs::MOVABLE, TREE, SWITCH, movable = switch),
    setting!("berth/on-timeout", TIMEOUT_KINDS, "Fail or Deactivate", limits.fails_on_timeout = on_timeout),
    setting!("berth/preemption-notice", TREE, DURATION, preemption_notice = seconds),
    setting!(PRICE_PER_HOUR, &["ResourceFlavor"], PRICES, price_per_hour = resources),
    setting!(
        "berth/priority-classes",
        ANY_QUEUE,
        r#"names such as "low, normal""#,
        limits.priority_classes = class_names
    ),
    setting!("berth/reclaim-min-runtime", TREE, DURATION, reclaim_min_runtime = seconds),
    setting!("berth/reservations", &["ClusterQueue"], RESERVATIONS, reservations = reservations),
    setting!(of_jobs::RESTART_TIME, TREE, DURATION, restart_time = seconds),
    setting!("berth/settling-time", &["CapacityProvider"], DURATION, settling_time = seconds),
    setting!("berth/time-zone", TREE, "a name such as Europe/Berlin", time_zone = time_zone),
    setting!("berth/victim-choice", TREE, "LeastWaste or Newest", wastes_least = victim_choice),
    of_job!(AFTER, JOBS, of_jobs::job_list),
    of_job!(AFTER_ANY, JOBS, of_jobs::job_list),
    of_job!(ARRAY, "a name and a limit, such as sweep%10", of_jobs::array),
    of_job!(FLAVOR, "the name of a ResourceFlavor", crate::names::dns_subdomain),
    of_job!(HOLD, SWITCH, forms::switch),
    of_job!(MIN_PODS, "a number of pods", of_jobs::pods),
    mark(of_jobs::AFTER_MET),
    mark(of_jobs::REQUEUE),
    mark(of_jobs::SHRUNK),
    mark(PRICE_HISTORY),
    mark(REVIEWED),
    mark(STOP_AT),
    mark(SUBMITTER),
    mark("berth/kueue-version"),
    mark("berth/last-good-job-kind"),
    mark("berth/leader"),
    mark("berth/node-selector"),
    mark("berth/order"),
    mark("berth/reservation"),
    mark("berth/sandbox-exit-code"),
    mark("berth/sandbox-runtime"),
    mark("berth/sandbox-shutdown"),
];
