//! A ClusterQueue whose quota is the sum of its workers'.

use std::collections::BTreeSet;

use berth_api::gates::Gate;
use berth_api::meta::Condition;
use berth_api::v1beta2::{MultiKueueConfigQuotaManagementMode as Mode, ResourceQuota};
use berth_api::{Quantity, ResourceList, Time};
use jiff::Timestamp;

use super::Workers;
use crate::base::conditions::Moment;
use crate::base::{Action, Lane, Target, Write, add};
use crate::store::{QueueEntry, Store};

const CONDITION: &str = "MultiKueueManagerQuotaAutomation";
const UNSUPPORTED: &str = "UnsupportedConfiguration";

enum Automation {
    NoCheck,
    /// Some worker has yet to answer or fail.
    Unknown,
    Off(&'static str, String),
    Quotas(Vec<ResourceQuota>),
}

impl Workers {
    fn automation_of(&self, store: &Store, queue: &QueueEntry, now: Timestamp) -> Automation {
        let is_on = store.settings().gates.enabled(Gate::MultiKueueManagerQuotaAutomation);
        let Some(check) = store.dispatcher_of(queue).filter(|_| is_on) else {
            return Automation::NoCheck;
        };
        let (config, group) = match (self.config_of_check(check), &queue.object.spec.resource_groups[..]) {
            (Err(fault), _) => return Automation::Off(UNSUPPORTED, fault),
            (Ok(config), _) if config.quota_management != Some(Mode::Automated) => {
                return Automation::Off(
                    "NotRequested",
                    "The MultiKueueConfig leaves the quota to be set by hand".to_owned(),
                );
            }
            (Ok(config), [group]) if group.flavors.len() == 1 => (config, group),
            _ => {
                return Automation::Off(
                    UNSUPPORTED,
                    "The ClusterQueue must have exactly one flavor".to_owned(),
                );
            }
        };
        let mut totals = ResourceList::new();
        for worker_view in config
            .clusters
            .iter()
            .filter_map(|name| self.worker_view(store, name, now))
            .filter(|it| it.worker.fault.is_none())
        {
            if !worker_view.worker.connected {
                return Automation::Unknown;
            }
            let (model, local_queues_of) =
                (&worker_view.worker.model, store.local_queues_of().get(&queue.object.metadata.name));
            let names: BTreeSet<_> = local_queues_of.filter_map(|key| model.routes.get(key)).collect();
            let groups = names
                .into_iter()
                .filter_map(|name| model.queues.get(name))
                .flat_map(|it| &it.spec.resource_groups);
            for quota in groups.flat_map(|group| &group.flavors).flat_map(|flavor| &flavor.resources) {
                let total = totals.entry(quota.name.clone()).or_insert(Quantity::ZERO);
                *total = total.saturating_add(quota.nominal_quota);
            }
        }
        let missing: Vec<_> =
            totals.keys().filter(|it| !group.covered_resources.contains(it)).map(|it| it.as_str()).collect();
        if !missing.is_empty() {
            return Automation::Off(
                UNSUPPORTED,
                format!("coveredResources lacks the workers' {}", missing.join(", ")),
            );
        }
        let quotas = group.covered_resources.iter().map(|name| ResourceQuota {
            name: name.clone(),
            nominal_quota: totals.get(name).copied().unwrap_or(Quantity::ZERO),
            ..ResourceQuota::default()
        });
        Automation::Quotas(quotas.collect())
    }

    pub(crate) fn automate_quota(
        &self,
        store: &Store,
        target: &Target,
        queue: &QueueEntry,
        now: Timestamp,
    ) -> Option<Write> {
        let Automation::Quotas(quotas) = self.automation_of(store, queue, now) else { return None };
        // Effective quotas leave the spec without effect.
        let queue = Some(queue).filter(|it| it.object.status.effective_quotas.is_none())?;
        let stored = &queue.object.spec.resource_groups.first()?.flavors.first()?.resources;
        let operation =
            (*stored != quotas).then(|| add("/spec/resourceGroups/0/flavors/0/resources", quotas))?;
        Some(Write::new(Lane::Create, target.clone(), Action::Patch(vec![operation])))
    }

    pub(crate) fn report_automation(
        &self,
        store: &Store,
        queue: &QueueEntry,
        conditions: &mut Vec<Condition>,
        now: Timestamp,
    ) {
        let at = Moment { time: Time::truncated(now), generation: queue.object.metadata.generation };
        match self.automation_of(store, queue, now) {
            Automation::NoCheck => conditions.retain(|condition| condition.kind != CONDITION),
            Automation::Unknown => {}
            Automation::Off(reason, message) => at.set(conditions, CONDITION, false, reason, &message),
            Automation::Quotas(_) => {
                at.set(conditions, CONDITION, true, "QuotaAutomated", "The quota follows the workers'")
            }
        }
    }
}
