//! Jobs as rows under a header.

use std::io::Read;

use berth_api::{Quantity, ResourceList, SmolStr};
use csv::ByteRecord;

use super::conventions::{Conventions, Durations, Survey};
use super::{Job, Pods, Priority, Sink, TraceSummary, lines, rows};
use crate::spelling::did_you_mean;

const NAMES: [&str; 10] =
    ["name", "queue", "submit", "runtime", "limit", "pods", "priority", "user", "flavor", "topology"];
const NAME: usize = 0;
const SUBMIT: usize = 2;
const RUNTIME: usize = 3;
const LIMIT: usize = 4;
const PODS: usize = 5;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// The place of each of [`NAMES`], and of each resource.
struct Header {
    named: [Option<usize>; NAMES.len()],
    resources: Vec<(SmolStr, usize)>,
    width: usize,
}

/// Hands over each row that holds a job, and returns the warnings about the header.
fn for_each_row(
    head: &str,
    text: impl Read,
    resources: &[SmolStr],
    mut each: impl FnMut(&Header, u64, &ByteRecord) -> Result<(), String>,
) -> Result<Vec<String>, String> {
    let delimiter = lines(head).find_map(|line| {
        DELIMITERS.into_iter().find(|&delimiter| is_header(line.split(char::from(delimiter))))
    });
    let delimiter = delimiter.ok_or(
        "it is neither a table with the columns submit and runtime, nor the output of sacct -P, nor in the Standard Workload Format, nor a snapshot",
    )?;
    let (mut warnings, mut header) = (Vec::new(), None);
    rows::for_each(head, text, Some(delimiter), |line, row| {
        let titles = || row.iter().map(String::from_utf8_lossy);
        if row.iter().all(|cell| cell.trim_ascii().is_empty()) {
            return Ok(());
        }
        match &header {
            None if is_header(titles()) => header = Some(Header::new(titles(), resources, &mut warnings)?),
            Some(header) if !header.is_comment(row)? => match each(header, line, row) {
                // Concatenated exports repeat the header.
                Err(_) if is_header(titles()) => {}
                result => result?,
            },
            _ => {}
        }
        Ok(())
    })?;
    Ok(warnings)
}

/// Reads the whole table for the way in which it is written.
pub(super) fn survey(head: &str, text: impl Read) -> Result<Conventions, String> {
    let (mut survey, mut durations) =
        (Survey::default(), [RUNTIME, LIMIT].map(|it| (it, Durations::default())));
    for_each_row(head, text, &[], |header, _, row| {
        let cell =
            |place: usize| str::from_utf8(row.get(place)?).ok().map(|text| text.trim().trim_matches('"'));
        let named = [SUBMIT, RUNTIME, LIMIT, PODS].into_iter().filter_map(|index| header.named[index]);
        named.chain(header.resources.iter().map(|it| it.1)).filter_map(cell).for_each(|it| survey.note(it));
        for (index, column) in &mut durations {
            header.named[*index].and_then(cell).into_iter().for_each(|it| column.note(it));
        }
        Ok(())
    })?;
    durations.iter().try_for_each(|(index, column)| column.check(NAMES[*index]))?;
    Ok(survey.conventions())
}

pub(super) fn read(
    head: &str,
    text: impl Read,
    conventions: Conventions,
    resources: &[SmolStr],
    each: &mut Sink,
) -> Result<TraceSummary, String> {
    let (mut skipped, mut spreadsheet_dates) = (0, SpreadsheetDates::default());
    let warnings = for_each_row(head, text, resources, |header, line, row| {
        let Some(job) = header.job(line, row, conventions)? else {
            skipped += 1;
            return Ok(());
        };
        spreadsheet_dates
            .note(job.submit, header.named[SUBMIT].and_then(|place| row.get(place)).unwrap_or_default());
        each(job)
    })?;
    let summary = TraceSummary { skipped, warnings, ..TraceSummary::default() };
    match spreadsheet_dates.has_fraction && !spreadsheet_dates.has_other {
        true => Err(
            "submit: the values may be a spreadsheet's day numbers; save them as dates, or as whole seconds"
                .to_owned(),
        ),
        false => Ok(summary),
    }
}

/// A spreadsheet that has lost a column's format writes its dates as days since 1900.
#[derive(Default)]
struct SpreadsheetDates {
    has_fraction: bool,
    has_other: bool,
}

impl SpreadsheetDates {
    fn note(&mut self, submit: i64, cell: &[u8]) {
        let mut fraction = cell.iter().skip_while(|byte| !b".,".contains(byte));
        self.has_fraction |= fraction.any(|digit| (b'1'..=b'9').contains(digit));
        self.has_other |= !(30_000..60_000).contains(&submit);
    }
}

fn title(cell: &str) -> String {
    cell.trim_matches(|character: char| character.is_whitespace() || "\"'#\u{feff}".contains(character))
        .to_lowercase()
}

fn is_header(cells: impl Iterator<Item = impl AsRef<str>>) -> bool {
    let titles: Vec<_> = cells.map(|cell| title(cell.as_ref())).collect();
    ["submit", "runtime"].iter().all(|needed| titles.iter().any(|title| title == needed))
}

