//! The engine's state, and its cycle in outline.

mod activity;
mod claim;
mod configure;
mod effort;
mod explain;
mod heads;
mod listing;
mod promises;
mod queries;
mod recent_use;
mod requeue;
mod serve;
mod shrink;
mod time;
mod topology;
mod workloads;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::activity::Activity;
use self::claim::Claim;
pub use self::explain::{Availability, Exemption, QuotaHolder};
use self::promises::Promises;
use self::serve::Outcome;
pub use self::serve::Recomputations;
pub use self::time::{ExpectedRun, StartEstimator};
pub use self::topology::Move;
use self::topology::{Defragmenter, Neighbours};
use crate::assign::Cursor;
use crate::backlog::{Backlog, ClassId};
use crate::demand::Layout;
use crate::evaluator::QueueView;
use crate::forest::{Forest, QuotaNodeId};
use crate::holders::Holders;
use crate::names::Names;
use crate::obtainable::Obtainable;
use crate::timing::Timing;
use crate::topology::Nodes;
use crate::{
    Cohort, Decision, Identity, Name, PodSet, Pool, Queue, Refusal, Seconds, Settings, Victims, WorkloadId,
};

/// Decides which waiting Workloads get quota, and whom they preempt.
///
/// Give it the queues, cohorts, flavors and Workloads in any order. After each batch of changes,
/// call [`cycle`](Self::cycle) until it returns false, and drain
/// [`poll_decision`](Self::poll_decision) after each call. An input that equals the last one of its
/// name changes nothing, and an idle engine does no work.
///
/// ```
/// use berth_engine::*;
///
/// let quotas = vec![Quota { resource: "cpu".into(), nominal: 4000, ..Quota::default() }];
/// let flavors = vec![FlavorQuotas { flavor: "default".into(), quotas }];
/// let groups = vec![ResourceGroup { resources: vec!["cpu".into()], flavors }];
/// let pod_set = PodSet { count: 2, requests: vec![("cpu".into(), 1500)], ..PodSet::default() };
///
/// let mut engine = Engine::new(Settings::default());
/// engine.set_flavor("default", Some(Flavor::default()));
/// engine.set_queue("main", Some(Queue { groups, ..Queue::default() }));
/// let waiting = Waiting { queue: "main".into(), pod_sets: [pod_set].into(), ..Waiting::default() };
/// engine.set_waiting(WorkloadId(0), waiting);
///
/// while engine.cycle(Seconds(0)) {}
/// assert!(matches!(engine.poll_decision(), Some(Decision::Reserve { .. })));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Engine {
    inputs: Inputs,
    forest: Forest,
    nodes: Nodes,
    neighbours: Neighbours,
    promises: Promises,
    defragmenter: Defragmenter,
    /// When a queue's head or its parked classes are due another look, although nothing has changed.
    retries: BTreeSet<(Seconds, QuotaNodeId)>,
    cohorts: HashMap<Name, Cohort>,
    queue_states: FxHashMap<QuotaNodeId, QueueState>,
    entries: FxHashMap<WorkloadId, WaitingEntry>,
    /// The key is the root of each cohort tree.
    activity: FxHashMap<QuotaNodeId, Activity>,
    /// The roots of the trees that are not idle.
    awake: BTreeSet<QuotaNodeId>,
    /// The queues and cohorts whose trees must be evaluated again in the next cycle.
    reconfigured: BTreeSet<QuotaNodeId>,
    /// The queues whose head fits, but waits because of `block_admission`.
    awaiting_pods_ready: BTreeSet<QuotaNodeId>,
    /// Each sub-queue, with its ClusterQueue.
    sub_queues: BTreeSet<(Name, QuotaNodeId)>,
    /// The Workloads that joined a parked class since the last cycle.
    new_members: Vec<WorkloadId>,
    /// Classes of different queues or priorities often have equal pod sets and refusals, so they share one copy.
    pod_sets: Pool<[PodSet]>,
    refusals: Pool<Refusal>,
    /// The last sequence number given to a reservation or a claim.
    sequence: u64,
    effort: u64,
    decisions: VecDeque<Decision>,
    /// The holders whose budgets have run out since the caller last asked.
    out_of_budget: Vec<WorkloadId>,
}

