//! How one table writes its numbers and dates. A cell that can be read in two ways follows the cells that cannot.

/// A spreadsheet keeps a duration in days or hours, so none that it writes as a plain number is this large.
const MAX_SPREADSHEET_DURATION: f64 = 60.0;

/// Each field is `None` where the table shows neither way, or both.
#[derive(Clone, Copy, Default)]
pub(super) struct Conventions {
    pub(super) has_decimal_point: Option<bool>,
    pub(super) is_day_first: Option<bool>,
}

/// What has been seen of a table so far. Each pair says whether a "no" and a "yes" have been seen.
#[derive(Default)]
pub(super) struct Survey {
    decimal_point: [bool; 2],
    day_first: [bool; 2],
}

/// Returns true if the digits on both sides of a mark could be groups of thousands.
pub(super) fn may_be_thousands(before: &str, after: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && after.len() == 3
        && is_digits(before)
        && is_digits(after)
}

impl Survey {
    pub(super) fn note(&mut self, cell: &str) {
        if let [first, second, _] = cell.split('/').collect::<Vec<_>>()[..]
            && let (Ok(first @ ..=31), Ok(second)) = (first.parse::<u8>(), second.parse::<u8>())
        {
            self.day_first[1] |= first > 12;
            self.day_first[0] |= second > 12;
        }
        if !cell.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte)) {
            return;
        }
        let Some(last) = cell.rfind(['.', ',']) else { return };
        let (before, is_point, after) = (&cell[..last], &cell[last..=last] == ".", &cell[last + 1..]);
        let is_repeated = before.contains(if is_point { '.' } else { ',' });
        match is_repeated {
            // A mark that comes twice separates thousands, unless the cell is a date.
            true => self.decimal_point[usize::from(!is_point)] |= after.len() == 3,
            false => self.decimal_point[usize::from(is_point)] |= !may_be_thousands(before, after),
        }
    }

    pub(super) fn conventions(&self) -> Conventions {
        let settled = |[no, yes]: [bool; 2]| (no != yes).then_some(yes);
        Conventions { has_decimal_point: settled(self.decimal_point), is_day_first: settled(self.day_first) }
    }
}

/// Watches one column of durations for signs that it is not in seconds.
#[derive(Default)]
pub(super) struct Durations {
    first_fraction: Option<String>,
    has_seconds: bool,
}

impl Durations {
    pub(super) fn note(&mut self, cell: &str) {
        let is_grouped =
            cell.split_once(['.', ',']).is_some_and(|(before, after)| may_be_thousands(before, after));
        let Ok(number) = cell.replace(',', ".").parse::<f64>() else { return };
        self.has_seconds |= number >= MAX_SPREADSHEET_DURATION;
        if number.fract() != 0.0 && !is_grouped {
            self.first_fraction.get_or_insert_with(|| cell.to_owned());
        }
    }

    pub(super) fn check(&self, column: &str) -> Result<(), String> {
        match self.first_fraction.as_ref().filter(|_| !self.has_seconds) {
            Some(cell) => Err(format!(
                "{column}: values such as {cell:?} may be days, hours or seconds; give each a unit, as in 6h or 0.25s"
            )),
            None => Ok(()),
        }
    }
}
