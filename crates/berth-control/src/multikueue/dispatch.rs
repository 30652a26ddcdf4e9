//! What the copies of a Workload mean for it: whom to nominate, where it is placed, and when to try again.

use std::time::Duration;

use berth_api::gates::Gate;
use berth_api::v1beta2::{AdmissionCheckState, CheckState};
use berth_api::{SmolStr, keys};
use berth_jobs::copies::Delegation;
use jiff::Timestamp;

use super::copies::Site;
use crate::agenda::later;
use crate::index::WorkloadEntry;
use crate::lifecycle::conditions::{ADMITTED, Conditions, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED};
use crate::lifecycle::{Dispatch, JobFacts, Order, Phase, keeps_quota, may_start};
use crate::reconcile::{Cluster, REPLACED};
use crate::source::Source;

const ROUND: Duration = Duration::from_mins(5);
const FIRST_CONTACT: Duration = Duration::from_secs(30);
const DEFAULT_STEP: usize = 3;
/// After this, `berth/best-fit` asks every worker.
const PATIENCE: Duration = Duration::from_secs(15);
/// For the last status of an external job, whose end Berth cannot recognise.
const LAST_STATUS: Duration = Duration::from_secs(5);

/// With the time at which it changes by itself.
type Verdict<T> = (Option<T>, Option<Timestamp>);

