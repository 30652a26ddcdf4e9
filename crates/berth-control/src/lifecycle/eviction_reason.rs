//! Every reason for an eviction, with when its Workload goes back to its queue.

/// When an evicted Workload goes back to its queue, once its job has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Requeue {
    AtOnce,
    AfterBackoff,
    WhenReactivated,
    WhenLocalQueueRestarts,
    WhenClusterQueueRestarts,
    /// It goes back at its next reconcile, which counts its devices anew.
    WhenReevaluated,
    /// The controller that evicted it has to bring it back.
    ByItsEvictor,
}

/// One row makes the variant, its stored text and its rule, so none of the three can be forgotten.
macro_rules! eviction_reasons {
    ($($(#[$doc:meta])* $reason:ident => $requeue:ident,)*) => {
        /// A variant's name is the text that is stored in the Evicted condition.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum EvictionReason {
            $($(#[$doc])* $reason,)*
            /// Another controller has written a reason that Berth does not know.
            Unknown,
        }

        impl EvictionReason {
            pub(super) const KNOWN: &[Self] = &[$(Self::$reason),*];

            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $(Self::$reason => stringify!($reason),)*
                    Self::Unknown => "Unknown",
                }
            }

            pub(super) fn requeue(self) -> Requeue {
                match self {
                    $(Self::$reason => Requeue::$requeue,)*
                    Self::Unknown => Requeue::ByItsEvictor,
                }
            }
        }
    };
}

eviction_reasons! {
    Preempted => AtOnce,
    NodeFailures => AtOnce,
    NodeMaintenance => AtOnce,
    PodsExceedAdmission => AtOnce,
    JobRestarted => AtOnce,
    RequeuedByUser => AtOnce,
    /// It then waits in its queue for budget.
    BudgetExhausted => AtOnce,
    /// `FailedWrites` then keeps it from the scheduler until a dry run of the start passes.
    StartRefused => AtOnce,
    FlavorMigration => AtOnce,
    VariantEvicted => AtOnce,
    ConcurrentAdmission => AtOnce,
    AdmissionCheck => AfterBackoff,
    PodsReadyTimeout => AfterBackoff,
    LocalQueueStopped => WhenLocalQueueRestarts,
    ClusterQueueStopped => WhenClusterQueueRestarts,
    /// The stored text may go on with `DueTo` and a cause.
    Deactivated => WhenReactivated,
    /// Kueue leaves one of these two on a Workload whose devices it could not count.
    Inadmissible => WhenReevaluated,
    DRAResourcesUnresolved => WhenReevaluated,
}

impl EvictionReason {
    /// Reads the reason of an Evicted or a Requeued condition.
    pub(crate) fn of(stored: &str) -> Self {
        match stored.starts_with(Self::Deactivated.as_str()) {
            true => Self::Deactivated,
            false => Self::KNOWN.iter().copied().find(|it| it.as_str() == stored).unwrap_or(Self::Unknown),
        }
    }
}
