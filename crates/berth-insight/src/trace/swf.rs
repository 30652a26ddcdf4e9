//! The Standard Workload Format of the Parallel Workloads Archive.

use std::io::Read;

use berth_api::{Quantity, ResourceList};

use super::{Job, Pods, Sink, TraceSummary, cells, lines, rows};

const FIELDS_NEEDED: usize = 9;
const STATUS: usize = 11;
const USER: usize = 12;

fn is_comment(line: &str) -> bool {
    line.starts_with([';', '#'])
}

pub(super) fn is_swf(head: &str) -> bool {
    let is_number = |field: &&str| field.parse::<f64>().is_ok();
    let first = lines(head).find(|line| !is_comment(line));
    first.is_some_and(|line| line.split_whitespace().skip(1).take_while(is_number).count() >= 3)
}

pub(super) fn read(head: &str, text: impl Read, each: &mut Sink) -> Result<TraceSummary, String> {
    let epoch = lines(head).find_map(|line| {
        line.strip_prefix(';')?.trim().strip_prefix("UnixStartTime:")?.trim().parse::<u32>().ok()
    });
    let mut summary = TraceSummary { epoch: epoch.unwrap_or(0).into(), ..TraceSummary::default() };
    // A job's line is held until the next job's, since the lines of its parts may follow it.
    let (mut held, mut highest, mut strays) = (None::<(Job, bool)>, None, 0);
    rows::for_each(head, text, None, |line, row| {
        let text = String::from_utf8_lossy(row.as_slice());
        if text.trim().is_empty() || is_comment(text.trim_start()) {
            return Ok(());
        }
        let fields: Vec<_> = text.split_whitespace().take(USER).collect();
        let (job, is_part) =
            (job(line, &fields)?, matches!(fields.get(STATUS - 1), Some(&("2" | "3" | "4"))));
        let number = fields[0].parse::<u64>().ok();
        match (held.as_mut().filter(|(it, _)| it.name == fields[0]), job) {
            (Some((earlier, true)), Some(part)) if is_part => earlier.runtime += part.runtime,
            (Some(_), _) if is_part => {}
            (Some(parts @ (_, true)), Some(whole)) => *parts = (whole, false),
            (None, _) if is_part && number.is_some() && number <= highest => strays += 1,
            (_, None) => summary.skipped += 1,
            (_, Some(job)) if job.submit < 0 => {
                return Err("field 2 (submit time): it is negative".to_owned());
            }
            (_, Some(job)) => held.replace((job, is_part)).into_iter().try_for_each(|(job, _)| each(job))?,
        }
        highest = highest.max(number);
        Ok(())
    })?;
    held.into_iter().try_for_each(|(job, _)| each(job))?;
    summary.warnings.extend((strays > 0).then(|| {
        format!("{strays} parts of preempted jobs stand apart from their jobs, whose first lines are taken to cover them")
    }));
    Ok(summary)
}

fn job(line: u64, fields: &[&str]) -> Result<Option<Job>, String> {
    if fields.len() < FIELDS_NEEDED {
        return Err(format!("it has {} fields, and a job needs at least {FIELDS_NEEDED}", fields.len()));
    }
    let number = |place: usize, meaning: &str| {
        cells::whole(fields[place - 1]).map_err(|cause| format!("field {place} ({meaning}): {cause}"))
    };
    let (submit, runtime, limit) =
        (number(2, "submit time")?, number(4, "runtime")?, number(9, "time limit")?);
    let processors = match number(8, "processors asked for")? {
        ..=0 => number(5, "processors used")?,
        asked => asked,
    };
    if runtime <= 0 || processors <= 0 {
        return Ok(None);
    }
    let requests = ResourceList::from([("cpu".into(), Quantity::ONE)]);
    Ok(Some(Job {
        line: Some(line),
        name: fields[0].into(),
        user: fields.get(USER - 1).filter(|it| **it != "-1").copied().unwrap_or_default().into(),
        submit,
        runtime,
        limit: cells::limit(limit),
        pods: Pods::Alike {
            count: cells::small(processors).map_err(|cause| format!("processors: {cause}"))?,
            requests,
        },
        ..Job::default()
    }))
}
