//! Each team's and user's recent use, beside what it is entitled to.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Map, SmolStr};
use berth_engine::Engine;
use serde::{Deserialize, Serialize};

use super::account::{dominant_part, nominal};
use super::{Member, RecentUse, half_life, members};
use crate::store::{Store, is_pending, to_quantity};

/// A team is compared with the other members of its cohort, and a user with the other users of the ClusterQueue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ShareRow {
    /// `Cohort`, `ClusterQueue` or `User`.
    pub kind: SmolStr,
    pub name: SmolStr,
    /// A team's cohort, or a user's ClusterQueue.
    pub within: SmolStr,
    pub half_life_seconds: u32,
    /// Hours of cores, bytes or pieces, of which each counts less as it ages.
    pub recent_hours: Map<f64>,
    pub borrowed_hours: Map<f64>,
    /// Its part of what all those that it is compared with have used, from 0 to 1.
    pub used: f64,
    /// A team's part of their nominal quota. Users have equal parts.
    pub entitlement: f64,
    /// Rank 1 goes first. Users are ranked by what they have used, and teams by what they have borrowed.
    pub rank: usize,
}

impl RecentUse {
    /// Returns the teams and then the users, each group in order of rank.
    pub(crate) fn shares(&self, store: &Store, engine: &Engine) -> Vec<ShareRow> {
        let teams =
            store.cluster_queues().keys().flat_map(|queue| members(engine, queue, &SmolStr::default()));
        let mut all: BTreeSet<_> = teams.filter(|it| !matches!(it, Member::User(..))).collect();
        let waiting = store.workloads().all().filter(|(_, it)| is_pending(it) && self.step.is_some());
        let users = waiting
            .map(|(_, it)| (store.route(&it.local_queue, None).cluster_name.into(), it.submitter.clone()));
        let known = self.accounts.keys().filter_map(|it| match it {
            Member::User(queue, user) => Some((queue.clone(), user.clone())),
            _ => None,
        });
        let users: BTreeSet<(SmolStr, _)> = users.chain(known).collect();
        all.extend(users.iter().flat_map(|(queue, user)| members(engine, queue, user)));

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in &all {
            let (order, row) = self.row(member, store, engine);
            groups
                .entry((matches!(member, Member::User(..)), row.within.clone()))
                .or_default()
                .push((order, row));
        }
        groups.into_values().flat_map(ranked).collect()
    }

    /// Also returns the figure that orders it. `used` and `entitlement` are not yet relative to the others.
    fn row(&self, member: &Member, store: &Store, engine: &Engine) -> (f64, ShareRow) {
        let (account, scope) = (self.accounts.get(member), member.scope());
        let [now, ahead] = [self.now, self.horizon]
            .map(|second| account.map(|it| it.average_at(member, second, engine)).unwrap_or_default());
        let half_life = account.map_or_else(|| half_life(member, engine), |it| it.half_life());
        let hours = |average: &Map<f64>| {
            let lifetime = f64::from(half_life) / std::f64::consts::LN_2 / 3600.0;
            average
                .iter()
                .map(|(resource, it)| (resource.clone(), it * lifetime * to_quantity(resource, 1).to_f64()))
                .collect()
        };
        let part = |amounts: &Map<f64>| dominant_part(amounts, member, engine);
        let team = |sharing: Option<Option<&_>>| {
            let weight = crate::scheduler::model::weight(sharing.flatten()).max(f64::MIN_POSITIVE);
            (
                engine.parent(&scope).unwrap_or_default(),
                part(&ahead.borrowed) / weight,
                part(&nominal(&scope, engine)),
            )
        };
        let (kind, name, (within, order, entitlement)) = match member {
            Member::User(queue, user) => ("User", user, (queue.clone(), part(&ahead.used), 1.0)),
            Member::Cohort(name) => {
                ("Cohort", name, team(store.cohorts().get(name).map(|it| it.spec.fair_sharing.as_ref())))
            }
            Member::ClusterQueue(name) => (
                "ClusterQueue",
                name,
                team(store.cluster_queues().get(name).map(|it| it.object.spec.fair_sharing.as_ref())),
            ),
        };
        let row = ShareRow {
            kind: kind.into(),
            name: name.clone(),
            within,
            half_life_seconds: half_life,
            recent_hours: hours(&now.used),
            borrowed_hours: hours(&now.borrowed),
            used: part(&now.used),
            entitlement,
            rank: 1,
        };
        (order, row)
    }
}

/// Teams without a cohort are compared with nobody.
fn ranked(mut group: Vec<(f64, ShareRow)>) -> Vec<ShareRow> {
    group.sort_by(|left, right| left.0.total_cmp(&right.0));
    let orders: Vec<_> = group.iter().map(|it| it.0).collect();
    let used: f64 = group.iter().map(|it| it.1.used).sum();
    let entitled: f64 = group.iter().map(|it| it.1.entitlement).sum();
    let part = |own: f64, all: f64| if all > 0.0 { own / all } else { 0.0 };
    let rank = |(order, row): (f64, ShareRow)| match row.within.is_empty() {
        true => ShareRow { used: part(row.used, row.used), entitlement: 1.0, ..row },
        false => ShareRow {
            used: part(row.used, used),
            entitlement: part(row.entitlement, entitled),
            rank: orders.partition_point(|other| *other < order) + 1,
            ..row
        },
    };
    group.into_iter().map(rank).collect()
}
