//! Jobs that wait for other jobs: for prerequisites, or for their turn in an array. It is empty until one does.

mod arrays;
mod graph;

use berth_api::SmolStr;
use berth_api::annotations::{JobAnnotations, job_reference};
use berth_api::resource::Key;
use berth_engine::WorkloadId;

use self::arrays::{Arrays, Task};
pub use self::graph::CANNOT_START;
pub(crate) use self::graph::Progress;
use self::graph::{Graph, short};
use super::{JobEntry, Store, WorkloadEntry, job_of};
use crate::base::conditions::{Conditions, FINISHED};
use crate::base::{Effects, Source, Target};

/// The name of a job's Workload begins with at least so much of the job's kind and name.
const KEPT_OF_NAME: usize = 56;

#[derive(Default)]
pub(super) struct After {
    graph: Graph,
    arrays: Arrays,
}

/// One job that another still waits for.
pub(crate) struct Awaited<'a> {
    pub(crate) name: &'a SmolStr,
    pub(crate) any_end: bool,
    pub(crate) progress: Progress,
}

impl Awaited<'_> {
    pub(crate) fn reference(&self) -> &str {
        short(self.name)
    }
}

fn full_name(key: &Key, kind: &str, name: &str) -> SmolStr {
    format!("{}/{}", key.namespace(), job_reference(kind, name)).into()
}

/// Returns `namespace/kind/name` of the Workload's job.
pub(crate) fn name_of(workload: &WorkloadEntry) -> SmolStr {
    let (kind, name) = job_of(workload);
    full_name(&workload.key, &kind, name)
}

fn progress_of_workload(workload: &WorkloadEntry) -> Progress {
    match workload.status.affirmed(FINISHED).map(|it| it.reason.as_str()) {
        Some("Succeeded") => Progress::Succeeded,
        Some("OwnerNotFound") => Progress::Missing,
        Some(_) => Progress::Failed,
        None if workload.deleting || workload.marks.job_gone => Progress::Missing,
        None if workload.has_timed_out() => Progress::Failed,
        None => Progress::Unfinished,
    }
}

impl Store {
    /// A job or a Workload has been stored or removed. `removed` is a Workload that is no longer there.
    pub(crate) fn follow_order(
        &mut self,
        target: &Target,
        removed: Option<&WorkloadEntry>,
        effects: &mut Effects,
    ) {
        let workload = (target.source == Source::Workload).then(|| Some(self.workloads.find(&target.key)?.1));
        let (workload, job) = (workload.flatten().or(removed), self.jobs.get(target));
        let stated = job.map(|it| &it.job.annotations).or(workload.map(|it| &it.details().annotations));
        let is_stated = stated.is_some_and(|it| !it.is_empty());
        if !is_stated && self.after.graph.is_empty() && self.after.arrays.is_empty() {
            return;
        }
        let own = full_name(&target.key, &target.source.resource().kind, target.key.name());
        let job = workload.map_or_else(|| own.clone(), name_of);
        let mut after = std::mem::take(&mut self.after);
        if own != job && after.graph.knows(&own) {
            after.graph.set_progress(&own, self.progress_of(&own));
        }
        let is_known = is_stated || after.graph.knows(&job) || after.arrays.knows(&job);
        if is_known {
            self.restate(&mut after.graph, &job);
        }
        self.after = after;
        self.settle_order(is_known.then_some(job), effects);
    }

    fn restate(&self, graph: &mut Graph, name: &SmolStr) {
        let (job, workload) = (self.job_called(name), self.workload_called(name).map(|it| it.1));
        let of_job =
            job.map(|it| (&it.uid, &it.job.annotations, it.job.is_copy || it.job.progress.outcome.is_some()));
        let of_workload = workload.map(|it| {
            let details = it.details();
            (
                it.controller_uid.as_ref().unwrap_or(&it.uid),
                &details.annotations,
                details.is_copy || it.is_finished(),
            )
        });
        let stated = of_job.or(of_workload).filter(|(.., is_free)| !is_free);
        graph.set_progress(name, self.progress_of(name));
        graph.set_dependent(name, stated.map(|(uid, it, _)| (uid, it)), |other| self.progress_of(other));
        workload.into_iter().for_each(|it| graph.set_record(name, &it.details().met));
    }

