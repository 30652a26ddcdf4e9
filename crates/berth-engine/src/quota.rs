//! Quota and usage at each node of a cohort tree, kept up to date along one path at a time.

use crate::forest::{Forest, QuotaNodeId};
use crate::names::{Amounts, FlavorResource, Names};
use crate::{Amount, Limit, MAX_QUOTA, ResourceGroup};

/// Debug builds add up a cohort's children at each charge. Larger cohorts are skipped to keep that cheap.
const MAX_CHILDREN_CHECKED: usize = 64;

/// The account of one flavor resource at one node.
#[derive(Clone, Debug)]
pub(crate) struct Cell {
    pub flavor_resource: FlavorResource,
    pub account: Account,
}

#[derive(Clone, Debug)]
pub(crate) struct Account {
    own: Option<QuotaSpec>,
    sums: Sums,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaSpec {
    nominal: Amount,
    borrowing_limit: Option<Amount>,
    lending_limit: Option<Amount>,
}

pub(crate) type DeclaredQuota = (FlavorResource, QuotaSpec);

/// A node's own part, plus what its children pass up.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Sums {
    declarations: Amount,
    quota: Amount,
    /// This is the usage once all promises are kept. It includes simulated changes, and what a cycle has assumed.
    usage: Amount,
    /// This counts only what is held now.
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

    pub(crate) fn held(&self) -> Amount {
        self.sums.held
    }

    /// The result is negative while the node borrows.
    pub(crate) fn unused(&self) -> Amount {
        self.quota() - self.usage()
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.sums.declarations > 0
    }

    pub(crate) fn borrowing_limit(&self) -> Option<Amount> {
        self.own?.borrowing_limit
    }

    /// Returns the quota that a lending limit keeps from the parent.
    fn kept(&self) -> Amount {
        self.own.and_then(|spec| spec.lending_limit).map_or(0, |limit| (self.quota() - limit).max(0))
    }

    pub(crate) fn kept_unused(&self) -> Amount {
        (self.kept() - self.usage()).max(0)
    }

    /// Returns the part of a usage that counts at the parent.
    fn beyond_kept(&self, usage: Amount) -> Amount {
        (usage - self.kept()).max(0)
    }

    fn passed_up(&self) -> Sums {
        let Sums { declarations, quota, usage, held } = self.sums;
        let (usage, held) = (self.beyond_kept(usage), self.beyond_kept(held));
        Sums { declarations, quota: quota - self.kept(), usage, held }
    }
}

/// Returns the clamped quotas of `groups`. If a flavor resource is repeated, the first entry counts.
pub(crate) fn declared(groups: &[ResourceGroup], names: &mut Names) -> Vec<DeclaredQuota> {
    let clamp = |amount: Amount| amount.clamp(0, MAX_QUOTA);
    let mut quotas = Vec::new();
    for flavor in groups.iter().flat_map(|group| &group.flavors) {
        quotas.extend(flavor.quotas.iter().map(|quota| {
            let spec = QuotaSpec {
                nominal: clamp(quota.nominal),
                borrowing_limit: quota.borrowing_limit.map(clamp),
                lending_limit: quota.lending_limit.map(clamp),
            };
            (names.flavor_resource(&flavor.flavor, &quota.resource), spec)
        }));
    }
    quotas.sort_by_key(|quota| quota.0);
    quotas.dedup_by_key(|quota| quota.0);
    quotas
}

/// How much a node can take, and the node whose limit sets that amount.
#[derive(Clone, Copy)]
pub(crate) struct Available {
    pub amount: Amount,
    pub bound_by: QuotaNodeId,
}

impl Forest {
    pub(crate) fn account(&self, node: QuotaNodeId, flavor_resource: FlavorResource) -> &Account {
        let cells = &self[node].cells;
        cells
            .binary_search_by_key(&flavor_resource, |cell| cell.flavor_resource)
            .map_or(&EMPTY, |index| &cells[index].account)
    }

    /// Edits one account, and carries the difference up the path.
    fn edit(
        &mut self,
        node: QuotaNodeId,
        flavor_resource: FlavorResource,
        change: impl FnOnce(&mut Account),
    ) {
        let mut difference = self.edit_one(node, flavor_resource, change);
        let mut next = self[node].parent;
        while let Some(ancestor) = next.filter(|_| difference != Sums::ZERO) {
            difference = self.edit_one(ancestor, flavor_resource, |account| {
                account.sums = account.sums.plus(difference, 1)
            });
            next = self[ancestor].parent;
        }
    }

