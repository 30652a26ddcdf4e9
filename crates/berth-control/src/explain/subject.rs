//! From the job that a user names to its Workload.

use berth_api::SmolStr;
use berth_api::keys::QUEUE_LABEL;
use berth_api::resource::Key;
use berth_engine::WorkloadId;

use super::{Explanation, JobName, Reason, State};
use crate::index::{JobEntry, WorkloadEntry};
use crate::reconcile::{Cluster, Role};
use crate::source::Target;

const WORKLOAD: &str = "Workload";

/// A job of any kind, or a Workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// In any letter case.
    pub kind: SmolStr,
    pub key: Key,
}

impl Subject {
    fn is(&self, kind: &str, name: &str) -> bool {
        self.key.name() == name && self.kind.eq_ignore_ascii_case(kind)
    }

    /// A Deployment is known only by its pods, whose names add two parts to its own.
    fn covers(&self, kind: &str, name: &str) -> bool {
        let is_replica = || name.rsplitn(3, '-').nth(2).is_some_and(|stem| self.is("Deployment", stem));
        self.is(kind, name) || (kind == "Pod" && is_replica())
    }
}

impl JobName {
    pub(super) fn new(workload: &Key, job: Option<&Target>) -> Self {
        let (kind, key) =
            job.map_or((WORKLOAD.into(), workload), |job| (job.source.resource().kind, &job.key));
        Self { kind, namespace: key.namespace().into(), name: key.name().into() }
    }
}

impl<'a> Cluster<'a> {
    /// Of several, one that waits comes first, and then the newest.
    pub(crate) fn workload_meant(self, subject: &'a Subject) -> Option<(WorkloadId, &'a WorkloadEntry)> {
        let workloads = &self.index.workloads;
        if subject.kind.eq_ignore_ascii_case(WORKLOAD) {
            return workloads.find(&subject.key);
        }
        let job = self.job_of(subject);
        let uid = job
            .map(|job| if let Role::Child(ancestor) = self.role(job) { ancestor } else { job.uid.clone() });
        let pod = self.index.pods.get(&subject.key).filter(|_| subject.kind.eq_ignore_ascii_case("Pod"));
        let named =
            job.and_then(JobEntry::prebuilt).or_else(|| Some(subject.key.sibling(&pod?.1.pod.group()?.name)));
        let is_its = |workload: &WorkloadEntry| match &uid {
            _ if named.as_ref() == Some(&workload.key) => true,
            Some(uid) => workload.controller_uid.as_ref() == Some(uid),
            None => {
                workload
                    .job
                    .as_ref()
                    .is_some_and(|job| subject.is(&job.source.resource().kind, job.key.name()))
                    || workload.details().owners.iter().any(|owner| subject.covers(&owner.kind, &owner.name))
            }
        };
        let own = workloads.in_namespace(subject.key.namespace()).filter(|(_, workload)| is_its(workload));
        own.max_by_key(|(_, it)| (!it.is_finished(), it.held().is_none(), it.created))
    }

    fn job_of(self, subject: &Subject) -> Option<&'a JobEntry> {
        let mut namesakes = self.index.jobs.all().filter(|job| job.target.key == subject.key);
        namesakes.find(|job| subject.is(&job.target.source.resource().kind, job.target.key.name()))
    }

    /// For a job that has no Workload.
    pub(crate) fn explain_absence(self, subject: &Subject, is_whole: bool) -> Option<Explanation> {
        let job = self.job_of(subject)?;
        let (state, message) = match self.role(job) {
            _ if job.job.progress.outcome.is_some() => (State::Finished, None),
            Role::Unqueued => (State::NotQueued, Some(format!("It has no label {QUEUE_LABEL}"))),
            Role::OutOfScope => {
                (State::NotQueued, Some("The manager is configured to leave it alone".to_owned()))
            }
            Role::Queued => {
                // With a part of the cluster, a missing class may only be out of sight.
                let remark = is_whole.then(|| self.create_workload(job).remark).flatten();
                (State::Held, remark.map(|remark| remark.note.to_string()))
            }
            _ => (State::Held, Some("The job that owns it has no Workload".to_owned())),
        };
        Some(Explanation {
            job: JobName::new(&subject.key, Some(&job.target)),
            state,
            local_queue: job.job.queue.clone(),
            reasons: message.map(|message| Reason::Told { message }).into_iter().collect(),
            ..Explanation::default()
        })
    }
}
