//! What each user holds under each cap for users.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::{AllowanceExceeded, Rules, Scope, UserCap};
use crate::holders::Holder;
use crate::names::{Names, ResourceId};
use crate::{Amount, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UserId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CapId(u32);

/// One user's allowance under one cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UserAllowance {
    cap: CapId,
    user: UserId,
    /// Without this, jobs are counted.
    pub resource: Option<ResourceId>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct UserCaps {
    /// They are sorted by scope.
    caps: Vec<(Scope, UserCap)>,
    users: IndexSet<Name>,
    held: BTreeMap<UserAllowance, Amount>,
}

impl UserCaps {
    /// The caller must then count the holders again.
    pub(super) fn apply_rules(&mut self, rules: &BTreeMap<Scope, Rules>) {
        let capped = rules.iter().filter(|(_, rules)| rules.user_cap != UserCap::default());
        self.caps = capped.map(|(scope, rules)| (scope.clone(), rules.user_cap.clone())).collect();
    }

    pub(super) fn restart(&mut self) {
        self.held.clear();
    }

    pub(crate) fn of(&self, scope: &Scope) -> Option<CapId> {
        self.caps.binary_search_by(|it| it.0.cmp(scope)).ok()?.try_into().ok().map(CapId)
    }

    pub(crate) fn user(&mut self, name: &Name) -> UserId {
        UserId(self.users.insert_full(name.clone()).0.try_into().unwrap_or(u32::MAX))
    }

    /// Adds a holder, or with a negative sign removes it.
    pub(super) fn count(&mut self, holder: &Holder, caps: impl Iterator<Item = CapId>, sign: Amount) {
        for cap in caps {
            let user = self.user(&holder.identity.user);
            let usage = holder.capped_usage().positive().map(|(it, amount)| (Some(it.resource), amount));
            for (resource, amount) in usage.chain([(None, 1)]) {
                *self.held.entry(UserAllowance { cap, user, resource }).or_default() += sign * amount;
            }
        }
    }

    pub(super) fn allowances(
        &self,
        cap: CapId,
        user: UserId,
        names: &Names,
    ) -> impl Iterator<Item = UserAllowance> {
        let UserCap { jobs, resources } = &self.caps[cap.0 as usize].1;
        let resources = resources.iter().filter_map(|(name, _)| names.find_resource(name)).map(Some);
        jobs.map(|_| None).into_iter().chain(resources).map(move |resource| UserAllowance {
            cap,
            user,
            resource,
        })
    }

    /// A class may still be parked on an allowance of the rules before, so the cap may be gone.
    pub(super) fn cap(&self, allowance: UserAllowance, names: &Names) -> Option<Amount> {
        let (_, cap) = self.caps.get(allowance.cap.0 as usize)?;
        match allowance.resource.map(|it| names.resource_name(it)) {
            None => cap.jobs.map(Amount::from),
            Some(name) => cap.resources.iter().find(|it| it.0 == name).map(|it| it.1),
        }
    }

    pub(super) fn held(&self, allowance: UserAllowance) -> Amount {
        self.held.get(&allowance).copied().unwrap_or(0)
    }

    pub(super) fn exceeded(&self, allowance: UserAllowance, names: &Names) -> AllowanceExceeded {
        AllowanceExceeded::UserCap {
            scope: Box::new(self.caps[allowance.cap.0 as usize].0.clone()),
            user: self.users[allowance.user.0 as usize].clone(),
            resource: allowance.resource.map(|it| names.resource_name(it)),
            cap: self.cap(allowance, names).unwrap_or(0),
        }
    }
}
