//! From the job that a user names to its Workload.

use berth_api::SmolStr;
use berth_api::keys::QUEUE_LABEL;
use berth_api::resource::Key;
use berth_engine::WorkloadId;

use super::answer::{Explanation, JobName, Reason, State};
use crate::base::Target;
use crate::owners;
use crate::owners::Role;
use crate::reconcile::Context;
use crate::store::{JobEntry, WorkloadEntry};

const WORKLOAD: &str = "Workload";

/// A job of any kind, or a Workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// It may be in any letter case.
    pub kind: SmolStr,
    pub key: Key,
}

impl Subject {
    pub fn is(&self, kind: &str, name: &str) -> bool {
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

/// Of several Workloads, one that waits comes first, and then the newest.
pub(crate) fn workload_meant<'a>(
    context: Context<'a>,
    subject: &'a Subject,
) -> Option<(WorkloadId, &'a WorkloadEntry)> {
    let workloads = context.store.workloads();
    if subject.kind.eq_ignore_ascii_case(WORKLOAD) {
        return workloads.find(&subject.key);
    }
    let job = job_of(context, subject);
    let uid = job.map(|job| {
        if let Role::Child(ancestor) = owners::role_of(context.store, job) {
            ancestor
        } else {
            job.uid.clone()
        }
    });
    let pod = context.store.pods().get(&subject.key).filter(|_| subject.kind.eq_ignore_ascii_case("Pod"));
    let named =
        job.and_then(JobEntry::prebuilt).or_else(|| Some(subject.key.sibling(&pod?.1.pod.group()?.name)));
    let is_its = |workload: &WorkloadEntry| match &uid {
        _ if named.as_ref() == Some(&workload.key) => true,
        Some(uid) => workload.controller_uid.as_ref() == Some(uid),
        None => {
            workload.job.as_ref().is_some_and(|job| subject.is(&job.source.resource().kind, job.key.name()))
                || workload.details().owners.iter().any(|owner| subject.covers(&owner.kind, &owner.name))
        }
    };
    let own = workloads.in_namespace(subject.key.namespace()).filter(|(_, workload)| is_its(workload));
    own.max_by_key(|(_, it)| (!it.is_finished(), it.held().is_none(), it.created))
}

fn job_of<'a>(context: Context<'a>, subject: &Subject) -> Option<&'a JobEntry> {
    let mut namesakes = context.store.jobs().all().filter(|job| job.target.key == subject.key);
    namesakes.find(|job| subject.is(&job.target.source.resource().kind, job.target.key.name()))
}

/// Explains why a job has no Workload.
pub(crate) fn explain_absence(context: Context, subject: &Subject, is_whole: bool) -> Option<Explanation> {
    let job = job_of(context, subject)?;
    let (state, message) = match owners::role_of(context.store, job) {
        _ if job.job.progress.outcome.is_some() => (State::Finished, None),
        Role::Unqueued => (State::NotQueued, Some(format!("It has no label {QUEUE_LABEL}"))),
        Role::OutOfScope => {
            (State::NotQueued, Some("The manager is configured to leave it alone".to_owned()))
        }
        Role::Queued => {
            // With a part of the cluster, a missing class may only be out of sight.
            let blocking_event =
                is_whole.then(|| owners::create_workload(context.store, job).blocking_event).flatten();
            (State::Held, blocking_event.map(|blocking_event| blocking_event.note.to_string()))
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
