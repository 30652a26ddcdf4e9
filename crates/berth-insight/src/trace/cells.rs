//! Numbers, times and durations as spreadsheets and people spell them.

use std::borrow::Cow;

use berth_api::{GoDuration, Quantity};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

/// About 3,000 years.
const MAX_SECONDS: f64 = 1e11;

/// Rounds up, so that a job that ran at all has a runtime.
pub(super) fn whole(text: &str) -> Result<i64, String> {
    let number = plain(text)?.parse::<f64>().ok().filter(|number| number.is_finite());
    let number = number.ok_or_else(|| format!("{text:?} is not a number"))?;
    if number.abs() > MAX_SECONDS {
        return Err(format!("{text} is over the limit of {MAX_SECONDS}"));
    }
    #[expect(clippy::cast_possible_truncation, reason = "it is whole, and within the limit")]
    Ok(number.ceil() as i64)
}

pub(super) fn small(number: i64) -> Result<i32, String> {
    i32::try_from(number).map_err(|_| format!("{number} is over the limit of {}", i32::MAX))
}

pub(super) fn integer(text: &str) -> Result<i32, String> {
    let number = whole(text)?;
    match plain(text)?.parse::<f64>().is_ok_and(|exact| exact.fract() == 0.0) {
        true => small(number),
        false => Err(format!("{text:?} is not a whole number")),
    }
}

pub(super) fn limit(seconds: i64) -> Option<i32> {
    (seconds > 0).then(|| small(seconds).unwrap_or(i32::MAX))
}

/// Returns the number with a decimal point, and without thousands separators.
fn plain(text: &str) -> Result<Cow<'_, str>, String> {
    let is_mark = |character: char| matches!(character, ' ' | '\'' | '\u{a0}' | '\u{202f}');
    if !text.contains(|character| character == ',' || is_mark(character)) {
        return Ok(text.into());
    }
    let bare = text.replace(is_mark, "");
    let Some((before, after)) = bare.rsplit_once(',') else { return Ok(bare.into()) };
    let digits = after.bytes().take_while(u8::is_ascii_digit).count();
    if digits == 3 && (before.contains(',') || after.contains('.')) {
        Ok(bare.replace(',', "").into())
    } else if digits == 3 && (1..=3).contains(&before.len()) && before != "0" {
        Err(format!("{text:?} may have a decimal comma or a thousands mark; write it without the comma"))
    } else {
        Ok(format!("{}.{after}", before.replace('.', "")).into())
    }
}

pub(super) fn quantity(text: &str) -> Result<Quantity, String> {
    let quantity = plain(text)?.parse::<Quantity>().ok().filter(|quantity| !quantity.is_negative());
    quantity.ok_or_else(|| format!("{text:?} is not an amount such as 2, 500m or 4Gi"))
}

/// Seconds, `1h30m`, or `[days-]hours:minutes:seconds`.
pub(super) fn duration(text: &str) -> Result<i64, String> {
    if !text.contains(|character: char| {
        character == ':' || character.is_alphabetic() && !matches!(character, 'e' | 'E')
    }) {
        return whole(text);
    }
    let (days, rest) = text.split_once(['-', 'd']).unwrap_or(("0", text));
    let rest = rest.replace(' ', "").to_lowercase();
    let seconds = match rest.split(':').map(|part| part.parse::<u32>().map(i64::from)).collect::<Vec<_>>()[..]
    {
        [Ok(hours), Ok(minutes), Ok(seconds)] => Some(hours * 3600 + minutes * 60 + seconds),
        [Ok(_), Ok(_)] => {
            return Err(format!("{text:?} may be hours or minutes; write hours:minutes:seconds"));
        }
        _ if rest.is_empty() => Some(0),
        _ => rest.parse::<GoDuration>().ok().map(|it| it.nanos().saturating_add(999_999_999) / 1_000_000_000),
    };
    let total =
        days.parse::<u16>().ok().zip(seconds).map(|(days, seconds)| i64::from(days) * 86_400 + seconds);
    total.ok_or_else(|| format!("{text:?} is not a duration such as 90, 1h30m or 01:30:00"))
}

/// Seconds, or a date and time. One without an offset is in UTC.
pub(super) fn instant(text: &str) -> Result<i64, String> {
    let seconds = if plain(text).is_ok_and(|it| it.parse::<f64>().is_ok()) {
        whole(text)?
    } else if let Ok(time) = text.parse::<Timestamp>() {
        time.as_second()
    } else if text.starts_with(|first: char| first.is_ascii_digit())
        && !text.contains([':', '-', '/'])
        && text.matches('.').count() < 2
        && !text.contains(' ')
    {
        duration(text)?
    } else {
        let time = TimeZone::UTC.to_timestamp(civil(text)?);
        time.map_err(|_| format!("{text:?} is out of range"))?.as_second()
    };
    if seconds < 0 { Err(format!("{text:?} is before the beginning of time")) } else { Ok(seconds) }
}

fn civil(text: &str) -> Result<DateTime, String> {
    let bare = text.trim_end_matches("UTC").trim_end();
    if let Ok(time) = bare.parse() {
        return Ok(time);
    }
    let spelt = |date: &str| {
        [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""].iter().find_map(|time| {
            let found = strtime::parse(format!("{date}{time}"), bare).ok()?.to_datetime().ok()?;
            // `%Y` takes two digits too.
            (found.year() >= 1000).then_some(found)
        })
    };
    let (day_first, month_first) = (spelt("%d/%m/%Y"), spelt("%m/%d/%Y"));
    if day_first.is_some() && month_first.is_some() && day_first != month_first {
        return Err(format!("{text:?} may have the day or the month first; write year-month-day"));
    }
    let others = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d %B %Y",
        "%d-%b-%Y",
        "%b %d, %Y",
        "%B %d, %Y",
    ];
    let found = day_first.or(month_first).or_else(|| others.into_iter().find_map(spelt));
    found.ok_or_else(|| format!("{text:?} is neither seconds nor a time such as 2026-01-31 10:00:00"))
}
