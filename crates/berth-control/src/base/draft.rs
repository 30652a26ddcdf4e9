//! A Workload before it is written.

use std::sync::Arc;

use berth_api::v1beta2::{PriorityClassRef, Workload};
use berth_api::{SmolStr, Time};
use serde_json::Value;

/// A job's Workload before it is written. As text it takes a fraction of the memory.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) name: SmolStr,
    /// Holds the class that the job itself names, or else that of the first pod set that names one.
    pub(crate) pod_class: SmolStr,
    /// It is `None` if the job has been edited since, which may be what brought it to a queue.
    pub(crate) job_created: Option<Time>,
    json: Box<str>,
}

impl Draft {
    pub(crate) fn new(workload: &Workload, job: &Value) -> Self {
        let is_unedited = job["metadata"]["generation"].as_i64() <= Some(1);
        let created = job["metadata"]["creationTimestamp"].as_str().filter(|_| is_unedited);
        let own = workload.spec.priority_class_ref.as_ref().map(|class| class.name.as_str());
        let classes = workload
            .spec
            .pod_sets
            .iter()
            .filter_map(|pod_set| pod_set.template["spec"]["priorityClassName"].as_str());
        Self {
            name: workload.metadata.name.clone(),
            pod_class: own
                .into_iter()
                .chain(classes)
                .find(|name| !name.is_empty())
                .unwrap_or_default()
                .into(),
            job_created: created.and_then(|text| text.parse().ok()).map(Time),
            json: serde_json::to_string(workload).unwrap_or_default().into(),
        }
    }

    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Workload)) -> Arc<Self> {
        let mut workload = serde_json::from_str(&self.json).unwrap_or_default();
        edit(&mut workload);
        Arc::new(Self { job_created: self.job_created, ..Self::new(&workload, &Value::Null) })
    }

    pub(crate) fn workload(&self, priority: &Priority) -> Workload {
        let mut workload: Workload = serde_json::from_str(&self.json).unwrap_or_default();
        workload.spec.priority = Some(priority.value);
        workload.spec.priority_class_ref.clone_from(&priority.class);
        workload
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Priority {
    pub(crate) class: Option<PriorityClassRef>,
    pub(crate) value: i32,
}
