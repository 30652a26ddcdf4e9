//! Scheduling in time.

mod allowances;
mod backfill;
mod cost;
mod histories;
mod promises;
mod protection;
mod windows;
mod world;

use berth_engine::*;

use crate::script::Words;

pub(crate) fn scope(name: &str, words: Words) -> Scope {
    match (words.has("cohort"), name.contains('/')) {
        (true, _) => Scope::Cohort(name.into()),
        (_, true) => Scope::LocalQueue(name.into()),
        _ => Scope::Queue(name.into()),
    }
}

/// `aging=STEP,EVERY,MAX` and `window=FROM,UNTIL,CPU`. Caps and budgets are of `cpu`.
pub(crate) fn rules(words: Words) -> Rules {
    let three = |key| -> Option<[u32; 3]> {
        words.get::<String>(key)?.split(',').map(|it| it.parse().unwrap()).collect::<Vec<_>>().try_into().ok()
    };
    let budget = |period: Period| {
        Some(Budget {
            period,
            resource: words.get("of").unwrap_or("cpu".into()),
            flavor: words.get("on"),
            amount: words.get(period.as_str())?,
        })
    };
    let window = |[from, until, cpu]: [u32; 3]| Window {
        from: Seconds(from.into()),
        until: Seconds(until.into()),
        local_queue: words.get("for"),
        usage: vec![Usage { flavor: "default".into(), resource: "cpu".into(), amount: cpu.into() }],
    };
    Rules {
        backfill: words.get("backfill"),
        notice: words.get("notice"),
        min_runtime: words.get("min"),
        reclaim_min_runtime: words.get("reclaim-min"),
        aging: three("aging").map(|[step, every, max]| Aging { step, every, max }),
        max_jobs: words.get("jobs"),
        max_resources: words.get("cap").map(|cpu| vec![("cpu".into(), cpu)]),
        budgets: [Period::Day, Period::Week, Period::Month].into_iter().filter_map(budget).collect(),
        unreadable_budget: words.has("unreadable"),
        windows: three("window").map(window).into_iter().collect(),
        ..Rules::default()
    }
}

pub(crate) fn spending(words: Words) -> Spending {
    let scope = scope(&words.get::<Name>("of").unwrap(), words);
    match words.get("amount") {
        Some(amount) => Spending::Known(vec![Spent {
            scope,
            resource: "cpu".into(),
            flavor: "default".into(),
            day: 0,
            amount,
        }]),
        None => Spending::Unknown(vec![scope]),
    }
}

/// Returns the run times of a Workload that was admitted together with its reservation.
pub(crate) fn run_times(holding: &Holding) -> Option<Box<RunTimes>> {
    Some(Box::new(RunTimes {
        started_at: Some(holding.reserved_at),
        ends_at: holding.identity.run.map(|run| holding.reserved_at.plus(run.get().into())),
        billed: holding.usage.clone(),
        ..RunTimes::default()
    }))
}

#[test]
fn periods_follow_the_calendar() {
    // 2024-02-29, a Thursday.
    let day = 19_782;
    assert_eq!(Period::Day.around(day), day..day + 1);
    assert_eq!(Period::Week.around(day), day - 3..day + 4);
    assert_eq!(Period::Month.around(day), day - 28..day + 1);
    assert_eq!(Period::Month.around(-1), -31..0);
}

#[test]
fn a_day_of_a_time_zone_may_be_short() {
    let berlin = Calendar::new(jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    // The clocks go forward on 2026-03-29.
    let (day, hour) = (20_541, 3600);
    let noon = |day| Seconds::of_day(day).plus(12 * hour);
    assert_eq!(
        Vec::from_iter(berlin.days(noon(day - 1)..noon(day + 1))),
        [(day - 1, 11 * hour), (day, 23 * hour), (day + 1, 14 * hour)]
    );
}