/// The state that an evaluation reads and never changes.
#[derive(Clone, Debug, Default)]
struct Inputs {
    settings: Settings,
    names: Names,
    holders: Holders,
    local_usage: HashMap<Name, f64>,
    user_usage: recent_use::UserUsage,
    orders_by_usage: BTreeSet<QuotaNodeId>,
    reclaim_policies: BTreeMap<QuotaNodeId, Victims>,
    timing: Timing,
}

impl Inputs {
    fn view<'a>(&'a self, queue: QuotaNodeId, policy: &'a Queue) -> QueueView<'a> {
        let Self { settings, names, holders, local_usage, orders_by_usage, reclaim_policies, timing, .. } =
            self;
        QueueView {
            settings,
            names,
            holders,
            local_usage,
            orders_by_usage,
            reclaim_policies,
            timing,
            future: None,
            queue,
            policy,
        }
    }
}

/// The waiting Workloads of one queue. It exists while the queue does, or while any Workload names it.
#[derive(Clone, Debug, Default)]
struct QueueState {
    policy: Option<Queue>,
    layout: Layout,
    backlog: Backlog,
    /// A wake condition may have been met.
    needs_recheck: bool,
    scans: BTreeMap<WorkloadId, Scan>,
    claim: Option<Claim>,
    /// The Workload whose start is booked, if the queue backfills.
    front: Option<WorkloadId>,
    /// The last head, if it neither started nor was parked.
    blocked_head: Option<(WorkloadId, Arc<Refusal>)>,
    /// The last head, if it had victims but was skipped for another head.
    skipped_preemptor: Option<WorkloadId>,
    recomputations: Recomputations,
    /// For each victim's uid, the uids of its preemptors and of theirs.
    preempted_by: HashMap<Name, BTreeSet<Name>>,
}

/// A waiting Workload.
#[derive(Clone, Debug)]
struct WaitingEntry {
    identity: Identity,
    queue: QuotaNodeId,
    class: ClassId,
    reported: Option<Arc<Refusal>>,
    /// The priority gained by waiting. It affects only the order.
    boost: i32,
}

/// The progress of a head's flavor scan, while that takes more than one cycle.
#[derive(Clone, Debug, Default)]
struct Scan {
    cursor: Cursor,
    /// The tree's change count when the scan began.
    began: u64,
    attempts: usize,
    /// The scan passed a flavor only because another head went first.
    was_skipped: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            nodes: Nodes::new(&settings),
            inputs: Inputs { settings, ..Inputs::default() },
            ..Self::default()
        }
    }

    /// Evaluates the head of each queue that is not idle, and serves the heads in order.
    ///
    /// Returns false once every tree is idle. Such a call has decided nothing.
    pub fn cycle(&mut self, now: Seconds) -> bool {
        let decided_before = self.decisions.len();
        self.effort += effort::CYCLE;
        self.pass_time(now);
        self.apply_reconfiguration();
        self.resume_if_pods_ready();
        self.use_kept_room();
        self.wake_neighbours();
        self.review_promises();
        self.wake_neighbours();
        while !self.inputs.timing.unreviewed.is_empty() {
            self.review_bookings();
            self.wake_neighbours();
        }

        let mut obtainable = Obtainable::default();
        let mut heads = Vec::new();
        for root in self.awake.clone() {
            for head in self.heads(root, &mut obtainable) {
                heads.push(self.nominate(head, root, &mut obtainable));
            }
        }
        self.report_to_new_members();
        let outcomes = self.serve(&mut heads);

        let busy = !heads.is_empty();
        let mut obtainable = Obtainable::default();
        let mut promised = Vec::new();
        for (head, outcome) in heads.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Preempting if self.waits_long(&head) => promised.push((head, outcome)),
                Outcome::AwaitingVictims => promised.push((head, outcome)),
                _ => self.requeue(head, outcome, &mut obtainable),
            }
        }
        // A promise changes the usage, so it must come after the heads that were parked by the old one.
        for (head, outcome) in promised {
            if !self.promise(&head, head.awaiting_victims()) {
                self.requeue(head, outcome, &mut Obtainable::default());
            }
        }
        let has_stopped = self.review_budgets();
        busy || has_stopped || self.promises.needs_review() || self.decisions.len() > decided_before
    }

    pub fn poll_decision(&mut self) -> Option<Decision> {
        self.decisions.pop_front()
    }

    fn queue_state(&mut self, queue: QuotaNodeId) -> &mut QueueState {
        self.queue_states.entry(queue).or_default()
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }
}
