//! What the heads of a cycle have laid hands on among the nodes, whichever tree they are in.

use std::collections::BTreeSet;

use super::Engine;
use super::heads::Nominee;
use crate::assign::Cursor;
use crate::judge::Verdict;
use crate::preempt::Victim;
use crate::reach::Reach;
use crate::topology::Footprint;

#[derive(Default)]
pub(super) struct Bookings {
    /// Supposed in use until the cycle ends.
    booked: Vec<Footprint>,
    /// The victims'.
    leaving: Vec<Footprint>,
    /// Some are those of a head that cannot start, and is about to step aside.
    pub fleeting: bool,
}

impl Engine {
    pub(super) fn book_nodes(&mut self, verdict: &Verdict, bookings: &mut Bookings) {
        if let Some(siting) = &verdict.assignment.siting {
            self.fleet.charge(&siting.footprint, 1);
            bookings.booked.push(siting.footprint.clone());
        }
    }

    pub(super) fn vacate_nodes(verdict: &Verdict, bookings: &mut Bookings) {
        let footprints = verdict.victims.iter().map(|victim| &victim.footprint);
        bookings.leaving.extend(footprints.filter(|it| it.is_some()).cloned());
    }

    pub(super) fn end_bookings(&mut self, bookings: Bookings) {
        bookings.booked.iter().for_each(|footprint| self.fleet.charge(footprint, -1));
    }

    /// Whether the earlier heads have left it the nodes that it chose.
    pub(super) fn keeps_nodes(&mut self, verdict: &Verdict, bookings: &Bookings) -> bool {
        let Some(siting) = &verdict.assignment.siting else { return true };
        let (fleet, names) = (&mut self.fleet, &self.facts.names);
        let is_own = |footprint: &&Footprint| {
            let address =
                |it: &Footprint| it.as_ref().map(|topology_assignments| topology_assignments.as_ptr());
            !bookings.leaving.iter().any(|other| address(other) == address(footprint))
        };
        let own: Vec<_> = verdict.victims.iter().map(|victim| &victim.footprint).filter(is_own).collect();
        // Victims keep their nodes until they have stopped, so nobody starts on them today.
        let oversells = verdict.victims.is_empty()
            && !bookings.leaving.is_empty()
            && !fleet.without(bookings.booked.iter(), |fleet| siting.has_room(fleet, names));
        !oversells && fleet.without(bookings.leaving.iter().chain(own), |fleet| siting.has_room(fleet, names))
    }

    /// Judges the head again on the same flavors, against the nodes that are left.
    pub(super) fn site_again(&mut self, head: &mut Nominee, bookings: &Bookings) {
        let class = self.tickets[&head.id].class;
        if bookings.fleeting {
            self.line(head.queue).backlog.class_mut(class).retried_at = None;
        }
        self.judge_without(head, &[]);
    }

    /// Judges the head again on the same flavors, as if those victims of other heads had gone.
    pub(super) fn judge_without(&mut self, head: &mut Nominee, gone: &[Victim]) {
        let demand = self.demand(head.queue, self.tickets[&head.id].class);
        let (first, mut reach) = (head.verdict.assignment.clone(), Reach::default());
        let holders = gone.iter().filter_map(|victim| self.facts.holders.get(victim.id));
        let mut spared: BTreeSet<_> = holders.map(|holder| holder.identity.uid.clone()).collect();
        for victim in gone {
            self.forest.suppose_gone(victim.queue, &victim.usage);
            self.fleet.charge(&victim.footprint, -1);
        }
        if let Some(mut judge) = self.judge(head.id, head.queue, &demand, &mut reach) {
            spared.extend(judge.spared.into_iter().flatten().cloned());
            (judge.pinned, judge.spared) = (Some(&first), Some(&spared));
            head.verdict = judge.verdict(&demand, &Cursor::default());
            head.follows_plan = false;
            head.scan.was_skipped = true;
        }
        for victim in gone {
            self.forest.suppose(victim.queue, &victim.usage);
            self.fleet.charge(&victim.footprint, 1);
        }
    }
}
