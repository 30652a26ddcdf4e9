//! Quota and usage at each node of a cohort tree, kept up to date along one path at a time.

use crate::forest::{Forest, NodeId};
use crate::names::{Amounts, Names, Pair};
use crate::{Amount, Limit, MAX_QUOTA, ResourceGroup};

/// One pair at one node.
#[derive(Clone, Debug)]
pub(crate) struct Cell {
    pub pair: Pair,
    pub account: Account,
}

#[derive(Clone, Debug)]
pub(crate) struct Account {
    own: Option<Terms>,
    sums: Sums,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    nominal: Amount,
    borrowing_limit: Option<Amount>,
    lending_limit: Option<Amount>,
}

pub(crate) type Declared = (Pair, Terms);

/// A node's own part, plus what its children pass up.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Sums {
    declarations: Amount,
    quota: Amount,
    /// Includes trial moves and a cycle's bookings.
    usage: Amount,
    /// Only what holders have.
    held: Amount,
}

impl Sums {
    const ZERO: Self = Self { declarations: 0, quota: 0, usage: 0, held: 0 };

    fn plus(self, other: Self, sign: Amount) -> Self {
        let add = |left, right| if sign < 0 { left - right } else { left + right };
        Self {
            declarations: add(self.declarations, other.declarations),
            quota: add(self.quota, other.quota),
            usage: add(self.usage, other.usage),
            held: add(self.held, other.held),
        }
    }
}

static EMPTY: Account = Account { own: None, sums: Sums::ZERO };

impl Account {
    pub(crate) fn quota(&self) -> Amount {
        self.sums.quota
    }

    pub(crate) fn usage(&self) -> Amount {
        self.sums.usage
    }

    /// Negative while the node borrows.
    pub(crate) fn unused(&self) -> Amount {
        self.quota() - self.usage()
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.sums.declarations > 0
    }

    pub(crate) fn borrowing_limit(&self) -> Option<Amount> {
        self.own?.borrowing_limit
    }

    /// The quota that a lending limit keeps from the parent.
    fn kept(&self) -> Amount {
        self.own.and_then(|terms| terms.lending_limit).map_or(0, |limit| (self.quota() - limit).max(0))
    }

    pub(crate) fn kept_unused(&self) -> Amount {
        (self.kept() - self.usage()).max(0)
    }

    /// The part of a usage that counts at the parent.
    fn beyond_kept(&self, usage: Amount) -> Amount {
        (usage - self.kept()).max(0)
    }

    fn passed_up(&self) -> Sums {
        let Sums { declarations, quota, usage, held } = self.sums;
        let (usage, held) = (self.beyond_kept(usage), self.beyond_kept(held));
        Sums { declarations, quota: quota - self.kept(), usage, held }
    }
}

/// Clamps the quotas of `groups`. Where a pair is repeated, the first counts.
pub(crate) fn declared(groups: &[ResourceGroup], names: &mut Names) -> Vec<Declared> {
    let clamp = |amount: Amount| amount.clamp(0, MAX_QUOTA);
    let mut quotas = Vec::new();
    for flavor in groups.iter().flat_map(|group| &group.flavors) {
        quotas.extend(flavor.quotas.iter().map(|quota| {
            let terms = Terms {
                nominal: clamp(quota.nominal),
                borrowing_limit: quota.borrowing_limit.map(clamp),
                lending_limit: quota.lending_limit.map(clamp),
            };
            (names.pair(&flavor.flavor, &quota.resource), terms)
        }));
    }
    quotas.sort_by_key(|quota| quota.0);
    quotas.dedup_by_key(|quota| quota.0);
    quotas
}

/// How much a node can take, and the node whose limit says so.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub amount: Amount,
    pub bound_by: NodeId,
}

impl Forest {
    pub(crate) fn account(&self, node: NodeId, pair: Pair) -> &Account {
        let cells = &self[node].cells;
        cells.binary_search_by_key(&pair, |cell| cell.pair).map_or(&EMPTY, |index| &cells[index].account)
    }

    /// Edits one account, and carries the difference up the path.
    fn edit(&mut self, node: NodeId, pair: Pair, change: impl FnOnce(&mut Account)) {
        let mut difference = self.edit_one(node, pair, change);
        let mut next = self[node].parent;
        while let Some(ancestor) = next.filter(|_| difference != Sums::ZERO) {
            difference =
                self.edit_one(ancestor, pair, |account| account.sums = account.sums.plus(difference, 1));
            next = self[ancestor].parent;
        }
    }

    fn edit_one(&mut self, node: NodeId, pair: Pair, change: impl FnOnce(&mut Account)) -> Sums {
        let cells = &mut self[node].cells;
        let index = cells.binary_search_by_key(&pair, |cell| cell.pair).unwrap_or_else(|index| {
            cells.insert(index, Cell { pair, account: EMPTY.clone() });
            index
        });
        let account = &mut cells[index].account;
        let before = account.passed_up();
        change(account);
        let difference = account.passed_up().plus(before, -1);
        if account.sums == Sums::ZERO {
            cells.remove(index);
        }
        difference
    }

    /// Replaces the node's own quotas.
    pub(crate) fn declare(&mut self, node: NodeId, quotas: &[Declared]) {
        let old: Vec<_> = self[node].cells.iter().map(|cell| (cell.pair, None)).collect();
        for (pair, terms) in old.into_iter().chain(quotas.iter().map(|&(pair, terms)| (pair, Some(terms)))) {
            let own = |terms: Option<Terms>| {
                terms.map_or(Sums::ZERO, |terms| Sums { declarations: 1, quota: terms.nominal, ..Sums::ZERO })
            };
            self.edit(node, pair, |account| {
                account.sums = account.sums.plus(own(account.own), -1).plus(own(terms), 1);
                account.own = terms;
            });
        }
    }

