//! What the copies of a Workload mean for it: whom to nominate, where it is placed, and when to try again.

use std::time::Duration;

use berth_api::gates::Gate;
use berth_api::v1beta2::{AdmissionCheckState, CheckState};
use berth_api::{SmolStr, keys};
use berth_jobs::copies::Delegation;
use jiff::Timestamp;

use super::Workers;
use super::copies::WorkerView;
use super::local::is_mirrored;
use crate::base::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED};
use crate::base::{Source, later};
use crate::lifecycle::{Dispatch, JobFacts, Transition};
use crate::owners::REPLACED;
use crate::store::{Phase, Store, WorkloadEntry, keeps_quota, may_start};

const ROUND: Duration = Duration::from_mins(5);
const FIRST_CONTACT: Duration = Duration::from_secs(30);
const DEFAULT_STEP: usize = 3;
/// After this, `berth/best-fit` asks every worker.
const PATIENCE: Duration = Duration::from_secs(15);
/// Berth waits this long for the last status of an external job, whose end it cannot recognise.
const LAST_STATUS: Duration = Duration::from_secs(5);

/// A result, and the time at which it changes by itself.
type Verdict<T> = (Option<T>, Option<Timestamp>);

impl Workers {
    pub(super) fn worker_views<'a>(
        &'a self,
        store: &'a Store,
        now: Timestamp,
    ) -> impl Iterator<Item = WorkerView<'a>> {
        self.workers.iter().map(move |(name, worker)| WorkerView { workers: self, store, now, name, worker })
    }

    pub(super) fn worker_view<'a>(
        &'a self,
        store: &'a Store,
        name: &str,
        now: Timestamp,
    ) -> Option<WorkerView<'a>> {
        let (name, worker) = self.workers.get_key_value(name)?;
        Some(WorkerView { workers: self, store, now, name, worker })
    }

    /// Returns when the worker counts as lost. The result is `None` while it is connected, or has yet to fail.
    fn lost_at(&self, store: &Store, name: &str, now: Timestamp) -> Option<Timestamp> {
        let since = match self.worker_view(store, name, now) {
            Some(worker_view) => worker_view.worker.fault.as_ref()?.1,
            None => *self.missed_since.get(name)?,
        };
        Some(later(since, store.settings().multi_kueue.worker_lost_timeout))
    }

    /// Returns until when, at the latest, some worker may still run pods for an earlier placement of the Workload.
    pub(crate) fn may_run_until(
        &self,
        store: &Store,
        workload: &WorkloadEntry,
        now: Timestamp,
    ) -> Option<Timestamp> {
        store.dispatch_check(workload).filter(|_| workload.held().is_some())?;
        let may_run = |worker_view: &WorkerView| {
            let copy = worker_view.worker.workloads.get(&workload.key);
            let is_stale = || !worker_view.is_wanted_for(workload) || worker_view.copy_of(workload).is_none();
            worker_view.stale_jobs(workload).any(|job| !job.deleting)
                || copy.is_some_and(|it| it.runs() && is_stale())
        };
        let worker_views =
            || self.worker_views(store, now).filter(|worker_view| !worker_view.sees_foreign_copy(workload));
        let ends = worker_views()
            .filter(may_run)
            .map(|worker_view| self.lost_at(store, worker_view.name, now).unwrap_or(Timestamp::MAX));
        // A new leader does not know yet what a worker has, and gives it a little while to answer.
        let unlisted =
            worker_views().filter(|worker_view| !worker_view.worker.was_listed && !keeps_quota(workload));
        let patience = FIRST_CONTACT.min(store.settings().multi_kueue.worker_lost_timeout);
        let unknown = unlisted.map(|worker_view| {
            worker_view.worker.fault.as_ref().map_or(Timestamp::MAX, |it| later(it.1, patience))
        });
        ends.chain(unknown).filter(|end| *end > now).min()
    }

    pub(crate) fn with_copies(
        &self,
        store: &Store,
        workload: &WorkloadEntry,
        facts: JobFacts,
        now: Timestamp,
    ) -> JobFacts {
        if store.dispatch_check(workload).is_none() {
            return facts;
        }
        let copy = assigned_worker(store, workload)
            .and_then(|name| self.worker_view(store, name, now)?.copy_of(workload));
        let is_mirrored = store.objects_to_copy(workload).iter().all(|it| is_mirrored(store, it));
        let pods_ready = match copy {
            _ if is_mirrored => facts.pods_ready,
            Some(copy) => copy.entry.status.denied(PODS_READY).is_none(),
            None => workload.status.holds(PODS_READY),
        };
        JobFacts {
            pods_ready,
            stopped: facts.stopped && self.may_run_until(store, workload, now).is_none(),
            ..facts
        }
    }

    pub(crate) fn dispatch_transition<'a>(
        &'a self,
        store: &'a Store,
        workload: &'a WorkloadEntry,
        now: Timestamp,
    ) -> Verdict<Transition<'a>> {
        let check =
            store.dispatch_check(workload).filter(|_| store.settings().gates.enabled(Gate::MultiKueue));
        let Some(check) = check.filter(|_| keeps_quota(workload)) else {
            let is_evicted = Phase::of(&workload.status) == Phase::Evicted;
            return (None, is_evicted.then(|| self.may_run_until(store, workload, now)).flatten());
        };
        let (dispatch, due) = match (self.rejection(store, workload), placed_on(store, workload)) {
            (Some(cause), _) => (Some(Dispatch::Reject(cause)), None),
            (None, Some(assigned)) => return self.follow_copy(store, workload, check, assigned, now),
            (None, None) if check.state == CheckState::Ready => {
                (Some(Dispatch::Retry("The check is Ready, but no worker is recorded".to_owned())), None)
            }
            (None, None) => self.seek(store, workload, now),
        };
        (dispatch.map(|it| Transition::Dispatch(&check.name, it)), due)
    }

    /// Returns why it can never be dispatched.
    fn rejection(&self, store: &Store, workload: &WorkloadEntry) -> Option<String> {
        let subject = store.objects_to_copy(workload).into_iter().next();
        let delegation = match (subject, &workload.custom_owner) {
            (None, _) if workload.details().stands_for_pods() => return None,
            (None, Some(owner)) => {
                return Some(format!("MultiKueue cannot dispatch a {} of {}", owner.kind, owner.api_version));
            }
            (None, None) => return Some("MultiKueue cannot dispatch a Workload that has no job".to_owned()),
            (Some(job), _) if matches!(job.source, Source::MultiKueue(_)) => {
                Delegation::of_external(&self.originals.get(&job)?.value())
            }
            (Some(job), _) => store.jobs().get(&job)?.job.delegation,
        };
        (delegation == Delegation::NotDelegated)
            .then(|| format!("The job's managedBy must be {:?}", keys::MULTIKUEUE_CONTROLLER))
    }

    fn follow_copy<'a>(
        &'a self,
        store: &'a Store,
        workload: &'a WorkloadEntry,
        check: &'a AdmissionCheckState,
        assigned: &SmolStr,
        now: Timestamp,
    ) -> Verdict<Transition<'a>> {
        let transition = |dispatch| (Some(Transition::Dispatch(&check.name, dispatch)), None);
        let retry = |cause: &str| transition(Dispatch::Retry(format!("On worker {assigned:?}: {cause}")));
        let Some(worker_view) =
            self.worker_view(store, assigned, now).filter(|worker_view| worker_view.worker.connected)
        else {
            return match self.lost_at(store, assigned, now) {
                Some(time) if time <= now => retry("the worker is lost"),
                time => (None, time),
            };
        };
        let Some(copy) = worker_view.copy_of(workload) else {
            return retry("the Workload's copy no longer exists");
        };
        if let Some(finished) = copy.entry.status.affirmed(FINISHED) {
            let subjects = store.objects_to_copy(workload);
            let mirrored =
                subjects.iter().find(|it| is_mirrored(store, it) && worker_view.worker.jobs.contains_key(it));
            let last_status_by = later(copy.seen_at, LAST_STATUS);
            return match (finished.reason.as_str(), mirrored.map(|job| job.source)) {
                (REPLACED, _) => (None, None),
                ("OutOfSync" | "OwnerNotFound", _) => retry(&finished.message),
                // The job's own end, once it is mirrored, finishes the Workload.
                ("Succeeded" | "Failed", Some(Source::Job(_) | Source::Pod)) => (None, None),
                (_, Some(Source::MultiKueue(_))) if last_status_by > now => (None, Some(last_status_by)),
                _ => (
                    Some(Transition::Finish {
                        reason: finished.reason.clone(),
                        message: finished.message.clone(),
                    }),
                    None,
                ),
            };
        }
        match worker_view.refusal(workload) {
            Some((cause, _)) => retry(cause),
            None if copy.entry.status.holds(EVICTED) || !copy.entry.status.holds(ADMITTED) => {
                retry("the Workload was evicted")
            }
            None if check.state == CheckState::Pending => transition(Dispatch::Place(assigned.clone())),
            None => (None, None),
        }
    }

    pub(super) fn workers_of<'a>(
        &'a self,
        store: &'a Store,
        workload: &WorkloadEntry,
    ) -> Option<&'a [SmolStr]> {
        let check = store.dispatcher(&store.dispatch_check(workload)?.name)?;
        Some(&self.config_of_check(check).ok()?.clusters)
    }

    /// Returns the workers of its check that have not turned it away, in the order of the config.
    pub(super) fn candidates_for<'a>(
        &'a self,
        store: &'a Store,
        workload: &WorkloadEntry,
        now: Timestamp,
    ) -> Vec<WorkerView<'a>> {
        let names = self.workers_of(store, workload).into_iter().flatten();
        names
            .filter_map(|name| self.worker_view(store, name, now))
            .filter(|worker_view| worker_view.refusal(workload).is_none())
            .collect()
    }

    fn seek(&self, store: &Store, workload: &WorkloadEntry, now: Timestamp) -> Verdict<Dispatch> {
        let stored = nominated(store, workload);
        let Some(since) = seeking_since(store, workload) else { return (None, None) };
        let bound = bound_to(store, workload);
        let nominees = stored
            .iter()
            .filter(|name| bound.is_none_or(|it| it == *name))
            .filter_map(|name| self.worker_view(store, name, now));
        let admitted = nominees
            .filter(|worker_view| worker_view.worker.connected && worker_view.refusal(workload).is_none())
            .filter_map(|worker_view| {
                let copy = &worker_view.copy_of(workload).filter(|copy| may_start(&copy.entry))?.entry;
                Some((copy.status.affirmed(ADMITTED)?.last_transition_time, worker_view.name))
            });
        if let Some((_, winner)) = admitted.min_by_key(|(time, _)| *time) {
            let may_run = self.may_run_until(store, workload, now);
            return (may_run.is_none().then(|| Dispatch::Place(winner.clone())), may_run);
        }
        let (wanted, due) = match bound {
            Some(assigned) => (Some(vec![assigned.clone()]), self.lost_at(store, assigned, now)),
            None => self.nominees(store, workload, since, now),
        };
        if assigned_worker(store, workload).is_some() && due.is_some_and(|lost| lost <= now) {
            return (Some(Dispatch::Retry("The worker that runs the job is lost".to_owned())), None);
        }
        let forgiven =
            self.worker_views(store, now).filter_map(|worker_view| Some(worker_view.refusal(workload)?.1));
        let due = due.into_iter().chain(forgiven).filter(|time| *time > now).min();
        let is_stored =
            |wanted: &Vec<_>| wanted.len() == stored.len() && wanted.iter().all(|it| stored.contains(it));
        (wanted.filter(|it| !is_stored(it)).map(Dispatch::Nominate), due)
    }

    /// Returns `None` where an outside dispatcher decides. A nominee stays one through an outage.
    fn nominees(
        &self,
        store: &Store,
        workload: &WorkloadEntry,
        since: Timestamp,
        now: Timestamp,
    ) -> Verdict<Vec<SmolStr>> {
        let (settings, stored) = (&store.settings().multi_kueue, &workload.status.nominated_cluster_names);
        let gates = &store.settings().gates;
        let worker_views = self.candidates_for(store, workload, now).into_iter();
        let mut names: Vec<_> = worker_views
            .filter(|it| it.worker.connected || stored.contains(it.name))
            .map(|it| it.name.clone())
            .collect();
        let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        let due = match settings.dispatcher_name.as_str() {
            keys::INCREMENTAL_DISPATCHER => {
                let config = settings.incremental_dispatcher_config.as_ref();
                let config = config.filter(|_| gates.enabled(Gate::MultiKueueIncrementalDispatcherConfig));
                let step = config.map_or(DEFAULT_STEP, |it| it.step_size as usize);
                if !gates.enabled(Gate::MultiKueueIncrementalDispatcherRespectConfigOrder) {
                    names.sort();
                }
                names.sort_by_key(|name| !stored.contains(name));
                let rounds = u32::try_from(waited.as_secs() / ROUND.as_secs() + 1).unwrap_or(u32::MAX);
                let (all, allowed) = (names.len(), step.saturating_mul(rounds as usize).max(stored.len()));
                names.truncate(allowed);
                (allowed < all).then(|| later(since, ROUND.saturating_mul(rounds)))
            }
            keys::BEST_FIT_DISPATCHER if waited < PATIENCE => {
                let choice = self.choices.worker_for(&workload.key);
                names.retain(|name| stored.contains(name) || Some(name) == choice);
                Some(later(since, PATIENCE))
            }
            keys::ALL_AT_ONCE_DISPATCHER | keys::BEST_FIT_DISPATCHER => None,
            _ => return (None, None),
        };
        (Some(names), due)
    }
}

