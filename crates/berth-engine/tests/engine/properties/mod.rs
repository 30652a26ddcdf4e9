//! Properties of random histories. Even seeds are classical and odd ones fair. In every one of
//! them, each reservation is checked against every limit as it is made.
//!
//! `BERTH_SEEDS=10000` runs more seeds, and `BERTH_SEEDS=42..43` only one.

mod model;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use berth_engine::*;
use rand::RngExt;
use rand::seq::IndexedRandom;

use self::model::Model;
use self::world::{FLAVORS, RESOURCES, World};

/// Histories in which weaker rules evict in circles, have two claims wait for each other, or park what fits.
const HARD_SEEDS: [u64; 6] = [8, 15, 73, 399, 528, 1010];

pub(crate) fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("BERTH_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Calls `check` each time that a history comes to rest.
fn at_each_rest(usual_seeds: u64, mut check: impl FnMut(&mut World)) {
    for seed in seeds(usual_seeds).chain(HARD_SEEDS) {
        let mut world = World::new(seed, false);
        for _ in 0..30 {
            for _ in 0..world.rng.random_range(1..8) {
                world.step();
                if world.rng.random_bool(0.2) {
                    world.cycle();
                }
            }
            world.settle();
            check(&mut world);
        }
    }
}

/// Stops victims one by one until there are none, and returns how many there were.
fn complete_evictions(world: &mut World, uneven: bool) -> usize {
    let (mut counts, mut history) = (BTreeMap::<_, usize>::new(), Vec::new());
    loop {
        let evicted = world.model.evicted();
        let Some(&victim) = (if uneven { evicted.choose(&mut world.rng) } else { evicted.first() }) else {
            return counts.len();
        };
        world.requeue(victim);
        let count = counts.entry(victim).or_default();
        *count += 1;
        assert!(*count <= 12, "seed {}: {victim:?} is evicted again and again: {history:?}", world.seed);
        if !uneven || evicted.len() == 1 || world.rng.random_bool(0.7) {
            history.drain(..history.len().saturating_sub(3));
            history.push((victim, world.settle()));
        }
    }
}

fn run(mut engine: Engine) -> Vec<Decision> {
    assert!((0..1000).any(|_| !engine.cycle(Seconds(1 << 40))), "never comes to rest");
    let decisions = std::iter::from_fn(|| engine.poll_decision());
    decisions.filter(|decision| !matches!(decision, Decision::Refuse { .. })).collect()
}

#[test]
fn usage_equals_a_recount() {
    at_each_rest(10, |World { seed, engine, model, .. }| {
        assert_eq!(
            Vec::from_iter(&engine.cohort_names()),
            Vec::from_iter(model.cohort_names()),
            "seed {seed}"
        );
        for cohort in model.cohort_names().into_iter().filter(|cohort| model.root(cohort).is_some()) {
            let is_below = |queue: &&Name| model.path(queue).is_some_and(|path| path.contains(&cohort));
            let row = |key: (&str, &str)| {
                let usage: Amount =
                    model.queues.keys().filter(is_below).map(|queue| model.held(queue, key)).sum();
                (Name::new(key.0), Name::new(key.1), model.sums(cohort, key, ("", 0)).0, usage)
            };
            let mut recount: Vec<_> =
                FLAVORS.iter().flat_map(|&flavor| RESOURCES.map(|each| row((flavor, each)))).collect();
            let mut totals = engine.cohort_totals(cohort);
            for rows in [&mut recount, &mut totals] {
                rows.retain(|row| (row.2, row.3) != (0, 0));
            }
            assert_eq!(totals, recount, "seed {seed}");
        }
        for queue in model.queues.keys() {
            let (active, parked) = engine.waiting_counts(queue);
            assert_eq!(
                active + parked,
                model.waiting().filter(|(_, spec)| spec.queue == *queue).count(),
                "seed {seed}"
            );
            assert_eq!(engine.cohort_cycle(queue).is_some(), model.root(queue).is_none(), "seed {seed}");
        }
    });
}

/// A strict head, or a preemptor that waits for victims, may keep room that another could use.
fn may_keep_room(model: &Model, queue: &Name) -> bool {
    let in_tree = |other: &Name| model.root(other) == model.root(queue);
    model.queues.iter().any(|(name, queue)| queue.strict_fifo && in_tree(name))
        || model.holders.values().any(|holder| holder.evicted && in_tree(&holder.queue))
}

#[test]
fn nothing_admissible_waits_and_all_that_waits_has_a_reason() {
    at_each_rest(20, |World { seed, engine, model, .. }| {
        for (id, Waiting { queue, pod_sets, .. }) in model.waiting() {
            assert!(engine.why_waiting(id).is_some(), "seed {seed}: {id:?} has no reason");
            let ([pod_set], false) = (&**pod_sets, may_keep_room(model, queue)) else { continue };
            let least = pod_set.min_count.unwrap_or(pod_set.count);
            let mut costs =
                FLAVORS.iter().filter_map(|&flavor| model.cost(queue, pod_set, least, &flavor.into()));
            assert!(
                !costs.any(|cost| model.fits_without_overdraft(queue, &cost)),
                "seed {seed}: {id:?} fits"
            );
        }
        assert!(!engine.cycle(Seconds(0)), "seed {seed}: works at rest");
    });
}

#[test]
fn at_rest_a_fresh_engine_admits_nothing() {
    at_each_rest(20, |world| {
        // Only the old engine knows the preemptors' claims.
        complete_evictions(world, false);
        let decisions = run(world.fresh_engine());
        assert!(
            !matches!(decisions.first(), Some(Decision::Reserve { .. })),
            "seed {}: {decisions:?}",
            world.seed
        );
    });
}

#[test]
fn input_order_changes_no_decision() {
    let mut decided = 0;
    for seed in seeds(40) {
        let mut world = World::new(seed, false);
        (0..20).for_each(|_| world.submit());
        world.settle();
        (0..40).for_each(|_| world.step());
        let decisions = run(world.fresh_engine());
        assert_eq!(run(world.fresh_engine()), decisions, "seed {seed}");
        decided += decisions.len();
    }
    assert!(decided > 0);
}

fn check_victims(seed: u64, before: &Model, by: WorkloadId, victims: &[WorkloadId]) {
    let Waiting { identity, queue, pod_sets, .. } = &before.specs[&by];
    let cost = before.cost(queue, &pod_sets[0], pod_sets[0].count, &FLAVORS[0].into()).unwrap();
    let after = before.without(victims.iter().copied());
    assert!(after.fits(queue, &cost), "seed {seed}: the victims of {by:?} are too few");
    for victim in victims {
        let spared = before.without(victims.iter().copied().filter(|other| other != victim));
        let avoids_borrowing = after.within_nominal(queue, &cost) && !spared.within_nominal(queue, &cost);
        assert!(
            !spared.fits_without_overdraft(queue, &cost) || avoids_borrowing,
            "seed {seed}: {victim:?} is spare"
        );

        let (holder, policy) = (&before.holders[victim], &before.queues[queue]);
        let (theirs, ours) = (&holder.identity, identity);
        let exposed = match if holder.queue == *queue { policy.within_queue } else { policy.reclaim } {
            Victims::Never => false,
            Victims::LowerPriority => theirs.priority < ours.priority,
            Victims::LowerOrNewerEqualPriority => {
                (theirs.priority, ours.queued_at) < (ours.priority, theirs.queued_at)
            }
            Victims::Any => true,
        };
        // Some victim of that queue must be the one that ends its borrowing.
        let mut of_queue =
            victims.iter().map(|id| &before.holders[id]).filter(|each| each.queue == holder.queue);
        let borrowed =
            holder.queue == *queue || of_queue.any(|last| !after.within_nominal(&last.queue, &cost_of(last)));
        assert!(exposed && borrowed, "seed {seed}: {victim:?} is not a legal victim");
    }
}

/// A holder's usage, with every resource named so that borrowing any of them shows.
fn cost_of(holder: &Holding) -> Vec<Usage> {
    let named = RESOURCES.map(|name| Usage { flavor: FLAVORS[0].into(), resource: name.into(), amount: 0 });
    holder.usage.iter().cloned().chain(named).collect()
}

#[test]
fn victims_suffice_are_legal_and_none_is_spare() {
    let mut checked = 0;
    for seed in seeds(30) {
        let mut world = World::new(seed, true);
        for _ in 0..150 {
            world.step();
            world.model.evicted().into_iter().for_each(|victim| world.requeue(victim));
            let before = world.model.clone();
            let mut victims = BTreeMap::<_, Vec<_>>::new();
            for decision in world.cycle().unwrap_or_default() {
                if let Decision::Preempt { victim, by, .. } = decision {
                    victims.entry(by).or_default().push(victim);
                }
            }
            checked += victims.len();
            victims.iter().for_each(|(&by, victims)| check_victims(seed, &before, by, victims));
        }
    }
    assert!(checked > 0);
}

#[test]
fn preemption_settles_under_slow_uneven_evictions() {
    let mut evictions = 0;
    for seed in seeds(80) {
        let mut world = World::new(seed, seed % 4 < 2);
        for _ in 0..4 {
            (0..10).for_each(|_| world.submit());
            world.settle();
        }
        evictions += complete_evictions(&mut world, true);
    }
    assert!(evictions > 0);
}
