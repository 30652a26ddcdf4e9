//! Which objects need a reconcile, which need a write, in what order, and when.
//!
//! It holds no writes, only whose turn it is: a write is built when it is sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use berth_api::SmolStr;
use jiff::Timestamp;

use super::source::{Source, Target};

/// How urgent a write is, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// These writes move quota: they stop, evict, release, reserve and start.
    Decide,
    /// These writes create or correct a Workload.
    Create,
    /// These writes are for finalizers, readiness and retention.
    Tidy,
    /// These writes only inform: they give reasons for waiting, counts and Events.
    Inform,
}

/// Queue status has a sub-queue of its own, so that a long backlog's reasons do not hold it up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SubQueue {
    Of(Lane),
    QueueStatus,
}

const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The pause doubles up to this. It then grows with the length of the trouble, so a short outage is soon over.
const USUAL_RETRY: Duration = Duration::from_secs(10);
pub(crate) const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// This caps one namespace's writes in flight. Only requests that hang reach it.
const IN_FLIGHT_PER_NAMESPACE: usize = 72;

/// The failures of an object's writes since its last success.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Failures {
    pub(crate) count: u32,
    since: Timestamp,
}

impl Failures {
    pub(crate) fn duration(self, now: Timestamp) -> Duration {
        now.duration_since(self.since).try_into().unwrap_or_default()
    }
}

/// The writes of one namespace that are in flight, and the objects that wait for some of them to end.
#[derive(Default)]
struct NamespaceLoad {
    in_flight: usize,
    deferred: Vec<Target>,
}

#[derive(Default, PartialEq)]
struct Slot {
    dirty: bool,
    in_flight: bool,
    place: Option<(SubQueue, u64)>,
    wake_at: Option<Timestamp>,
    /// Writes of this lane wait until then, after a failure or so that they coalesce.
    pause: Option<(Lane, Timestamp)>,
    failures: Failures,
    is_reported: bool,
    is_deferred: bool,
}

#[derive(Default)]
pub(crate) struct WorkQueue {
    slots: BTreeMap<Target, Slot>,
    dirty: VecDeque<Target>,
    /// No decision or other write depends on these reconciles.
    low_priority: VecDeque<Target>,
    sub_queues: BTreeMap<(SubQueue, u64), Target>,
    timers: BTreeSet<(Timestamp, Target)>,
    loads: BTreeMap<SmolStr, NamespaceLoad>,
    arrivals: u64,
}

impl WorkQueue {
    /// Something that its next write depends on has changed.
    pub(crate) fn enqueue(&mut self, target: Target) {
        let slot = self.slots.entry(target.clone()).or_default();
        if !std::mem::replace(&mut slot.dirty, true) {
            self.dirty.push_back(target);
        }
    }

    /// Enqueues the object, unless it is going to be reconciled soon anyway.
    pub(crate) fn enqueue_if_idle(&mut self, target: Target) {
        if !self.slots.get(&target).is_some_and(|slot| slot.place.is_some() || slot.in_flight) {
            self.enqueue(target);
        }
    }

    /// The reconcile waits until the engine rests, so a long backlog holds up no admission.
    pub(crate) fn enqueue_low_priority(&mut self, target: Target) {
        self.low_priority.push_back(target);
    }

    pub(crate) fn has_low_priority(&self) -> bool {
        !self.low_priority.is_empty()
    }

    pub(crate) fn promote_low_priority(&mut self, count: usize) {
        for _ in 0..count {
            let Some(target) = self.low_priority.pop_front() else { return self.low_priority.shrink_to(64) };
            self.enqueue(target);
        }
    }

    pub(crate) fn next_dirty(&mut self) -> Option<Target> {
        let target = self.dirty.pop_front()?;
        if self.dirty.is_empty() {
            self.dirty.shrink_to(1024);
        }
        self.slots.entry(target.clone()).or_default().dirty = false;
        Some(target)
    }