impl<'a> Cluster<'a> {
    pub(super) fn sites(self) -> impl Iterator<Item = Site<'a>> {
        self.index.fleet.workers.iter().map(move |(name, worker)| Site { cluster: self, name, worker })
    }

    pub(super) fn site(self, name: &str) -> Option<Site<'a>> {
        let (name, worker) = self.index.fleet.workers.get_key_value(name)?;
        Some(Site { cluster: self, name, worker })
    }

    /// The worker on which its pods run.
    pub(super) fn home(self, workload: &'a WorkloadEntry) -> Option<&'a SmolStr> {
        let inherited = || self.bound_to(workload).filter(|_| workload.details().replaces.is_some());
        workload.status.cluster_name.as_ref().or_else(inherited).filter(|_| keeps_quota(workload))
    }

    /// The worker that has the earlier slices of its job, or the other groups of its server.
    pub(super) fn bound_to(self, workload: &'a WorkloadEntry) -> Option<&'a SmolStr> {
        let (workloads, details) = (&self.index.workloads, workload.details());
        if let Some((_, uid)) = &details.server {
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

    /// When the worker counts as lost. `None` while it is connected, or has yet to fail.
    fn lost_at(self, name: &str) -> Option<Timestamp> {
        let since = match self.site(name) {
            Some(site) => site.worker.fault.as_ref()?.1,
            None => *self.index.fleet.missed_since.get(name)?,
        };
        Some(later(since, self.settings.multi_kueue.worker_lost_timeout))
    }

    /// Until when, at the latest, some worker may still run pods for an earlier placement of the Workload.
    pub(crate) fn lingers_until(self, workload: &WorkloadEntry) -> Option<Timestamp> {
        self.index.dispatch_check(workload).filter(|_| workload.held().is_some())?;
        let may_run = |site: &Site| {
            let copy = site.worker.workloads.get(&workload.key);
            let is_stale = || !site.is_wanted_for(workload) || site.copy_of(workload).is_none();
            site.stale_jobs(workload).any(|job| !job.deleting)
                || copy.is_some_and(|it| it.runs() && is_stale())
        };
        let sites = || self.sites().filter(|site| !site.is_bystander(workload));
        let ends = sites().filter(may_run).map(|site| self.lost_at(site.name).unwrap_or(Timestamp::MAX));
        // A new leader does not know yet what a worker has, and gives it a little while to answer.
        let unlisted = sites().filter(|site| !site.worker.was_listed && !keeps_quota(workload));
        let patience = FIRST_CONTACT.min(self.settings.multi_kueue.worker_lost_timeout);
        let unknown = unlisted
            .map(|site| site.worker.fault.as_ref().map_or(Timestamp::MAX, |it| later(it.1, patience)));
        ends.chain(unknown).filter(|end| *end > self.now).min()
    }

    pub(crate) fn with_copies(self, workload: &'a WorkloadEntry, facts: JobFacts) -> JobFacts {
        if self.index.dispatch_check(workload).is_none() {
            return facts;
        }
        let copy = self.home(workload).and_then(|name| self.site(name)?.copy_of(workload));
        let is_mirrored = self.index.subjects(workload).iter().all(|it| self.index.is_mirrored(it));
        let pods_ready = match copy {
            _ if is_mirrored => facts.pods_ready,
            Some(copy) => copy.entry.status.denied(PODS_READY).is_none(),
            None => workload.status.holds(PODS_READY),
        };
        JobFacts { pods_ready, stopped: facts.stopped && self.lingers_until(workload).is_none(), ..facts }
    }

    pub(crate) fn dispatch_order(self, workload: &'a WorkloadEntry) -> Verdict<Order<'a>> {
        let check =
            self.index.dispatch_check(workload).filter(|_| self.settings.gates.enabled(Gate::MultiKueue));
        let Some(check) = check.filter(|_| keeps_quota(workload)) else {
            let is_evicted = Phase::of(&workload.status) == Phase::Evicted;
            return (None, is_evicted.then(|| self.lingers_until(workload)).flatten());
        };
        let (dispatch, due) = match (self.objection(workload), &workload.status.cluster_name) {
            (Some(cause), _) => (Some(Dispatch::Reject(cause)), None),
            (None, Some(home)) => return self.follow_copy(workload, check, home),
            (None, None) if check.state == CheckState::Ready => {
                (Some(Dispatch::Retry("The check is Ready, but no worker is recorded".to_owned())), None)
            }
            (None, None) => self.seek(workload),
        };
        (dispatch.map(|it| Order::Dispatch(&check.name, it)), due)
    }

    /// Why it can never be dispatched.
    fn objection(self, workload: &WorkloadEntry) -> Option<String> {
        let subject = self.index.subjects(workload).into_iter().next();
        let delegation = match (subject, &workload.custom_owner) {
            (None, _) if workload.details().stands_for_pods() => return None,
            (None, Some(owner)) => {
                return Some(format!("MultiKueue cannot dispatch a {} of {}", owner.kind, owner.api_version));
            }
            (None, None) => return Some("MultiKueue cannot dispatch a Workload that has no job".to_owned()),
            (Some(job), _) if matches!(job.source, Source::MultiKueue(_)) => {
                Delegation::of_external(&self.index.fleet.originals.get(&job)?.value())
            }
            (Some(job), _) => self.index.jobs.get(&job)?.job.delegation,
        };
        (delegation == Delegation::NotDelegated)
            .then(|| format!("The job's managedBy must be {:?}", keys::MULTIKUEUE_CONTROLLER))
    }

    fn follow_copy(
        self,
        workload: &'a WorkloadEntry,
        check: &'a AdmissionCheckState,
        home: &SmolStr,
    ) -> Verdict<Order<'a>> {
        let order = |dispatch| (Some(Order::Dispatch(&check.name, dispatch)), None);
        let retry = |cause: &str| order(Dispatch::Retry(format!("On worker {home:?}: {cause}")));
        let Some(site) = self.site(home).filter(|site| site.worker.connected) else {
            return match self.lost_at(home) {
                Some(time) if time <= self.now => retry("the worker is lost"),
                time => (None, time),
            };
        };
        let Some(copy) = site.copy_of(workload) else { return retry("the Workload's copy no longer exists") };
        if let Some(finished) = copy.entry.status.affirmed(FINISHED) {
            let subjects = self.index.subjects(workload);
            let mirrored =
                subjects.iter().find(|it| self.index.is_mirrored(it) && site.worker.jobs.contains_key(it));
            let last_status_by = later(copy.seen_at, LAST_STATUS);
            return match (finished.reason.as_str(), mirrored.map(|job| job.source)) {
                (REPLACED, _) => (None, None),
                ("OutOfSync" | "OwnerNotFound", _) => retry(&finished.message),
                // The job's own end, once it is mirrored, finishes the Workload.
                ("Succeeded" | "Failed", Some(Source::Job(_) | Source::Pod)) => (None, None),
                (_, Some(Source::MultiKueue(_))) if last_status_by > self.now => (None, Some(last_status_by)),
                _ => (
                    Some(Order::Finish {
                        reason: finished.reason.clone(),
                        message: finished.message.clone(),
                    }),
                    None,
                ),
            };
        }
        match site.refusal(workload) {
            Some((cause, _)) => retry(cause),
            None if copy.entry.status.holds(EVICTED) || !copy.entry.status.holds(ADMITTED) => {
                retry("the Workload was evicted")
            }
            None if check.state == CheckState::Pending => order(Dispatch::Place(home.clone())),
            None => (None, None),
        }
    }

    /// Since when it has been ready for a worker. `None` while it is not.
    pub(super) fn seeking_since(self, workload: &'a WorkloadEntry) -> Option<Timestamp> {
        let (status, own) = (&workload.status, self.index.dispatch_check(workload)?);
        let mut since = status.affirmed(QUOTA_RESERVED)?.last_transition_time;
        for check in status.admission_checks.iter().filter(|check| check.name != own.name) {
            since = since.max((check.state == CheckState::Ready).then_some(check.last_transition_time)?);
        }
        // A server's groups follow the first of them.
        let leads = workload.details().server.as_ref().is_none_or(|(_, uid)| {
            let first = self.index.workloads.serving(uid).find(|(_, it)| keeps_quota(it));
            self.bound_to(workload).is_some() || first.is_some_and(|(_, it)| it.key == workload.key)
        });
        (leads && keeps_quota(workload) && status.cluster_name.is_none()).then_some(since.0)
    }

    pub(super) fn workers_of(self, workload: &WorkloadEntry) -> Option<&'a [SmolStr]> {
        let check = self.index.dispatcher(&self.index.dispatch_check(workload)?.name)?;
        Some(&self.index.fleet_config(check).ok()?.clusters)
    }

    /// The workers of its check that have not turned it away, in the order of the config.
    pub(super) fn candidates_for(self, workload: &WorkloadEntry) -> Vec<Site<'a>> {
        let names = self.workers_of(workload).into_iter().flatten();
        names.filter_map(|name| self.site(name)).filter(|site| site.refusal(workload).is_none()).collect()
    }

    fn seek(self, workload: &'a WorkloadEntry) -> Verdict<Dispatch> {
        let stored = &workload.status.nominated_cluster_names;
        let Some(since) = self.seeking_since(workload) else { return (None, None) };
        let bound = self.bound_to(workload);
        let nominees = stored
            .iter()
            .filter(|name| bound.is_none_or(|it| it == *name))
            .filter_map(|name| self.site(name));
        let admitted = nominees
            .filter(|site| site.worker.connected && site.refusal(workload).is_none())
            .filter_map(|site| {
                let copy = &site.copy_of(workload).filter(|copy| may_start(&copy.entry))?.entry;
                Some((copy.status.affirmed(ADMITTED)?.last_transition_time, site.name))
            });
        if let Some((_, winner)) = admitted.min_by_key(|(time, _)| *time) {
            let lingers = self.lingers_until(workload);
            return (lingers.is_none().then(|| Dispatch::Place(winner.clone())), lingers);
        }
        let (wanted, due) = match bound {
            Some(home) => (Some(vec![home.clone()]), self.lost_at(home)),
            None => self.nominees(workload, since),
        };
        if self.home(workload).is_some() && due.is_some_and(|lost| lost <= self.now) {
            return (Some(Dispatch::Retry("The worker that runs the job is lost".to_owned())), None);
        }
        let forgiven = self.sites().filter_map(|site| Some(site.refusal(workload)?.1));
        let due = due.into_iter().chain(forgiven).filter(|time| *time > self.now).min();
        let is_stored =
            |wanted: &Vec<_>| wanted.len() == stored.len() && wanted.iter().all(|it| stored.contains(it));
        (wanted.filter(|it| !is_stored(it)).map(Dispatch::Nominate), due)
    }

    /// `None` where an outside dispatcher decides. A nominee stays one through an outage.
    fn nominees(self, workload: &WorkloadEntry, since: Timestamp) -> Verdict<Vec<SmolStr>> {
        let (settings, stored) = (&self.settings.multi_kueue, &workload.status.nominated_cluster_names);
        let gates = &self.settings.gates;
        let sites = self.candidates_for(workload).into_iter();
        let mut names: Vec<_> = sites
            .filter(|it| it.worker.connected || stored.contains(it.name))
            .map(|it| it.name.clone())
            .collect();
        let waited = Duration::try_from(self.now.duration_since(since)).unwrap_or_default();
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
                let choice = self.index.fleet.choices.worker_for(&workload.key);
                names.retain(|name| stored.contains(name) || Some(name) == choice);
                Some(later(since, PATIENCE))
            }
            keys::ALL_AT_ONCE_DISPATCHER | keys::BEST_FIT_DISPATCHER => None,
            _ => return (None, None),
        };
        (Some(names), due)
    }
}
