//! Slurm's accounting records, as `sacct -P` or `sacct -p` prints them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use berth_api::{Quantity, ResourceList, SmolStr};

use super::conventions::Conventions;
use super::{Job, Pods, Sink, TraceSummary, lines, rows};

const CELLS: Conventions = Conventions { has_decimal_point: Some(true), is_day_first: None };
const ID: [&str; 2] = ["jobid", "jobidraw"];
const TRES: [&str; 2] = ["alloctres", "reqtres"];
const CPUS: [&str; 3] = ["alloccpus", "ncpus", "reqcpus"];
const GPU: &str = "gres/gpu";

fn titles(line: &str) -> Vec<String> {
    line.split('|').map(|title| title.trim().to_lowercase()).collect()
}

pub(super) fn is_sacct(head: &str) -> bool {
    let titles = titles(lines(head).next().unwrap_or_default());
    titles.len() > 1
        && titles.iter().any(|it| ID.contains(&it.as_str()))
        && !titles.iter().any(|it| it == "runtime")
}

/// A resource that has no quota in `covered` is left out, since a job that asked for it would never start.
pub(super) fn read(
    head: &str,
    text: impl Read,
    covered: &[SmolStr],
    each: &mut Sink,
) -> Result<TraceSummary, String> {
    let header = titles(lines(head).next().unwrap_or_default());
    let has = |names: &[&str]| header.iter().any(|title| names.contains(&title.as_str()));
    let has_runtime = has(&["elapsed", "elapsedraw"]) || (has(&["start"]) && has(&["end"]));
    if !(has(&["submit"]) && has_runtime && (has(&TRES) || has(&CPUS))) {
        return Err("it lacks a column; use sacct -P --format=JobID,User,Account,Partition,Submit,Elapsed,Timelimit,AllocTRES".to_owned());
    }
    let (mut summary, mut uncovered) = (TraceSummary::default(), BTreeSet::new());
    rows::for_each(head, text, None, |line, row| {
        let text = String::from_utf8_lossy(row.as_slice());
        let record = Record { header: &header, cells: text.split('|').map(str::trim).collect() };
        // A step, such as 11.batch, runs inside its job's allocation.
        if text.trim().is_empty() || titles(&text) == header || record.text(&ID).contains('.') {
            return Ok(());
        }
        if record.cells.len() != header.len() {
            return Err(format!("it has {} cells, and the header has {}", record.cells.len(), header.len()));
        }
        match record.job(line, covered, &mut uncovered)? {
            Some(job) => each(job)?,
            None => summary.skipped += 1,
        }
        Ok(())
    })?;
    summary
        .warnings
        .extend(uncovered.iter().map(|name| format!("{name} is left out, since no queue has quota for it")));
    Ok(summary)
}

struct Record<'a> {
    header: &'a [String],
    cells: Vec<&'a str>,
}

