//! Takes in spending and prices, and tells which holders have run out of budget.

use crate::engine::Engine;
use crate::forest::QuotaNodeId;
use crate::{Amount, Budget, Calendar, Name, Prices, Rules, Scope, Spending, WorkloadId};

impl Engine {
    /// Returns true if a budget applies to the LocalQueue's jobs in that queue.
    pub fn has_budget(&self, queue: &str, local_queue: &Name) -> bool {
        let path = self.forest.queue(queue).into_iter().flat_map(|id| self.forest.path(id));
        let mut scopes = path.map(|node| self.scope(node)).chain([Scope::LocalQueue(local_queue.clone())]);
        scopes.any(|scope| self.inputs.timing.rules.get(&scope).is_some_and(Rules::has_budget))
    }

    /// Returns each budget with its calendar, and the amount that is neither spent in this period nor committed to a
    /// holder.
    pub fn budgets(&self) -> impl Iterator<Item = (&Scope, &Budget, &Calendar, Amount)> {
        self.inputs.timing.allowances.accounts.budgets()
    }

    /// Replaces the recorded spending of that LocalQueue.
    pub fn set_spending(&mut self, local_queue: &Name, spending: &Spending) {
        if self.inputs.timing.allowances.accounts.set_spending(local_queue, spending) {
            self.release_everywhere();
        }
    }

    pub fn set_prices(&mut self, flavor: &str, prices: Prices) {
        let timing = &mut self.inputs.timing;
        timing.outdated |= timing.allowances.accounts.set_prices(flavor, prices) && timing.is_on();
    }

    pub fn prices(&self, flavor: &str) -> Option<&Prices> {
        self.inputs.timing.allowances.accounts.prices(flavor)
    }

    /// Returns the calendar in which the queue's days are counted.
    pub fn calendar(&self, queue: &str) -> Calendar {
        self.calendar_above(self.forest.queue(queue))
    }

    fn calendar_above(&self, node: Option<QuotaNodeId>) -> Calendar {
        let rules = node.and_then(|node| self.inputs.timing.rules.get(&self.scope(self.forest.root(node))));
        rules.map(|rules| rules.calendar.clone()).unwrap_or_default()
    }

    pub(super) fn apply_calendars(&mut self) {
        let timing = &self.inputs.timing;
        let node = |scope: &Scope| match scope {
            Scope::Cohort(name) => self.forest.cohort(name),
            Scope::Queue(name) => self.forest.queue(name),
            Scope::LocalQueue(_) => self.forest.queue(timing.rules.get(scope)?.cluster_queue.as_ref()?),
        };
        let calendars =
            timing.allowances.accounts.scopes().map(|scope| self.calendar_above(node(scope))).collect();
        self.inputs.timing.allowances.accounts.set_calendars(calendars);
    }

    /// Returns a budget that has only the holder's notice left, if the holder runs without a time limit.
    pub fn exhausted_budget(&self, id: WorkloadId) -> Option<(&Scope, &Budget)> {
        let (holder, timing) =
            (self.inputs.holders.get(id).filter(|holder| !holder.evicted)?, &self.inputs.timing);
        timing.allowances.exhausted_by(holder, timing.queue_rules.get(&holder.queue))
    }

    /// Returns the holders that have an [`exhausted_budget`](Self::exhausted_budget), whenever another has run out.
    pub fn take_out_of_budget(&mut self) -> Vec<WorkloadId> {
        std::mem::take(&mut self.out_of_budget)
    }

    /// Only a cycle may call this. Between two cycles, an ended run may count both as spent and as committed.
    pub(in crate::engine) fn review_budgets(&mut self) -> bool {
        let has_news = self.inputs.timing.allowances.accounts.review_run_outs();
        if has_news {
            let holders = self.inputs.holders.all().map(|(id, _)| id);
            self.out_of_budget = holders.filter(|id| self.exhausted_budget(*id).is_some()).collect();
            self.out_of_budget.sort();
        }
        has_news
    }
}
