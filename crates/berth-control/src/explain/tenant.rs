//! What someone with rights in one namespace may ask. No answer names another tenant's objects.

use std::collections::BTreeSet;
use std::ops::Range;

use berth_api::SmolStr;
use berth_api::v1beta2::API_VERSION;
use berth_engine::Period;
use serde_json::{Value, json};

use super::{Audience, Explainer, JobLister, JobName, Surveyor, explainer};
use crate::base::in_namespace;
use crate::features::budgets::UsageRow;
use crate::reconcile::Context;

#[derive(Clone, Copy)]
pub struct Questions<'a>(Context<'a>);

impl<'a> Questions<'a> {
    pub(crate) fn new(context: Context<'a>) -> Self {
        Self(context)
    }

    /// Without namespaces, the jobs of all are listed.
    pub fn jobs(self, namespaces: Option<&[SmolStr]>) -> JobLister {
        JobLister::new(self.0, namespaces)
    }

    pub fn capacity(self, namespace: &str, user: &str) -> Surveyor {
        Surveyor::new(self.0, namespace, user)
    }

    /// Asks about a job that is not submitted. The error says why it would get no Workload.
    pub fn trial(self, job: &Value, user: &str, audience: Audience) -> Result<Explainer, String> {
        let Context { store, now, .. } = self.0;
        let workload = store.suppose_workload(job, user, now)?;
        let mut answer = explainer(self.0, (store.workloads().unused_id(), &workload), audience, false);
        let [kind, name] =
            [&job["kind"], &job["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default().into());
        (answer.facts.job, answer.facts.stored) = (JobName { kind, name, ..answer.facts.job }, false);
        Ok(answer)
    }

    /// Returns the namespace's ClusterQueues, with only their quota and totals.
    pub fn cluster_queues(self, namespace: &str) -> Vec<Value> {
        let store = self.0.store;
        let names = in_namespace(store.local_queues(), namespace).map(|(_, it)| &it.spec.cluster_queue);
        let queues =
            BTreeSet::from_iter(names).into_iter().filter_map(|name| store.cluster_queues().get(name));
        let reduced = queues.map(|it| &it.object).map(|it| {
            json!({
                "apiVersion": API_VERSION, "kind": "ClusterQueue", "status": it.status,
                "metadata": {"name": it.metadata.name, "creationTimestamp": it.metadata.creation_timestamp},
                "spec": {"resourceGroups": it.spec.resource_groups, "cohortName": it.spec.cohort_name},
            })
        });
        reduced.collect()
    }

    /// Returns the rows for those days since the epoch, and what they may lack. `is_asked` takes a namespace and
    /// a ClusterQueue.
    pub fn usage(
        self,
        period: Period,
        days: Range<i64>,
        is_asked: &dyn Fn(&str, &str) -> bool,
    ) -> (Vec<UsageRow>, Vec<String>) {
        let Context { store, scheduler, features, now } = self.0;
        let gaps = features.budgets.gaps(store, scheduler, &days, is_asked);
        let mut rows =
            features.budgets.usage(scheduler, period, days, store.workloads().all().map(|it| it.1), now);
        rows.retain(|row| is_asked(&row.namespace, &row.cluster_queue));
        (rows, gaps)
    }
}
