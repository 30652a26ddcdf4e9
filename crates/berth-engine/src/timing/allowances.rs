//! Allowances are caps and budgets. They can keep a Workload waiting although quota is free.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;

use super::accounts::{Accounts, MAX_SPENDING};
use super::user_caps::{CapId, UserAllowance, UserCaps};
use super::{AllowanceExceeded, Budget, QueueRules, Rules, Scope, TimeKey};
use crate::demand::{Demand, DemandItem, GroupDemand};
use crate::holders::{Holder, Holders};
use crate::names::{FlavorId, FlavorResource, Names, ResourceId};
use crate::{Amount, Name, Seconds, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocalId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    Jobs(LocalId),
    Resource(LocalId, ResourceId),
    User(UserAllowance),
    /// The value is the index of an account.
    Budget(usize),
}

#[derive(Clone, Debug, Default)]
struct LocalQueueState {
    max_jobs: Option<Amount>,
    max_resources: Option<Vec<(Name, Amount)>>,
    accounts: Range<usize>,
    user_cap: Option<CapId>,
    jobs: Amount,
    usage: BTreeMap<ResourceId, Amount>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Allowances {
    locals: IndexMap<Name, LocalQueueState>,
    pub accounts: Accounts,
    pub user_caps: UserCaps,
}

impl Allowances {
    pub(crate) fn local(&mut self, name: &Name) -> LocalId {
        let entry = self.locals.entry(name.clone());
        let id = LocalId(entry.index());
        entry.or_default();
        id
    }

    /// Replaces the caps and the accounts. The caller must then count the holders again.
    pub(crate) fn apply_rules(&mut self, rules: &BTreeMap<Scope, Rules>) {
        self.accounts.apply_rules(rules);
        self.user_caps.apply_rules(rules);
        self.locals.values_mut().for_each(|local| *local = LocalQueueState::default());
        for (scope, rules) in rules {
            if let Scope::LocalQueue(name) = scope {
                let (max_jobs, max_resources) =
                    (rules.max_jobs.map(Amount::from), rules.max_resources.clone());
                let (accounts, user_cap) = (self.accounts.of(scope), self.user_caps.of(scope));
                self.locals.insert(
                    name.clone(),
                    LocalQueueState {
                        max_jobs,
                        max_resources,
                        accounts,
                        user_cap,
                        ..LocalQueueState::default()
                    },
                );
            }
        }
    }

    /// Resets the counts. The caller must then count the holders again.
    pub(crate) fn restart(&mut self, now: Seconds) {
        self.accounts.restart(now);
        self.user_caps.restart();
        self.locals.values_mut().for_each(|local| (local.jobs, local.usage) = Default::default());
    }

    /// Advances the time within the present periods. Only the holders whose cost starts to grow are counted again.
    pub(crate) fn pass_time<'a>(
        &mut self,
        now: Seconds,
        holders: &Holders,
        queue_rules: impl Fn(&Holder) -> Option<&'a QueueRules>,
    ) {
        let due: Vec<_> =
            self.accounts.growing_by(now).filter_map(|id| Some((id, holders.get(id)?))).collect();
        due.iter().for_each(|(id, holder)| self.count(*id, holder, queue_rules(holder), -1));
        self.accounts.set_time(now);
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
        let local = self.locals.entry(holder.identity.local_queue.clone()).or_default();
        local.jobs += sign;
        for (flavor_resource, amount) in holder.capped_usage().positive() {
            *local.usage.entry(flavor_resource.resource).or_default() += sign * amount;
        }
        let user_caps = queue_rules.into_iter().flat_map(|it| it.user_caps.iter().copied());
        self.user_caps.count(holder, user_caps.chain(local.user_cap), sign);
        let (notice, indexes) =
            (queue_rules.map_or(0, QueueRules::notice), self.accounts_of(holder, queue_rules));
        self.accounts.count(id, holder, notice, indexes, sign);
    }

