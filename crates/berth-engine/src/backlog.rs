//! One queue's waiting Workloads, grouped into equivalence classes. A class is evaluated and parked as one.

mod backfill;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use slab::Slab;

use self::backfill::BackfillIndex;
pub(crate) use self::backfill::FillOrder;
use crate::demand::Demand;
use crate::timing::TimeKey;
use crate::wake::{Signal, WakeCondition};
use crate::wake_index::WakeIndex;
use crate::{Amount, Identity, Name, Obstacle, PodSet, Pool, Refusal, Seconds, Traits, WorkloadId};

/// A Workload's position in its queue. The lowest rank goes first.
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

/// What all members of an equivalence class have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct EquivalenceKey {
    /// It tells apart the LocalQueues and the users whose usage orders the queue. Otherwise it is empty.
    pub sub_queue: Name,
    pub priority: i32,
    pub pod_sets: Arc<[PodSet]>,
    pub obstacle: Option<Obstacle>,
    /// This is set for a Workload that must be evaluated alone.
    pub alone: Option<WorkloadId>,
    pub time_key: Option<Box<TimeKey>>,
    pub traits: Option<Arc<Traits>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(usize);

#[derive(Clone, Debug)]
pub(crate) struct Class {
    pub key: Arc<EquivalenceKey>,
    pub first: Rank,
    size: usize,
    /// This is kept only while the class is active or booked, to save memory in a deep backlog.
    pub demand: Option<Arc<Demand>>,
    pub parked: Option<Parked>,
    /// The tree's event count when the class was last retried.
    pub retried_at: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Parked {
    pub refusal: Arc<Refusal>,
    pub conditions: Vec<WakeCondition>,
}

/// The classes of one LocalQueue, or of the whole queue, ordered by the rank of their first member.
#[derive(Clone, Debug, Default)]
struct SubQueue {
    active: BTreeMap<Rank, ClassId>,
    parked: BTreeMap<Signal, WakeIndex<Rank, ClassId>>,
    classes: usize,
    backfill: Option<Box<BackfillIndex>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Backlog {
    classes: Slab<Class>,
    by_key: HashMap<Arc<EquivalenceKey>, ClassId>,
    members: BTreeSet<(ClassId, Rank)>,
    /// The members that have yet to be given the refusal of their class.
    unreported: BTreeSet<(ClassId, WorkloadId)>,
    sub_queues: BTreeMap<Name, SubQueue>,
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

    /// Returns the numbers of active and of parked members.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.members.len() - self.parked_members, self.parked_members)
    }

    /// Returns the numbers of active and of parked classes.
    pub(crate) fn class_counts(&self) -> (usize, usize) {
        let parked = self.classes.iter().filter(|(_, class)| class.parked.is_some()).count();
        (self.classes.len() - parked, parked)
    }

    pub(crate) fn has_sub_queue(&self, sub_queue: &str) -> bool {
        self.sub_queues.contains_key(sub_queue)
    }

    /// Returns each member with its sub-queue, in no useful order.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&Name, &Rank)> {
        self.members.iter().map(|(class, rank)| (&self.class(*class).key.sub_queue, rank))
    }

    /// Returns the classes in no useful order.
    pub(crate) fn classes(&self) -> impl Iterator<Item = &Class> {
        self.classes.iter().map(|(_, class)| class)
    }

    /// Returns each class with the number of its members.
    pub(crate) fn sizes(&self) -> impl Iterator<Item = (&EquivalenceKey, usize)> {
        self.classes.iter().map(|(_, class)| (&*class.key, class.size))
    }

    pub(crate) fn insert(&mut self, key: EquivalenceKey, rank: Rank, pool: &mut Pool<[PodSet]>) -> ClassId {
        let id = match self.by_key.get(&key) {
            Some(&id) => id,
            None => {
                self.create_class(EquivalenceKey { pod_sets: pool.share(key.pod_sets), ..key }, rank.clone())
            }
        };
        let class = &mut self.classes[id.0];
        class.size += 1;
        self.parked_members += usize::from(class.parked.is_some());
        if rank < class.first {
            self.reindex(id, |class| class.first = rank.clone());
        }
        self.unreported.insert((id, rank.id));
        self.members.insert((id, rank));
        id
    }

    fn create_class(&mut self, key: EquivalenceKey, first: Rank) -> ClassId {
        let key = Arc::new(key);
        self.sub_queues.entry(key.sub_queue.clone()).or_default().classes += 1;
        let class = Class { key: key.clone(), first, size: 0, demand: None, parked: None, retried_at: None };
        let id = ClassId(self.classes.insert(class));
        self.by_key.insert(key, id);
        self.add_to_index(id);
        id
    }

    /// Returns true if the class has members left.
    pub(crate) fn remove(&mut self, id: ClassId, rank: &Rank) -> bool {
        self.members.remove(&(id, rank.clone()));
        self.unreported.remove(&(id, rank.id));
        let class = &mut self.classes[id.0];
        class.size -= 1;
        self.parked_members -= usize::from(class.parked.is_some());
        if class.size == 0 {
            self.remove_class(id);
            return false;
        }
        if class.first == *rank
            && let Some((_, next)) = self.members.range((id, Rank::FIRST)..).next().cloned()
        {
            self.reindex(id, |class| class.first = next);
        }
        true
    }

