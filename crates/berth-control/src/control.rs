//! The one owner of state.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_engine::{Decision, Seconds, Waiting, WorkloadId};
use berth_jobs::Kinds;
use jiff::Timestamp;

use crate::agenda::{Agenda, Lane, Line};
use crate::events::{Event, Outbox};
use crate::failures::Doubts;
use crate::index::Index;
use crate::metrics::Meters;
use crate::reconcile::{Cluster, Plan, Role};
use crate::scheduling::{Scheduler, Standing};
use crate::source::{Selection, Source, Target};
use crate::topology::Survey;
use crate::versions::{Stamp, Versions};
use crate::view::AdmissionView;

/// Cycles and looks in one call of [`Control::advance`], so that replies and watches get their turn.
const CYCLES_AT_ONCE: usize = 64;
/// No cycle starts past this much of [`berth_engine::Engine::effort`].
const EFFORT_AT_ONCE: u64 = 500_000;
const LOOKS_AT_ONCE: usize = 2048;
const LEISURELY_LOOKS_AT_ONCE: usize = 128;

/// Call it in this order, over and over:
///
/// 1. [`observe`](Self::observe) each change, and [`complete`](Self::complete) each request that has ended;
/// 2. [`advance`](Self::advance);
/// 3. send what [`next_request`](Self::next_request) gives, for as long as a lane [`has_work`](Self::has_work);
/// 4. sleep until a change, a reply or [`next_deadline`](Self::next_deadline).
///
/// It asks for nothing before [`lead`](Self::lead) and [`caught_up`](Self::caught_up).
pub struct Control {
    pub(crate) settings: Arc<Settings>,
    pub(crate) kinds: Arc<Kinds>,
    pub(crate) sources: Vec<Source>,
    /// Grows whenever a source is added, dropped, or to be listed anew.
    pub(crate) sources_edition: u64,
    pub(crate) versions: BTreeMap<Source, Versions>,
    pub(crate) index: Index,
    pub(crate) scheduler: Scheduler,
    pub(crate) agenda: Agenda,
    pub(crate) outbox: Outbox,
    pub(crate) view: AdmissionView,
    pub(crate) meters: Meters,
    pub(crate) mode: Mode,
    /// The last remark made about each object that has one.
    pub(crate) remarks: BTreeMap<Target, Event>,
    /// By the object whose write met a conflict: what to read again, unless it moves past that version first.
    pub(crate) stale: BTreeMap<Target, (Target, u64)>,
    pub(crate) doubts: Doubts,
    /// Whose turn it is among the lines that only inform.
    pub(crate) informing_turn: usize,
    at_rest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Following,
    /// Elected, and not yet sure to know all that the last leader wrote.
    CatchingUp,
    Leading,
    /// Working on a fixed set of objects.
    Offline,
}

impl Control {
    /// `instance` names this process in the Events that it writes.
    pub fn new(settings: Arc<Settings>, instance: &str) -> Self {
        let kinds = Arc::new(Kinds::new(Arc::clone(&settings)));
        let sources = Self::wanted_sources(&kinds, false);
        Self {
            versions: sources.iter().map(|source| (*source, Versions::default())).collect(),
            sources,
            sources_edition: 0,
            index: Index { fleet: crate::multikueue::Fleet::new(&kinds), ..Index::default() },
            scheduler: Scheduler::new(&settings),
            agenda: Agenda::default(),
            outbox: Outbox::new(instance),
            view: AdmissionView::new(Arc::clone(&kinds)),
            kinds,
            meters: Meters::default(),
            mode: Mode::Following,
            remarks: BTreeMap::new(),
            stale: BTreeMap::new(),
            doubts: Doubts::default(),
            informing_turn: 0,
            at_rest: true,
            settings,
        }
    }

    /// One that follows Workloads but not their jobs, and decides nothing.
    pub(crate) fn onlooker(settings: &Settings) -> Self {
        let mut settings = settings.clone();
        settings.integrations.frameworks.clear();
        settings.integrations.external_frameworks.clear();
        Self { mode: Mode::Offline, ..Self::new(Arc::new(settings), "") }
    }