    fn accounts_of<'a>(
        &self,
        holder: &Holder,
        queue_rules: Option<&'a QueueRules>,
    ) -> impl Iterator<Item = usize> + use<'a> {
        let local =
            self.locals.get(&holder.identity.local_queue).map_or(0..0, |local| local.accounts.clone());
        queue_rules.into_iter().flat_map(|queue_rules| queue_rules.accounts.iter().copied()).chain(local)
    }

    /// Records a run that ends now as spent.
    pub(crate) fn record_ended_run(&mut self, holder: &Holder, queue_rules: Option<&QueueRules>) {
        let indexes = self.accounts_of(holder, queue_rules);
        self.accounts.record_ended_run(holder, indexes);
    }

    pub(crate) fn exhausted_by(
        &self,
        holder: &Holder,
        queue_rules: Option<&QueueRules>,
    ) -> Option<(&Scope, &Budget)> {
        self.accounts.exhausted_by(holder, self.accounts_of(holder, queue_rules))
    }

    /// Returns every allowance that applies to a Workload.
    pub(crate) fn of(&self, queue_rules: &QueueRules, time_key: TimeKey, names: &Names) -> Vec<Allowance> {
        let mut allowances: Vec<_> = queue_rules.accounts.iter().copied().map(Allowance::Budget).collect();
        if let Some(id) = time_key.local {
            let capped =
                self.max_resources(queue_rules, id).iter().filter_map(|(name, _)| names.find_resource(name));
            allowances.extend(self.locals[id.0].accounts.clone().map(Allowance::Budget));
            allowances.extend(self.cap(queue_rules, Allowance::Jobs(id), names).map(|_| Allowance::Jobs(id)));
            allowances.extend(capped.map(|resource| Allowance::Resource(id, resource)));
        }
        if let Some(user) = time_key.user {
            let caps = queue_rules
                .user_caps
                .iter()
                .copied()
                .chain(time_key.local.and_then(|id| self.locals[id.0].user_cap));
            allowances.extend(
                caps.flat_map(|cap| self.user_caps.allowances(cap, user, names)).map(Allowance::User),
            );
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
            Allowance::User(it) => self.user_caps.cap(it, names),
            Allowance::Budget(_) => None,
        }
    }

    /// The result is never negative, so that a Workload which needs none of the allowance passes.
    pub(crate) fn left(&self, queue_rules: &QueueRules, allowance: Allowance, names: &Names) -> Amount {
        let cap = self.cap(queue_rules, allowance, names).unwrap_or(MAX_SPENDING);
        let left = match allowance {
            Allowance::Jobs(id) => cap - self.locals[id.0].jobs,
            Allowance::Resource(id, resource) => cap - self.locals[id.0].usage.get(&resource).unwrap_or(&0),
            Allowance::User(it) => cap - self.user_caps.held(it),
            Allowance::Budget(index) => self.accounts.left(index),
        };
        left.max(0)
    }

    /// Returns what the demand needs on the flavors that take the least of the allowance.
    pub(crate) fn need(
        &self,
        allowance: Allowance,
        time_key: TimeKey,
        demand: &Demand,
        counts: &[i32],
        names: &Names,
    ) -> Amount {
        let items = demand.pod_set_groups.iter().flat_map(|pod_set_group| &pod_set_group.items);
        let items =
            items.filter_map(|item| if let DemandItem::Covered(item) = item { Some(item) } else { None });
        match allowance {
            // A slice takes the place of the one that it replaces.
            Allowance::Jobs(_) | Allowance::User(UserAllowance { resource: None, .. }) => {
                demand.pod_sets.iter().all(|pod_set| pod_set.inheritance.is_none()).into()
            }
            Allowance::Resource(_, resource)
            | Allowance::User(UserAllowance { resource: Some(resource), .. }) => {
                let requests = items.flat_map(|item| &item.resources).filter(|(own, _)| *own == resource);
                requests.map(|(_, request)| request.total(counts)).sum()
            }
            Allowance::Budget(index) => {
                let rate_on = |item: &GroupDemand, flavor: FlavorId| -> Amount {
                    let usage = item.resources.iter().map(|(resource, request)| {
                        (FlavorResource { resource: *resource, flavor }, request.total(counts))
                    });
                    self.rate(index, usage, names)
                };
                let least = |item: &GroupDemand| {
                    let matching = item.flavors.iter().filter(|(_, mismatch)| mismatch.is_none());
                    matching.map(|(flavor, _)| rate_on(item, *flavor)).min()
                };
                self.accounts.need(index, time_key, items.filter_map(least).sum())
            }
        }
    }

    pub(crate) fn depends_on_flavors(&self, allowance: Allowance) -> bool {
        matches!(allowance, Allowance::Budget(index) if self.accounts.depends_on_flavors(index))
    }

    /// Returns 0 for an allowance of which all flavors take the same.
    pub(crate) fn need_on_flavors(
        &self,
        allowance: Allowance,
        time_key: TimeKey,
        usage: impl Iterator<Item = (FlavorResource, Amount)>,
        names: &Names,
    ) -> Amount {
        match allowance {
            Allowance::Budget(index) if self.depends_on_flavors(allowance) => {
                self.accounts.need(index, time_key, self.rate(index, usage, names))
            }
            _ => 0,
        }
    }

    fn rate(
        &self,
        index: usize,
        usage: impl Iterator<Item = (FlavorResource, Amount)>,
        names: &Names,
    ) -> Amount {
        let rate = |(it, amount): (FlavorResource, _)| {
            self.accounts.rate(
                index,
                &names.flavor_name(it.flavor),
                &names.resource_name(it.resource),
                amount,
            )
        };
        usage.map(rate).sum()
    }

    /// Returns when the clock alone may let a job pass the allowance.
    pub(crate) fn retry_at(&self, allowance: Allowance, run: Option<u32>, need: Amount) -> Option<Seconds> {
        if let Allowance::Budget(index) = allowance { self.accounts.retry_at(index, run, need) } else { None }
    }

    /// `amounts` are what the Workload needs, and what is left.
    pub(crate) fn exceeded(
        &self,
        queue_rules: &QueueRules,
        allowance: Allowance,
        amounts: (Amount, Amount),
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
            Allowance::User(it) => self.user_caps.exceeded(it, names),
            Allowance::Budget(index) => self.accounts.exceeded(index, amounts),
        }
    }
}
