//! The passing of time costs only what it changes, and playing forward comes to an end.

use berth_engine::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const DAY: i64 = 86_400;

/// One strict queue, `q`, of one core.
fn engine_with(rules: Rules) -> Engine {
    let quotas = vec![Quota { resource: "cpu".into(), nominal: 1, ..Quota::default() }];
    let flavors = vec![FlavorQuotas { flavor: "default".into(), quotas }];
    let groups = vec![ResourceGroup { resources: vec!["cpu".into()], flavors }];
    let mut engine = Engine::new(Settings::default());
    engine.set_flavor("default", Some(Flavor::default()));
    engine.set_queue("q", Some(Queue { groups, strict_fifo: true, ..Queue::default() }));
    engine.set_rules(Scope::Queue("q".into()), rules);
    engine
}

fn aging_each_second() -> Engine {
    engine_with(Rules { aging: Some(Aging { step: 1, every: 1, max: 2_000_000_000 }), ..Rules::default() })
}

fn submit(engine: &mut Engine, id: u32, priority: i32, cores: Amount) {
    let identity = Identity { uid: format!("{id:04}").into(), priority, ..Identity::default() };
    let pod_set = PodSet { count: 1, requests: vec![("cpu".into(), cores)], ..PodSet::default() };
    engine.set_waiting(
        WorkloadId(id),
        Waiting { identity, queue: "q".into(), pod_sets: [pod_set].into(), obstacle: None },
    );
}

#[test]
fn what_is_left_of_a_budget_equals_a_recount_at_any_time() {
    const BUDGET: Amount = 1 << 40;
    let budgets = vec![Budget { period: Period::Day, resource: "cpu".into(), flavor: None, amount: BUDGET }];
    let (mut engine, mut dice) =
        (engine_with(Rules { budgets, ..Rules::default() }), ChaCha8Rng::seed_from_u64(1));
    let (mut now, mut runs) = (DAY, [None; 8]);
    for _ in 0..2000 {
        now += dice.random_range(0..300);
        engine.pass_time(Seconds(now));
        let (id, start, cores) =
            (dice.random_range(0..8_u32), now + dice.random_range(-500..200), dice.random_range(1..9));
        let end = dice.random_bool(0.7).then(|| start + dice.random_range(0..2000));
        let run_times = RunTimes {
            started_at: Some(Seconds(start)),
            ends_at: end.map(Seconds),
            billed: vec![Usage { resource: "cpu".into(), amount: cores, ..Usage::default() }],
            ..RunTimes::default()
        };
        engine.set_holding(
            WorkloadId(id),
            Holding { queue: "q".into(), run_times: Some(run_times.into()), ..Holding::default() },
        );
        runs[id as usize] = Some((start, end, cores));
        let cost = |&(start, end, cores): &(i64, Option<i64>, Amount)| {
            cores
                * Amount::from(
                    end.unwrap_or(now).max(now).min(now / DAY * DAY + DAY) - start.max(now / DAY * DAY),
                )
                .max(0)
        };
        let committed: Amount = runs.iter().flatten().map(cost).sum();
        assert_eq!(engine.budgets().next().unwrap().3, BUDGET - committed, "at {now}");
    }
}

#[test]
fn decades_of_aging_among_stuck_workloads_pass_in_few_steps() {
    let (mut engine, mut now, mut steps) = (aging_each_second(), Seconds(0), 0);
    submit(&mut engine, 0, 1, 2);
    submit(&mut engine, 1, 0, 2);
    loop {
        while engine.cycle(now) {}
        let Some(next) = engine.next_deadline() else { break };
        (now, steps) = (next, steps + 1);
        assert!(steps < 1500);
    }
    assert!(now >= Seconds(2_000_000_000));
}

#[test]
fn aging_that_changes_no_order_does_not_slow_an_estimate() {
    let mut engine = aging_each_second();
    (0..100).for_each(|id| submit(&mut engine, id, 0, 1));
    let expected_run = |_| ExpectedRun { remaining: Some(DAY), stopping: 0 };
    let starts =
        engine.start_estimator("q", |id| id.0 >= 98).unwrap().estimate_starts(Seconds(0), true, expected_run);
    assert_eq!(
        Vec::from_iter(starts),
        [(WorkloadId(98), Seconds(98 * DAY)), (WorkloadId(99), Seconds(99 * DAY))]
    );
    assert!(engine.start_estimator("q", |_| false).is_none());
}

#[test]
fn an_estimate_that_takes_too_many_steps_is_unknown() {
    let mut engine = aging_each_second();
    (0..300).for_each(|id| submit(&mut engine, id, -i32::try_from(id).unwrap(), 1));
    let expected_run = |_| ExpectedRun { remaining: Some(DAY), stopping: 0 };
    let starts =
        engine.start_estimator("q", |_| true).unwrap().estimate_starts(Seconds(0), true, expected_run);
    assert_eq!(starts.get(&WorkloadId(0)), Some(&Seconds(0)));
    assert_eq!(starts.get(&WorkloadId(299)), None);
}