impl Record<'_> {
    /// Returns the first of those columns that has a value, with its title.
    fn find<'n>(&self, titles: &[&'n str]) -> Option<(&'n str, &str)> {
        titles.iter().find_map(|&title| {
            let cell = *self.cells.get(self.header.iter().position(|it| it == title)?)?;
            (!matches!(cell, "" | "None" | "Unknown")).then_some((title, cell))
        })
    }

    fn text(&self, titles: &[&str]) -> &str {
        self.find(titles).map_or("", |(_, cell)| cell)
    }

    fn read<T>(
        &self,
        titles: &[&str],
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.find(titles)
            .map(|(title, cell)| parse(cell).map_err(|cause| format!("{title}: {cause}")))
            .transpose()
    }

    fn job(
        &self,
        line: u64,
        covered: &[SmolStr],
        uncovered: &mut BTreeSet<String>,
    ) -> Result<Option<Job>, String> {
        let time = |title| self.read(&[title], instant);
        let runtime = match self.read(&["elapsedraw", "elapsed"], |it| CELLS.duration(&with_hours(it)))? {
            Some(seconds) => seconds,
            None => time("start")?.zip(time("end")?).map_or(0, |(start, end)| end - start),
        };
        let mut totals = self.read(&TRES, tres)?.unwrap_or_default();
        for (name, titles) in [("cpu", &CPUS[..]), ("node", &["allocnodes", "nnodes"][..])] {
            if let Some(amount) = self.read(titles, amount)? {
                totals.entry(name.to_owned()).or_insert(amount);
            }
        }
        let nodes = totals.remove("node").unwrap_or(1);
        if runtime <= 0 || nodes == 0 || totals.is_empty() {
            return Ok(None);
        }
        let mut requests = ResourceList::new();
        for (name, total) in totals {
            let (each, unit) = if name == "cpu" { (total.saturating_mul(1000), "m") } else { (total, "") };
            match resource_for(&name, covered)? {
                Some(resource) => requests.extend([(resource, quantity(each.div_ceil(nodes), unit)?)]),
                None => uncovered.extend([name]),
            }
        }
        let minutes = |text: &str| Ok(CELLS.time_limit(text)?.map(|minutes| minutes.saturating_mul(60)));
        let limit = self
            .read(&["timelimit"], |it| CELLS.time_limit(&with_hours(it)))?
            .or(self.read(&["timelimitraw"], minutes)?);
        let count =
            i32::try_from(nodes).map_err(|_| format!("{nodes} nodes are over the limit of {}", i32::MAX))?;
        Ok(Some(Job {
            line: Some(line),
            name: self.text(&ID).into(),
            possible_queues: ["account", "partition"]
                .map(|title| self.text(&[title]).to_lowercase().into())
                .into(),
            user: self.text(&["user"]).into(),
            submit: time("submit")?.ok_or("submit: it is empty")?,
            runtime,
            limit: limit.flatten(),
            pods: Pods::Alike { count, requests },
            ..Job::default()
        }))
    }
}

/// Slurm writes a date or a Unix time, so a small number is what a spreadsheet has made of one.
fn instant(text: &str) -> Result<i64, String> {
    match text.replace(',', ".").parse::<f64>() {
        Ok(..1e8) => {
            Err(format!("{text:?} may be a spreadsheet's day number; use the file as sacct wrote it"))
        }
        _ => CELLS.instant(text),
    }
}

/// Slurm leaves the hours out of a short duration.
fn with_hours(text: &str) -> String {
    if text.matches(':').count() == 1 && !text.contains('-') { format!("0:{text}") } else { text.to_owned() }
}

fn quantity(number: u64, unit: &str) -> Result<Quantity, String> {
    CELLS.quantity(&format!("{number}{unit}"))
}

/// Slurm's K, M, G, T and P are powers of 1,024.
fn amount(text: &str) -> Result<u64, String> {
    let spelt = if text.ends_with(['K', 'M', 'G', 'T', 'P']) { format!("{text}i") } else { text.to_owned() };
    let nanos =
        CELLS.quantity(&spelt).map_err(|_| format!("{text:?} is not an amount such as 8 or 16G"))?.nanos();
    u64::try_from(nanos / 1_000_000_000).map_err(|_| format!("{text} is too large"))
}

/// Reads a list such as `cpu=8,gres/gpu=2,mem=16G,node=1`. A GPU with a type is also counted without, if at all.
fn tres(text: &str) -> Result<BTreeMap<String, u64>, String> {
    let (mut totals, mut typed_gpus) = (BTreeMap::new(), 0u64);
    for pair in text.split(',') {
        match pair.split_once('=').ok_or_else(|| format!("{pair:?} is not of the form NAME=AMOUNT"))? {
            (name @ ("cpu" | "mem" | "node" | GPU), value) => {
                totals.extend([(name.to_owned(), amount(value)?)])
            }
            (name, value) if name.starts_with("gres/gpu:") => {
                typed_gpus = typed_gpus.saturating_add(amount(value)?)
            }
            _ => {}
        }
    }
    totals.entry(GPU.to_owned()).or_insert(typed_gpus);
    totals.retain(|name, total| *total > 0 || name == "node");
    Ok(totals)
}

fn resource_for(name: &str, covered: &[SmolStr]) -> Result<Option<SmolStr>, String> {
    let is_meant = |it: &&SmolStr| match name {
        GPU => it.rsplit('/').next() == Some("gpu"),
        "mem" => *it == "memory",
        _ => *it == name,
    };
    let meant: BTreeSet<_> = covered.iter().filter(is_meant).collect();
    match meant.into_iter().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        [one, other, ..] => Err(format!("{name} may be {one} or {other}; give queues with only one of them")),
    }
}