    /// Gives each Workload that is affected its message.
    pub(crate) fn settle_order(&mut self, also: Option<SmolStr>, effects: &mut Effects) {
        // A search after each object of a list would take quadratic time.
        if self.is_current() {
            self.after.graph.find_cycles();
        }
        let mut jobs = self.after.graph.take_changed();
        jobs.extend(also);
        while let Some(job) = jobs.pop_first() {
            let (awaited, found) = (self.after.graph.message(&job), self.workload_called(&job));
            let task = found.and_then(|(_, it)| as_task(it, awaited.is_some()));
            let found = found.map(|(id, it)| (id, it.target(), it.details().awaits.clone()));
            jobs.extend(self.after.arrays.set(&job, task));
            let Some((id, target, before)) = found else { continue };
            let message =
                SmolStr::from(awaited.or_else(|| self.after.arrays.message(&job)).unwrap_or_default());
            if message != before {
                self.workloads.set_awaits(id, message, self.reclaims_pods());
                self.enqueue_related(&target, effects);
            }
            effects.enqueue(target);
        }
    }

    fn job_called(&self, name: &str) -> Option<&JobEntry> {
        let (namespace, (kind, name)) = (name.split('/').next()?, short(name).split_once('/')?);
        let is_of_kind =
            |it: &&Source| matches!(it, Source::Job(_)) && it.resource().kind.eq_ignore_ascii_case(kind);
        self.sources
            .iter()
            .filter(is_of_kind)
            .find_map(|it| self.jobs.get(&it.at(&Key::new(namespace, name))))
    }

    /// Returns the Workload that stands for the job now. A reader may know no jobs, and then goes by the names.
    pub(crate) fn workload_called(&self, full: &str) -> Option<(WorkloadId, &WorkloadEntry)> {
        let (namespace, (kind, name)) = (full.split('/').next()?, short(full).split_once('/')?);
        let candidates: Vec<_> = match self.job_called(full) {
            Some(job) => self.workloads.controlled_by(&job.uid).collect(),
            None if kind == "workload" => return self.workloads.find(&Key::new(namespace, name)),
            None => {
                let stem = format!("{kind}-{name}-");
                let prefix = Key::new(namespace, &stem[..stem.floor_char_boundary(KEPT_OF_NAME)]);
                let all =
                    self.workloads.with_prefix(&prefix).filter_map(|id| Some((id, self.workloads.get(id)?)));
                all.filter(|(_, it)| name_of(it) == full).collect()
            }
        };
        candidates.into_iter().max_by_key(|(_, it)| (!it.is_finished(), it.created))
    }

    fn progress_of(&self, name: &str) -> Progress {
        let of_workload = self.workload_called(name).map(|(_, it)| progress_of_workload(it));
        match self.job_called(name).map(|it| &it.job) {
            Some(job) => match &job.progress.outcome {
                Some(outcome) if outcome.succeeded => Progress::Succeeded,
                None if job.deleting => Progress::Missing,
                None if of_workload != Some(Progress::Failed) => Progress::Unfinished,
                _ => Progress::Failed,
            },
            None => of_workload.unwrap_or(Progress::Missing),
        }
    }

    /// Returns true if any job waits for another, or takes turns in an array.
    pub(crate) fn has_prerequisites(&self) -> bool {
        !self.after.graph.is_empty() || !self.after.arrays.is_empty()
    }

    /// `job` is named as by [`name_of`].
    pub(crate) fn awaited_by<'a>(&'a self, job: &str) -> impl Iterator<Item = Awaited<'a>> + use<'a> {
        self.after.graph.unmet(job).map(|(name, any_end, progress)| Awaited { name, any_end, progress })
    }

    /// Returns the prerequisites that its Workload should now record as met.
    pub(crate) fn unrecorded_prerequisites(&self, workload: &WorkloadEntry) -> Option<String> {
        (!self.after.graph.is_empty()).then(|| self.after.graph.record(&name_of(workload)))?
    }

    /// Returns what a job that is not submitted would wait for.
    pub(super) fn would_await(&self, job: &SmolStr, annotations: &JobAnnotations) -> Option<String> {
        let mut graph = Graph::default();
        graph.set_dependent(job, Some((job, annotations)), |other| self.progress_of(other));
        graph.find_cycles();
        graph.message(job)
    }
}

fn as_task(workload: &WorkloadEntry, awaits_others: bool) -> Option<Task> {
    let (details, holds) = (workload.details(), workload.held().is_some());
    let (name, limit) = details.annotations.array().filter(|_| !details.is_copy)?;
    let may_ask = progress_of_workload(workload) == Progress::Unfinished
        && workload.active
        && !workload.is_held_by_user()
        && !awaits_others;
    (holds || may_ask).then(|| Task { array: workload.key.sibling(name).text().clone(), limit, holds })
}
