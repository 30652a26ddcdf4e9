//! An account is one period of one budget. Each budget has one for the present period, and for the next two.

mod commitment;
mod run_out;
mod spending;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use self::commitment::{Commitment, MAX_RATE, PriceList, length};
use self::run_out::RunOuts;
pub(super) use self::spending::MAX_SPENDING;
use self::spending::SpendingRecord;
use super::{AllowanceExceeded, Budget, COST, Calendar, Prices, Rules, Scope, Spending, Spent, TimeKey};
use crate::holders::Holder;
use crate::{Amount, Name, Seconds, WorkloadId};

/// A job fills every period between its first and its last, and no later one is fuller or longer than both of the next two.
const PERIODS: usize = 3;
/// A job without a limit must be able to run for this long before it gets notice.
const LEAST_RUN_SECONDS: Amount = 5;

#[derive(Clone, Debug)]
struct Account {
    scope: Scope,
    /// This is `None` if the budget cannot be read.
    budget: Option<Budget>,
    calendar: Calendar,
    /// How many periods lie between the present one and its own.
    ahead: usize,
    days: Range<i64>,
    span: Range<Seconds>,
    /// The budget's present period.
    present_from: Seconds,
    present_until: Seconds,
    /// What the holders will use, up to their time limits.
    committed: Commitment,
}

impl Account {
    fn is_present(&self) -> bool {
        self.ahead == 0
    }

    fn restart(&mut self, now: Seconds) {
        self.committed = Commitment::default();
        let Some(budget) = &self.budget else { return };
        let span = |days: &Range<i64>| self.calendar.start_of(days.start)..self.calendar.start_of(days.end);
        let mut present = budget.period.around(self.calendar.day(now));
        if span(&present).end <= now {
            present = budget.period.around(present.end);
        }
        Range { start: self.present_from, end: self.present_until } = span(&present);
        self.days = (0..self.ahead).fold(present, |days, _| budget.period.around(days.end));
        self.span = span(&self.days);
    }

