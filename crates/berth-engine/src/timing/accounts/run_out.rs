//! Finds when the holders without a time limit have used up a budget, but for what their notice will take.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::commitment::length;
use super::{Account, Accounts};
use crate::Seconds;
use crate::holders::Holder;
use crate::timing::{Budget, Scope};

#[derive(Clone, Debug, Default)]
pub(super) struct RunOuts {
    changed: BTreeSet<usize>,
    /// When each account runs out, if that is in the future.
    times: BTreeMap<usize, Seconds>,
    by_time: BTreeSet<(Seconds, usize)>,
    exhausted: BTreeSet<usize>,
    growing: BTreeSet<usize>,
}

impl RunOuts {
    pub(super) fn note_changes(&mut self, indexes: impl IntoIterator<Item = usize>) {
        self.changed.extend(indexes);
    }
}

impl Accounts {
    pub(crate) fn next_run_out(&self) -> Option<Seconds> {
        self.run_outs.by_time.first().map(|(time, _)| *time)
    }

    /// Returns true if any holder's cost grows with the clock.
    pub(crate) fn is_growing(&self) -> bool {
        !self.run_outs.growing.is_empty()
    }

    /// Returns true if an account has newly run out.
    pub(crate) fn review_run_outs(&mut self) -> bool {
        let due = self.run_outs.by_time.iter().take_while(|(time, _)| *time <= self.now);
        let (due, mut has_news) = (due.map(|(_, index)| *index).collect::<Vec<_>>(), false);
        for index in take(&mut self.run_outs.changed).into_iter().chain(due) {
            let (time, run_outs) = (self.runs_out_at(index), &mut self.run_outs);
            run_outs.times.remove(&index).map(|before| run_outs.by_time.remove(&(before, index)));
            if self.all[index].committed.per_second > 0 {
                run_outs.growing.insert(index)
            } else {
                run_outs.growing.remove(&index)
            };
            if time.is_some_and(|time| time <= self.now) {
                has_news |= run_outs.exhausted.insert(index);
                continue;
            }
            run_outs.exhausted.remove(&index);
            run_outs.times.extend(time.map(|time| (index, time)));
            run_outs.by_time.extend(time.map(|time| (time, index)));
        }
        has_news
    }

    /// Returns `None` if the budget lasts to the end of its period.
    fn runs_out_at(&self, index: usize) -> Option<Seconds> {
        let Account { committed, span, .. } = &self.all[index];
        let rate = Some(committed.per_second).filter(|rate| *rate > 0 && self.known(index).is_some())?;
        let left = self.left(index);
        let lasts = left.saturating_add(committed.for_notice) / rate >= length(&(self.now..span.end));
        (!lasts).then(|| self.now.plus(i64::try_from(left.max(0) / rate).unwrap_or(i64::MAX)))
    }

    /// Returns one of those budgets that has run out under a running holder without a time limit.
    pub(in crate::timing) fn exhausted_by(
        &self,
        holder: &Holder,
        indexes: impl Iterator<Item = usize>,
    ) -> Option<(&Scope, &Budget)> {
        let run_times =
            holder.run_times.as_ref().filter(|it| it.started_at.is_some() && it.ends_at.is_none())?;
        let exhausted = indexes.filter(|index| self.run_outs.exhausted.contains(index));
        let mut budgets = exhausted.filter_map(|index| Some((&self.all[index].scope, self.known(index)?)));
        budgets.find(|(_, budget)| budget.rate_of(&run_times.billed, &self.prices) > 0)
    }
}
