//! Remembers what users and teams have used lately, and tells the engine. It is empty until a setting asks for it.
//!
//! The usage ledgers keep the averages. What has run since one was taken is read off the Workloads, so a restarted
//! manager and every reader reach the same figures.

mod account;
mod shares;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_engine::{Amount, Engine, Rules, Scope, Usage, WorkloadId};

use self::account::{Account, dominant_part};
pub(crate) use self::account::{Average, Member};
pub use self::shares::ShareRow;
use crate::base::conditions::QUOTA_RESERVED;
use crate::store::{Store, WorkloadEntry};

const DEFAULT_HALF_LIFE: u32 = 7 * 86_400;
/// The figures are renewed a hundred times in the shortest half-life, within these bounds in seconds.
const STEP: (i64, i64) = (1, 300);

#[derive(Clone, Default)]
pub(crate) struct RecentUse {
    now: i64,
    /// The rules or the tree have changed, so everything must be counted again.
    is_outdated: bool,
    /// It is `None` while no setting asks for any of this.
    step: Option<i64>,
    /// The second for which the engine has the figures. It lies ahead, so that a job counts from its start.
    horizon: i64,
    accounts: BTreeMap<Member, Account>,
    holders: BTreeMap<WorkloadId, Holder>,
    /// Holds the newest average of each member that any ledger has.
    stored: BTreeMap<Member, Average>,
    /// Holds the members that have had a job in each LocalQueue.
    by_local_queue: BTreeMap<Key, BTreeSet<Member>>,
}

#[derive(Clone, PartialEq)]
struct Holder {
    members: Vec<Member>,
    usage: Vec<Usage>,
}

pub(super) fn is_remembered(rules: &Rules) -> bool {
    rules.shares_by_user == Some(true) || rules.half_life.is_some()
}

fn members(engine: &Engine, queue: &SmolStr, user: &SmolStr) -> Vec<Member> {
    let Some(rules) = Some(engine.rules_of(queue)).filter(is_remembered) else { return Vec::new() };
    let user = (rules.shares_by_user == Some(true)).then(|| Member::User(queue.clone(), user.clone()));
    let cohorts = engine.cohort_path(queue).into_iter().map(Member::Cohort);
    user.into_iter().chain([Member::ClusterQueue(queue.clone())]).chain(cohorts).collect()
}

/// Teams are compared under the half-life of their cohort. Without one, their past has no effect.
fn half_life_above(member: &Member, engine: &Engine) -> Option<u32> {
    engine.half_life(&Scope::Cohort(engine.parent(&member.scope())?))
}

fn half_life(member: &Member, engine: &Engine) -> u32 {
    let above = half_life_above(member, engine).filter(|_| !matches!(member, Member::User(..)));
    above.or_else(|| engine.half_life(&member.scope())).unwrap_or(DEFAULT_HALF_LIFE)
}

impl RecentUse {
    pub(super) fn outdate(&mut self) {
        self.is_outdated = true;
    }

    pub(super) fn set_time(&mut self, now: i64) {
        self.now = now;
    }

    /// Returns when the figures are next renewed, if that can change any order.
    pub(crate) fn next_deadline(&self) -> Option<i64> {
        self.step.filter(|_| !self.holders.is_empty()).map(|step| self.horizon - step)
    }

    pub(super) fn restore(&mut self, averages: &[(Member, Average)]) {
        for (member, average) in averages {
            if self.stored.get(member).is_none_or(|known| known.at < average.at) {
                self.stored.insert(member.clone(), average.clone());
            }
        }
    }

    /// Returns what the next version of a LocalQueue's ledger is to hold, given what it has.
    pub(crate) fn for_ledger(
        &self,
        local_queue: &Key,
        stored: &[(Member, Average)],
    ) -> Vec<(Member, Average)> {
        let own = self.by_local_queue.get(local_queue).into_iter().flatten();
        let members: BTreeSet<_> = stored.iter().map(|it| &it.0).chain(own).collect();
        members
            .into_iter()
            .filter_map(|it| Some((it.clone(), self.accounts.get(it)?.average().clone())))
            .collect()
    }

    pub(super) fn fade(&mut self, store: &Store, engine: &mut Engine) {
        if store.is_current() && std::mem::take(&mut self.is_outdated) {
            self.count_again(store, engine);
        }
        let Some(step) = self.step else { return };
        let horizon = (self.now.div_euclid(step) + 2) * step;
        if std::mem::replace(&mut self.horizon, horizon) != horizon {
            let forgotten = Vec::from_iter(self.accounts.extract_if(.., |_, it| it.is_forgotten(self.now)));
            for member in self.accounts.keys().chain(forgotten.iter().map(|it| &it.0)) {
                self.publish(member, engine);
            }
        }
    }

