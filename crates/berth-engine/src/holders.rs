//! The Workloads that hold quota, in the order in which they would be preempted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use rustc_hash::FxHashMap;

use crate::forest::QuotaNodeId;
use crate::names::{Amounts, FlavorResource};
use crate::timing::RunTimes;
use crate::topology::Footprint;
use crate::{Amount, BorrowWithinCohort, Identity, Name, Seconds, Victims, WorkloadId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub identity: Identity,
    pub queue: QuotaNodeId,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub reserved_at: Seconds,
    /// This numbers the engine's own reservations. It is 0 for those that it was only told of.
    pub sequence: u64,
    pub is_stored: bool,
    pub evicted: bool,
    pub unstoppable: bool,
    pub pods_ready: bool,
    /// The sequence number of its claim as a preemptor. The claim is restored if the reservation is never stored.
    pub unconfirmed_claim: Option<u64>,
    pub run_times: Option<Box<RunTimes>>,
    /// The part of its priority that it gained by waiting.
    pub boost: i32,
    pub standing: Standing,
}

/// Decisions are made for the time when the victims of all promises have left, so `usage` and `footprint` are those of
/// that time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Standing {
    #[default]
    Holds,
    /// It is a victim that still holds this quota and these nodes. They count as free for later starts.
    Leaving(Box<(Amounts, Footprint)>),
    /// It still waits. It counts as evicted, so that a preemptor takes its promise before it stops any job.
    Promised,
}

/// The lowest value is preempted first. Once a reservation is stored, only what is stored of it counts, so that every
/// reader finds the same victim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimOrder {
    priority: i32,
    reserved: Reverse<(Seconds, u64)>,
    uid: Name,
    pub id: WorkloadId,
}

impl Holder {
    pub(crate) fn is_promised(&self) -> bool {
        self.standing == Standing::Promised
    }

    /// Returns what a leaving victim still holds.
    pub(crate) fn leaving(&self) -> Option<&(Amounts, Footprint)> {
        if let Standing::Leaving(held) = &self.standing { Some(held) } else { None }
    }

    pub(crate) fn into_leaving(mut self) -> Self {
        self.standing = Standing::Leaving(Box::new((std::mem::take(&mut self.usage), self.footprint.take())));
        self
    }

    pub(crate) fn into_holding(mut self) -> Self {
        if let Standing::Leaving(held) = std::mem::take(&mut self.standing) {
            (self.usage, self.footprint) = *held;
        }
        self
    }

    /// Returns the usage that counts against caps.
    pub(crate) fn capped_usage(&self) -> &Amounts {
        self.leaving().map_or(&self.usage, |(usage, _)| usage)
    }

    fn victim_order(&self, id: WorkloadId) -> VictimOrder {
        let reserved = Reverse((self.reserved_at, if self.is_stored { 0 } else { self.sequence }));
        VictimOrder { priority: self.identity.priority, reserved, uid: self.identity.uid.clone(), id }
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

    /// Once this returns false, it does so for all later holders.
    fn may_allow(self, victim_order: &VictimOrder) -> bool {
        let priority = i64::from(victim_order.priority);
        priority < self.below || (priority == self.below && self.or_after.is_some())
    }

    pub(crate) fn allows(self, holder: &Identity) -> bool {
        let priority = i64::from(holder.priority);
        priority < self.below
            || (priority == self.below && self.or_after.is_some_and(|at| holder.queued_at > at))
    }
}

#[derive(Clone, Debug, Default)]
struct Ranking {
    evicted: BTreeSet<VictimOrder>,
    running: BTreeSet<VictimOrder>,
    /// Those of `running` that are not admitted yet.
    starting: BTreeSet<VictimOrder>,
}

impl Ranking {
    fn len(&self) -> usize {
        self.evicted.len() + self.running.len()
    }

    fn set(&mut self, holder: &Holder) -> &mut BTreeSet<VictimOrder> {
        if holder.evicted { &mut self.evicted } else { &mut self.running }
    }

