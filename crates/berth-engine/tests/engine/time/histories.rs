//! What holds in random histories.

use berth_engine::*;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::world::{QUEUES, World};

const SEEDS: u64 = 15;

fn everywhere(rules: Rules) -> (Scope, Rules) {
    (Scope::Cohort("site".into()), rules)
}

/// The promise is what a strict order would give the first Workload if every holder took its whole limit.
#[test]
fn a_backfilled_job_never_delays_the_booked_one() {
    let mut overtakings = 0;
    for seed in 0..SEEDS {
        let mut world =
            World::new(seed, 1, |_| vec![everywhere(Rules { backfill: Some(true), ..Rules::default() })]);
        let promise = std::cell::Cell::new(None::<(WorkloadId, Seconds)>);
        let watch = |world: &World, decision: &Decision| {
            if let (Decision::Reserve { workload, .. }, Some((first, _))) = (decision, promise.get()) {
                let priority = |id: WorkloadId| world.jobs[id.0 as usize].identity.priority;
                promise.set(promise.get().filter(|_| priority(*workload) <= priority(first)));
                overtakings += usize::from(*workload != first && world.engine.is_waiting(first));
            }
        };
        world.play(watch, |world| {
            let expected_run = |id: WorkloadId| {
                let run = world.jobs[id.0 as usize].identity.run.unwrap().get();
                let start = world.running.get(&id).map_or(world.now, |run| run.holding.reserved_at);
                ExpectedRun { remaining: Some(start.plus(run.into()).0 - world.now.0), stopping: 0 }
            };
            let starts = world
                .engine
                .start_estimator("a", |_| true)
                .map(|it| it.estimate_starts(world.now, true, expected_run))
                .unwrap_or_default();
            let first =
                world.engine.waiting_in_order("a").into_iter().find_map(|id| Some((id, *starts.get(&id)?)));
            if let Some(((id, before), (_, after))) =
                promise.replace(first).zip(first).filter(|(a, b)| a.0 == b.0)
            {
                assert!(
                    world.now < after && after <= before,
                    "seed {seed}: {id:?} slips from {before:?} to {after:?}"
                );
            }
        });
    }
    assert!(overtakings > 50, "{overtakings}");
}

#[test]
fn a_protected_job_is_never_preempted() {
    let mut victims = 0;
    for seed in 0..SEEDS {
        let reclaim = |seconds| Rules { reclaim_min_runtime: Some(seconds), ..Rules::default() };
        let rules = vec![
            everywhere(Rules { min_runtime: Some(15), backfill: Some(seed % 2 == 0), ..reclaim(10) }),
            (Scope::Cohort("left".into()), reclaim(20)),
            (Scope::Queue("a".into()), reclaim(40)),
        ];
        let watch = |world: &World, decision: &Decision| {
            let Decision::Preempt { victim, by, .. } = decision else { return };
            if world.just_reserved.contains(victim) {
                return;
            }
            let holding = &world.running[victim].holding;
            let least = match (holding.queue.as_str(), world.jobs[by.0 as usize].queue.as_str()) {
                (of, by) if of == by => 15,
                ("a", "b") => 40,
                ("c", _) => 10,
                _ => 20,
            };
            assert!(world.now.0 - holding.reserved_at.0 >= least, "seed {seed}: {decision:?}");
            victims += 1;
        };
        World::new(seed, 3, |_| rules).play(watch, |_| {});
    }
    assert!(victims > 25, "{victims}");
}

#[test]
fn spending_never_passes_a_budget() {
    let mut nearly_spent = 0;
    for seed in 0..SEEDS {
        let daily = |amount| Rules {
            budgets: vec![Budget { period: Period::Day, resource: "cpu".into(), flavor: None, amount }],
            ..Rules::default()
        };
        let rules = vec![
            everywhere(Rules { backfill: Some(seed % 2 == 0), ..daily(1500) }),
            (Scope::Queue("a".into()), daily(400)),
        ];
        let mut world = World::new(seed, 3, |_| rules);
        world.play(|_, _| {}, |_| {});
        while let Some((id, end)) =
            world.running.iter().map(|(id, run)| (*id, run.ends_at)).min_by_key(|it| it.1)
        {
            world.now = end;
            world.stop(id);
        }
        for day in 0..2 {
            let [a, b, c] = QUEUES.map(|queue| world.spent.get(&(queue.into(), day)).copied().unwrap_or(0));
            assert!(a <= 400 && a + b + c <= 1500, "seed {seed}: {:?}", world.spent);
            nearly_spent += usize::from(a + b + c > 1200);
        }
    }
    assert!(nearly_spent > 7, "{nearly_spent}");
}

#[test]
fn nothing_is_left_asleep_that_a_new_engine_would_start() {
    for seed in 0..SEEDS {
        let rules = |dice: &mut ChaCha8Rng| {
            let window = Window {
                from: Seconds::of_day(1).plus(-200),
                until: Seconds::of_day(1).plus(-100),
                local_queue: None,
                usage: vec![Usage { flavor: "one".into(), resource: "cpu".into(), amount: 3 }],
            };
            let rules = Rules {
                backfill: Some(dice.random_bool(0.8)),
                min_runtime: dice.random_bool(0.5).then_some(20),
                reclaim_min_runtime: dice.random_bool(0.5).then_some(30),
                aging: dice.random_bool(0.3).then_some(Aging { step: 1, every: 40, max: 2 }),
                max_jobs: dice.random_bool(0.3).then_some(2),
                ..Rules::default()
            };
            let windows = Vec::from_iter(dice.random_bool(0.3).then_some(window));
            vec![everywhere(rules), (Scope::Queue("b".into()), Rules { windows, ..Rules::default() })]
        };
        World::new(seed, 3, rules).play(
            |_, _| {},
            |world| {
                let old = world.engine.clone();
                world.restart();
                while world.engine.cycle(world.now) {}
                let mut decisions = std::iter::from_fn(|| world.engine.poll_decision());
                let missed = decisions.find(|it| matches!(it, Decision::Reserve { .. }));
                assert_eq!(missed, None, "seed {seed} at {:?}", world.now);
                world.engine = old;
            },
        );
    }
}

/// A new engine walks the whole timeline, where one that runs begins at its last booking.
#[test]
fn a_booking_that_follows_events_is_as_early_as_a_new_one() {
    let mut compared = 0;
    let without_reclaim_or_nodes = (1..).step_by(4).filter(|seed: &u64| !seed.is_multiple_of(3));
    for seed in without_reclaim_or_nodes.take(6) {
        let rules = |_: &mut _| vec![everywhere(Rules { backfill: Some(true), ..Rules::default() })];
        World::new(seed, 3, rules).play(
            |_, _| {},
            |world| {
                let old = world.engine.clone();
                world.restart();
                world.engine.cycle(world.now);
                for queue in QUEUES {
                    let start = |engine: &Engine| {
                        engine.booked_start(queue).map(|(id, at)| (id, at.max(Some(world.now))))
                    };
                    assert_eq!(start(&old), start(&world.engine), "seed {seed} at {:?}", world.now);
                    compared += usize::from(old.booked_start(queue).is_some());
                }
                world.engine = old;
            },
        );
    }
    assert!(compared > 300, "{compared}");
}