/// Returns the worker that has admitted its copy.
///
/// Kueue gives a new slice the `clusterName` of the one that it replaces, before that worker has a copy. While the
/// slice's check is pending, the name is only a nomination.
pub(super) fn placed_on<'a>(store: &Store, workload: &'a WorkloadEntry) -> Option<&'a SmolStr> {
    let is_inherited = workload.details().replaces.is_some()
        && store.dispatch_check(workload).is_some_and(|check| check.state == CheckState::Pending);
    workload.status.cluster_name.as_ref().filter(|_| !is_inherited)
}

/// Returns the workers that may compete for it.
pub(super) fn nominated<'a>(store: &Store, workload: &'a WorkloadEntry) -> &'a [SmolStr] {
    match &workload.status.cluster_name {
        Some(name) if placed_on(store, workload).is_none() => std::slice::from_ref(name),
        _ => &workload.status.nominated_cluster_names,
    }
}

/// Returns the worker on which its pods run.
pub(super) fn assigned_worker<'a>(store: &'a Store, workload: &'a WorkloadEntry) -> Option<&'a SmolStr> {
    let inherited = || bound_to(store, workload).filter(|_| workload.details().replaces.is_some());
    workload.status.cluster_name.as_ref().or_else(inherited).filter(|_| keeps_quota(workload))
}

