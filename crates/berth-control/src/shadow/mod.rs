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

use self::opinion::{Opinion, Wish};
pub use self::report::{Finding, Summary, Verdict};
use crate::control::Control;
use crate::lifecycle::Phase;
use crate::lifecycle::conditions::{Conditions, EVICTED, PREEMPTED};
use crate::source::{Change, Source};

/// It makes no request: [`observe`](Self::observe) each change, and [`review`](Self::review) now and then.
pub struct Shadow {
    control: Control,
    /// How long the other manager may take, and how long a wish of ours still counts after it has lapsed.
    patience: Duration,
    /// By the Workload's UID.
    wishes: BTreeMap<SmolStr, Opinion>,
    /// Whether the wishes were made before the last change.
    is_stale: bool,
    began: Option<Timestamp>,
    findings: Vec<Finding>,
}

impl Shadow {
    /// Only Workloads are followed, not their jobs.
    pub fn new(settings: &Settings, patience: Duration) -> Self {
        let control = Control::onlooker(settings);
        Self { control, patience, wishes: BTreeMap::new(), is_stale: true, began: None, findings: Vec::new() }
    }

    /// It tells what to watch.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Whether everything has been listed.
    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    pub fn observe(&mut self, now: Timestamp, source: Source, change: Change<impl AsRef<[u8]>>) {
        if let (Source::Workload, Change::Stored(json), true) = (source, &change, self.control.is_current())
            && let Ok(workload) = serde_json::from_slice(json.as_ref())
        {
            self.compare(now, &workload);
        }
        self.control.observe(now, source, change);
        self.is_stale = true;
    }

    /// All that has been found since the last call. It copies the engine if anything has changed.
    pub fn review(&mut self, now: Timestamp) -> Vec<Finding> {
        self.refresh(now);
        let patience = self.patience;
        let is_over = |since: Timestamp| now.duration_since(since).unsigned_abs() >= patience;
        self.wishes.retain(|_, opinion| !opinion.lapsed.is_some_and(is_over));
        for opinion in self.wishes.values_mut().filter(|it| it.lapsed.is_none() && is_over(it.since)) {
            if !std::mem::replace(&mut opinion.is_reported, true) {
                let verdict = match &opinion.wish {
                    Wish::Start(admission) => Verdict::WouldStart { admission: admission.clone() },
                    Wish::Preempt { by } => Verdict::WouldPreempt { by: by.clone() },
                };
                self.findings.push(Finding::new(now, &opinion.workload, verdict, None));
            }
        }
        std::mem::take(&mut self.findings)
    }

    fn refresh(&mut self, now: Timestamp) {
        if !self.control.is_current() {
            return;
        }
        self.began.get_or_insert(now);
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        self.control.look_at_all_changes(now);
        let mut fresh = self.control.cluster(now).opinions();
        for (uid, mut old) in std::mem::take(&mut self.wishes) {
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
        self.wishes = fresh;
    }

    /// The index still has the Workload as it was before.
    fn compare(&mut self, now: Timestamp, next: &Workload) {
        let (key, uid) = (Key::new(&next.metadata.namespace, &next.metadata.name), &next.metadata.uid);
        let Some((_, before)) = self.control.index.workloads.find(&key).filter(|(_, it)| it.uid == *uid)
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
            let ours = shadow.wishes.get(uid).map(|opinion| &opinion.wish);
            match (ours, admission) {
                (Some(Wish::Start(ours)), Some(theirs)) => {
                    shadow.control.cluster(now).is_same_place(&key, ours, theirs)
                }
                (Some(Wish::Preempt { .. }), None) => true,
                _ => false,
            }
        };
        if !agrees(self) {
            self.refresh(now);
        }
        let (agrees, opinion) = (agrees(self), self.wishes.remove(uid));
        let (verdict, since) = match (opinion.map(|it| (it.wish, it.since)), admission) {
            (Some((Wish::Start(_), since)), Some(_)) if agrees => (Verdict::SameStart, Some(since)),
            (Some((Wish::Start(ours), since)), Some(theirs)) => {
                (Verdict::OtherPlace { admission: ours, theirs: theirs.clone() }, Some(since))
            }
            (Some((_, since)), None) if agrees => (Verdict::SamePreemption, Some(since)),
            (_, Some(_)) => {
                (Verdict::WouldWait { reason: self.control.cluster(now).reason_against(&key) }, None)
            }
            (_, None) => (Verdict::WouldSpare, None),
        };
        self.findings.push(Finding::new(now, &key, verdict, since));
    }
}
