//! Past jobs, and the report for a period.

use std::collections::BTreeMap;

use berth_api::SmolStr;
use berth_history::{Database, Filter, Position, ReportFilter, UsageRow, Visible, WaitRow};
use http::StatusCode;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ROWS, ViewResult, is_common};
use crate::query::Query;
use crate::refusal::Refusal;

/// The most runs and nodes of one job that a list has.
const MAX_SHOWN: usize = 10;

fn given(query: &Query, name: &str) -> Option<SmolStr> {
    Some(query.text(name).trim()).filter(|text| !text.is_empty()).map(SmolStr::from)
}

fn unreadable(error: berth_history::Error) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, format!("Cannot read {error}."))
}

pub(crate) async fn jobs(database: &Database, query: &Query, visible: &Visible) -> ViewResult {
    let after = given(query, "after").map(|text| Position::try_from(text.to_string()));
    let filter = Filter {
        namespace: given(query, "namespace"),
        user: given(query, "user"),
        queue: given(query, "queue"),
        name: given(query, "q").and_then(|text| text.rsplit('/').next().map(SmolStr::from)),
        state: query.choice("state")?,
        after: after.transpose().map_err(|cause| Refusal::bad("after", cause))?,
        limit: ROWS,
        ..Filter::default()
    };
    let mut page = database.page(&filter, visible, Timestamp::now().as_second()).await.map_err(unreadable)?;
    for job in &mut page.jobs {
        job.runs.drain(..job.runs.len().saturating_sub(MAX_SHOWN));
        job.runs
            .iter_mut()
            .for_each(|run| run.nodes = std::mem::take(&mut run.nodes).into_iter().take(MAX_SHOWN).collect());
    }
    Ok(json!(page))
}

/// Hours are those of the chosen resource, and the cost is that of all.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Total {
    hours: f64,
    lost_hours: f64,
    cost: Option<f64>,
    jobs: i64,
    wait_seconds: i64,
    longest_wait_seconds: i64,
}

pub(crate) async fn report(database: &Database, query: &Query, visible: &Visible) -> ViewResult {
    let now = Timestamp::now();
    let today = jiff::tz::Offset::UTC.to_datetime(now).date();
    let day = |name, default: Date| {
        given(query, name).map_or(Ok(default), |text| {
            text.parse().map_err(|_| Refusal::bad(name, "must be a date such as 2026-01-31"))
        })
    };
    let (from, to) = (day("from", today.first_of_month())?, day("to", today)?);
    let filter = ReportFilter {
        from: Some(from),
        to: Some(to),
        namespace: given(query, "namespace"),
        ..ReportFilter::default()
    };
    let report = database.report(&filter, visible, now.as_second()).await.map_err(unreadable)?;

    let mut resources: Vec<_> =
        report.usage.iter().map(|it| (is_common(&it.resource), it.resource.as_str())).collect();
    resources.sort_unstable();
    resources.dedup();
    let resources: Vec<_> = resources.into_iter().map(|it| it.1).collect();
    let resource = resources
        .iter()
        .find(|it| **it == query.text("resource"))
        .or(resources.first())
        .copied()
        .unwrap_or_default();
    let by = |of_usage: fn(&UsageRow) -> &str, of_wait: fn(&WaitRow) -> Option<&str>| -> Value {
        let mut totals = BTreeMap::<&str, Total>::new();
        for row in &report.usage {
            let total = totals.entry(of_usage(row)).or_default();
            total.cost = total.cost.into_iter().chain(row.cost).reduce(|sum, cost| sum + cost);
            if row.resource == resource {
                (total.hours, total.lost_hours) =
                    (total.hours + row.hours, total.lost_hours + row.lost_hours);
            }
        }
        for (name, row) in report.waits.iter().filter_map(|row| Some((of_wait(row)?, row))) {
            let total = totals.entry(name).or_default();
            (total.jobs, total.wait_seconds) = (total.jobs + row.jobs, total.wait_seconds + row.seconds);
            total.longest_wait_seconds = total.longest_wait_seconds.max(row.longest_seconds);
        }
        let mut rows = Vec::from_iter(totals);
        rows.sort_by(|left, right| right.1.hours.total_cmp(&left.1.hours));
        json!({"total": rows.len(), "rows": rows[..rows.len().min(ROWS)]})
    };
    Ok(json!({
        "from": from, "to": to, "resource": resource, "resources": resources, "gaps": report.gaps,
        "all": by(|_| "", |_| Some("")),
        "teams": by(|it| &it.cluster_queue, |it| Some(&it.cluster_queue)),
        "users": by(|it| &it.user, |it| Some(&it.user)),
        "flavors": by(|it| &it.flavor, |_| None),
    }))
}
