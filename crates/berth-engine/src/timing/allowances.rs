//! Allowances are caps and budgets. They can keep a Workload waiting although quota is free.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexMap;

use super::commitment::Commitment;
use super::{AllowanceExceeded, Budget, QueueRules, Rules, Scope, Spending, Spent, TimeKey};
use crate::demand::{Demand, DemandItem};
use crate::holders::{Holder, Holders};
use crate::names::{Names, ResourceId};
use crate::{Amount, Name, Seconds, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocalId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    Jobs(LocalId),
    Resource(LocalId, ResourceId),
    Budget(usize),
}

#[derive(Clone, Debug)]
struct Account {
    scope: Scope,
    /// This is `None` if the budget cannot be read.
    budget: Option<(Budget, ResourceId)>,
    /// What the holders will use, up to their time limits.
    committed: Commitment,
}

#[derive(Clone, Debug, Default)]
struct LocalQueueState {
    max_jobs: Option<Amount>,
    max_resources: Option<Vec<(Name, Amount)>>,
    accounts: Vec<usize>,
    jobs: Amount,
    usage: BTreeMap<ResourceId, Amount>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Allowances {
    locals: IndexMap<Name, LocalQueueState>,
    accounts: Vec<Account>,
    /// The time at which the accounts are valid.
    now: Seconds,
    /// When each holder's cost starts to grow with the clock, if that is in the future.
    growing_from: BTreeSet<(Seconds, WorkloadId)>,
    spending: HashMap<Name, Vec<Spent>>,
    unknown: HashMap<Name, Vec<Scope>>,
    /// How often each scope appears in `unknown`.
    unknown_scopes: BTreeMap<Scope, usize>,
    /// The spending by scope, resource and day.
    spent: BTreeMap<(Scope, Name, i64), Amount>,
    last_day_spent: Option<i64>,
}

impl Allowances {
    pub(crate) fn local(&mut self, name: &Name) -> LocalId {
        let entry = self.locals.entry(name.clone());
        let id = LocalId(entry.index());
        entry.or_default();
        id
    }

    pub(crate) fn has_budgets(&self) -> bool {
        !self.accounts.is_empty()
    }

    /// Returns true if the start of a new period could still free any budget.
    pub(crate) fn has_spending(&self) -> bool {
        self.last_day_spent.is_some_and(|day| day + 31 > self.now.day())
    }

    pub(crate) fn budgets(&self, names: &Names) -> impl Iterator<Item = (&Scope, &Budget, Amount)> {
        self.accounts.iter().enumerate().filter_map(|(index, account)| {
            Some((
                &account.scope,
                &account.budget.as_ref()?.0,
                self.left(&QueueRules::default(), Allowance::Budget(index), names),
            ))
        })
    }

    pub(crate) fn accounts_of(&self, scope: &Scope) -> std::ops::Range<usize> {
        self.accounts.partition_point(|it| it.scope < *scope)
            ..self.accounts.partition_point(|it| it.scope <= *scope)
    }

    /// Replaces the accounts. The caller must then count the holders again.
    pub(crate) fn apply_rules(&mut self, rules: &BTreeMap<Scope, Rules>, names: &mut Names) {
        self.accounts.clear();
        self.locals.values_mut().for_each(|local| *local = LocalQueueState::default());
        for (scope, rules) in rules {
            let readable = rules.budgets.iter().map(|it| Some((it.clone(), names.resource_id(&it.resource))));
            let budgets = rules.unreadable_budget.then_some(None).into_iter().chain(readable);
            self.accounts.extend(budgets.map(|budget| Account {
                scope: scope.clone(),
                budget,
                committed: Commitment::default(),
            }));

            if let Scope::LocalQueue(name) = scope {
                let (max_jobs, max_resources) =
                    (rules.max_jobs.map(Amount::from), rules.max_resources.clone());
                let accounts = self.accounts_of(scope).collect();
                self.locals.insert(
                    name.clone(),
                    LocalQueueState { max_jobs, max_resources, accounts, ..LocalQueueState::default() },
                );
            }
        }
    }

    /// Resets the counts. The caller must then count the holders again.
    pub(crate) fn restart(&mut self, now: Seconds) {
        self.now = now;
        self.accounts.iter_mut().for_each(|account| account.committed = Commitment::default());
        self.growing_from.clear();
        self.locals.values_mut().for_each(|local| (local.jobs, local.usage) = Default::default());
    }

