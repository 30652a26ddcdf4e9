//! Finding victims: what the classical and the fair search share.

mod classical;
mod descent;
mod fair;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::iter::Peekable;

use crate::forest::{Forest, NodeId};
use crate::holders::{Cutoff, Holder, Seniority};
use crate::judge::{Judge, View};
use crate::names::{Amounts, Names, Pair};
use crate::topology::{Fleet, Footprint, Gang};
use crate::{Identity, Name, PreemptionReason, Seconds, Victims, WorkloadId};

/// A look at a holder costs about as much as this many trial moves.
const MOVES_PER_VISIT: u64 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub id: WorkloadId,
    pub queue: NodeId,
    /// Tells this reservation from a later one of the same Workload.
    pub sequence: u64,
    pub usage: Amounts,
    pub footprint: Footprint,
    pub reason: PreemptionReason,
}

impl Forest {
    /// Asks a question with the victims supposed gone.
    pub(crate) fn without<T>(&mut self, victims: &[Victim], ask: impl FnOnce(&mut Self) -> T) -> T {
        victims.iter().for_each(|victim| self.suppose_gone(victim.queue, &victim.usage));
        let answer = ask(self);
        victims.iter().for_each(|victim| self.suppose(victim.queue, &victim.usage));
        answer
    }
}

impl Judge<'_> {
    pub(crate) fn may_preempt(&self) -> bool {
        self.bounds.is_none_or(|bounds| bounds.may_preempt)
    }

    /// Holders whose going makes room for the request and the gangs, none of them spare; or else nobody.
    pub(crate) fn victims(&mut self, request: &Amounts, contested: &[Pair], gangs: &[Gang]) -> Vec<Victim> {
        if !self.may_preempt() {
            return Vec::new();
        }
        let (view, Identity { priority, queued_at, .. }) = (self.view, self.identity);
        let mut in_reach =
            |(pair, amount)| amount <= self.reach.of(view, self.forest, pair, *priority, *queued_at);
        if !view.policy.preempts() || !request.positive().all(&mut in_reach) {
            return Vec::new();
        }
        let visited = Cell::new(0);
        let search = Search {
            visited: &visited,
            view,
            identity: self.identity,
            spared: self.spared,
            in_windows: self.bounds.map(|bounds| &bounds.in_windows),
            predecessor: self.predecessor,
            request,
            contested,
        };
        let mut trial =
            Trial { forest: self.forest, fleet: self.fleet, gangs, names: view.names, victims: Vec::new() };
        let victims = match &view.settings.fair_sharing {
            Some(strategies) => search.fair(&mut trial, strategies),
            None => search.classical(&mut trial),
        };
        self.forest.moves += MOVES_PER_VISIT * visited.get();
        victims
    }
}

#[derive(Clone, Copy)]
struct Search<'a> {
    view: View<'a>,
    identity: &'a Identity,
    spared: Option<&'a BTreeSet<Name>>,
    in_windows: Option<&'a BTreeSet<WorkloadId>>,
    predecessor: Option<&'a Name>,
    request: &'a Amounts,
    contested: &'a [Pair],
    /// How many queues and holders it has looked at.
    visited: &'a Cell<u64>,
}

type Candidate<'a> = (&'a Seniority, &'a Holder);
type Candidates<'a> = Peekable<Box<dyn Iterator<Item = Candidate<'a>> + 'a>>;

impl<'a> Search<'a> {
    fn cutoff(self, policy: Victims) -> Cutoff {
        self.view.cutoff(policy, self.identity.priority, self.identity.queued_at)
    }

    fn borrows(self, forest: &Forest, node: NodeId) -> bool {
        forest.borrows_any(node, self.contested.iter().copied())
    }