    fn edit_one(
        &mut self,
        node: QuotaNodeId,
        flavor_resource: FlavorResource,
        change: impl FnOnce(&mut Account),
    ) -> Sums {
        let cells = &mut self[node].cells;
        let index = cells.binary_search_by_key(&flavor_resource, |cell| cell.flavor_resource).unwrap_or_else(
            |index| {
                cells.insert(index, Cell { flavor_resource, account: EMPTY.clone() });
                index
            },
        );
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
    pub(crate) fn declare(&mut self, node: QuotaNodeId, quotas: &[DeclaredQuota]) {
        let old: Vec<_> = self[node].cells.iter().map(|cell| (cell.flavor_resource, None)).collect();
        for (flavor_resource, spec) in
            old.into_iter().chain(quotas.iter().map(|&(flavor_resource, spec)| (flavor_resource, Some(spec))))
        {
            let own = |spec: Option<QuotaSpec>| {
                spec.map_or(Sums::ZERO, |spec| Sums { declarations: 1, quota: spec.nominal, ..Sums::ZERO })
            };
            self.edit(node, flavor_resource, |account| {
                account.sums = account.sums.plus(own(account.own), -1).plus(own(spec), 1);
                account.own = spec;
            });
        }
    }

    /// Adds the node to its parent's sums, or with a negative sign takes it out.
    pub(crate) fn pass_up(&mut self, node: QuotaNodeId, sign: Amount) {
        let Some(parent) = self[node].parent else { return };
        for index in 0..self[node].cells.len() {
            let cell = &self[node].cells[index];
            let (flavor_resource, sums) = (cell.flavor_resource, cell.account.passed_up());
            self.edit(parent, flavor_resource, |account| account.sums = account.sums.plus(sums, sign));
        }
    }

    /// Charges a holder's usage, or with a negative sign releases it.
    pub(crate) fn charge(&mut self, queue: QuotaNodeId, usage: &Amounts, sign: Amount) {
        for (flavor_resource, amount) in usage.positive() {
            let change = Sums { usage: amount, held: amount, ..Sums::ZERO };
            self.edit(queue, flavor_resource, |account| account.sums = account.sums.plus(change, sign));
            if cfg!(debug_assertions) {
                self.path(queue).for_each(|node| self.assert_consistent(node, flavor_resource));
            }
        }
    }

    /// Charges usage that is held now but not later, or with a negative sign releases it.
    pub(crate) fn charge_held(&mut self, queue: QuotaNodeId, usage: &Amounts, sign: Amount) {
        for (flavor_resource, held) in usage.positive() {
            let change = Sums { held, ..Sums::ZERO };
            self.edit(queue, flavor_resource, |account| account.sums = account.sums.plus(change, sign));
        }
    }

    /// Checks one account. It must not run while the removal of a holder is simulated.
    fn assert_consistent(&self, node: QuotaNodeId, flavor_resource: FlavorResource) {
        let (Sums { usage, held, .. }, name) = (self.account(node, flavor_resource).sums, &self[node].name);
        debug_assert!(held >= 0, "{name} has released more quota than it was charged");
        debug_assert!(usage >= 0, "{name} counts a negative usage");
        if !self[node].is_queue && self[node].cohorts.len() + self[node].queues.len() <= MAX_CHILDREN_CHECKED
        {
            let passed_up = self.children(node).map(|child| self.account(child, flavor_resource).passed_up());
            let total = passed_up.fold(Sums::ZERO, |total, sums| total.plus(sums, 1));
            debug_assert_eq!((usage, held), (total.usage, total.held), "{name} disagrees with its children");
        }
    }

    /// Simulates more usage. Undo it with [`Self::simulate_remove`].
    pub(crate) fn simulate_add(&mut self, queue: QuotaNodeId, usage: &Amounts) {
        usage
            .positive()
            .for_each(|(flavor_resource, amount)| self.simulate_change(queue, flavor_resource, amount));
    }

    /// Simulates less usage. Undo it with [`Self::simulate_add`].
    pub(crate) fn simulate_remove(&mut self, queue: QuotaNodeId, usage: &Amounts) {
        usage
            .positive()
            .for_each(|(flavor_resource, amount)| self.simulate_change(queue, flavor_resource, -amount));
    }

    /// Simulates a change, which its opposite undoes. Searches make many, so a declared account is changed directly.
    pub(crate) fn simulate_change(
        &mut self,
        queue: QuotaNodeId,
        flavor_resource: FlavorResource,
        mut amount: Amount,
    ) {
        self.moves += 1;
        let mut next = Some(queue);
        while let Some(id) = next.filter(|_| amount != 0) {
            let node = &mut self[id];
            let found = node.cells.binary_search_by_key(&flavor_resource, |cell| cell.flavor_resource).ok();
            let Some(account) =
                found.map(|index| &mut node.cells[index].account).filter(|it| it.is_declared())
            else {
                return self.edit(id, flavor_resource, |account| account.sums.usage += amount);
            };
            let before = account.beyond_kept(account.sums.usage);
            account.sums.usage += amount;
            (amount, next) = (account.beyond_kept(account.sums.usage) - before, node.parent);
        }
    }

    fn room(
        &self,
        node: QuotaNodeId,
        flavor_resource: FlavorResource,
        usage: impl Fn(&Sums) -> Amount,
    ) -> Available {
        let mut room = Available { amount: Amount::MAX, bound_by: node };
        let mut kept_below = 0;
        for id in self.path(node) {
            let account = self.account(id, flavor_resource);
            let used = usage(&account.sums);
            let limit = if self[id].parent.is_some() { account.borrowing_limit() } else { Some(0) };
            if let Some(amount) = limit.map(|limit| kept_below + account.quota() + limit - used)
                && amount < room.amount
            {
                room = Available { amount, bound_by: id };
            }
            kept_below += (account.kept() - used).max(0);
        }
        Available { amount: room.amount.max(0), ..room }
    }

    pub(crate) fn available(&self, node: QuotaNodeId, flavor_resource: FlavorResource) -> Available {
        self.room(node, flavor_resource, |sums| sums.usage)
    }

    /// Returns what would be available if nothing ran.
    pub(crate) fn potential(&self, node: QuotaNodeId, flavor_resource: FlavorResource) -> Available {
        self.room(node, flavor_resource, |_| 0)
    }

    /// Returns true if the request fits. Admission and every search for victims use this test.
    pub(crate) fn fits(&self, queue: QuotaNodeId, request: &Amounts) -> bool {
        request
            .positive()
            .all(|(flavor_resource, amount)| amount <= self.available(queue, flavor_resource).amount)
    }

    /// Returns true if the request fits beside the present holders, ignoring all simulated changes.
    pub(crate) fn fits_beside_holders(&self, queue: QuotaNodeId, request: &Amounts) -> bool {
        request.positive().all(|(flavor_resource, amount)| {
            amount <= self.room(queue, flavor_resource, |sums| sums.held).amount
        })
    }

    pub(crate) fn borrows_any(
        &self,
        node: QuotaNodeId,
        flavor_resources: impl IntoIterator<Item = FlavorResource>,
    ) -> bool {
        flavor_resources.into_iter().any(|flavor_resource| self.account(node, flavor_resource).unused() < 0)
    }

    /// Returns, for each node from the queue up, how much the queue can add before that node borrows.
    pub(crate) fn headroom(
        &self,
        queue: QuotaNodeId,
        flavor_resource: FlavorResource,
    ) -> impl Iterator<Item = (QuotaNodeId, Amount)> {
        self.path(queue).scan(0, move |kept_below, node| {
            let account = self.account(node, flavor_resource);
            let headroom = *kept_below + account.unused();
            *kept_below += account.kept_unused();
            Some((node, headroom))
        })
    }

    /// Returns the lowest node whose own quota covers the amount, or else the root.
    pub(crate) fn lender(
        &self,
        queue: QuotaNodeId,
        flavor_resource: FlavorResource,
        amount: Amount,
    ) -> QuotaNodeId {
        let lends =
            |&(node, headroom): &(QuotaNodeId, Amount)| amount <= headroom || self[node].parent.is_none();
        self.headroom(queue, flavor_resource).find(lends).map_or(queue, |(node, _)| node)
    }

    pub(crate) fn limit(&self, room: Available) -> Limit {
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

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::forest::Definition;

    /// Returns the queue `team` in the cohort `lab`, charged with the returned usage.
    fn charged_queue() -> (Forest, QuotaNodeId, Amounts) {
        let mut forest = Forest::default();
        let queue = forest.ensure_queue("team");
        let cohort = crate::Name::new("lab");
        let parent = Some(&cohort);
        forest.define(queue, Some(Definition { parent, quotas: Vec::new(), weight: 1.0, active: true }));
        let usage =
            Amounts::from_iter([(Names::default().flavor_resource(&"spot".into(), &"cpu".into()), 2)]);
        forest.charge(queue, &usage, 1);
        (forest, queue, usage)
    }

    #[test]
    #[should_panic(expected = "team has released more quota than it was charged")]
    fn a_second_release_is_caught() {
        let (mut forest, queue, usage) = charged_queue();
        forest.charge(queue, &usage, -1);
        forest.charge(queue, &usage, -1);
    }

    #[test]
    #[should_panic(expected = "lab disagrees with its children")]
    fn a_cohort_that_counts_a_child_twice_is_caught() {
        let (mut forest, queue, usage) = charged_queue();
        forest.pass_up(queue, 1);
        forest.charge(queue, &usage, -1);
    }
}
