//! Workloads: as rows of a list, and one in full.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use berth_api::meta::Condition;
use berth_api::resource::Key;
use berth_api::v1beta2::AdmissionCheckState;
use berth_api::{Map, SmolStr, Time};
use serde::{Deserialize, Serialize};

use super::search::{Match, rank};
use super::{Mirror, Window, in_units};
use crate::explain;
use crate::explain::{Audience, Explainer, Explanation, JobName, Jobs, Reason};
use crate::store::{JobState, JobStatus, WorkloadEntry, job_of};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Name {
    pub namespace: SmolStr,
    pub name: SmolStr,
    /// Holds the kind and name of the job that it stands for, or else its own.
    pub kind: SmolStr,
    pub title: SmolStr,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Order {
    Name,
    Namespace,
    Queue,
    State,
    Priority,
    #[default]
    Created,
}

/// An empty text selects all.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    pub namespace: &'a str,
    /// It matches the Workload, its job, a pod, its namespace or one of its queues, in lower case.
    pub search: &'a str,
    pub cluster_queue: &'a str,
    pub local_queue: &'a str,
    pub stage: Option<JobState>,
    pub order: Order,
    pub descending: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    #[serde(flatten)]
    name: Name,
    state: JobState,
    since: Time,
    until: Option<Time>,
    cause: String,
    created: Time,
    local_queue: SmolStr,
    cluster_queue: SmolStr,
    priority: i32,
    pods: i64,
    asks: Map<f64>,
    flavors: Vec<SmolStr>,
    limit_seconds: Option<i32>,
}

#[derive(Serialize)]
struct Listing {
    total: usize,
    /// Counts those that the selection would give without its stage.
    counts: BTreeMap<JobState, usize>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadDetails<'a> {
    #[serde(flatten)]
    row: Row,
    uid: &'a str,
    conditions: &'a [Condition],
    checks: &'a [AdmissionCheckState],
    /// Holds the flavor in whose topology its pods have their places.
    placed_in: Option<SmolStr>,
    has_local_queue: bool,
}

/// A job under notice still runs.
fn counts_as(state: JobState, wanted: JobState) -> bool {
    state == wanted || (state, wanted) == (JobState::UnderNotice, JobState::Running)
}

impl Name {
    pub(super) fn of(workload: &WorkloadEntry) -> Self {
        let (key, (kind, title)) = (&workload.key, job_of(workload));
        Self { namespace: key.namespace().into(), name: key.name().into(), kind, title: title.into() }
    }
}

impl Mirror {
    /// The variants of concurrent admission are left out: their parents stand for them.
    pub fn workloads(&self, selection: &Selection, window: Window) -> impl Serialize {
        let mut counts = BTreeMap::new();
        let all = self.control.store().workloads().all().map(|(_, workload)| workload);
        let ranked = all.filter(|it| self.is_selected(it, selection));
        let mut ranked: Vec<_> =
            ranked.filter_map(|it| Some((rank(selection.search, it, self.queue_of(it))?, it))).collect();
        if ranked.iter().any(|(rank, _)| *rank <= Match::Part) {
            ranked.retain(|(rank, _)| *rank <= Match::Part);
        }
        let staged = ranked.into_iter().map(|(rank, it)| (rank, (it, it.job_status(self.now).state)));
        let mut chosen: Vec<_> = staged
            .inspect(|(_, (_, stage))| *counts.entry(*stage).or_default() += 1)
            .filter(|(_, (_, stage))| selection.stage.is_none_or(|wanted| counts_as(*stage, wanted)))
            .collect();
        let (total, needed) = (chosen.len(), window.offset.saturating_add(window.limit));
        let compare = |(left_rank, left): &(Match, _), (right_rank, right): &(Match, _)| {
            let order = self.compare(selection.order, left, right);
            left_rank.cmp(right_rank).then(if selection.descending { order.reverse() } else { order })
        };
        if needed < total {
            chosen.select_nth_unstable_by(needed, compare);
            chosen.truncate(needed);
        }
        chosen.sort_unstable_by(compare);
        Listing { total, counts, rows: window.of(chosen).map(|(_, (it, _))| self.row(it)).collect() }
    }

    fn is_selected(&self, workload: &WorkloadEntry, selection: &Selection) -> bool {
        let (key, local_queue) = (&workload.key, workload.local_queue.name());
        (selection.namespace.is_empty() || key.namespace() == selection.namespace)
            && (selection.local_queue.is_empty() || local_queue == selection.local_queue)
            && (selection.cluster_queue.is_empty() || self.queue_of(workload) == selection.cluster_queue)
            && !workload.is_variant()
    }

    fn compare(
        &self,
        order: Order,
        (left, left_stage): &(&WorkloadEntry, JobState),
        (right, right_stage): &(&WorkloadEntry, JobState),
    ) -> Ordering {
        let first = match order {
            Order::Name => job_of(left).1.cmp(job_of(right).1),
            Order::Namespace => left.key.namespace().cmp(right.key.namespace()),
            Order::Queue => left.local_queue.name().cmp(right.local_queue.name()),
            Order::State => left_stage.cmp(right_stage),
            Order::Priority => left.priority.cmp(&right.priority),
            Order::Created => left.created.cmp(&right.created),
        };
        first.then_with(|| left.key.cmp(&right.key))
    }

