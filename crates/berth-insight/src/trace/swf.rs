//! The Standard Workload Format of the Parallel Workloads Archive.

use std::io::Read;

use berth_api::{Quantity, ResourceList};

use super::{Job, Pods, Priority, Sink, TraceSummary, cells, lines, rows};

const FIELDS_READ: usize = 9;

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
    rows::for_each(head, text, None, |line, row| {
        let text = String::from_utf8_lossy(row.as_slice());
        if text.trim().is_empty() || is_comment(text.trim_start()) {
            return Ok(());
        }
        match job(line, &text)? {
            Some(job) => each(job)?,
            None => summary.skipped += 1,
        }
        Ok(())
    })?;
    Ok(summary)
}

fn job(line: u64, text: &str) -> Result<Option<Job>, String> {
    let fields: Vec<_> = text.split_whitespace().take(FIELDS_READ).collect();
    if fields.len() < FIELDS_READ {
        return Err(format!("it has {} fields, and a job needs at least {FIELDS_READ}", fields.len()));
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
    if submit < 0 {
        return Err("field 2 (submit time): it is negative".to_owned());
    }
    let requests = ResourceList::from([("cpu".into(), Quantity::ONE)]);
    Ok(Some(Job {
        line: Some(line),
        name: fields[0].into(),
        queue: Default::default(),
        submit,
        runtime,
        limit: cells::limit(limit),
        priority: Priority::Value(0),
        pods: Pods::Alike {
            count: cells::small(processors).map_err(|cause| format!("processors: {cause}"))?,
            requests,
        },
    }))
}
