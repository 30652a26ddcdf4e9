//! The Workloads that hold quota, in the order in which they would be preempted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use rustc_hash::FxHashMap;

use crate::forest::NodeId;
use crate::names::{Amounts, Pair};
use crate::timing::RunTimes;
use crate::topology::Footprint;
use crate::{Amount, BorrowWithinCohort, Identity, Name, Seconds, Victims, WorkloadId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub identity: Identity,
    pub queue: NodeId,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub reserved_at: Seconds,
    /// Orders the engine's own reservations within a second; 0 for the others.
    pub sequence: u64,
    pub evicted: bool,
    pub unstoppable: bool,
    pub pods_ready: bool,
    /// The claim that it had as a preemptor, which it gets back if the reservation is never stored.
    pub unconfirmed_claim: Option<u64>,
    pub run_times: Option<Box<RunTimes>>,
    /// The part of its priority that it gained by waiting.
    pub boost: i32,
}

/// The least is preempted first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    priority: i32,
    reserved: Reverse<(Seconds, u64)>,
    uid: Name,
    pub id: WorkloadId,
}

impl Holder {
    fn seniority(&self, id: WorkloadId) -> Seniority {
        let reserved = Reverse((self.reserved_at, self.sequence));
        Seniority { priority: self.identity.priority, reserved, uid: self.identity.uid.clone(), id }
    }
}

/// The holders that a preemptor may take: those of a priority under `below`, and those of exactly
/// that priority that were queued after `or_after`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cutoff {
    below: i64,
    or_after: Option<Seconds>,
}

impl Cutoff {
    const NOBODY: Self = Self { below: i64::MIN, or_after: None };

    pub(crate) fn new(policy: Victims, priority: i32, queued_at: Seconds) -> Self {
        match policy {
            Victims::Never => Self::NOBODY,
            Victims::LowerPriority => Self { below: priority.into(), or_after: None },
            Victims::LowerOrNewerEqualPriority => Self { below: priority.into(), or_after: Some(queued_at) },
            Victims::Any => Self { below: i64::MAX, or_after: None },
        }
    }

    pub(crate) fn while_borrowing(policy: Option<BorrowWithinCohort>, priority: i32) -> Self {
        let Some(policy) = policy else { return Self::NOBODY };
        let threshold = policy.max_priority.map_or(i64::MAX, |max| i64::from(max) + 1);
        Self { below: threshold.min(priority.into()), or_after: None }
    }

    /// Once this is false, it is for all that follow.
    fn may_expose(self, seniority: &Seniority) -> bool {
        let priority = i64::from(seniority.priority);
        priority < self.below || (priority == self.below && self.or_after.is_some())
    }

    pub(crate) fn exposes(self, holder: &Identity) -> bool {
        let priority = i64::from(holder.priority);
        priority < self.below
            || (priority == self.below && self.or_after.is_some_and(|at| holder.queued_at > at))
    }
}

#[derive(Clone, Debug, Default)]
struct Ranking {
    evicted: BTreeSet<Seniority>,
    running: BTreeSet<Seniority>,
}

impl Ranking {
    fn len(&self) -> usize {
        self.evicted.len() + self.running.len()
    }

    fn set(&mut self, holder: &Holder) -> &mut BTreeSet<Seniority> {
        if holder.evicted { &mut self.evicted } else { &mut self.running }
    }

    /// It passes over the running ones that were reserved after `latest` without a look at each.
    fn within(&self, cutoff: Cutoff, latest: Seconds) -> impl Iterator<Item = &Seniority> {
        let mut rest = self.running.range::<Seniority, _>(..);
        let running = std::iter::from_fn(move || {
            loop {
                let next = rest.next().filter(|next| cutoff.may_expose(next))?;
                if next.reserved.0.0 <= latest {
                    return Some(next);
                }
                let (reserved, (uid, id)) = (Reverse((latest, u64::MAX)), Default::default());
                rest = self.running.range(Seniority { priority: next.priority, reserved, uid, id }..);
            }
        });
        self.evicted.iter().take_while(move |it| cutoff.may_expose(it)).chain(running)
    }
}

#[derive(Clone, Debug, Default)]
struct OfQueue {
    all: Ranking,
    by_local_queue: BTreeMap<Name, Ranking>,
    totals: BTreeMap<Pair, Amount>,
    by_priority: BTreeMap<(Pair, i64), Amount>,
    by_age: BTreeMap<(Pair, i64, Seconds), Amount>,
    /// How many holders have any of a pair, and how many have each amount of it.
    users: BTreeMap<Pair, Amount>,
    sizes: BTreeMap<(Pair, Amount), Amount>,
}