    fn remove_class(&mut self, id: ClassId) {
        self.remove_from_index(id);
        let key = self.classes.remove(id.0).key;
        self.by_key.remove(&key);
        if let Some(sub_queue) = self.sub_queues.get_mut(&key.sub_queue) {
            sub_queue.classes -= 1;
            if sub_queue.classes == 0 {
                self.sub_queues.remove(&key.sub_queue);
            }
        }
    }

    pub(crate) fn park(&mut self, id: ClassId, parked: Parked) {
        self.reindex(id, |class| (class.parked, class.demand) = (Some(parked), None));
    }

    pub(crate) fn unpark(&mut self, id: ClassId) {
        if self.class(id).parked.is_some() {
            self.reindex(id, |class| class.parked = None);
        }
    }

    /// Drops everything that was computed under the old configuration.
    pub(crate) fn forget_evaluations(&mut self) {
        for id in self.classes.iter().map(|(key, _)| ClassId(key)).collect::<Vec<_>>() {
            self.unpark(id);
            let class = self.class_mut(id);
            (class.demand, class.retried_at) = (None, None);
        }
    }

    pub(crate) fn mark_reported(&mut self, class: ClassId, id: WorkloadId) {
        self.unreported.remove(&(class, id));
    }

    pub(crate) fn mark_unreported(&mut self, class: ClassId, id: WorkloadId) {
        self.unreported.insert((class, id));
    }

    pub(crate) fn unreported(&self, class: ClassId) -> Vec<WorkloadId> {
        self.unreported
            .range((class, WorkloadId(0))..=(class, WorkloadId(u32::MAX)))
            .map(|entry| entry.1)
            .collect()
    }

    /// Returns true if the Workload is the first active one of its sub-queue, or if the queue backfills.
    pub(crate) fn leads(&self, class: ClassId, rank: &Rank) -> bool {
        let sub_queue = self.sub_queues.get(&self.class(class).key.sub_queue);
        self.class(class).backfills()
            || sub_queue.and_then(|sub_queue| sub_queue.active.keys().next()) == Some(rank)
    }

    /// Returns the first active class of each sub-queue.
    pub(crate) fn first_active(&self) -> impl Iterator<Item = ClassId> {
        self.sub_queues.values().filter_map(|sub_queue| sub_queue.active.values().next().copied())
    }

    /// Returns the first parked class whose wake condition is met, for each sub-queue and signal.
    ///
    /// `level` must not grow along the queue's order, so that one reading rules out all later classes that need more.
    pub(crate) fn first_woken(&self, mut level: impl FnMut(Signal, &Rank) -> Amount) -> Vec<ClassId> {
        let indexes = self.sub_queues.values().flat_map(|sub_queue| &sub_queue.parked);
        let met = indexes.filter_map(|(&signal, index)| {
            let mut condition = index.first_met(None, Amount::MAX)?;
            loop {
                let level = level(signal, &condition.key);
                if condition.need <= level {
                    return Some(condition.value);
                }
                condition = index.first_met(Some(&condition.key), level)?;
            }
        });
        met.collect()
    }

    pub(crate) fn has_wake_conditions(&self) -> bool {
        self.sub_queues.values().any(|sub_queue| {
            !sub_queue.parked.is_empty()
                || sub_queue.backfill.as_ref().is_some_and(|it| it.has_wake_conditions())
        })
    }

    fn reindex(&mut self, id: ClassId, change: impl FnOnce(&mut Class)) {
        self.remove_from_index(id);
        change(&mut self.classes[id.0]);
        self.add_to_index(id);
    }

    fn add_to_index(&mut self, id: ClassId) {
        let class = &self.classes[id.0];
        let Some(sub_queue) = self.sub_queues.get_mut(&class.key.sub_queue) else { return };
        if class.is_in_backfill_index() {
            self.parked_members += class.parked.as_ref().map_or(0, |_| class.size);
            return sub_queue.backfill.get_or_insert_default().add_to_index(id, class);
        }
        let Some(parked) = &class.parked else {
            sub_queue.active.insert(class.first.clone(), id);
            return;
        };
        self.parked_members += class.size;
        for condition in &parked.conditions {
            sub_queue.parked.entry(condition.signal).or_default().insert(
                class.first.clone(),
                condition.need,
                id,
            );
        }
    }

    fn remove_from_index(&mut self, id: ClassId) {
        let class = &self.classes[id.0];
        let Some(sub_queue) = self.sub_queues.get_mut(&class.key.sub_queue) else { return };
        if class.is_in_backfill_index() {
            self.parked_members -= class.parked.as_ref().map_or(0, |_| class.size);
            return sub_queue.backfill.get_or_insert_default().remove_from_index(class);
        }
        let Some(parked) = &class.parked else {
            sub_queue.active.remove(&class.first);
            return;
        };
        self.parked_members -= class.size;
        for condition in &parked.conditions {
            let index = sub_queue.parked.entry(condition.signal).or_default();
            index.remove(&class.first);
            if index.is_empty() {
                sub_queue.parked.remove(&condition.signal);
            }
        }
    }
}
