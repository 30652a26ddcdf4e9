//! Follows a cluster that another manager schedules, and compares that one's decisions with the engine's.
//!
//! Each comparison starts from the cluster as it really is, so one difference does not cause the next.

mod opinion;
mod report;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::SmolStr;
use berth_api::config::Settings;
use berth_api::resource::Key;
use berth_api::v1beta2::Workload;
use jiff::Timestamp;

use self::opinion::{Opinion, WouldDo, is_same_place, opinions_of, reason_against};
pub use self::report::{Finding, Summary, Verdict};
use crate::base::conditions::{Conditions, EVICTED, PREEMPTED};
use crate::base::{Change, Source};
use crate::control::Control;
use crate::store::Phase;

/// It makes no request: [`observe`](Self::observe) each change, and [`review`](Self::review) now and then.
pub struct Shadow {
    control: Control,
    /// The other manager may take this long, and an opinion still counts for this long after it has lapsed.
    patience: Duration,
    /// It is keyed by the Workload's UID.
    opinions: BTreeMap<SmolStr, Opinion>,
    /// It is true if the opinions were formed before the last change.
    is_stale: bool,
    began: Option<Timestamp>,
    findings: Vec<Finding>,
}

impl Shadow {
    /// Only Workloads are followed, not their jobs.
    pub fn new(settings: &Settings, patience: Duration) -> Self {
        let control = Control::without_jobs(settings);
        Self {
            control,
            patience,
            opinions: BTreeMap::new(),
            is_stale: true,
            began: None,
            findings: Vec::new(),
        }
    }

    /// It tells what to watch.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Returns whether everything has been listed.
    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        if let (Source::Workload, Change::Stored(json), true) =
            (source, &change, self.control.store().is_current())
            && let Ok(workload) = serde_json::from_slice(json.as_ref())
        {
            self.compare(now, &workload);
        }
        self.control.observe(now, source, change);
        self.is_stale = true;
    }

    /// Returns all that has been found since the last call. It copies the engine if anything has changed.
    pub fn review(&mut self, now: Timestamp) -> Vec<Finding> {
        self.refresh(now);
        let patience = self.patience;
        let is_over = |since: Timestamp| now.duration_since(since).unsigned_abs() >= patience;
        self.opinions.retain(|_, opinion| !opinion.lapsed.is_some_and(is_over));
        for opinion in self.opinions.values_mut().filter(|it| it.lapsed.is_none() && is_over(it.since)) {
            if !std::mem::replace(&mut opinion.is_reported, true) {
                let verdict = match &opinion.would_do {
                    WouldDo::Start(admission) => Verdict::WouldStart { admission: admission.clone() },
                    WouldDo::Preempt { by } => Verdict::WouldPreempt { by: by.clone() },
                };
                self.findings.push(Finding::new(now, &opinion.workload, verdict, None));
            }
        }
        std::mem::take(&mut self.findings)
    }

    fn refresh(&mut self, now: Timestamp) {
        if !self.control.store().is_current() {
            return;
        }
        self.began.get_or_insert(now);
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        self.control.reconcile_all(now);
        let mut fresh = opinions_of(self.control.context(now));
        for (uid, mut old) in std::mem::take(&mut self.opinions) {
            match fresh.get_mut(&uid) {
                Some(new) if new.continues(&old) => {
                    (new.since, new.is_reported) = (old.since, old.is_reported)
                }
                Some(_) => {}
                None => {
                    old.lapsed.get_or_insert(now);
                    fresh.insert(uid, old);
                }
            }
        }
        self.opinions = fresh;
    }

    /// The store still has the Workload as it was before.
    fn compare(&mut self, now: Timestamp, next: &Workload) {
        let (key, uid) = (Key::new(&next.metadata.namespace, &next.metadata.name), &next.metadata.uid);
        let Some((_, before)) = self.control.store().workloads().find(&key).filter(|(_, it)| it.uid == *uid)
        else {
            return;
        };
        let is_preempted = next.status.affirmed(EVICTED).is_some_and(|evicted| evicted.reason == PREEMPTED);
        let admission =
            match (Phase::of(&before.status), Phase::of(&next.status), next.status.admission.as_deref()) {
                (Phase::Waiting, Phase::Reserved | Phase::Admitted, Some(admission)) => Some(admission),
                (Phase::Reserved | Phase::Admitted, Phase::Evicted | Phase::Waiting, _) if is_preempted => {
                    None
                }
                _ => return,
            };
        let agrees = |shadow: &Self| {
            let ours = shadow.opinions.get(uid).map(|opinion| &opinion.would_do);
            match (ours, admission) {
                (Some(WouldDo::Start(ours)), Some(theirs)) => {
                    is_same_place(shadow.control.context(now), &key, ours, theirs)
                }
                (Some(WouldDo::Preempt { .. }), None) => true,
                _ => false,
            }
        };
        if !agrees(self) {
            self.refresh(now);
        }
        let (agrees, opinion) = (agrees(self), self.opinions.remove(uid));
        let (verdict, since) = match (opinion.map(|it| (it.would_do, it.since)), admission) {
            (Some((WouldDo::Start(_), since)), Some(_)) if agrees => (Verdict::SameStart, Some(since)),
            (Some((WouldDo::Start(ours), since)), Some(theirs)) => {
                (Verdict::OtherPlace { admission: ours, theirs: theirs.clone() }, Some(since))
            }
            (Some((_, since)), None) if agrees => (Verdict::SamePreemption, Some(since)),
            (_, Some(_)) => {
                (Verdict::WouldWait { reason: reason_against(self.control.context(now), &key) }, None)
            }
            (_, None) => (Verdict::WouldSpare, None),
        };
        self.findings.push(Finding::new(now, &key, verdict, since));
    }
}
