//! The verdict on one head: its flavors, its victims, and how many of its pods.

use std::collections::{BTreeSet, HashMap};

use crate::assign::{Assignment, Cursor, Mode};
use crate::demand::{Counts, Demand};
use crate::forest::{Forest, NodeId};
use crate::holders::{Cutoff, Holders};
use crate::names::Names;
use crate::preempt::Victim;
use crate::reach::Reach;
use crate::timing::{Bounds, Outlook, Timing};
use crate::topology::Fleet;
use crate::{Identity, Name, Queue, Seconds, Settings, Victims};

/// One queue, and all that a verdict reads without changing it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub settings: &'a Settings,
    pub names: &'a Names,
    pub holders: &'a Holders,
    pub local_usage: &'a HashMap<Name, f64>,
    pub orders_by_usage: &'a BTreeSet<NodeId>,
    pub timing: &'a Timing,
    /// Set for a verdict on a time to come.
    pub outlook: Option<&'a Outlook>,
    pub queue: NodeId,
    pub policy: &'a Queue,
}

impl View<'_> {
    pub(crate) fn cutoff(&self, policy: Victims, priority: i32, queued_at: Seconds) -> Cutoff {
        Cutoff::new(policy, priority, queued_at.plus(self.settings.age_margin_seconds))
    }

    /// Whether a request above the queue's nominal quota may look for victims at all.
    pub(crate) fn preempts_while_borrowing(&self) -> bool {
        self.policy.borrow_within_cohort.is_some()
            || (self.settings.fair_sharing.is_some() && self.policy.reclaim != Victims::Never)
    }
}

/// Tries moves on the forest in place, and leaves it as it was.
pub(crate) struct Judge<'a> {
    pub view: View<'a>,
    pub forest: &'a mut Forest,
    pub fleet: &'a mut Fleet,
    pub reach: &'a mut Reach,
    pub identity: &'a Identity,
    /// The uids of the holders that it must not preempt.
    pub spared: Option<&'a BTreeSet<Name>>,
    /// Nor this one, which it is to replace.
    pub predecessor: Option<&'a Name>,
    /// It passes over every flavor that is short.
    pub only_fits: bool,
    /// It passes over every flavor but these.
    pub pinned: Option<&'a Assignment>,
    pub bounds: Option<&'a Bounds>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    pub assignment: Assignment,
    pub victims: Vec<Victim>,
}

impl Verdict {
    /// Whether the head can start, at once or when its victims have gone.
    pub(crate) fn is_viable(&self) -> bool {
        self.assignment.mode == Mode::Fit || !self.victims.is_empty()
    }
}

impl Judge<'_> {
    pub(crate) fn verdict(&mut self, demand: &Demand, cursor: &Cursor) -> Verdict {
        let full = self.verdict_at(demand, demand.full_counts.clone(), cursor);
        if full.is_viable() {
            return full;
        }
        let fallback =
            self.largest_part(demand, cursor).or_else(|| self.fit_passed_over(demand, &full, cursor));
        fallback.unwrap_or(full)
    }

    /// A policy may pass over a flavor that it would borrow for one that it would preempt in. If the
    /// scan then ends with no victims after all, borrowing is better than waiting.
    fn fit_passed_over(&mut self, demand: &Demand, last: &Verdict, cursor: &Cursor) -> Option<Verdict> {
        let policy = self.view.policy;
        let passes_over =
            policy.try_next_when_borrowing && (policy.prefers_preemption || !policy.try_next_when_preempting);
        // A part may have sought them where the whole was out of the question.
        let sought_victims = last.assignment.mode == Mode::Preempt
            || !cursor.is_at_start()
            || demand.min_counts != demand.full_counts;
        if !(passes_over && policy.preempts() && sought_victims && last.assignment.cursor.is_at_start()) {
            return None;
        }
        self.only_fits = true;
        let verdict = self.verdict_at(demand, demand.full_counts.clone(), &Cursor::default());
        let verdict = Some(verdict)
            .filter(Verdict::is_viable)
            .or_else(|| self.largest_part(demand, &Cursor::default()));
        self.only_fits = false;
        verdict
    }

    fn verdict_at(&mut self, demand: &Demand, counts: Counts, cursor: &Cursor) -> Verdict {
        if let Some(allowance_exceeded) =
            self.bounds.and_then(|it| it.allowance_exceeded(self.view, demand, &counts))
        {
            return Verdict {
                assignment: Assignment::withheld(demand, allowance_exceeded),
                victims: Vec::new(),
            };
        }
        let mut assignment = self.assign(demand, counts, cursor);
        let gangs = assignment.siting.as_ref().map_or(&[][..], |siting| &siting.gangs);
        let victims = match assignment.mode {
            Mode::Preempt => self.victims(&assignment.usage, &assignment.contested, gangs),
            Mode::Fit | Mode::NoFit => Vec::new(),
        };
        if let Some(siting) = assignment.siting.as_mut().filter(|_| !victims.is_empty()) {
            siting.settle(self.fleet, &victims, self.view.names);
        }
        Verdict { assignment, victims }
    }

    /// Bisects the number of pods given up, which the pod sets share by how many each can spare.
    fn largest_part(&mut self, demand: &Demand, cursor: &Cursor) -> Option<Verdict> {
        let spans =
            || demand.full_counts.iter().zip(&demand.min_counts).map(|(&full, &min)| (full, full - min));
        let spare: i128 = spans().map(|(_, spare)| i128::from(spare)).sum();
        let (mut low, mut high, mut best) = (0, spare + 1, None);
        while spare > 0 && low < high {
            let given_up = (low + high) / 2;
            let cut = |own: i32| i32::try_from(i128::from(own) * given_up / spare).unwrap_or(own);
            let verdict =
                self.verdict_at(demand, spans().map(|(full, own)| full - cut(own)).collect(), cursor);
            if verdict.is_viable() {
                (high, best) = (given_up, Some(verdict));
            } else {
                low = given_up + 1;
            }
        }
        best
    }
}