impl Header {
    fn new(
        cells: impl Iterator<Item = impl AsRef<str>>,
        covered: &[SmolStr],
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let titles: Vec<_> = cells.map(|cell| title(cell.as_ref())).collect();
        let mut header = Self { named: Default::default(), resources: Vec::new(), width: titles.len() };
        let resources = || covered.iter().map(SmolStr::as_str).chain(["cpu", "memory"]);
        for (place, title) in titles.iter().enumerate().filter(|(_, title)| !title.is_empty()) {
            let resource = resources().find(|name| name.eq_ignore_ascii_case(title));
            let repeated = if let Some(index) = NAMES.iter().position(|name| name == title) {
                header.named[index].replace(place).is_some()
            } else if let Some(resource) = resource.or(title.contains('/').then_some(title)) {
                let repeated = header.resources.iter().any(|(name, _)| name == resource);
                header.resources.push((resource.into(), place));
                repeated
            } else {
                let hint = did_you_mean(title, NAMES.into_iter().chain(resources()));
                warnings.push(format!("column {title:?} is ignored{hint}"));
                false
            };
            if repeated {
                return Err(format!("there are two columns named {title:?}"));
            }
        }
        Ok(header)
    }

    /// A row that begins with `#` is a comment, unless that is a part of its name.
    fn is_comment(&self, row: &ByteRecord) -> Result<bool, String> {
        let first = row.get(0).unwrap_or_default().trim_ascii();
        let Some(rest) = first.strip_prefix(b"#") else { return Ok(false) };
        let may_be_job = self.named[NAME] == Some(0) && row.len() == self.width;
        let has_time = || {
            self.named[SUBMIT]
                .and_then(|place| row.get(place))
                .is_some_and(|it| it.iter().any(u8::is_ascii_digit))
        };
        match rest.first().filter(|_| may_be_job && has_time()) {
            Some(b'0'..=b'9') => Ok(false),
            Some(b' ' | b'#') | None => Ok(true),
            Some(_) => Err(format!(
                "name: {:?} may be a job or a comment; take the # out of a name, or put a space after it",
                String::from_utf8_lossy(first)
            )),
        }
    }

    fn job(&self, line: u64, row: &ByteRecord, cells: Conventions) -> Result<Option<Job>, String> {
        if row.iter().skip(self.width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {}", row.len(), self.width));
        }
        let [name, queue, submit, runtime, limit, pods, priority, user, flavor, topology] =
            std::array::from_fn(|index| Cell {
                column: NAMES[index],
                bytes: self.named[index].and_then(|place| row.get(place)),
            });
        let submit = submit.read(|it| cells.instant(it))?.ok_or("submit: it is empty")?;
        if runtime.bytes.is_none() {
            return Err("runtime: the row ends before it".to_owned());
        }
        let (runtime, count) = (
            runtime.read(|it| cells.duration(it))?.unwrap_or(0),
            pods.read(|it| cells.integer(it))?.unwrap_or(1),
        );
        if runtime <= 0 || count <= 0 {
            return Ok(None);
        }
        let mut requests = ResourceList::new();
        for (resource, place) in &self.resources {
            let amount = Cell { column: resource, bytes: row.get(*place) }.read(|it| cells.quantity(it))?;
            requests
                .extend(amount.filter(|amount| !amount.is_zero()).map(|amount| (resource.clone(), amount)));
        }
        if self.resources.is_empty() {
            requests.insert("cpu".into(), Quantity::ONE);
        }
        let priority = priority.read(|text| match text.contains(char::is_alphabetic) {
            true => Ok(Priority::Class(text.into())),
            false => cells.integer(text).map(Priority::Value),
        })?;
        Ok(Some(Job {
            line: Some(line),
            name: name.read(|text| Ok(text.into()))?.unwrap_or_else(|| format!("line {line}").into()),
            queue: queue.read(|text| Ok(text.to_lowercase().into()))?.unwrap_or_default(),
            submit,
            runtime,
            possible_queues: Vec::new(),
            user: user.text()?,
            flavor: flavor.text()?,
            topology: topology.text()?,
            limit: limit.read(|it| cells.time_limit(it))?.flatten(),
            priority: priority.unwrap_or(Priority::Value(0)),
            pods: Pods::Alike { count, requests },
        }))
    }
}

struct Cell<'a> {
    column: &'a str,
    bytes: Option<&'a [u8]>,
}

impl Cell<'_> {
    fn text(&self) -> Result<SmolStr, String> {
        Ok(self.read(|text| Ok(text.into()))?.unwrap_or_default())
    }

    /// Returns `None` for a cell that is empty or missing.
    fn read<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        let text =
            str::from_utf8(self.bytes.unwrap_or_default()).map_err(|_| "the text is not UTF-8".to_owned());
        // A space after the delimiter keeps the quotes in the cell.
        let text = text.map(|text| Some(text.trim().trim_matches('"')).filter(|text| !text.is_empty()));
        text.and_then(|text| text.map(parse).transpose()).map_err(|cause| format!("{}: {cause}", self.column))
    }
}
