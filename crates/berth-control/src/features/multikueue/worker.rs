//! One worker cluster: whether it can be reached, and the copies of ours that it has.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use berth_api::config::Settings;
use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use berth_api::{SmolStr, documents, keys};
use jiff::Timestamp;
use serde_json::Value;

use super::RESERVATION_ANNOTATION;
use super::best_fit::WorkerModel;
use crate::base::conditions::{ADMITTED, Conditions};
use crate::base::{MultiKueue, RawObject, Source, Target, Versions, WorkQueue, put};
use crate::store::WorkloadEntry;

/// Why a worker cannot be reached, as its Active condition says it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkFault {
    pub reason: &'static str,
    pub message: String,
}

pub(super) struct Worker {
    pub(super) has_link: bool,
    pub(super) was_listed: bool,
    /// Every collection has been listed, and is being watched.
    pub(super) connected: bool,
    /// Holds the fault, and the time of the first since it was last connected. A worker that is neither connected nor
    /// at fault is on its first attempt.
    pub(super) fault: Option<(LinkFault, Timestamp)>,
    pub(super) versions: BTreeMap<Source, Versions>,
    /// These are kept through an outage.
    pub(super) workloads: BTreeMap<Key, WorkloadCopy>,
    pub(super) jobs: BTreeMap<Target, JobCopy>,
    /// Holds the jobs' copies, by the Workload that each names.
    jobs_by_workload: BTreeMap<Key, BTreeSet<Target>>,
    /// Holds the copies whose original has been seen. Only garbage collection removes others.
    pub(super) claimed: BTreeSet<Target>,
    /// The worker says that these names are taken, by objects that our watch has not shown.
    pub(super) taken: BTreeSet<Target>,
    /// Says for each Workload why this worker cannot run it, and until when it is not asked again.
    pub(super) refusals: BTreeMap<Key, (String, Timestamp)>,
    pub(super) work_queue: WorkQueue,
    pub(super) model: WorkerModel,
}

pub(super) struct WorkloadCopy {
    pub(super) entry: WorkloadEntry,
    /// It is `None` for one that Kueue made.
    pub(super) reservation: Option<SmolStr>,
    pub(super) seen_at: Timestamp,
}

impl WorkloadCopy {
    pub(super) fn runs(&self) -> bool {
        self.entry.has_owners && self.entry.status.holds(ADMITTED) && !self.entry.is_finished()
    }
}

pub(super) struct JobCopy {
    json: Box<str>,
    pub(super) deleting: bool,
    pub(super) workload: Option<Key>,
}

impl JobCopy {
    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Worker {
    pub(super) fn new(settings: &Settings) -> Self {
        let (versions, workloads, jobs, jobs_by_workload, claimed, taken, refusals, work_queue) =
            Default::default();
        let model = WorkerModel::new(settings);
        Self {
            has_link: false,
            was_listed: false,
            connected: false,
            fault: None,
            versions,
            workloads,
            jobs,
            jobs_by_workload,
            claimed,
            taken,
            refusals,
            work_queue,
            model,
        }
    }

    pub(super) fn jobs_naming(&self, workload: &Key) -> impl Iterator<Item = &Target> {
        self.jobs_by_workload.get(workload).into_iter().flatten()
    }

    fn put_job(&mut self, target: &Target, copy: Option<JobCopy>) {
        let named = copy.as_ref().and_then(|it| it.workload.clone());
        if let Some(key) = put(&mut self.jobs, target.clone(), copy).and_then(|it| it.workload)
            && let Entry::Occupied(mut jobs) = self.jobs_by_workload.entry(key)
        {
            jobs.get_mut().remove(target);
            if jobs.get().is_empty() {
                jobs.remove();
            }
        }
        if let Some(key) = named {
            self.jobs_by_workload.entry(key).or_default().insert(target.clone());
        }
    }

    fn has(&self, target: &Target) -> bool {
        self.jobs.contains_key(target)
            || (target.source == Source::Workload && self.workloads.contains_key(&target.key))
    }

    pub(super) fn follow_original(&mut self, target: &Target, is_named: bool, exists: bool) {
        let has_copy = self.has(target);
        if has_copy && exists {
            self.claimed.insert(target.clone());
        }
        if has_copy || is_named {
            self.work_queue.enqueue(target.clone());
        }
        if !exists && target.source == Source::Workload {
            self.refusals.remove(&target.key);
        }
    }

    /// An object without our label is never kept, so nothing is ever planned for it.
    pub(super) fn store(
        &mut self,
        target: &Target,
        raw: Option<&RawObject>,
        sources: &[Source],
        settings: &Settings,
    ) -> Result<(), FieldError> {
        if !is_copied(target.source) {
            return self.model.store(target, raw, settings);
        }
        let object = raw.map(RawObject::value).transpose()?.unwrap_or_default();
        let metadata: ObjectMeta = documents::decode::<Option<_>>(&object["metadata"])?.unwrap_or_default();
        let is_ours =
            metadata.labels.get(keys::MULTIKUEUE_ORIGIN_LABEL) == Some(&settings.multi_kueue.origin);
        let (key, raw) = (&target.key, raw.filter(|_| is_ours));
        if target.source == Source::Workload {
            let copy = raw.map(|raw| {
                let workload: Workload = documents::decode(&object)?;
                Ok(WorkloadCopy {
                    entry: WorkloadEntry::new(key.clone(), raw.uid.clone(), workload, sources, settings),
                    reservation: metadata.annotations.get(RESERVATION_ANNOTATION).cloned(),
                    seen_at: raw.now,
                })
            });
            let before = put(&mut self.workloads, key.clone(), copy.transpose()?);
            self.model
                .follow(before.as_ref().map(|it| &it.entry), self.workloads.get(key).map(|it| &it.entry));
        } else {
            let named =
                Some(berth_jobs::prebuilt_name(&metadata, &settings.gates)).filter(|name| !name.is_empty());
            // An operator may pass a copy's labels on to the jobs that it makes.
            let copy = raw.filter(|_| metadata.controller().is_none()).map(|_| JobCopy {
                json: object.to_string().into(),
                deleting: metadata.deletion_timestamp.is_some(),
                workload: named.map(|name| key.sibling(&name)),
            });
            self.put_job(target, copy);
        }
        if !self.has(target) {
            self.claimed.remove(target);
        }
        self.work_queue.enqueue(target.clone());
        Ok(())
    }
}

pub(super) fn is_copied(source: Source) -> bool {
    matches!(
        source,
        Source::Workload
            | Source::Job(_)
            | Source::Serving(_)
            | Source::Pod
            | Source::MultiKueue(MultiKueue::External(_))
    )
}