    /// Advances the time within one day. Only the holders whose cost starts to grow are counted again.
    pub(crate) fn pass_time<'a>(
        &mut self,
        now: Seconds,
        holders: &Holders,
        queue_rules: impl Fn(&Holder) -> Option<&'a QueueRules>,
    ) {
        let due = self.growing_from.iter().take_while(|(from, _)| *from <= now);
        let due: Vec<_> = due.filter_map(|&(_, id)| Some((id, holders.get(id)?))).collect();
        due.iter().for_each(|(id, holder)| self.count(*id, holder, queue_rules(holder), -1));
        self.now = now;
        due.iter().for_each(|(id, holder)| self.count(*id, holder, queue_rules(holder), 1));
    }

    /// Adds a holder, or with a negative sign removes it.
    pub(crate) fn count(
        &mut self,
        id: WorkloadId,
        holder: &Holder,
        queue_rules: Option<&QueueRules>,
        sign: Amount,
    ) {
        if let Some(from) =
            Commitment::grows_from(holder).filter(|from| *from > self.now && !self.accounts.is_empty())
        {
            if sign > 0 {
                self.growing_from.insert((from, id))
            } else {
                self.growing_from.remove(&(from, id))
            };
        }
        let local = self.locals.entry(holder.identity.local_queue.clone()).or_default();
        local.jobs += sign;
        for (flavor_resource, amount) in holder.usage.positive() {
            *local.usage.entry(flavor_resource.resource).or_default() += sign * amount;
        }
        for &index in queue_rules.iter().flat_map(|queue_rules| &queue_rules.accounts).chain(&local.accounts)
        {
            let account = &mut self.accounts[index];
            if let Some((budget, _)) = &account.budget {
                account.committed.add(Commitment::of(holder, budget, self.now), sign);
            }
        }
    }

    /// Returns true if more budget may be left than before.
    pub(crate) fn set_spending(&mut self, local_queue: &Name, spending: Spending) -> bool {
        let unknown_before = self.unknown.remove(local_queue);
        for scope in unknown_before.iter().flatten() {
            self.unknown_scopes.entry(scope.clone()).and_modify(|count| *count -= 1);
        }
        let was_unknown = unknown_before.is_some();
        let after = match spending {
            Spending::Known(spent) => spent,
            Spending::Unknown(scopes) => {
                scopes.iter().for_each(|scope| *self.unknown_scopes.entry(scope.clone()).or_default() += 1);
                self.unknown.insert(local_queue.clone(), scopes);
                Vec::new()
            }
        };
        let before = self.spending.remove(local_queue).unwrap_or_default();
        before.iter().for_each(|spent| self.spend(spent, -1));
        after.iter().for_each(|spent| self.spend(spent, 1));
        let total = |all: &[Spent]| all.iter().fold(0, |sum, spent| spent.amount.saturating_add(sum));
        let has_fallen = total(&after) < total(&before);
        self.spending.extend((!after.is_empty()).then(|| (local_queue.clone(), after)));
        was_unknown || has_fallen
    }

    fn spend(&mut self, Spent { scope, resource, day, amount }: &Spent, sign: Amount) {
        self.last_day_spent = self.last_day_spent.max(Some(*day));
        let key = (scope.clone(), resource.clone(), *day);
        let total = self.spent.entry(key.clone()).or_default();
        *total += sign * amount.clamp(&0, &MAX_SPENDING);
        if *total == 0 {
            self.spent.remove(&key);
        }
    }

    /// Records a run that ends now as spent.
    pub(crate) fn record_ended_run(&mut self, holder: &Holder, queue_rules: Option<&QueueRules>) {
        let (now, local) = (self.now, self.locals.get(&holder.identity.local_queue));
        let indexes =
            queue_rules.iter().flat_map(|it| &it.accounts).chain(local.iter().flat_map(|it| &it.accounts));
        let mut scopes: Vec<_> = indexes.map(|index| self.accounts[*index].scope.clone()).collect();
        scopes.dedup();
        let billed = holder.run_times.iter().flat_map(|run_times| &run_times.billed);
        for ((resource, amount), scope) in billed.flat_map(|it| scopes.iter().map(move |scope| (it, scope))) {
            for (day, seconds) in holder.started_at().days_until(now) {
                let amount = amount.saturating_mul(seconds.into());
                self.spend(&Spent { scope: scope.clone(), resource: resource.clone(), day, amount }, 1);
            }
        }
    }

    /// Returns every allowance that applies to a Workload.
    pub(crate) fn of(&self, queue_rules: &QueueRules, time_key: TimeKey, names: &Names) -> Vec<Allowance> {
        let mut allowances: Vec<_> = queue_rules.accounts.iter().copied().map(Allowance::Budget).collect();
        if let Some(id) = time_key.local {
            let capped =
                self.max_resources(queue_rules, id).iter().filter_map(|(name, _)| names.find_resource(name));
            allowances.extend(self.locals[id.0].accounts.iter().copied().map(Allowance::Budget));
            allowances.extend(self.cap(queue_rules, Allowance::Jobs(id), names).map(|_| Allowance::Jobs(id)));
            allowances.extend(capped.map(|resource| Allowance::Resource(id, resource)));
        }
        allowances
    }

