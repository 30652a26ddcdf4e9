//! One queue's waiting Workloads, in classes of equals that are judged and parked as one.

mod fill;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use slab::Slab;

use self::fill::Fill;
use crate::demand::Demand;
use crate::gate_index::GateIndex;
use crate::gates::{Gate, Watch};
use crate::timing::Timed;
use crate::{Amount, Identity, Name, Obstacle, PodSet, Pool, Refusal, Seconds, WorkloadId};

/// A Workload's place in its queue. The least goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rank {
    pub priority: Reverse<i32>,
    pub queued_at: Seconds,
    uid: Name,
    pub id: WorkloadId,
}

impl Rank {
    const FIRST: Self = Self {
        priority: Reverse(i32::MAX),
        queued_at: Seconds(i64::MIN),
        uid: Name::new_static(""),
        id: WorkloadId(0),
    };

    pub(crate) fn new(id: WorkloadId, identity: &Identity) -> Self {
        Self {
            priority: Reverse(identity.priority),
            queued_at: identity.queued_at,
            uid: identity.uid.clone(),
            id,
        }
    }
}

/// All that the members of a class have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    /// The LocalQueue where the queue orders by usage, and otherwise empty.
    pub lane: Name,
    pub priority: i32,
    pub pod_sets: Arc<[PodSet]>,
    pub obstacle: Option<Obstacle>,
    /// Set for a Workload whose verdict is its own.
    pub alone: Option<WorkloadId>,
    pub timed: Option<Box<Timed>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(usize);

#[derive(Clone, Debug)]
pub(crate) struct Class {
    pub likeness: Arc<Likeness>,
    pub first: Rank,
    size: usize,
    /// Kept only while the class is active or booked, to keep a deep backlog small.
    pub demand: Option<Arc<Demand>>,
    pub parked: Option<Parked>,
    /// The count of events at which it last got a second chance.
    pub retried_at: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Parked {
    pub refusal: Arc<Refusal>,
    pub gates: Vec<Gate>,
}

/// Classes by the rank of their first member.
#[derive(Clone, Debug, Default)]
struct Lane {
    active: BTreeMap<Rank, ClassId>,
    parked: BTreeMap<Watch, GateIndex<Rank, ClassId>>,
    classes: usize,
    fill: Option<Box<Fill>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Backlog {
    classes: Slab<Class>,
    by_likeness: HashMap<Arc<Likeness>, ClassId>,
    members: BTreeSet<(ClassId, Rank)>,
    /// The members that have never been given a refusal.
    untold: BTreeSet<(ClassId, WorkloadId)>,
    lanes: BTreeMap<Name, Lane>,
    parked_members: usize,
}

impl Backlog {
    pub(crate) fn class(&self, id: ClassId) -> &Class {
        &self.classes[id.0]
    }

    pub(crate) fn class_mut(&mut self, id: ClassId) -> &mut Class {
        &mut self.classes[id.0]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// How many members are active, and how many parked.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.members.len() - self.parked_members, self.parked_members)
    }

    pub(crate) fn has_lane(&self, lane: &str) -> bool {
        self.lanes.contains_key(lane)
    }

    /// Each with its lane, in no useful order.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&Name, &Rank)> {
        self.members.iter().map(|(class, rank)| (&self.class(*class).likeness.lane, rank))
    }

    /// Each class, with the number of its members.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = (&Likeness, usize)> {
        self.classes.iter().map(|(_, class)| (&*class.likeness, class.size))
    }

    pub(crate) fn insert(&mut self, likeness: Likeness, rank: Rank, pool: &mut Pool<[PodSet]>) -> ClassId {
        let id = match self.by_likeness.get(&likeness) {
            Some(&id) => id,
            None => {
                self.found(Likeness { pod_sets: pool.share(likeness.pod_sets), ..likeness }, rank.clone())
            }
        };
        let class = &mut self.classes[id.0];
        class.size += 1;
        self.parked_members += usize::from(class.parked.is_some());
        if rank < class.first {
            self.refile(id, |class| class.first = rank.clone());
        }
        self.untold.insert((id, rank.id));
        self.members.insert((id, rank));
        id
    }

    fn found(&mut self, likeness: Likeness, first: Rank) -> ClassId {
        let likeness = Arc::new(likeness);
        self.lanes.entry(likeness.lane.clone()).or_default().classes += 1;
        let class = Class {
            likeness: likeness.clone(),
            first,
            size: 0,
            demand: None,
            parked: None,
            retried_at: None,
        };
        let id = ClassId(self.classes.insert(class));
        self.by_likeness.insert(likeness, id);
        self.file(id);
        id
    }