    /// `holding` is the Workload's ClusterQueue and usage, while it has any.
    pub(super) fn follow(
        &mut self,
        id: WorkloadId,
        workload: &WorkloadEntry,
        holding: Option<(&SmolStr, &[Usage])>,
        store: &Store,
        engine: &mut Engine,
    ) {
        if self.step.is_none() {
            return;
        }
        let user = &store.workloads().parent_or_self(workload).submitter;
        let after = holding
            .map(|(queue, usage)| Holder { members: members(engine, queue, user), usage: usage.to_vec() });
        let after = after.filter(|it| !it.members.is_empty());
        if self.holders.get(&id) == after.as_ref() {
            return;
        }
        let before = crate::base::put(&mut self.holders, id, after.clone());
        for (holder, sign) in
            [(before, -1), (after, 1)].into_iter().filter_map(|(it, sign)| Some((it?, sign)))
        {
            self.change(&holder, &workload.local_queue, sign, self.now, engine);
            holder.members.iter().for_each(|member| self.publish(member, engine));
        }
    }

    fn change(&mut self, holder: &Holder, local_queue: &Key, sign: Amount, second: i64, engine: &Engine) {
        for member in &holder.members {
            let new =
                || Account::new(Average { at: second, ..Average::default() }, half_life(member, engine));
            let account = self.accounts.entry(member.clone()).or_insert_with(new);
            account.change(member, &holder.usage, sign, second, engine);
            self.by_local_queue.entry(local_queue.clone()).or_default().insert(member.clone());
        }
    }

    fn publish(&self, member: &Member, engine: &mut Engine) {
        let average = self
            .accounts
            .get(member)
            .map(|it| it.average_at(member, self.horizon, engine))
            .unwrap_or_default();
        if let Member::User(queue, user) = member {
            return engine.set_user_usage(queue, user, dominant_part(&average.used, member, engine));
        }
        let counts = half_life_above(member, engine).is_some();
        let past = if counts { dominant_part(&average.borrowed, member, engine) } else { 0.0 };
        engine.set_past_borrowing(&member.scope(), past * 1000.0);
    }

    /// Starts from the newest averages, and adds the runs that the Workloads show.
    fn count_again(&mut self, store: &Store, engine: &mut Engine) {
        let before = std::mem::take(&mut self.accounts);
        self.restore(&Vec::from_iter(
            before.iter().map(|(member, it)| (member.clone(), it.average().clone())),
        ));
        before.keys().for_each(|member| self.publish(member, engine));
        self.holders.clear();
        let rules = store.cluster_queues().keys().map(|queue| engine.rules_of(queue)).filter(is_remembered);
        let shortest = rules.map(|it| it.half_life.unwrap_or(DEFAULT_HALF_LIFE)).min();
        (self.step, self.horizon) =
            (shortest.map(|it| (i64::from(it) / 100).clamp(STEP.0, STEP.1)), i64::MIN);
        if self.step.is_none() {
            return;
        }
        let restored = |(member, average): (&Member, &Average)| {
            (member.clone(), Account::new(average.clone(), half_life(member, engine)))
        };
        self.accounts = self.stored.iter().map(restored).collect();

        let mut changes = Vec::new();
        for (id, workload) in store.workloads().all() {
            let user = &store.workloads().parent_or_self(workload).submitter;
            for (run, end) in workload.shown_runs().filter_map(|run| run.end.map(|end| (run, end.at))) {
                let holder = Holder { members: members(engine, &run.cluster_queue, user), usage: run.usage };
                changes.extend([
                    (run.start, 1, holder.clone(), workload),
                    (end.max(run.start), -1, holder, workload),
                ]);
            }
            let Some((admission, since)) = workload.held().zip(workload.since(QUOTA_RESERVED)) else {
                continue;
            };
            let usage = workload.usage(admission, store.reclaims_pods());
            let holder = Holder { members: members(engine, &admission.cluster_queue, user), usage };
            if !holder.members.is_empty() {
                self.holders.insert(id, holder.clone());
                changes.push((since.0, 1, holder, workload));
            }
        }
        changes.sort_by_key(|(second, ..)| *second);
        for (second, sign, holder, workload) in changes {
            self.change(&holder, &workload.local_queue, sign, second.min(self.now), engine);
        }
    }
}
