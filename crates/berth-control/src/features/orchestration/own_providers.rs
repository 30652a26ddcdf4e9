//! The CapacityProviders whose controller is Berth.

use berth_api::field::summarize;
use berth_api::v1alpha1::{Capacity, CapacityProvider, CapacityProviderStatus};
use berth_api::{Time, annotations};
use berth_engine::Seconds;
use jiff::Timestamp;

use super::capacity::SYNCHRONIZED;
use super::node_counts::{RecentCounts, count};
use super::{Obstacle, Orchestration};
use crate::base::conditions::Moment;
use crate::base::{Action, Event, Lane, Plan, Target, Write, changes};
use crate::scheduler::Scheduler;
use crate::store::{NodeSync, Store};

pub(super) const CONTROLLER: &str = "berth/nodes";
const SETTLING_SECONDS: u32 = 300;

#[derive(Default)]
pub(super) struct OwnProvider {
    recent: RecentCounts,
    /// It is `None` until the nodes are known.
    report: Option<Result<Capacity, Obstacle>>,
    warning: Option<Event>,
    next_count: Option<Seconds>,
}

impl OwnProvider {
    pub(super) fn recount(&mut self, provider: &CapacityProvider, scheduler: &Scheduler, now: Timestamp) {
        let (policy, faults) = annotations::read("CapacityProvider", &provider.metadata.annotations);
        let (now, seconds) = (Seconds(now.as_second()), policy.settling_time.unwrap_or(SETTLING_SECONDS));
        let settle = |count| self.recent.settle(count, provider.status.capacity.as_ref(), now, seconds);
        self.report = Some(count(provider, scheduler.engine(), now).map(settle));
        let deadlines =
            [self.recent.next_deadline(now, seconds), scheduler.engine().next_maintenance_change(now)];
        self.next_count = deadlines.into_iter().flatten().min();
        self.warning = (!faults.is_empty())
            .then(|| Event::warning("InvalidAnnotation", format!("Ignored: {}", summarize(&faults))));
    }

    pub(super) fn review(
        &mut self,
        provider: &CapacityProvider,
        store: &Store,
        scheduler: &Scheduler,
        now: Timestamp,
    ) {
        match store.node_sync() {
            NodeSync::Complete => self.recount(provider, scheduler, now),
            NodeSync::Unneeded => {
                let cause = "Nodes are read only with the gate TopologyAwareScheduling";
                self.report = Some(Err(("Misconfigured", cause.to_owned())));
            }
            _ => {}
        }
    }

    pub(super) fn status(&self, provider: &CapacityProvider, now: Timestamp) -> CapacityProviderStatus {
        let (mut status, generation) = (provider.status.clone(), provider.metadata.generation);
        let at = Moment { time: Time::truncated(now), generation };
        match &self.report {
            None => {}
            Some(Err((reason, message))) => {
                at.set(&mut status.conditions, SYNCHRONIZED, false, reason, message)
            }
            Some(Ok(capacity)) => {
                at.set(&mut status.conditions, SYNCHRONIZED, true, "Counted", "The usable nodes are counted");
                status.capacity = Some(capacity.clone());
            }
        }
        status
    }
}

impl Orchestration {
    pub(crate) fn counts_nodes(&self) -> bool {
        !self.own_providers.is_empty()
    }

    pub(crate) fn plan_provider(&self, target: &Target, now: Timestamp) -> Option<Plan> {
        let (own, provider) =
            self.own_providers.get(target.key.name()).zip(self.providers.get(target.key.name()))?;
        let status = own.status(provider, now);
        let action =
            (status != provider.status).then(|| Action::MergeStatus(changes(&provider.status, &status)));
        Some(Plan {
            write: action.map(|action| Write::new(Lane::Create, target.clone(), action)),
            wake_at: own.next_count.and_then(|it| Timestamp::from_second(it.0).ok()),
            blocking_event: own.warning.clone(),
        })
    }
}