    pub(crate) fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Records what a reconcile found: a write in `lane`, and a time to reconcile again.
    pub(crate) fn schedule(
        &mut self,
        target: &Target,
        lane: Option<Lane>,
        wake_at: Option<Timestamp>,
        now: Timestamp,
    ) {
        let slot = self.slots.entry(target.clone()).or_default();
        slot.pause = slot.pause.filter(|(_, until)| *until > now);
        if lane.is_none() && !slot.in_flight {
            (slot.failures, slot.is_reported) = Default::default();
        }
        let paused = |lane: &Lane| slot.pause.is_some_and(|(paused, _)| paused == *lane);
        let sub_queue =
            lane.filter(|lane| !slot.in_flight && !slot.is_deferred && !paused(lane)).map(|lane| {
                match (lane, target.source) {
                    (Lane::Inform, Source::ClusterQueue | Source::LocalQueue | Source::Cohort) => {
                        SubQueue::QueueStatus
                    }
                    _ => SubQueue::Of(lane),
                }
            });
        if slot.place.map(|(sub_queue, _)| sub_queue) != sub_queue {
            slot.place.take().and_then(|place| self.sub_queues.remove(&place));
            self.arrivals += 1;
            slot.place = sub_queue.map(|sub_queue| (sub_queue, self.arrivals));
            self.sub_queues.extend(slot.place.map(|place| (place, target.clone())));
        }
        let wake_at = wake_at.into_iter().chain(slot.pause.map(|(_, until)| until)).min();
        if slot.wake_at != wake_at {
            if let Some(old) = std::mem::replace(&mut slot.wake_at, wake_at) {
                self.timers.remove(&(old, target.clone()));
            }
            self.timers.extend(wake_at.map(|time| (time, target.clone())));
        }
        if *slot == Slot::default() {
            self.slots.remove(target);
        }
    }

    pub(crate) fn first_in(&self, sub_queue: SubQueue) -> Option<&Target> {
        self.sub_queues.range((sub_queue, 0)..=(sub_queue, u64::MAX)).next().map(|(_, target)| target)
    }

    pub(crate) fn length_of(&self, sub_queue: SubQueue) -> usize {
        self.sub_queues.range((sub_queue, 0)..=(sub_queue, u64::MAX)).count()
    }

    pub(crate) fn is_queued_in(&self, target: &Target, sub_queue: SubQueue) -> bool {
        self.slots.get(target).and_then(|slot| slot.place).is_some_and(|(own, _)| own == sub_queue)
    }

    /// Returns whether the object will be reconciled or written without any further change.
    pub(crate) fn is_pending(&self, target: &Target, now: Timestamp) -> bool {
        let is_pending = |it: &Slot| {
            it.dirty
                || it.in_flight
                || it.is_deferred
                || it.place.is_some()
                || it.pause.is_some()
                || it.wake_at.is_some_and(|time| time <= now)
        };
        self.slots.get(target).is_some_and(is_pending) || self.low_priority.contains(target)
    }

    pub(crate) fn is_in_flight(&self, target: &Target) -> bool {
        self.slots.get(target).is_some_and(|slot| slot.in_flight)
    }

    /// Takes the object out of its sub-queue for a while if its namespace has too many writes in flight, and returns
    /// true then.
    pub(crate) fn defer_if_crowded(&mut self, target: &Target) -> bool {
        let load = self.loads.get_mut(target.key.namespace());
        let Some(load) = load.filter(|load| load.in_flight >= IN_FLIGHT_PER_NAMESPACE) else { return false };
        let slot = self.slots.entry(target.clone()).or_default();
        slot.is_deferred = true;
        slot.place.take().and_then(|place| self.sub_queues.remove(&place));
        load.deferred.push(target.clone());
        true
    }

    pub(crate) fn begin_write(&mut self, target: &Target) {
        self.loads.entry(target.key.namespace().into()).or_default().in_flight += 1;
        let slot = self.slots.entry(target.clone()).or_default();
        slot.in_flight = true;
        slot.place.take().and_then(|place| self.sub_queues.remove(&place));
    }

    pub(crate) fn end_write(&mut self, target: &Target) {
        self.slots.entry(target.clone()).or_default().in_flight = false;
        self.enqueue(target.clone());
        let Some(load) = self.loads.get_mut(target.key.namespace()) else { return };
        load.in_flight -= 1;
        let has_room = load.in_flight <= IN_FLIGHT_PER_NAMESPACE / 2;
        let deferred = if has_room { std::mem::take(&mut load.deferred) } else { Vec::new() };
        if load.in_flight == 0 {
            self.loads.remove(target.key.namespace());
        }
        for target in deferred {
            self.slots.entry(target.clone()).or_default().is_deferred = false;
            self.enqueue(target);
        }
    }