    /// Returns for how many seconds of this period a job must have budget if it starts at `start`.
    fn seconds_charged(&self, start: Seconds, run: Option<u32>, notice: u32) -> Amount {
        match run {
            Some(run) => length(&(start.max(self.span.start)..start.plus(run.into()).min(self.span.end))),
            None if self.is_present() => Amount::from(notice) + LEAST_RUN_SECONDS,
            None => 0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Accounts {
    /// They are sorted by scope.
    all: Vec<Account>,
    /// The time at which the accounts are valid.
    now: Seconds,
    /// When the first of the present periods ends.
    next_period: Option<Seconds>,
    /// When each holder's cost starts to grow with the clock, if that is in the future.
    growing_from: BTreeSet<(Seconds, WorkloadId)>,
    spending: SpendingRecord,
    prices: PriceList,
    run_outs: RunOuts,
}

impl Accounts {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn next_period(&self) -> Option<Seconds> {
        self.next_period
    }

    /// Returns true if the start of a new period could still free any budget.
    pub(crate) fn has_spending(&self) -> bool {
        self.spending.last_day().is_some_and(|day| day + 32 > self.now.day())
    }

    /// Returns each budget with its calendar, and with what is left of its present period.
    pub(crate) fn budgets(&self) -> impl Iterator<Item = (&Scope, &Budget, &Calendar, Amount)> {
        let present = self.all.iter().enumerate().filter(|(_, account)| account.is_present());
        present.filter_map(|(index, it)| {
            Some((&it.scope, it.budget.as_ref()?, &it.calendar, self.left(index).max(0)))
        })
    }

    pub(crate) fn of(&self, scope: &Scope) -> Range<usize> {
        self.all.partition_point(|it| it.scope < *scope)..self.all.partition_point(|it| it.scope <= *scope)
    }

    pub(crate) fn prices(&self, flavor: &str) -> Option<&Prices> {
        self.prices.get(flavor)
    }

    /// Returns true if they have changed. The caller must then count the holders again.
    pub(crate) fn set_prices(&mut self, flavor: &str, prices: Prices) -> bool {
        let before = match prices.0.is_empty() {
            true => self.prices.remove(flavor),
            false => self.prices.insert(flavor.into(), prices),
        };
        before.as_ref() != self.prices.get(flavor)
    }

    /// Replaces the accounts. The caller must then restart them.
    pub(super) fn apply_rules(&mut self, rules: &BTreeMap<Scope, Rules>) {
        self.all.clear();
        self.run_outs = RunOuts::default();
        for (scope, rules) in rules {
            let readable =
                rules.budgets.iter().flat_map(|it| (0..PERIODS).map(|ahead| (Some(it.clone()), ahead)));
            for (budget, ahead) in rules.unreadable_budget.then_some((None, 0)).into_iter().chain(readable) {
                let (calendar, days, span, present_from, present_until, committed) = Default::default();
                let scope = scope.clone();
                self.all.push(Account {
                    scope,
                    budget,
                    calendar,
                    ahead,
                    days,
                    span,
                    present_from,
                    present_until,
                    committed,
                });
            }
        }
    }

    /// Returns the scope of each account, in order.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.all.iter().map(|account| &account.scope)
    }

    /// Takes a calendar for each of the [`scopes`](Self::scopes). The caller must then restart the accounts.
    pub(crate) fn set_calendars(&mut self, calendars: Vec<Calendar>) {
        self.all.iter_mut().zip(calendars).for_each(|(account, calendar)| account.calendar = calendar);
    }

    /// Resets the counts. The caller must then count the holders again.
    pub(super) fn restart(&mut self, now: Seconds) {
        self.now = now;
        self.all.iter_mut().for_each(|account| account.restart(now));
        self.next_period = self.all.iter().filter(|it| it.budget.is_some()).map(|it| it.present_until).min();
        self.growing_from.clear();
        self.run_outs.note_changes(0..self.all.len());
    }

    /// Returns the holders whose cost starts to grow by then.
    pub(super) fn growing_by(&self, time: Seconds) -> impl Iterator<Item = WorkloadId> {
        self.growing_from.iter().take_while(move |(from, _)| *from <= time).map(|(_, id)| *id)
    }

    pub(super) fn set_time(&mut self, now: Seconds) {
        self.now = now;
    }

    /// Adds a holder to those accounts, or with a negative sign removes it.
    pub(super) fn count(
        &mut self,
        id: WorkloadId,
        holder: &Holder,
        notice: u32,
        indexes: impl Iterator<Item = usize>,
        sign: Amount,
    ) {
        if let Some(from) = Commitment::grows_from(holder).filter(|from| *from > self.now && !self.is_empty())
        {
            if sign > 0 {
                self.growing_from.insert((from, id))
            } else {
                self.growing_from.remove(&(from, id))
            };
        }
        for index in indexes {
            let commitment = Commitment::of(holder, notice, &self.all[index], &self.prices, self.now);
            self.all[index].committed.add(commitment, sign);
            self.run_outs.note_changes(self.all[index].is_present().then_some(index));
        }
    }

    /// Returns true if more budget may be left than before.
    pub(crate) fn set_spending(&mut self, local_queue: &Name, spending: &Spending) -> bool {
        let before = self.spending.replace(local_queue, spending);
        let spent = spending.known().iter().chain(before.iter().flat_map(Spending::known));
        for scope in spent.map(|spent| &spent.scope).collect::<BTreeSet<_>>() {
            self.run_outs.note_changes(self.of(scope));
        }
        before.is_some_and(|before| spending.total() < before.total())
    }

    /// Records a run that ends now as spent in those accounts.
    pub(super) fn record_ended_run(&mut self, holder: &Holder, indexes: impl Iterator<Item = usize>) {
        let Some(run_times) = &holder.run_times else { return };
        let span = run_times.recorded_until.unwrap_or(holder.started_at())..self.now;
        let mut accounts: Vec<_> = indexes.map(|index| &self.all[index]).collect();
        accounts.dedup_by_key(|account| account.scope.clone());
        for (Account { scope, calendar, .. }, usage) in
            accounts.iter().flat_map(|it| run_times.billed.iter().map(move |usage| (it, usage)))
        {
            let priced = self
                .prices
                .get(&usage.flavor)
                .into_iter()
                .flat_map(|it| it.split(&usage.resource, usage.amount, span.clone()));
            let costs = priced.filter_map(|(part, cost)| Some((Name::new_static(COST), part, cost?)));
            for (resource, part, rate) in costs.chain([(usage.resource.clone(), span.clone(), usage.amount)])
            {
                for (day, seconds) in calendar.days(part) {
                    let (scope, resource, flavor) = (scope.clone(), resource.clone(), usage.flavor.clone());
                    let amount = rate.saturating_mul(seconds.into());
                    self.spending.add(&Spent { scope, resource, flavor, day, amount }, 1);
                }
            }
        }
    }

    fn known(&self, index: usize) -> Option<&Budget> {
        let account = &self.all[index];
        account.budget.as_ref().filter(|_| self.spending.is_known(&account.scope))
    }

    /// The result is negative once the budget is overspent.
    pub(super) fn left(&self, index: usize) -> Amount {
        let Account { scope, days, committed, .. } = &self.all[index];
        self.known(index).map_or(0, |budget| {
            let unspent = budget.amount.clamp(0, MAX_SPENDING) - self.spending.total(scope, budget, days);
            unspent.saturating_sub(committed.at(self.now))
        })
    }

    pub(super) fn depends_on_flavors(&self, index: usize) -> bool {
        self.known(index).is_some_and(|budget| budget.flavor.is_some() || budget.resource == COST)
    }

    /// Returns what each second of the usage takes from the account.
    pub(super) fn rate(&self, index: usize, flavor: &str, resource: &str, amount: Amount) -> Amount {
        self.all[index]
            .budget
            .as_ref()
            .map_or(0, |budget| budget.rate(flavor, resource, amount, &self.prices))
    }

    /// Returns what a job of that rate needs of the account if it starts now. Nothing passes an unknown budget.
    pub(super) fn need(&self, index: usize, time_key: TimeKey, rate: Amount) -> Amount {
        let seconds = self.all[index].seconds_charged(self.now, time_key.run, time_key.notice);
        self.known(index).map_or(1, |_| rate.min(MAX_RATE) * seconds)
    }

    /// Returns when a job that needs too much now would need less, because less of its run lies in that period.
    pub(super) fn retry_at(&self, index: usize, run: Option<u32>, need: Amount) -> Option<Seconds> {
        let (account, _) = (&self.all[index], self.known(index)?);
        let rate =
            need.checked_div(account.seconds_charged(self.now, Some(run?), 0)).filter(|rate| *rate > 0)?;
        let affordable = if account.is_present() { self.left(index).max(0) / rate } else { 0 };
        Some(account.present_until.plus(-i64::try_from(affordable).ok()?).max(self.now.plus(1)))
    }

    pub(super) fn exceeded(&self, index: usize, (need, left): (Amount, Amount)) -> AllowanceExceeded {
        let (scope, is_later) = (self.all[index].scope.clone(), !self.all[index].is_present());
        match self.known(index) {
            Some(budget) => {
                AllowanceExceeded::Budget { scope, budget: budget.clone().into(), is_later, need, left }
            }
            None => AllowanceExceeded::UnknownBudget { scope },
        }
    }
}