    /// Skips the admitted holders that were reserved after `latest`, without visiting each.
    fn within(&self, cutoff: Cutoff, latest: Seconds) -> impl Iterator<Item = &VictimOrder> {
        let mut rest = self.running.range::<VictimOrder, _>(..);
        let running = std::iter::from_fn(move || {
            loop {
                let next = rest.next().filter(|next| cutoff.may_allow(next))?;
                if next.reserved.0.0 <= latest {
                    return Some(next);
                }
                let (reserved, (uid, id)) = (Reverse((latest, u64::MAX)), Default::default());
                rest = self.running.range(VictimOrder { priority: next.priority, reserved, uid, id }..);
            }
        });
        let starting =
            self.starting.iter().take_while(move |it| latest < Seconds::NEVER && cutoff.may_allow(it));
        let skipped = starting.filter(move |it| it.reserved.0.0 > latest);
        self.evicted.iter().take_while(move |it| cutoff.may_allow(it)).chain(skipped).chain(running)
    }
}

#[derive(Clone, Debug, Default)]
struct OfQueue {
    all: Ranking,
    by_local_queue: BTreeMap<Name, Ranking>,
    totals: BTreeMap<FlavorResource, Amount>,
    by_priority: BTreeMap<(FlavorResource, i64), Amount>,
    by_age: BTreeMap<(FlavorResource, i64, Seconds), Amount>,
    /// `users` counts the holders of each flavor resource, and `sizes` the holders of each amount of it.
    users: BTreeMap<FlavorResource, Amount>,
    sizes: BTreeMap<(FlavorResource, Amount), Amount>,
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
        for (flavor_resource, amount) in holder.usage.positive() {
            add(&mut self.by_priority, (flavor_resource, priority), sign * amount);
            add(&mut self.by_age, (flavor_resource, priority, holder.identity.queued_at), sign * amount);
            add(&mut self.totals, flavor_resource, sign * amount);
            add(&mut self.users, flavor_resource, sign);
            add(&mut self.sizes, (flavor_resource, amount), sign);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Holders {
    by_id: FxHashMap<WorkloadId, Box<Holder>>,
    by_queue: FxHashMap<QuotaNodeId, OfQueue>,
    unready: usize,
}

impl Holders {
    pub(crate) fn get(&self, id: WorkloadId) -> Option<&Holder> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// Returns the holders in no useful order.
    pub(crate) fn all(&self) -> impl Iterator<Item = (WorkloadId, &Holder)> {
        self.by_id.iter().map(|(id, holder)| (*id, &**holder))
    }

    pub(crate) fn any_in(&self, queue: QuotaNodeId) -> bool {
        self.by_queue.contains_key(&queue)
    }

    pub(crate) fn all_ready(&self) -> bool {
        self.unready == 0
    }

    pub(crate) fn insert(&mut self, id: WorkloadId, holder: Holder) {
        let queue = self.by_queue.entry(holder.queue).or_default();
        let of_local_queue = queue.by_local_queue.entry(holder.identity.local_queue.clone()).or_default();
        for ranking in [&mut queue.all, of_local_queue] {
            ranking.set(&holder).insert(holder.victim_order(id));
            ranking
                .starting
                .extend((holder.is_starting() && !holder.evicted).then(|| holder.victim_order(id)));
        }
        queue.tally(&holder, 1);
        self.unready += usize::from(!holder.pods_ready);
        self.by_id.insert(id, Box::new(holder));
    }

    pub(crate) fn remove(&mut self, id: WorkloadId) -> Option<Holder> {
        let holder = self.by_id.remove(&id)?;
        let queue = self.by_queue.get_mut(&holder.queue)?;
        let (victim_order, local_queue) = (holder.victim_order(id), &holder.identity.local_queue);
        queue.all.set(&holder).remove(&victim_order);
        queue.all.starting.remove(&victim_order);
        if let Some(ranking) = queue.by_local_queue.get_mut(local_queue) {
            ranking.set(&holder).remove(&victim_order);
            ranking.starting.remove(&victim_order);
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

    /// Updates the fields that no refusal depends on from the stored state.
    pub(crate) fn confirm(&mut self, id: WorkloadId, ready: bool) {
        if self.get(id).is_some_and(|holder| !holder.is_stored)
            && let Some(holder) = self.remove(id)
        {
            self.insert(id, Holder { is_stored: true, ..holder });
        }
        if let Some(holder) = self.by_id.get_mut(&id) {
            self.unready = self.unready + usize::from(!ready) - usize::from(!holder.pods_ready);
            (holder.pods_ready, holder.unconfirmed_claim) = (ready, None);
        }
    }

    /// Returns the holders of the queue, or of one of its LocalQueues, that the cutoff allows. The evicted ones come
    /// first, and each part is in victim order. Running holders that were reserved after `latest` are left out.
    pub(crate) fn preemptible<'a>(
        &'a self,
        queue: QuotaNodeId,
        local_queue: Option<&Name>,
        cutoff: Cutoff,
        latest: Seconds,
    ) -> impl Iterator<Item = (&'a VictimOrder, &'a Holder)> + use<'a> {
        let of_queue = self.by_queue.get(&queue);
        let ranking =
            of_queue.and_then(|it| local_queue.map_or(Some(&it.all), |name| it.by_local_queue.get(name)));
        (ranking.into_iter().flat_map(move |ranking| ranking.within(cutoff, latest)))
            .map(|victim_order| (victim_order, &*self.by_id[&victim_order.id]))
            .filter(move |(_, holder)| cutoff.allows(&holder.identity))
    }

    /// Returns the LocalQueues that have holders in the queue.
    pub(crate) fn local_queues(&self, queue: QuotaNodeId) -> impl Iterator<Item = &Name> {
        self.by_queue.get(&queue).into_iter().flat_map(|queue| queue.by_local_queue.keys())
    }

    /// Returns the total of a flavor resource that the queue's holders have.
    pub(crate) fn total(&self, queue: QuotaNodeId, flavor_resource: FlavorResource) -> Amount {
        self.by_queue.get(&queue).and_then(|queue| queue.totals.get(&flavor_resource)).copied().unwrap_or(0)
    }

    /// Returns the usage that every holder of the queue has at least.
    pub(crate) fn least_usage(&self, queue: QuotaNodeId) -> Amounts {
        let Some(queue) = self.by_queue.get(&queue) else { return Amounts::default() };
        let everyone = Amount::try_from(queue.all.len()).ok();
        let common = queue.users.iter().filter(|(_, users)| Some(**users) == everyone);
        common
            .filter_map(|(flavor_resource, _)| Some(*queue.sizes.range((*flavor_resource, 0)..).next()?.0))
            .collect()
    }

    /// Returns the total of a flavor resource over [`Self::preemptible`], without visiting the holders.
    pub(crate) fn preemptible_amount(
        &self,
        queue: QuotaNodeId,
        flavor_resource: FlavorResource,
        cutoff: Cutoff,
    ) -> Amount {
        let Some(queue) = self.by_queue.get(&queue) else { return 0 };
        let lower = queue
            .by_priority
            .range((flavor_resource, i64::MIN)..(flavor_resource, cutoff.below))
            .map(|(_, amount)| amount);
        let newer = cutoff.or_after.into_iter().flat_map(|after| {
            let range = (
                Excluded((flavor_resource, cutoff.below, after)),
                Included((flavor_resource, cutoff.below, Seconds(i64::MAX))),
            );
            queue.by_age.range(range).map(|(_, amount)| amount)
        });
        lower.chain(newer).sum()
    }
}
