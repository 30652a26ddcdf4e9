//! Caps and budgets: what a Workload may be short of although there is quota.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexMap;

use super::commitment::Commitment;
use super::{AllowanceExceeded, Budget, Rules, Scope, Spending, Spent, Terms, Timed};
use crate::demand::{Ask, Demand};
use crate::holders::{Holder, Holders};
use crate::names::{Names, ResourceId};
use crate::{Amount, Name, Seconds, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocalId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ration {
    Jobs(LocalId),
    Resource(LocalId, ResourceId),
    Budget(usize),
}

#[derive(Clone, Debug)]
struct Account {
    scope: Scope,
    /// `None` if it cannot be read.
    budget: Option<(Budget, ResourceId)>,
    /// By the holders, up to their limits.
    committed: Commitment,
}

#[derive(Clone, Debug, Default)]
struct Local {
    max_jobs: Option<Amount>,
    max_resources: Option<Vec<(Name, Amount)>>,
    accounts: Vec<usize>,
    jobs: Amount,
    usage: BTreeMap<ResourceId, Amount>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rations {
    locals: IndexMap<Name, Local>,
    accounts: Vec<Account>,
    /// The time for which the accounts hold.
    now: Seconds,
    /// When each holder's cost begins to grow with the clock, where that is still to come.
    growing_from: BTreeSet<(Seconds, WorkloadId)>,
    spending: HashMap<Name, Vec<Spent>>,
    unknown: HashMap<Name, Vec<Scope>>,
    /// How often each scope is among those.
    unknown_scopes: BTreeMap<Scope, usize>,
    /// By resource and day.
    spent: BTreeMap<(Scope, Name, i64), Amount>,
    last_day_spent: Option<i64>,
}

impl Rations {
    pub(crate) fn local(&mut self, name: &Name) -> LocalId {
        let entry = self.locals.entry(name.clone());
        let id = LocalId(entry.index());
        entry.or_default();
        id
    }

    pub(crate) fn has_budgets(&self) -> bool {
        !self.accounts.is_empty()
    }

    /// Whether the start of a period may yet give anything back.
    pub(crate) fn has_spending(&self) -> bool {
        self.last_day_spent.is_some_and(|day| day + 31 > self.now.day())
    }

    pub(crate) fn budgets(&self, names: &Names) -> impl Iterator<Item = (&Scope, &Budget, Amount)> {
        self.accounts.iter().enumerate().filter_map(|(index, account)| {
            Some((
                &account.scope,
                &account.budget.as_ref()?.0,
                self.left(&Terms::default(), Ration::Budget(index), names),
            ))
        })
    }

    pub(crate) fn accounts_of(&self, scope: &Scope) -> std::ops::Range<usize> {
        self.accounts.partition_point(|it| it.scope < *scope)
            ..self.accounts.partition_point(|it| it.scope <= *scope)
    }

    /// The holders must be counted again after this.
    pub(crate) fn adopt(&mut self, rules: &BTreeMap<Scope, Rules>, names: &mut Names) {
        self.accounts.clear();
        self.locals.values_mut().for_each(|local| *local = Local::default());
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
                self.locals
                    .insert(name.clone(), Local { max_jobs, max_resources, accounts, ..Local::default() });
            }
        }
    }

    /// Likewise.
    pub(crate) fn restart(&mut self, now: Seconds) {
        self.now = now;
        self.accounts.iter_mut().for_each(|account| account.committed = Commitment::default());
        self.growing_from.clear();
        self.locals.values_mut().for_each(|local| (local.jobs, local.usage) = Default::default());
    }

    /// Moves on within one day. Only the holders whose cost begins to grow are counted again.
    pub(crate) fn pass_time<'a>(
        &mut self,
        now: Seconds,
        holders: &Holders,
        terms: impl Fn(&Holder) -> Option<&'a Terms>,
    ) {
        let due = self.growing_from.iter().take_while(|(from, _)| *from <= now);
        let due: Vec<_> = due.filter_map(|&(_, id)| Some((id, holders.get(id)?))).collect();
        due.iter().for_each(|(id, holder)| self.count(*id, holder, terms(holder), -1));
        self.now = now;
        due.iter().for_each(|(id, holder)| self.count(*id, holder, terms(holder), 1));
    }

    /// Counts a holder, or with a negative sign no longer.
    pub(crate) fn count(&mut self, id: WorkloadId, holder: &Holder, terms: Option<&Terms>, sign: Amount) {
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
        for (pair, amount) in holder.usage.positive() {
            *local.usage.entry(pair.resource).or_default() += sign * amount;
        }
        for &index in terms.iter().flat_map(|terms| &terms.accounts).chain(&local.accounts) {
            let account = &mut self.accounts[index];
            if let Some((budget, _)) = &account.budget {
                account.committed.add(Commitment::of(holder, budget, self.now), sign);
            }
        }
    }

    /// Returns whether more may be left than before.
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
        *total += sign * amount.clamp(&0, &MOST);
        if *total == 0 {
            self.spent.remove(&key);
        }
    }

    /// Takes a run that ends now for spent.
    pub(crate) fn close(&mut self, holder: &Holder, terms: Option<&Terms>) {
        let (now, local) = (self.now, self.locals.get(&holder.identity.local_queue));
        let indexes =
            terms.iter().flat_map(|it| &it.accounts).chain(local.iter().flat_map(|it| &it.accounts));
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

    /// All that bind a Workload.
    pub(crate) fn of(&self, terms: &Terms, timed: Timed, names: &Names) -> Vec<Ration> {
        let mut rations: Vec<_> = terms.accounts.iter().copied().map(Ration::Budget).collect();
        if let Some(id) = timed.local {
            let capped =
                self.max_resources(terms, id).iter().filter_map(|(name, _)| names.find_resource(name));
            rations.extend(self.locals[id.0].accounts.iter().copied().map(Ration::Budget));
            rations.extend(self.cap(terms, Ration::Jobs(id), names).map(|_| Ration::Jobs(id)));
            rations.extend(capped.map(|resource| Ration::Resource(id, resource)));
        }
        rations
    }

    fn max_resources<'a>(&'a self, terms: &'a Terms, id: LocalId) -> &'a [(Name, Amount)] {
        self.locals[id.0]
            .max_resources
            .as_deref()
            .or(terms.rules.max_resources.as_deref())
            .unwrap_or_default()
    }

    fn cap(&self, terms: &Terms, ration: Ration, names: &Names) -> Option<Amount> {
        match ration {
            Ration::Jobs(id) => self.locals[id.0].max_jobs.or(terms.rules.max_jobs.map(Amount::from)),
            Ration::Resource(id, resource) => {
                let (name, caps) = (names.resource_name(resource), self.max_resources(terms, id));
                caps.binary_search_by(|cap| cap.0.cmp(&name)).ok().map(|index| caps[index].1)
            }
            Ration::Budget(_) => None,
        }
    }

    fn known(&self, index: usize) -> Option<&(Budget, ResourceId)> {
        let account = &self.accounts[index];
        account
            .budget
            .as_ref()
            .filter(|_| self.unknown_scopes.get(&account.scope).is_none_or(|count| *count == 0))
    }

    /// Never negative, so that a Workload which needs none of it passes.
    pub(crate) fn left(&self, terms: &Terms, ration: Ration, names: &Names) -> Amount {
        let cap = self.cap(terms, ration, names).unwrap_or(MOST);
        let left = match ration {
            Ration::Jobs(id) => cap - self.locals[id.0].jobs,
            Ration::Resource(id, resource) => cap - self.locals[id.0].usage.get(&resource).unwrap_or(&0),
            Ration::Budget(index) => self.known(index).map_or(0, |(budget, _)| {
                let (account, days) = (&self.accounts[index], budget.period.around(self.now.day()));
                let key = |day| (account.scope.clone(), budget.resource.clone(), day);
                let spent: Amount = self.spent.range(key(days.start)..key(days.end)).map(|it| it.1).sum();
                (budget.amount.clamp(0, MOST) - spent).saturating_sub(account.committed.at(self.now))
            }),
        };
        left.max(0)
    }

    pub(crate) fn need(&self, ration: Ration, timed: Timed, demand: &Demand, counts: &[i32]) -> Amount {
        let shares = |resource| {
            let asks = demand.units.iter().flat_map(|unit| &unit.asks);
            let requests =
                asks.flat_map(|ask| if let Ask::Covered(ask) = ask { &ask.resources[..] } else { &[] });
            requests
                .filter(move |(own, _)| *own == resource)
                .flat_map(|(_, request)| request.by_pod_set(counts))
        };
        match ration {
            // A slice takes the place of the one that it replaces.
            Ration::Jobs(_) => demand.pod_sets.iter().all(|pod_set| pod_set.inheritance.is_none()).into(),
            Ration::Resource(_, resource) => shares(resource).map(|(_, _, lacking)| lacking).sum(),
            Ration::Budget(index) => self.known(index).map_or(1, |(_, resource)| {
                let amount: Amount = shares(*resource).map(|(_, whole, _)| whole).sum();
                timed.run.map_or(amount.min(1), |run| amount.saturating_mul(run.into()))
            }),
        }
    }

    pub(crate) fn blame(&self, terms: &Terms, ration: Ration, names: &Names) -> AllowanceExceeded {
        let cap = self.cap(terms, ration, names).unwrap_or(0);
        let name = |id: LocalId| self.locals.keys()[id.0].clone();
        match ration {
            Ration::Jobs(id) => AllowanceExceeded::JobCap { local_queue: name(id), cap },
            Ration::Resource(id, resource) => AllowanceExceeded::ResourceCap {
                local_queue: name(id),
                resource: names.resource_name(resource),
                cap,
            },
            Ration::Budget(index) => match (self.accounts[index].scope.clone(), self.known(index)) {
                (scope, Some((it, _))) => {
                    AllowanceExceeded::Budget { scope, period: it.period, resource: it.resource.clone() }
                }
                (scope, None) => AllowanceExceeded::UnknownBudget { scope },
            },
        }
    }
}

/// Amounts times seconds are clamped to this, so that no sum of them overflows.
const MOST: Amount = 1 << 100;
