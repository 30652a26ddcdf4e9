//! The one way in which code asks for another reconcile, or for an Event.

use berth_api::SmolStr;
use jiff::Timestamp;

use super::events::Event;
use super::source::Target;

/// What one step asks for, in call order. `Control` appends it to the work queue.
///
/// Nothing is enqueued while lists are loading, because every object is enqueued once they have ended.
#[derive(Debug, Default)]
pub(crate) struct Effects(Vec<Effect>);

#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Enqueue(Target),
    EnqueueIfIdle(Target),
    EnqueueLowPriority(Target),
    EnqueueBlocked,
    EnqueueQueueStatus(SmolStr),
    PauseForEdits,
    Record(Box<(Target, Event, Timestamp)>),
}

impl Effects {
    /// Enqueues an object, because something that its next write depends on has changed.
    pub(crate) fn enqueue(&mut self, target: Target) {
        self.0.push(Effect::Enqueue(target));
    }

    /// Does nothing if the object has a write queued or in flight, since that reconciles it anyway.
    pub(crate) fn enqueue_if_idle(&mut self, target: Target) {
        self.0.push(Effect::EnqueueIfIdle(target));
    }

    /// The reconcile waits until the engine rests.
    pub(crate) fn enqueue_low_priority(&mut self, target: Target) {
        self.0.push(Effect::EnqueueLowPriority(target));
    }

    /// Enqueues every object whose last plan had a blocking event, such as a missing class or flavor.
    pub(crate) fn enqueue_blocked(&mut self) {
        self.0.push(Effect::EnqueueBlocked);
    }

    /// The ClusterQueue's usage has changed, and with it the shares of the cohorts above it.
    pub(crate) fn enqueue_queue_status(&mut self, cluster_queue: &str) {
        self.0.push(Effect::EnqueueQueueStatus(cluster_queue.into()));
    }

    /// A queue or a cohort has been edited, and more edits may follow.
    pub(crate) fn pause_for_edits(&mut self) {
        self.0.push(Effect::PauseForEdits);
    }

    pub(crate) fn record(&mut self, about: Target, event: Event, now: Timestamp) {
        self.0.push(Effect::Record(Box::new((about, event, now))));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.0)
    }
}
