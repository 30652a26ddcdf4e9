//! What one user, queue or cohort has used and borrowed, fading with time.

use berth_api::{Map, SmolStr};
use berth_engine::{Amount, Engine, Scope, Usage};
use serde::{Deserialize, Serialize};

use crate::store::Totals;

/// After so many half-lives, a millionth is left.
const FORGOTTEN_AFTER: i64 = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Member {
    Cohort(SmolStr),
    ClusterQueue(SmolStr),
    /// A ClusterQueue, and one of its users.
    User(SmolStr, SmolStr),
}

/// Moving averages by resource, in the engine's amounts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Average {
    /// The second up to which they count.
    pub(super) at: i64,
    pub(super) used: Map<f64>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(super) borrowed: Map<f64>,
}

#[derive(Clone)]
pub(super) struct Account {
    average: Average,
    half_life: u32,
    /// What it has held since the average was taken.
    held: Totals,
}

impl Member {
    /// Returns a user's ClusterQueue, or else the member itself.
    pub(super) fn scope(&self) -> Scope {
        match self {
            Self::Cohort(name) => Scope::Cohort(name.clone()),
            Self::ClusterQueue(name) | Self::User(name, _) => Scope::Queue(name.clone()),
        }
    }
}

impl Account {
    pub(super) fn new(average: Average, half_life: u32) -> Self {
        Self { average, half_life, held: Totals::new() }
    }

    pub(super) fn average(&self) -> &Average {
        &self.average
    }

    pub(super) fn half_life(&self) -> u32 {
        self.half_life
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn is_forgotten(&self, now: i64) -> bool {
        self.is_idle() && now - self.average.at > FORGOTTEN_AFTER * i64::from(self.half_life)
    }

    /// Adds usage from that second on, or with a negative sign ends it.
    pub(super) fn change(
        &mut self,
        member: &Member,
        usage: &[Usage],
        sign: Amount,
        second: i64,
        engine: &Engine,
    ) {
        self.average = self.average_at(member, second, engine);
        for it in usage {
            *self.held.entry((it.flavor.clone(), it.resource.clone())).or_default() += sign * it.amount;
        }
        self.held.retain(|_, amount| *amount != 0);
    }

    /// Returns what the average comes to if nothing starts or ends until then.
    pub(super) fn average_at(&self, member: &Member, second: i64, engine: &Engine) -> Average {
        let mut next = self.average.clone();
        if second <= next.at {
            return next;
        }
        let kept = 0.5f64.powf((second - next.at) as f64 / f64::from(self.half_life));
        next.used.values_mut().chain(next.borrowed.values_mut()).for_each(|value| *value *= kept);
        let scope = member.scope();
        let quotas = engine.nominal_quotas(&scope).filter(|_| !matches!(member, Member::User(..)));
        for (flavor, resource, nominal) in quotas {
            if let Some(held) = self.held.get(&(flavor, resource.clone())).filter(|held| **held > nominal) {
                *next.borrowed.entry(resource).or_default() += (held - nominal) as f64 * (1.0 - kept);
            }
        }
        for ((_, resource), held) in &self.held {
            *next.used.entry(resource.clone()).or_default() += *held as f64 * (1.0 - kept);
        }
        Average { at: second, ..next }
    }
}

/// Returns the largest part that any of the amounts is of the quota of the member's whole tree.
pub(super) fn dominant_part(amounts: &Map<f64>, member: &Member, engine: &Engine) -> f64 {
    let above = std::iter::successors(Some(member.scope()), |scope| engine.parent(scope).map(Scope::Cohort));
    let quotas = above.last().map(|root| nominal(&root, engine)).unwrap_or_default();
    let parts = amounts.iter().filter_map(|(resource, amount)| Some(amount / quotas.get(resource)?));
    parts.fold(0.0, f64::max)
}

/// Returns the nominal quota of each resource that has any, over all flavors.
pub(super) fn nominal(scope: &Scope, engine: &Engine) -> Map<f64> {
    let mut quotas = Map::new();
    for (_, resource, amount) in engine.nominal_quotas(scope).filter(|it| it.2 > 0) {
        *quotas.entry(resource).or_default() += amount as f64;
    }
    quotas
}
