//! The engine's state, and its cycle in outline.

mod activity;
mod backfill;
mod bookings;
mod census;
mod claim;
mod clockwork;
mod configure;
mod effort;
mod heads;
mod inquiry;
mod nodes;
mod queries;
mod requeue;
mod reseat;
mod rules;
mod serve;
mod start_estimator;
mod timely;
mod walk;
mod workloads;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::activity::Activity;
use self::claim::Claim;
pub use self::inquiry::{Availability, Exemption, QuotaHolder};
use self::nodes::Neighbours;
pub use self::start_estimator::{ExpectedRun, StartEstimator};
use crate::assign::Cursor;
use crate::backlog::{Backlog, ClassId};
use crate::demand::Layout;
use crate::forest::{Forest, NodeId};
use crate::holders::Holders;
use crate::judge::View;
use crate::names::Names;
use crate::reach::Reach;
use crate::timing::Timing;
use crate::topology::Fleet;
use crate::{Cohort, Decision, Identity, Name, PodSet, Pool, Queue, Refusal, Seconds, Settings, WorkloadId};

/// Decides which waiting Workloads get quota, and whom they preempt.
///
/// Give it the queues, cohorts, flavors and Workloads in any order. After each batch of changes,
/// call [`cycle`](Self::cycle) until it returns false, and drain
/// [`poll_decision`](Self::poll_decision) after each call. An input that equals the last one of its
/// name changes nothing, and an engine at rest does no work.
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
    facts: Facts,
    forest: Forest,
    fleet: Fleet,
    neighbours: Neighbours,
    cohorts: HashMap<Name, Cohort>,
    lines: FxHashMap<NodeId, Line>,
    tickets: FxHashMap<WorkloadId, Ticket>,
    /// By root.
    activity: FxHashMap<NodeId, Activity>,
    /// The roots of the trees that are not at rest.
    awake: BTreeSet<NodeId>,
    /// Nodes whose trees must be judged afresh in the next cycle.
    reconfigured: BTreeSet<NodeId>,
    /// Queues whose head would fit but for `block_admission`.
    awaiting_pods_ready: BTreeSet<NodeId>,
    /// Each LocalQueue that has a lane, with the queue that it is in.
    lanes: BTreeSet<(Name, NodeId)>,
    /// Workloads that arrived into a parked class since the last cycle.
    newcomers: Vec<WorkloadId>,
    /// Classes that differ in queue or priority often agree in these.
    pod_sets: Pool<[PodSet]>,
    refusals: Pool<Refusal>,
    /// Numbers reservations and claims.
    sequence: u64,
    effort: u64,
    decisions: VecDeque<Decision>,
}

/// What a verdict reads and never changes.
#[derive(Clone, Debug, Default)]
struct Facts {
    settings: Settings,
    names: Names,
    holders: Holders,
    local_usage: HashMap<Name, f64>,
    orders_by_usage: BTreeSet<NodeId>,
    timing: Timing,
}

impl Facts {
    fn view<'a>(&'a self, queue: NodeId, policy: &'a Queue) -> View<'a> {
        let Self { settings, names, holders, local_usage, orders_by_usage, timing } = self;
        View { settings, names, holders, local_usage, orders_by_usage, timing, outlook: None, queue, policy }
    }

    fn usage_of(&self, lane: &str) -> f64 {
        if lane.is_empty() { 0.0 } else { self.local_usage.get(lane).copied().unwrap_or(0.0) }
    }
}

/// A queue's waiting side. It exists while the queue does, or any Workload names it.
#[derive(Clone, Debug, Default)]
struct Line {
    policy: Option<Queue>,
    layout: Layout,
    backlog: Backlog,
    /// Whether a gate may have opened.
    stirred: bool,
    scans: BTreeMap<WorkloadId, Scan>,
    claim: Option<Claim>,
    /// Where it backfills, the Workload whose start is booked.
    front: Option<WorkloadId>,
    /// The last head, if it neither started nor stepped aside.
    standing: Option<(WorkloadId, Arc<Refusal>)>,
    /// The last head, if it had victims and gave way to another head.
    skipped_preemptor: Option<WorkloadId>,
    /// By uid, whom each victim has lost its quota to, directly or not.
    displaced_by: HashMap<Name, BTreeSet<Name>>,
}

/// A waiting Workload.
#[derive(Clone, Debug)]
struct Ticket {
    identity: Identity,
    queue: NodeId,
    class: ClassId,
    told: Option<Arc<Refusal>>,
    /// What it has gained by waiting. It counts only for the order.
    boost: i32,
}

/// A head's way through its flavors, while that takes more than one cycle.
#[derive(Clone, Debug, Default)]
struct Scan {
    cursor: Cursor,
    /// The tree's count of changes when it began.
    began: u64,
    attempts: usize,
    /// It left a flavor behind only because another head went first.
    was_skipped: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            fleet: Fleet::new(&settings),
            facts: Facts { settings, ..Facts::default() },
            ..Self::default()
        }
    }

    /// Judges the head of each queue that is not at rest, and serves the heads in order.
    ///
    /// Returns false once all is at rest, and has then decided nothing.
    pub fn cycle(&mut self, now: Seconds) -> bool {
        let decided_before = self.decisions.len();
        self.effort += effort::CYCLE;
        self.pass_time(now);
        self.apply_reconfiguration();
        self.resume_if_pods_ready();
        self.wake_neighbours();
        while !self.facts.timing.unreviewed.is_empty() {
            self.review_bookings();
            self.wake_neighbours();
        }

        let mut reach = Reach::default();
        let mut heads = Vec::new();
        for root in self.awake.clone() {
            for head in self.heads(root, &mut reach) {
                heads.push(self.nominate(head, root, &mut reach));
            }
        }
        self.tell_newcomers();
        let outcomes = self.serve(&mut heads, now);

        let busy = !heads.is_empty();
        let mut reach = Reach::default();
        for (head, outcome) in heads.into_iter().zip(outcomes) {
            self.requeue(head, outcome, &mut reach);
        }
        busy || self.decisions.len() > decided_before
    }

    pub fn poll_decision(&mut self) -> Option<Decision> {
        self.decisions.pop_front()
    }

    fn line(&mut self, queue: NodeId) -> &mut Line {
        self.lines.entry(queue).or_default()
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }
}
