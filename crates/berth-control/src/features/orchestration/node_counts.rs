//! What Berth's own CapacityProvider reports: the usable nodes of each flavor, once their sum has settled.

use std::collections::{BTreeMap, VecDeque};

use berth_api::SmolStr;
use berth_api::v1alpha1::{Capacity, CapacityProvider, FlavorCapacity};
use berth_engine::{Amount, Engine, Seconds};

use super::Obstacle;
use super::capacity::MOST_RESOURCES;
use crate::store::{to_amount, to_quantity};

/// The amount of each resource of each flavor.
type Count = BTreeMap<SmolStr, BTreeMap<SmolStr, Amount>>;

pub(super) fn count(provider: &CapacityProvider, engine: &Engine, now: Seconds) -> Result<Count, Obstacle> {
    let of_flavor = |name: &SmolStr| match engine.usable_capacity(name, now) {
        None => Err(("Misconfigured", format!("ResourceFlavor {name:?} not found"))),
        Some(sums) if sums.len() > MOST_RESOURCES => {
            Err(("Misconfigured", format!("The nodes of {name} have over {MOST_RESOURCES} resources")))
        }
        Some(sums) => Ok((name.clone(), sums)),
    };
    provider.spec.orchestrated_flavors.iter().map(|it| of_flavor(&it.name)).collect()
}

/// The counts of the last settling time, each with the time from which it held. The oldest comes first.
#[derive(Default)]
pub(super) struct RecentCounts(VecDeque<(Seconds, Count)>);

impl RecentCounts {
    /// Takes in the present count, and returns what is to be reported.
    ///
    /// An amount changes only as far as every recent count agrees, so a node that flaps changes nothing. Until there
    /// are counts for a whole settling time, as after a restart, what was reported stands for the earlier ones.
    pub(super) fn settle(
        &mut self,
        present: Count,
        reported: Option<&Capacity>,
        now: Seconds,
        seconds: u32,
    ) -> Capacity {
        if self.0.back().is_none_or(|(_, last)| *last != present) {
            self.0.push_back((now, present.clone()));
        }
        let horizon = now.plus(-i64::from(seconds));
        while self.0.get(1).is_some_and(|(since, _)| *since <= horizon) {
            self.0.pop_front();
        }
        let is_whole = self.0.front().is_some_and(|(since, _)| *since <= horizon);
        let flavor = |(name, mut amounts): (SmolStr, BTreeMap<SmolStr, Amount>)| {
            if let Some(before) = reported.into_iter().flat_map(|it| &it.flavors).find(|it| it.name == name) {
                amounts.extend(before.resources.keys().map(|resource| (resource.clone(), 0)));
                for (resource, amount) in &mut amounts {
                    let before = before.resources.get(resource).map_or(0, |it| to_amount(resource, *it));
                    let counted = self.0.iter().filter_map(|(_, count)| count.get(&name));
                    let recent = counted.map(|it| it.get(resource).copied().unwrap_or(0));
                    let recent = recent.chain((!is_whole).then_some(before));
                    *amount = recent
                        .clone()
                        .min()
                        .zip(recent.max())
                        .map_or(before, |(low, high)| before.clamp(low, high));
                }
            }
            let amounts = amounts.iter().filter(|(_, amount)| **amount > 0).take(MOST_RESOURCES);
            let resources =
                amounts.map(|(resource, amount)| (resource.clone(), to_quantity(resource, *amount)));
            FlavorCapacity { resources: resources.collect(), name }
        };
        Capacity { flavors: present.into_iter().map(flavor).collect() }
    }

    /// Returns when the report may change by the mere passing of time.
    pub(super) fn next_deadline(&self, now: Seconds, seconds: u32) -> Option<Seconds> {
        self.0.iter().map(|(since, _)| since.plus(seconds.into())).find(|time| *time > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step has a second and the GPUs that are counted then. Returns what is reported after each.
    fn reports(before: Option<Amount>, steps: &[(i64, Amount)]) -> Vec<Amount> {
        let count = |gpus| Count::from([("a100".into(), [("gpu".into(), gpus)].into())]);
        let mut reported =
            before.map(|gpus| RecentCounts::default().settle(count(gpus), None, Seconds(0), 0));
        let mut recent = RecentCounts::default();
        let step = |(second, gpus): &(i64, Amount)| {
            let next = recent.settle(count(*gpus), reported.as_ref(), Seconds(*second), 300);
            reported.insert(next).flavors[0].resources.get("gpu").map_or(0, |it| to_amount("gpu", *it))
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_report_follows_only_what_has_lasted() {
        assert_eq!(
            reports(None, &[(0, 16), (400, 8), (699, 8), (700, 8), (800, 24), (1100, 24)]),
            [16, 16, 16, 8, 8, 24]
        );
        assert_eq!(reports(None, &[(0, 16), (400, 8), (600, 16), (601, 8), (900, 16), (1300, 16)]), [16; 6]);
        assert_eq!(
            reports(None, &[(0, 24), (400, 0), (500, 16), (600, 8), (700, 8), (900, 8)]),
            [24, 24, 24, 24, 16, 8]
        );
        assert_eq!(reports(None, &[(0, 8), (400, 0), (700, 0)]), [8, 8, 0]);
    }

    #[test]
    fn a_restart_in_the_middle_of_a_flap_changes_nothing() {
        assert_eq!(reports(Some(16), &[(1000, 8), (1100, 16), (1400, 16)]), [16; 3]);
        assert_eq!(reports(Some(16), &[(1000, 8), (1300, 8)]), [16, 8]);
    }
}