    fn max_resources<'a>(&'a self, queue_rules: &'a QueueRules, id: LocalId) -> &'a [(Name, Amount)] {
        self.locals[id.0]
            .max_resources
            .as_deref()
            .or(queue_rules.rules.max_resources.as_deref())
            .unwrap_or_default()
    }

    fn cap(&self, queue_rules: &QueueRules, allowance: Allowance, names: &Names) -> Option<Amount> {
        match allowance {
            Allowance::Jobs(id) => {
                self.locals[id.0].max_jobs.or(queue_rules.rules.max_jobs.map(Amount::from))
            }
            Allowance::Resource(id, resource) => {
                let (name, caps) = (names.resource_name(resource), self.max_resources(queue_rules, id));
                caps.binary_search_by(|cap| cap.0.cmp(&name)).ok().map(|index| caps[index].1)
            }
            Allowance::Budget(_) => None,
        }
    }

    fn known(&self, index: usize) -> Option<&(Budget, ResourceId)> {
        let account = &self.accounts[index];
        account
            .budget
            .as_ref()
            .filter(|_| self.unknown_scopes.get(&account.scope).is_none_or(|count| *count == 0))
    }

    /// The result is never negative, so that a Workload which needs none of the allowance passes.
    pub(crate) fn left(&self, queue_rules: &QueueRules, allowance: Allowance, names: &Names) -> Amount {
        let cap = self.cap(queue_rules, allowance, names).unwrap_or(MAX_SPENDING);
        let left = match allowance {
            Allowance::Jobs(id) => cap - self.locals[id.0].jobs,
            Allowance::Resource(id, resource) => cap - self.locals[id.0].usage.get(&resource).unwrap_or(&0),
            Allowance::Budget(index) => self.known(index).map_or(0, |(budget, _)| {
                let (account, days) = (&self.accounts[index], budget.period.around(self.now.day()));
                let key = |day| (account.scope.clone(), budget.resource.clone(), day);
                let spent: Amount = self.spent.range(key(days.start)..key(days.end)).map(|it| it.1).sum();
                (budget.amount.clamp(0, MAX_SPENDING) - spent).saturating_sub(account.committed.at(self.now))
            }),
        };
        left.max(0)
    }

    pub(crate) fn need(
        &self,
        allowance: Allowance,
        time_key: TimeKey,
        demand: &Demand,
        counts: &[i32],
    ) -> Amount {
        let shares = |resource| {
            let items = demand.pod_set_groups.iter().flat_map(|pod_set_group| &pod_set_group.items);
            let requests =
                items.flat_map(
                    |item| if let DemandItem::Covered(item) = item { &item.resources[..] } else { &[] },
                );
            requests
                .filter(move |(own, _)| *own == resource)
                .flat_map(|(_, request)| request.by_pod_set(counts))
        };
        match allowance {
            // A slice takes the place of the one that it replaces.
            Allowance::Jobs(_) => demand.pod_sets.iter().all(|pod_set| pod_set.inheritance.is_none()).into(),
            Allowance::Resource(_, resource) => shares(resource).map(|(_, _, lacking)| lacking).sum(),
            Allowance::Budget(index) => self.known(index).map_or(1, |(_, resource)| {
                let amount: Amount = shares(*resource).map(|(_, whole, _)| whole).sum();
                time_key.run.map_or(amount.min(1), |run| amount.saturating_mul(run.into()))
            }),
        }
    }

    pub(crate) fn exceeded(
        &self,
        queue_rules: &QueueRules,
        allowance: Allowance,
        names: &Names,
    ) -> AllowanceExceeded {
        let cap = self.cap(queue_rules, allowance, names).unwrap_or(0);
        let name = |id: LocalId| self.locals.keys()[id.0].clone();
        match allowance {
            Allowance::Jobs(id) => AllowanceExceeded::JobCap { local_queue: name(id), cap },
            Allowance::Resource(id, resource) => AllowanceExceeded::ResourceCap {
                local_queue: name(id),
                resource: names.resource_name(resource),
                cap,
            },
            Allowance::Budget(index) => match (self.accounts[index].scope.clone(), self.known(index)) {
                (scope, Some((it, _))) => {
                    AllowanceExceeded::Budget { scope, period: it.period, resource: it.resource.clone() }
                }
                (scope, None) => AllowanceExceeded::UnknownBudget { scope },
            },
        }
    }
}

/// Amounts times seconds are clamped to this, so that no sum of them overflows.
const MAX_SPENDING: Amount = 1 << 100;