    /// Records a success. Further writes of that lane wait until `rest_until`.
    pub(crate) fn succeeded(&mut self, target: &Target, lane: Lane, rest_until: Option<Timestamp>) {
        let slot = self.slots.entry(target.clone()).or_default();
        (slot.failures, slot.is_reported) = Default::default();
        slot.pause = rest_until.map(|until| (lane, until));
    }

    /// Pauses the lane for longer each time.
    pub(crate) fn failed(
        &mut self,
        target: &Target,
        lane: Lane,
        at_least: Duration,
        now: Timestamp,
    ) -> Failures {
        let slot = self.slots.entry(target.clone()).or_default();
        let Failures { count, since } = slot.failures;
        slot.failures =
            Failures { count: count.saturating_add(1), since: if count == 0 { now } else { since } };
        let longest = (slot.failures.duration(now) / 8).clamp(USUAL_RETRY, LONGEST_RETRY);
        let wait = FIRST_RETRY.saturating_mul(2u32.saturating_pow(count)).min(longest).max(at_least);
        slot.pause = Some((lane, later(now, wait)));
        slot.failures
    }

    /// Returns true once for each run of failures.
    pub(crate) fn begin_report(&mut self, target: &Target) -> bool {
        self.slots.get_mut(target).is_some_and(|slot| !std::mem::replace(&mut slot.is_reported, true))
    }

    pub(crate) fn fire_timers(&mut self, now: Timestamp) {
        while self.next_deadline().is_some_and(|due| due <= now) {
            if let Some((_, target)) = self.timers.pop_first() {
                self.slots.entry(target.clone()).or_default().wake_at = None;
                self.enqueue(target);
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn a_newer_need_replaces_the_queued_one() {
        let (mut work_queue, target) = (WorkQueue::default(), Source::Workload.named("train"));
        work_queue.schedule(&target, Some(Lane::Inform), None, NOW);
        work_queue.schedule(&target, Some(Lane::Decide), None, NOW);
        assert_eq!(work_queue.first_in(SubQueue::Of(Lane::Inform)), None);
        assert_eq!(work_queue.first_in(SubQueue::Of(Lane::Decide)), Some(&target));
        work_queue.schedule(&target, None, None, NOW);
        assert!(work_queue.slots.is_empty() && work_queue.sub_queues.is_empty());
    }

    #[test]
    fn a_namespace_whose_writes_hang_makes_way_for_others() {
        let (mut work_queue, sub_queue) = (WorkQueue::default(), SubQueue::Of(Lane::Decide));
        let target = |namespace, number: usize| {
            Source::Workload.at(&berth_api::resource::Key::new(namespace, &number.to_string()))
        };
        (0..IN_FLIGHT_PER_NAMESPACE).for_each(|number| work_queue.begin_write(&target("slow", number)));
        let (late, other) = (target("slow", 1000), target("quick", 0));
        for target in [&late, &other] {
            work_queue.schedule(target, Some(Lane::Decide), None, NOW);
        }
        assert!(work_queue.defer_if_crowded(&late) && !work_queue.defer_if_crowded(&other));
        assert_eq!(work_queue.first_in(sub_queue), Some(&other));
        (0..IN_FLIGHT_PER_NAMESPACE / 2).for_each(|number| work_queue.end_write(&target("slow", number)));
        assert_eq!(work_queue.dirty.back(), Some(&late));
    }

    #[test]
    fn an_object_has_one_write_in_flight() {
        let (mut work_queue, target) = (WorkQueue::default(), Source::Workload.named("train"));
        work_queue.begin_write(&target);
        work_queue.schedule(&target, Some(Lane::Decide), None, NOW);
        assert_eq!(work_queue.first_in(SubQueue::Of(Lane::Decide)), None);
    }

    #[test]
    fn a_failed_write_waits_but_does_not_hold_up_a_more_urgent_one() {
        let (mut work_queue, target) = (WorkQueue::default(), Source::Workload.named("train"));
        work_queue.failed(&target, Lane::Inform, Duration::ZERO, NOW);
        work_queue.schedule(&target, Some(Lane::Inform), None, NOW);
        assert_eq!(
            (work_queue.first_in(SubQueue::Of(Lane::Inform)), work_queue.next_deadline()),
            (None, Some(later(NOW, FIRST_RETRY)))
        );
        work_queue.schedule(&target, Some(Lane::Decide), None, NOW);
        assert_eq!(work_queue.first_in(SubQueue::Of(Lane::Decide)), Some(&target));
    }
}