    /// Adds the node to its parent's sums, or with a negative sign takes it out.
    pub(crate) fn pass_up(&mut self, node: NodeId, sign: Amount) {
        let Some(parent) = self[node].parent else { return };
        for index in 0..self[node].cells.len() {
            let cell = &self[node].cells[index];
            let (pair, sums) = (cell.pair, cell.account.passed_up());
            self.edit(parent, pair, |account| account.sums = account.sums.plus(sums, sign));
        }
    }

    /// Charges a holder's usage, or with a negative sign releases it.
    pub(crate) fn charge(&mut self, queue: NodeId, usage: &Amounts, sign: Amount) {
        for (pair, amount) in usage.positive() {
            let change = Sums { usage: amount, held: amount, ..Sums::ZERO };
            self.edit(queue, pair, |account| account.sums = account.sums.plus(change, sign));
        }
    }

    /// A trial move, to be undone by [`Self::suppose_gone`].
    pub(crate) fn suppose(&mut self, queue: NodeId, usage: &Amounts) {
        usage.positive().for_each(|(pair, amount)| self.suppose_change(queue, pair, amount));
    }

    /// A trial move, to be undone by [`Self::suppose`].
    pub(crate) fn suppose_gone(&mut self, queue: NodeId, usage: &Amounts) {
        usage.positive().for_each(|(pair, amount)| self.suppose_change(queue, pair, -amount));
    }

    /// A trial move, to be undone by its opposite. Searches make many, so a declared account is changed directly.
    pub(crate) fn suppose_change(&mut self, queue: NodeId, pair: Pair, mut amount: Amount) {
        self.moves += 1;
        let mut next = Some(queue);
        while let Some(id) = next.filter(|_| amount != 0) {
            let node = &mut self[id];
            let found = node.cells.binary_search_by_key(&pair, |cell| cell.pair).ok();
            let Some(account) =
                found.map(|index| &mut node.cells[index].account).filter(|it| it.is_declared())
            else {
                return self.edit(id, pair, |account| account.sums.usage += amount);
            };
            let before = account.beyond_kept(account.sums.usage);
            account.sums.usage += amount;
            (amount, next) = (account.beyond_kept(account.sums.usage) - before, node.parent);
        }
    }

    fn room(&self, node: NodeId, pair: Pair, usage: impl Fn(&Sums) -> Amount) -> Room {
        let mut room = Room { amount: Amount::MAX, bound_by: node };
        let mut kept_below = 0;
        for id in self.path(node) {
            let account = self.account(id, pair);
            let used = usage(&account.sums);
            let limit = if self[id].parent.is_some() { account.borrowing_limit() } else { Some(0) };
            if let Some(amount) = limit.map(|limit| kept_below + account.quota() + limit - used)
                && amount < room.amount
            {
                room = Room { amount, bound_by: id };
            }
            kept_below += (account.kept() - used).max(0);
        }
        Room { amount: room.amount.max(0), ..room }
    }

    pub(crate) fn available(&self, node: NodeId, pair: Pair) -> Room {
        self.room(node, pair, |sums| sums.usage)
    }

    /// What would be available if nothing ran.
    pub(crate) fn potential(&self, node: NodeId, pair: Pair) -> Room {
        self.room(node, pair, |_| 0)
    }

    /// The one test of fit, for admission and for every search for victims.
    pub(crate) fn fits(&self, queue: NodeId, request: &Amounts) -> bool {
        request.positive().all(|(pair, amount)| amount <= self.available(queue, pair).amount)
    }

    /// Whether it fits beside today's holders, none of them supposed gone.
    pub(crate) fn fits_beside_holders(&self, queue: NodeId, request: &Amounts) -> bool {
        request.positive().all(|(pair, amount)| amount <= self.room(queue, pair, |sums| sums.held).amount)
    }

    pub(crate) fn borrows_any(&self, node: NodeId, pairs: impl IntoIterator<Item = Pair>) -> bool {
        pairs.into_iter().any(|pair| self.account(node, pair).unused() < 0)
    }

    /// For each node from the queue up, how much the queue can add before that node borrows.
    pub(crate) fn headroom(&self, queue: NodeId, pair: Pair) -> impl Iterator<Item = (NodeId, Amount)> {
        self.path(queue).scan(0, move |kept_below, node| {
            let account = self.account(node, pair);
            let headroom = *kept_below + account.unused();
            *kept_below += account.kept_unused();
            Some((node, headroom))
        })
    }

    /// The lowest node whose own quota has room for the amount, or else the root.
    pub(crate) fn lender(&self, queue: NodeId, pair: Pair, amount: Amount) -> NodeId {
        let lends = |&(node, headroom): &(NodeId, Amount)| amount <= headroom || self[node].parent.is_none();
        self.headroom(queue, pair).find(lends).map_or(queue, |(node, _)| node)
    }

    pub(crate) fn limit(&self, room: Room) -> Limit {
        let node = &self[room.bound_by];
        let name = node.name.clone();
        match (node.is_queue, node.parent) {
            (true, None) => Limit::QueueQuota(name),
            (true, Some(_)) => Limit::QueueBorrowing(name),
            (false, None) => Limit::CohortQuota(name),
            (false, Some(_)) => Limit::CohortBorrowing(name),
        }
    }
}