    pub(super) fn queue_of<'a>(&'a self, workload: &'a WorkloadEntry) -> &'a str {
        self.control.store().route(&workload.local_queue, workload.status.admission.as_deref()).cluster_name
    }

    pub(super) fn row(&self, workload: &WorkloadEntry) -> Row {
        let (context, JobStatus { state, since, until, cause }) =
            (self.context(), workload.job_status(self.now));
        let (mut totals, mut flavors, mut pods) = (BTreeMap::new(), Vec::new(), 0);
        match workload.status.admission.as_deref() {
            Some(admission) => {
                for usage in workload.usage(admission, false) {
                    *totals.entry(usage.resource).or_default() += usage.amount;
                    flavors.push(usage.flavor);
                }
                pods = admission.pod_set_assignments.iter().filter_map(|it| it.count).map(i64::from).sum();
            }
            None => context.store.demand(workload).0.iter().for_each(|pod_set| {
                pod_set.add_requests(1, &mut totals);
                pods += i64::from(pod_set.count);
            }),
        }
        flavors.sort();
        flavors.dedup();
        Row {
            name: Name::of(workload),
            state,
            since: since.unwrap_or(workload.created),
            until,
            cause,
            created: workload.created,
            local_queue: workload.local_queue.name().into(),
            cluster_queue: self.queue_of(workload).into(),
            priority: workload.priority,
            pods,
            asks: totals.iter().map(|(name, amount)| (name.clone(), in_units(name, *amount))).collect(),
            flavors,
            limit_seconds: context.store.time_limit(workload),
        }
    }

    /// Returns the Workload's UID, and all that its status tells.
    pub fn workload(&self, key: &Key) -> Option<(&str, impl Serialize)> {
        let (_, workload) = self.control.store().workloads().find(key)?;
        let details = WorkloadDetails {
            row: self.row(workload),
            uid: &workload.uid,
            conditions: &workload.status.conditions,
            checks: &workload.status.admission_checks,
            has_local_queue: self.local_queues().contains_key(&workload.local_queue),
            placed_in: self
                .topology_assignments(workload)
                .first()
                .map(|topology_assignment| topology_assignment.flavor.clone()),
        };
        Some((workload.uid.as_str(), details))
    }

    /// Returns the Workload of a later job of the same name. The one at `key` may be gone.
    pub fn successor(&self, key: &Key) -> Option<Name> {
        let workloads = self.control.store().workloads();
        let own = workloads.find(key).map(|(_, workload)| workload);
        // The names of a job's Workloads differ only in the hash at their end.
        let (stem, _) = key.name().rsplit_once('-')?;
        let namesakes = workloads.in_namespace(key.namespace()).map(|(_, workload)| workload).filter(|it| {
            it.key.name().rsplit_once('-').is_some_and(|(other, _)| other == stem)
                && job_of(it).0 != "Workload"
                && own.is_none_or(|own| it.created > own.created && it.controller_uid != own.controller_uid)
        });
        namesakes.max_by_key(|it| it.created).map(Name::of)
    }

    /// Without an `audience`, the answer has only what the Workload's own namespace tells.
    pub fn explainer_for(&self, key: &Key, audience: Option<Audience>) -> Option<Explainer> {
        let ((id, workload), context) = (self.control.store().workloads().find(key)?, self.context());
        Some(audience.map_or_else(
            || explain::namespace_answer(context, workload).into(),
            |it| explain::explainer(context, (id, workload), it, true),
        ))
    }

    /// Jobs are not followed, so an answer names Workloads until this puts their owners in their place.
    pub fn name_jobs(&self, answer: &mut Explanation) {
        let mut sets: Vec<&mut Jobs> = Vec::new();
        sets.extend(answer.position.iter_mut().map(|it| &mut it.ahead));
        sets.extend(answer.eviction.iter_mut().map(|it| &mut it.by));
        let starts = answer.start.iter_mut().chain(answer.suggestions.iter_mut().map(|it| &mut it.start));
        sets.extend(starts.map(|it| &mut it.preempts));
        for reason in &mut answer.reasons {
            match reason {
                Reason::Behind { head, .. } => sets.push(head),
                Reason::Short(shortage) => sets.extend(shortage.holders.iter_mut().map(|it| &mut it.jobs)),
                _ => {}
            }
        }
        let names = sets.into_iter().flat_map(|jobs| &mut jobs.named).chain([&mut answer.job]);
        for JobName { kind, namespace, name } in names.filter(|it| it.kind == "Workload") {
            if let Some((_, workload)) = self.control.store().workloads().find(&Key::new(namespace, name)) {
                Name { kind: *kind, title: *name, .. } = Name::of(workload);
            }
        }
    }
}