impl OfQueue {
    fn tally(&mut self, holder: &Holder, sign: Amount) {
        fn add<K: Ord + Copy>(totals: &mut BTreeMap<K, Amount>, key: K, amount: Amount) {
            let total = totals.entry(key).or_default();
            *total += amount;
            if *total == 0 {
                totals.remove(&key);
            }
        }
        let priority = holder.identity.priority.into();
        for (pair, amount) in holder.usage.positive() {
            add(&mut self.by_priority, (pair, priority), sign * amount);
            add(&mut self.by_age, (pair, priority, holder.identity.queued_at), sign * amount);
            add(&mut self.totals, pair, sign * amount);
            add(&mut self.users, pair, sign);
            add(&mut self.sizes, (pair, amount), sign);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Holders {
    by_id: FxHashMap<WorkloadId, Box<Holder>>,
    by_queue: FxHashMap<NodeId, OfQueue>,
    unready: usize,
}

impl Holders {
    pub(crate) fn get(&self, id: WorkloadId) -> Option<&Holder> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// In no useful order.
    pub(crate) fn all(&self) -> impl Iterator<Item = (WorkloadId, &Holder)> {
        self.by_id.iter().map(|(id, holder)| (*id, &**holder))
    }

    pub(crate) fn any_in(&self, queue: NodeId) -> bool {
        self.by_queue.contains_key(&queue)
    }

    pub(crate) fn all_ready(&self) -> bool {
        self.unready == 0
    }

    pub(crate) fn insert(&mut self, id: WorkloadId, holder: Holder) {
        let queue = self.by_queue.entry(holder.queue).or_default();
        let of_local_queue = queue.by_local_queue.entry(holder.identity.local_queue.clone()).or_default();
        for ranking in [&mut queue.all, of_local_queue] {
            ranking.set(&holder).insert(holder.seniority(id));
        }
        queue.tally(&holder, 1);
        self.unready += usize::from(!holder.pods_ready);
        self.by_id.insert(id, Box::new(holder));
    }

    pub(crate) fn remove(&mut self, id: WorkloadId) -> Option<Holder> {
        let holder = self.by_id.remove(&id)?;
        let queue = self.by_queue.get_mut(&holder.queue)?;
        let (seniority, local_queue) = (holder.seniority(id), &holder.identity.local_queue);
        queue.all.set(&holder).remove(&seniority);
        if let Some(ranking) = queue.by_local_queue.get_mut(local_queue) {
            ranking.set(&holder).remove(&seniority);
            if ranking.len() == 0 {
                queue.by_local_queue.remove(local_queue);
            }
        }
        queue.tally(&holder, -1);
        if queue.all.len() == 0 {
            self.by_queue.remove(&holder.queue);
        }
        self.unready -= usize::from(!holder.pods_ready);
        Some(*holder)
    }

    /// Takes from the stored state what no verdict depends on.
    pub(crate) fn confirm(&mut self, id: WorkloadId, ready: bool) {
        if let Some(holder) = self.by_id.get_mut(&id) {
            self.unready = self.unready + usize::from(!ready) - usize::from(!holder.pods_ready);
            (holder.pods_ready, holder.unconfirmed_claim) = (ready, None);
        }
    }

    /// The holders of the queue, or of one of its LocalQueues, within the cutoff: the evicted ones, then the rest,
    /// each by seniority. Running ones that were reserved after `latest` are left out.
    pub(crate) fn exposed<'a>(
        &'a self,
        queue: NodeId,
        local_queue: Option<&Name>,
        cutoff: Cutoff,
        latest: Seconds,
    ) -> impl Iterator<Item = (&'a Seniority, &'a Holder)> + use<'a> {
        let of_queue = self.by_queue.get(&queue);
        let ranking =
            of_queue.and_then(|it| local_queue.map_or(Some(&it.all), |name| it.by_local_queue.get(name)));
        (ranking.into_iter().flat_map(move |ranking| ranking.within(cutoff, latest)))
            .map(|seniority| (seniority, &*self.by_id[&seniority.id]))
            .filter(move |(_, holder)| cutoff.exposes(&holder.identity))
    }

    /// Those that have holders in the queue.
    pub(crate) fn local_queues(&self, queue: NodeId) -> impl Iterator<Item = &Name> {
        self.by_queue.get(&queue).into_iter().flat_map(|queue| queue.by_local_queue.keys())
    }

    /// How much of a pair all the queue's holders have.
    pub(crate) fn total(&self, queue: NodeId, pair: Pair) -> Amount {
        self.by_queue.get(&queue).and_then(|queue| queue.totals.get(&pair)).copied().unwrap_or(0)
    }

    /// What every holder of the queue has at least.
    pub(crate) fn least_usage(&self, queue: NodeId) -> Amounts {
        let Some(queue) = self.by_queue.get(&queue) else { return Amounts::default() };
        let everyone = Amount::try_from(queue.all.len()).ok();
        let common = queue.users.iter().filter(|(_, users)| Some(**users) == everyone);
        common.filter_map(|(pair, _)| Some(*queue.sizes.range((*pair, 0)..).next()?.0)).collect()
    }

    /// How much of a pair the holders of [`Self::exposed`] have, without visiting them.
    pub(crate) fn exposed_amount(&self, queue: NodeId, pair: Pair, cutoff: Cutoff) -> Amount {
        let Some(queue) = self.by_queue.get(&queue) else { return 0 };
        let lower = queue.by_priority.range((pair, i64::MIN)..(pair, cutoff.below)).map(|(_, amount)| amount);
        let newer = cutoff.or_after.into_iter().flat_map(|after| {
            let range =
                (Excluded((pair, cutoff.below, after)), Included((pair, cutoff.below, Seconds(i64::MAX))));
            queue.by_age.range(range).map(|(_, amount)| amount)
        });
        lower.chain(newer).sum()
    }
}