/// Returns the worker that has the earlier slices of its job, or the other groups of its serving workload.
pub(super) fn bound_to<'a>(store: &'a Store, workload: &'a WorkloadEntry) -> Option<&'a SmolStr> {
    let (workloads, details) = (store.workloads(), workload.details());
    if let Some((_, uid)) = &details.serving {
        return workloads
            .serving(uid)
            .find_map(|(_, it)| it.status.cluster_name.as_ref().filter(|_| keeps_quota(it)));
    }
    let earlier = |slice: &&'a WorkloadEntry| Some(workloads.find(slice.details().replaces.as_ref()?)?.1);
    // A chain that was tampered with may be a ring.
    let mut slices = std::iter::successors(Some(workload), earlier).take(16);
    slices
        .find(|it| it.status.cluster_name.is_some() || it.status.condition(EVICTED).is_some())?
        .status
        .cluster_name
        .as_ref()
}

/// Returns since when it has been ready for a worker. The result is `None` while it is not.
pub(super) fn seeking_since(store: &Store, workload: &WorkloadEntry) -> Option<Timestamp> {
    let (status, own) = (&workload.status, store.dispatch_check(workload)?);
    let mut since = status.affirmed(QUOTA_RESERVED)?.last_transition_time;
    for check in status.admission_checks.iter().filter(|check| check.name != own.name) {
        since = since.max((check.state == CheckState::Ready).then_some(check.last_transition_time)?);
    }
    // A serving workload's groups follow the first of them.
    let leads = workload.details().serving.as_ref().is_none_or(|(_, uid)| {
        let first = store.workloads().serving(uid).find(|(_, it)| keeps_quota(it));
        bound_to(store, workload).is_some() || first.is_some_and(|(_, it)| it.key == workload.key)
    });
    (leads && keeps_quota(workload) && placed_on(store, workload).is_none()).then_some(since.0)
}
