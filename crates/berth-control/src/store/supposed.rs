//! The Workload that a job would get if it were submitted now.

use berth_api::keys::{JOB_UID_LABEL, PRIORITY_CLASS_LABEL};
use berth_api::resource::Key;
use berth_api::{SmolStr, Time, annotations};
use jiff::Timestamp;
use serde_json::Value;

use super::{Store, WorkloadEntry};
use crate::base::Draft;

const DEFAULT: &str = "default";

impl Store {
    /// The Workload has no owner and is not stored. The error says why the job would get none.
    pub(crate) fn suppose_workload(
        &self,
        job: &Value,
        user: &str,
        now: Timestamp,
    ) -> Result<WorkloadEntry, String> {
        let text = |value: &Value| SmolStr::from(value.as_str().unwrap_or_default());
        let (api_version, kind) = (text(&job["apiVersion"]), text(&job["kind"]));
        let drafted = match self.kinds.find(&api_version, &kind) {
            Some(known) => {
                let dependency =
                    known.dependency(job, &self.settings.gates).and_then(|id| self.dependencies.get(&id));
                berth_jobs::draft_workload(known, job, dependency, &self.settings)
            }
            None if berth_jobs::pods::POD.is(&api_version, &kind) => {
                berth_jobs::pods::draft_for_pod(job, &self.settings)
            }
            None => return Err(format!("the manager cannot try a {kind} of {api_version}")),
        };
        let draft = Draft::new(&drafted.map_err(|fault| fault.to_string())?, job);
        let class = text(&job["metadata"]["labels"][PRIORITY_CLASS_LABEL]);
        let mut workload = draft.workload(&self.priority(&class, &draft.pod_class)?);
        let (metadata, queue) = (&mut workload.metadata, &mut workload.spec.queue_name);
        let key = Key::new(&metadata.namespace, &metadata.name);
        if queue.is_empty() && self.local_queues.contains_key(&key.sibling(DEFAULT)) {
            *queue = DEFAULT.into();
        }
        if queue.is_empty() {
            return Err(format!(
                "it has no label {}, so it would not be queued",
                berth_api::keys::QUEUE_LABEL
            ));
        }
        metadata.owner_references.clear();
        metadata.labels.remove(JOB_UID_LABEL);
        metadata.annotations.insert(annotations::SUBMITTER.into(), user.into());
        metadata.creation_timestamp = Some(Time::truncated(now));
        // This UID sorts after every real one, so the job is the youngest of its second.
        let mut entry = WorkloadEntry::new(key, "~".into(), workload, &self.sources, &self.settings);
        let name = format!(
            "{}/{}",
            entry.key.namespace(),
            annotations::job_reference(&kind, &text(&job["metadata"]["name"]))
        );
        if let Some(message) = self.would_await(&name.into(), &entry.details().annotations) {
            entry.set_awaits(message.into());
        }
        Ok(entry)
    }
}
