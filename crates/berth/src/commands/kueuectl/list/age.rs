//! Spans of time as kubectl shows them.

use berth_api::Time;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

/// Below each bound, the units that are shown.
const STEPS: [(i64, &[(i64, char)]); 9] = [
    (2 * MINUTE, &[(1, 's')]),
    (10 * MINUTE, &[(MINUTE, 'm'), (1, 's')]),
    (3 * HOUR, &[(MINUTE, 'm')]),
    (8 * HOUR, &[(HOUR, 'h'), (MINUTE, 'm')]),
    (2 * DAY, &[(HOUR, 'h')]),
    (8 * DAY, &[(DAY, 'd'), (HOUR, 'h')]),
    (2 * YEAR, &[(DAY, 'd')]),
    (8 * YEAR, &[(YEAR, 'y'), (DAY, 'd')]),
    (i64::MAX, &[(YEAR, 'y')]),
];

pub(super) fn between(start: Time, end: Time) -> String {
    let seconds = end.0.as_second() - start.0.as_second();
    // Clocks may differ by a second.
    if seconds <= 0 {
        return if seconds < -1 { "<invalid>" } else { "0s" }.to_owned();
    }
    let units = STEPS.iter().find(|(bound, _)| seconds < *bound).map_or(&[][..], |(_, units)| units);
    let (mut left, mut shown) = (seconds, String::new());
    for (unit, letter) in units {
        if left >= *unit {
            shown += &format!("{}{letter}", left / unit);
        }
        left %= unit;
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_spans_lose_their_small_units() {
        let spans =
            [-2, -1, 119, 120, 599, 601, 3 * HOUR + 61, 47 * HOUR, 49 * HOUR, 729 * DAY, 731 * DAY, 9 * YEAR];
        let shown = spans.map(|it| between(Time::default(), Time(jiff::Timestamp::from_second(it).unwrap())));
        assert_eq!(shown.join(" "), "<invalid> 0s 119s 2m 9m59s 10m 3h1m 47h 2d1h 729d 2y1d 9y");
    }
}