    pub(crate) fn wanted_sources(kinds: &Kinds, with_nodes: bool) -> Vec<Source> {
        let mut sources =
            [&Source::all(kinds)[..], &crate::provisioning::SOURCES, &crate::multikueue::sources(kinds)]
                .concat();
        sources.extend((!sources.contains(&Source::Pod)).then_some(Source::Pod));
        if with_nodes || kinds.settings().gates.enabled(Gate::FailureRecoveryPolicy) {
            sources.push(Source::Node);
        }
        sources.extend(kinds.settings().live.as_ref().map(|_| Source::LiveSettings));
        sources
    }

    /// What must be listed and watched.
    pub fn sources(&self) -> Vec<Source> {
        self.sources.clone()
    }

    /// Which objects of the source are needed, and how much of each.
    pub fn selection(&self, source: Source) -> Selection {
        let (namespace, mut labels) = source.scope(&self.settings);
        if source == Source::Pod && !self.needs_whole_nodes() && !berth_jobs::pods::are_queued(&self.settings)
        {
            labels = berth_api::keys::POD_SET_LABEL.into();
        }
        let metadata_only = source == Source::Node && !self.needs_whole_nodes();
        Selection { namespace, labels, name: source.only_name(&self.settings), metadata_only }
    }

    /// Whether anything depends on what nodes have, and on every pod that is bound to them.
    pub(crate) fn needs_whole_nodes(&self) -> bool {
        self.index.sites.survey != Survey::Unneeded
            || self.settings.gates.enabled(Gate::FailureRecoveryPolicy)
    }

    /// Follows which nodes exist from now on. No decision waits for their list.
    pub(crate) fn follow_node_names(&mut self) {
        if let Entry::Vacant(place) = self.versions.entry(Source::Node) {
            self.sources_edition += 1;
            let versions = place.insert(Versions::default());
            (versions.edition, versions.loaded) = (self.sources_edition, true);
            self.sources = Self::wanted_sources(&self.kinds, true);
        }
    }

    /// While this stays the same, so do [`Self::sources`] and the edition of each.
    pub fn sources_edition(&self) -> u64 {
        self.sources_edition
    }

    /// When this changes, the source must be listed anew.
    pub fn edition_of(&self, source: Source) -> Option<u64> {
        self.versions.get(&source).map(|versions| versions.edition)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn view(&self) -> AdmissionView {
        self.view.clone()
    }

    pub fn is_view_loaded(&self) -> bool {
        let needed = [
            Source::Namespace,
            Source::LocalQueue,
            Source::WorkloadPriorityClass,
            Source::KindDescription,
            Source::ClusterQueue,
            Source::AdmissionCheck,
        ];
        needed.iter().all(|source| self.versions.get(source).is_some_and(|versions| versions.loaded))
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.versions.values().all(|versions| versions.loaded)
    }

    /// Whether the index is complete, so that a change must reach whatever depends on it.
    pub(crate) fn is_current(&self) -> bool {
        self.mode == Mode::Leading || self.is_loaded()
    }

    pub(crate) fn cluster(&self, now: Timestamp) -> Cluster<'_> {
        Cluster {
            index: &self.index,
            scheduler: &self.scheduler,
            settings: &self.settings,
            kinds: &self.kinds,
            now,
            live: self.mode != Mode::Offline,
        }
    }

    pub(crate) fn stamp(&self, target: &Target) -> Option<&Stamp> {
        self.versions.get(&target.source)?.get(&target.key)
    }