    /// One queue's candidates in order, found only as they are asked for.
    fn candidates(self, queue: NodeId, cutoff: Cutoff) -> Candidates<'a> {
        let (timing, outlook) = (self.view.timing, self.view.outlook);
        let (protection, now) =
            (timing.protection(self.view.queue, queue), outlook.map_or(timing.now, |it| it.at));
        let latest = if protection > 0 { now.plus(-i64::from(protection)) } else { Seconds::NEVER };
        let is_candidate = move |(seniority, holder): &Candidate| {
            self.visited.update(|count| count + 1);
            !holder.unstoppable
                && !holder.is_protected(protection, now)
                && !outlook.is_some_and(|it| it.gone.covers(seniority.id, holder))
                && self.contested.iter().any(|&pair| holder.usage.get(pair).is_some())
                && !self.in_windows.is_some_and(|it| it.contains(&seniority.id))
                && self.predecessor != Some(&holder.identity.uid)
                && !self.spared.is_some_and(|spared| spared.contains(&holder.identity.uid))
        };
        let found = move |local_queue| {
            self.visited.update(|count| count + 1);
            self.view.holders.exposed(queue, local_queue, cutoff, latest).filter(is_candidate)
        };
        let ordered: Box<dyn Iterator<Item = _>> = if self.view.orders_by_usage.contains(&queue) {
            let usage = move |name| self.view.local_usage.get(name).copied().unwrap_or(0.0);
            Box::new(heaviest_first(
                self.view.holders.local_queues(queue).map(move |name| (usage(name), found(Some(name)))),
            ))
        } else {
            Box::new(found(None))
        };
        ordered.peekable()
    }
}

/// Merges the candidates of LocalQueues, each given with its usage. The evicted ones still come before all others.
fn heaviest_first<'a, I: Iterator<Item = Candidate<'a>>>(
    streams: impl Iterator<Item = (f64, I)>,
) -> impl Iterator<Item = Candidate<'a>> {
    let mut streams: Vec<_> = streams.map(|(usage, stream)| (usage, stream.peekable())).collect();
    // Usage is never negative, so its bits sort as it does.
    let front = |(index, (usage, stream)): (usize, &mut (f64, Peekable<I>))| {
        let &(seniority, holder) = stream.peek()?;
        Some((holder.evicted, usage.to_bits(), Reverse(seniority), index))
    };
    let mut fronts: BinaryHeap<_> = streams.iter_mut().enumerate().filter_map(front).collect();
    std::iter::from_fn(move || {
        let (.., index) = fronts.pop()?;
        let next = streams[index].1.next();
        fronts.extend(front((index, &mut streams[index])));
        next
    })
}

/// The victims so far, each supposed gone from the forest and, if there are gangs, from its nodes.
struct Trial<'a> {
    forest: &'a mut Forest,
    fleet: &'a mut Fleet,
    gangs: &'a [Gang],
    names: &'a Names,
    victims: Vec<Victim>,
}

impl Trial<'_> {
    fn fits(&mut self, has_quota: impl Fn(&mut Forest) -> bool) -> bool {
        has_quota(self.forest) && self.fleet.fits(self.gangs, self.names)
    }

    fn charge_nodes(&mut self, footprint: &Footprint, sign: i32) {
        if !self.gangs.is_empty() {
            self.fleet.charge(footprint, sign);
        }
    }

    fn take(&mut self, (seniority, holder): Candidate, reason: PreemptionReason) {
        self.forest.suppose_gone(holder.queue, &holder.usage);
        self.charge_nodes(&holder.footprint, -1);
        self.victims.push(Victim {
            id: seniority.id,
            queue: holder.queue,
            sequence: holder.sequence,
            usage: holder.usage.clone(),
            footprint: holder.footprint.clone(),
            reason,
        });
    }

    /// Spares each victim that is not needed, the latest first. The last one always is.
    fn minimise(&mut self, fits: impl Fn(&mut Forest) -> bool) {
        let mut needed: Vec<Victim> = self.victims.pop().into_iter().collect();
        while let Some(victim) = self.victims.pop() {
            self.forest.suppose(victim.queue, &victim.usage);
            self.charge_nodes(&victim.footprint, 1);
            if !self.fits(&fits) {
                self.charge_nodes(&victim.footprint, -1);
                self.forest.suppose_gone(victim.queue, &victim.usage);
                needed.push(victim);
            }
        }
        needed.reverse();
        self.victims = needed;
    }

    /// Puts the forest back as it was.
    fn undo(&mut self) -> Vec<Victim> {
        let victims = std::mem::take(&mut self.victims);
        for victim in &victims {
            self.forest.suppose(victim.queue, &victim.usage);
            self.charge_nodes(&victim.footprint, 1);
        }
        victims
    }
}