    /// Returns whether the class has members left.
    pub(crate) fn remove(&mut self, id: ClassId, rank: &Rank) -> bool {
        self.members.remove(&(id, rank.clone()));
        self.untold.remove(&(id, rank.id));
        let class = &mut self.classes[id.0];
        class.size -= 1;
        self.parked_members -= usize::from(class.parked.is_some());
        if class.size == 0 {
            self.dissolve(id);
            return false;
        }
        if class.first == *rank
            && let Some((_, next)) = self.members.range((id, Rank::FIRST)..).next().cloned()
        {
            self.refile(id, |class| class.first = next);
        }
        true
    }

    fn dissolve(&mut self, id: ClassId) {
        self.unfile(id);
        let likeness = self.classes.remove(id.0).likeness;
        self.by_likeness.remove(&likeness);
        if let Some(lane) = self.lanes.get_mut(&likeness.lane) {
            lane.classes -= 1;
            if lane.classes == 0 {
                self.lanes.remove(&likeness.lane);
            }
        }
    }

    pub(crate) fn park(&mut self, id: ClassId, parked: Parked) {
        self.refile(id, |class| (class.parked, class.demand) = (Some(parked), None));
    }

    pub(crate) fn unpark(&mut self, id: ClassId) {
        if self.class(id).parked.is_some() {
            self.refile(id, |class| class.parked = None);
        }
    }

    /// Drops all that was worked out under the old configuration.
    pub(crate) fn forget_verdicts(&mut self) {
        for id in self.classes.iter().map(|(key, _)| ClassId(key)).collect::<Vec<_>>() {
            self.unpark(id);
            let class = self.class_mut(id);
            (class.demand, class.retried_at) = (None, None);
        }
    }

    pub(crate) fn mark_told(&mut self, class: ClassId, id: WorkloadId) {
        self.untold.remove(&(class, id));
    }

    pub(crate) fn untold(&self, class: ClassId) -> Vec<WorkloadId> {
        self.untold
            .range((class, WorkloadId(0))..=(class, WorkloadId(u32::MAX)))
            .map(|entry| entry.1)
            .collect()
    }

    /// Whether the Workload is the first active one of its lane, or in a lane where any may be next.
    pub(crate) fn leads(&self, class: ClassId, rank: &Rank) -> bool {
        let lane = self.lanes.get(&self.class(class).likeness.lane);
        self.class(class).backfills() || lane.and_then(|lane| lane.active.keys().next()) == Some(rank)
    }

    /// The first active class of each lane.
    pub(crate) fn first_active(&self) -> impl Iterator<Item = ClassId> {
        self.lanes.values().filter_map(|lane| lane.active.values().next().copied())
    }

    /// For each lane and watch, the first parked class whose gate is open. A level must not grow
    /// along the order, so that each reading rules out all later classes that need more.
    pub(crate) fn first_open(&self, mut level: impl FnMut(Watch, &Rank) -> Amount) -> Vec<ClassId> {
        let indexes = self.lanes.values().flat_map(|lane| &lane.parked);
        let open = indexes.filter_map(|(&watch, index)| {
            let mut gate = index.first_met(None, Amount::MAX)?;
            loop {
                let level = level(watch, &gate.key);
                if gate.need <= level {
                    return Some(gate.value);
                }
                gate = index.first_met(Some(&gate.key), level)?;
            }
        });
        open.collect()
    }

    pub(crate) fn has_gates(&self) -> bool {
        self.lanes
            .values()
            .any(|lane| !lane.parked.is_empty() || lane.fill.as_ref().is_some_and(|it| it.has_gates()))
    }

    fn refile(&mut self, id: ClassId, change: impl FnOnce(&mut Class)) {
        self.unfile(id);
        change(&mut self.classes[id.0]);
        self.file(id);
    }

    fn file(&mut self, id: ClassId) {
        let class = &self.classes[id.0];
        let Some(lane) = self.lanes.get_mut(&class.likeness.lane) else { return };
        if class.is_filed_to_fill() {
            self.parked_members += class.parked.as_ref().map_or(0, |_| class.size);
            return lane.fill.get_or_insert_default().file(id, class);
        }
        let Some(parked) = &class.parked else {
            lane.active.insert(class.first.clone(), id);
            return;
        };
        self.parked_members += class.size;
        for gate in &parked.gates {
            lane.parked.entry(gate.watch).or_default().insert(class.first.clone(), gate.need, id);
        }
    }

    fn unfile(&mut self, id: ClassId) {
        let class = &self.classes[id.0];
        let Some(lane) = self.lanes.get_mut(&class.likeness.lane) else { return };
        if class.is_filed_to_fill() {
            self.parked_members -= class.parked.as_ref().map_or(0, |_| class.size);
            return lane.fill.get_or_insert_default().unfile(class);
        }
        let Some(parked) = &class.parked else {
            lane.active.remove(&class.first);
            return;
        };
        self.parked_members -= class.size;
        for gate in &parked.gates {
            let index = lane.parked.entry(gate.watch).or_default();
            index.remove(&class.first);
            if index.is_empty() {
                lane.parked.remove(&gate.watch);
            }
        }
    }
}