    /// Fires the timers that are due, works through what has changed, and lets the engine decide.
    pub fn advance(&mut self, now: Timestamp) {
        if !self.is_current() {
            return;
        }
        self.agenda.fire_timers(now);
        self.scheduler.engine.pass_time(Seconds(now.as_second()));
        let (mut looks, last_effort) = (LOOKS_AT_ONCE, self.scheduler.engine.effort() + EFFORT_AT_ONCE);
        // The engine must not decide while a change is still on its way to it.
        for _ in 0..CYCLES_AT_ONCE {
            let is_spent = self.scheduler.engine.effort() > last_effort;
            if !self.look_within(now, &mut looks) || self.mode != Mode::Leading || is_spent {
                return;
            }
            // Those that hold quota have the first pick of new room.
            if self.retry_unplaced() {
                continue;
            }
            self.at_rest = !self.scheduler.engine.cycle(Seconds(now.as_second()));
            let mut succeeded = false;
            while let Some(decision) = self.scheduler.engine.poll_decision() {
                succeeded |= !matches!(decision, Decision::Refuse { .. });
                let id = self.adopt(&decision, now);
                match (decision, self.index.workloads.get(id)) {
                    (Decision::Refuse { evaluated: false, .. }, Some(workload)) => {
                        self.agenda.touch_at_leisure(workload.target())
                    }
                    _ => self.touch_workloads([id]),
                }
                self.touch_parent(id);
            }
            if self.at_rest {
                self.agenda.take_up_leisurely(LEISURELY_LOOKS_AT_ONCE);
                self.look_within(now, &mut looks);
                return;
            }
            self.meters.pace.note_cycle(succeeded);
        }
    }

    pub(crate) fn look_at_all_changes(&mut self, now: Timestamp) {
        self.look_within(now, &mut { usize::MAX });
    }

    /// Takes each look from `budget`. Returns true once no change is left.
    fn look_within(&mut self, now: Timestamp, budget: &mut usize) -> bool {
        while *budget > 0
            && let Some(target) = self.agenda.next_dirty()
        {
            self.look_at(&target, now);
            *budget -= 1;
        }
        !self.agenda.has_dirty()
    }

    pub(crate) fn adopt(&mut self, decision: &Decision, now: Timestamp) -> WorkloadId {
        let basis = match decision {
            Decision::Reserve { workload: id, .. } => {
                self.index.workloads.get(*id).map(|it| self.cluster(now).standing(*id, it))
            }
            Decision::Preempt { .. } | Decision::Refuse { .. } => None,
        };
        let basis = if let Some(Standing::Waiting(waiting)) = basis { waiting } else { Waiting::default() };
        self.scheduler.adopt(decision, basis, &self.index, &self.settings.gates)
    }

    /// Brings the engine up to date on the object, and puts its next write on the agenda.
    pub(crate) fn look_at(&mut self, target: &Target, now: Timestamp) -> Plan {
        self.doubts.review(target, || Some(self.versions.get(&target.source)?.get(&target.key)?.version));
        self.muster_around(target, now);
        match target.source {
            Source::Workload => {
                self.review_pods(&target.key, now);
                self.place(target, now);
                if self.review_topology(&target.key, now) {
                    self.place(target, now);
                    self.touch_successors(&target.key);
                }
                self.review_coverage(&target.key, now);
                self.notify_tenants(&target.key, now);
            }
            Source::LocalQueue if self.mode == Mode::Leading => {
                self.scheduler.sample_usage(&target.key, &self.index, now)
            }
            Source::Job(_) => self.drop_unneeded_draft(target, now),
            _ => {}
        }
        self.review_dispatch(target, now);
        let mut plan =
            if self.mode == Mode::Leading { self.cluster(now).plan(target) } else { Plan::default() };
        if plan.write.is_none() {
            self.settled(target);
        }
        self.await_ledger(target, &mut plan, now);
        self.note_remark(target, plan.remark.take(), now);
        self.agenda.schedule(target, plan.write.as_ref().map(|write| write.lane), plan.wake_at, now);
        plan
    }

    fn place(&mut self, target: &Target, now: Timestamp) {
        let Some((id, workload)) = self.index.workloads.find(&target.key) else { return };
        let (standing, intents) = (self.cluster(now).standing(id, workload), &self.scheduler.intents);
        let reserved_in =
            intents.reservation(id).map(|reservation| reservation.admission.cluster_queue.clone());
        let was_victim = intents.preemption(id).is_some();
        let mut affected = self.scheduler.place(id, workload, standing, &self.index);
        affected.extend(self.index.workloads.variants_of(workload).map(|(id, _)| id));

        if was_victim && self.scheduler.intents.preemption(id).is_none() {
            workload.job.iter().for_each(|job| self.agenda.touch(job.clone()));
            self.touch_parent(id);
            // The gates of its pods were kept shut while it was a victim.
            self.muster_around(target, now);
        }
        if let Some(queue) = reserved_in.filter(|_| self.scheduler.intents.reservation(id).is_none()) {
            self.nudge_cluster_queue(&queue);
            self.touch_parent(id);
            if let Some(earlier) = self.index.workloads.get(id).and_then(|it| it.details().replaces.as_ref())
            {
                self.agenda.touch(Source::Workload.at(earlier));
            }
        }
        self.touch_reconsidered(affected);
        self.at_rest = false;
    }

    fn drop_unneeded_draft(&mut self, target: &Target, now: Timestamp) {
        if self
            .index
            .jobs
            .get(target)
            .is_some_and(|entry| entry.draft.is_some() && !self.needs_draft(entry, now))
            && let Some(entry) = self.index.jobs.get_mut(target)
        {
            entry.draft = None;
        }
    }

    pub(crate) fn needs_draft(&self, entry: &crate::index::JobEntry, now: Timestamp) -> bool {
        let cluster = self.cluster(now);
        let may_be_queued =
            || matches!(cluster.role(entry), Role::Queued | Role::Unknown | Role::NeedsOwner { .. });
        self.mode == Mode::Offline
            || (entry.job.progress.outcome.is_none()
                && may_be_queued()
                && (cluster.current_workload(entry).is_none() || cluster.lacks_next_slice(entry)))
    }

    /// It needs no write, so what was waiting to be written is known to be stored.
    fn settled(&mut self, target: &Target) {
        self.stale.remove(target);
        if let Some(id) = self.index.workloads.id(&target.key).filter(|_| target.source == Source::Workload) {
            self.scheduler.judged.remove(&id);
            if let Some(workload) = self.index.workloads.get_mut(id) {
                workload.marks.repriced = false;
            }
        }
    }

    fn note_remark(&mut self, target: &Target, remark: Option<Event>, now: Timestamp) {
        match remark {
            None => drop(self.remarks.remove(target)),
            Some(remark) if self.remarks.get(target) == Some(&remark) => {}
            Some(remark) => {
                self.record(target.clone(), remark.clone(), now);
                self.remarks.insert(target.clone(), remark);
            }
        }
    }

    pub(crate) fn record(&mut self, about: Target, event: Event, now: Timestamp) {
        if let Some(uid) = self.stamp(&about).map(|stamp| stamp.uid.clone()) {
            self.outbox.push(about, uid, event, now);
        }
    }

    pub fn has_work(&self, lane: Lane) -> bool {
        let lined_up = |line| self.agenda.first_in(line).is_some();
        let work = lined_up(Line::Of(lane))
            || (lane == Lane::Inform && (lined_up(Line::QueueStatus) || !self.outbox.is_empty()));
        // A write must be built from all that is known.
        work && !self.agenda.has_dirty()
    }

    /// When to call [`Self::advance`] if nothing else happens. It may have passed already.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let unfinished = self.agenda.has_dirty()
            || ((!self.at_rest || self.agenda.has_leisurely()) && self.mode == Mode::Leading);
        match self.is_current() {
            true if unfinished => Some(Timestamp::UNIX_EPOCH),
            true => {
                let of_engine =
                    self.scheduler.engine.next_deadline().and_then(|it| Timestamp::from_second(it.0).ok());
                self.agenda.next_deadline().into_iter().chain(of_engine).min()
            }
            false => None,
        }
    }
}
