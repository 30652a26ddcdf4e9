//! One page of the jobs that match a filter. Each part of it is read in the order of an index.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::history::{Gap, JobRecord, State};
use berth_api::{SmolStr, Time};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::Visible;
use crate::database::Cause;
use crate::sql::{Sql, gaps};

pub const MAX_PAGE: usize = 1000;
/// The end of a job that has none yet.
pub(crate) const OPEN: i64 = i64::MAX;
/// The longest life, in seconds, of the jobs with each value of the column `span`.
const SPANS: [i64; 5] = [3600, 86_400, 8 * 86_400, 64 * 86_400, i64::MAX];
/// Up to so many namespaces are read one by one, each from its own part of an index.
const FEW_NAMESPACES: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Filter {
    pub namespace: Option<SmolStr>,
    pub user: Option<SmolStr>,
    /// The name of a LocalQueue or of a ClusterQueue.
    pub queue: Option<SmolStr>,
    pub state: Option<State>,
    pub name: Option<SmolStr>,
    /// A job matches if it waited or ran at any time from `since` to before `until`.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub after: Option<Position>,
    /// It is kept between 1 and [`MAX_PAGE`].
    pub limit: usize,
}

/// A job's end and UID. Jobs are listed by these, the latest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Position(i64, String);

impl TryFrom<String> for Position {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parts = text.split_once('.').and_then(|(end, uid)| Some(Self(end.parse().ok()?, uid.to_owned())));
        parts.ok_or("it is not the position of a page")
    }
}

impl From<Position> for String {
    fn from(Position(end, uid): Position) -> Self {
        format!("{end}.{uid}")
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub jobs: Vec<JobRecord>,
    pub gaps: Vec<Gap>,
    /// It is set if more jobs match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Position>,
}

pub(crate) fn span_of(seconds: i64) -> i64 {
    SPANS.iter().filter(|longest| **longest < seconds).map(|_| 1).sum()
}

pub(crate) async fn read(
    connection: &mut AnyConnection,
    filter: &Filter,
    visible: &Visible,
    now: i64,
) -> Result<Page, Cause> {
    let limit = filter.limit.clamp(1, MAX_PAGE);
    let mut found = BTreeMap::new();
    for sql in statements(filter, visible) {
        // Once the page is full, only a job that ended later can still get on it.
        let least = found.keys().nth(limit).map(|Reverse(Position(end, _))| *end);
        // Without a bound on the end, SQLite sorts the whole table rather than walk an index.
        let sql = sql.text(" AND ended >= ").value(least.unwrap_or(i64::MIN));
        let sql = sql.text(" ORDER BY ended DESC, uid DESC LIMIT ");
        let rows = sql
            .value(i64::try_from(limit + 1).unwrap_or(OPEN))
            .rows::<(i64, String, String)>(connection)
            .await?;
        found.extend(rows.into_iter().map(|(end, uid, text)| (Reverse(Position(end, uid)), text)));
    }
    let next = found.keys().nth(limit - 1).filter(|_| found.len() > limit).map(|it| it.0.clone());
    let mut jobs = Vec::new();
    for text in found.values().take(limit) {
        let mut job: JobRecord = serde_json::from_str(text)?;
        for stop in job.runs.iter_mut().filter_map(|run| run.stopped.as_mut()) {
            stop.by
                .take_if(|name| !name.split_once('/').is_some_and(|(namespace, _)| visible.shows(namespace)));
        }
        jobs.push(job);
    }
    let [since, until] = [filter.since, filter.until].map(|time| time.map(|it| it.0.as_second()));
    let gaps = gaps(connection, visible, since.unwrap_or(0)..until.unwrap_or(OPEN), now).await?;
    Ok(Page { jobs, gaps, next })
}

/// Returns statements that together find every match.
fn statements(filter: &Filter, visible: &Visible) -> Vec<Sql> {
    let mut sql = Sql::new("SELECT ended, uid, record FROM jobs WHERE 1 = 1")
        .given(" AND submitter = ", filter.user.as_ref())
        .given(" AND state = ", filter.state.map(State::as_str))
        .given(" AND name = ", filter.name.as_ref())
        .given(" AND ended >= ", filter.since)
        .given(" AND submitted < ", filter.until);
    if let Some(Position(end, uid)) = &filter.after {
        sql = sql.text(" AND ended <= ").value(*end).text(" AND (ended < ").value(*end);
        sql = sql.text(" OR uid < ").value(uid.as_str()).text(")");
    }
    let only =
        |name: &SmolStr| Visible { namespaces: Some(vec![name.clone()]), cluster: visible.cluster.clone() };
    let scopes = match (&filter.namespace, &visible.namespaces) {
        (Some(name), _) => Vec::from_iter(visible.shows(name).then(|| only(name))),
        (None, Some(names)) if names.len() <= FEW_NAMESPACES => names.iter().map(only).collect(),
        (None, _) => vec![visible.clone()],
    };
    let by_queue = |sql: Sql| match &filter.queue {
        Some(name) => [" AND local_queue = ", " AND cluster_queue = "]
            .map(|column| sql.clone().text(column).value(name))
            .into(),
        None => vec![sql],
    };
    // A job that was there before `until` ends at most its own span after that.
    let by_span = |sql: Sql| match filter.until.map(|it| it.0.as_second()) {
        Some(until) => {
            let of_span = |(span, longest): (i64, i64)| {
                sql.clone()
                    .text(" AND span = ")
                    .value(span)
                    .text(" AND ended <= ")
                    .value(until.saturating_add(longest))
            };
            let longer = [4, 3, 2, 1, 0].into_iter().zip(SPANS.into_iter().rev()).map(of_span);
            let later = longer.map(|sql| sql.text(" AND ended >= ").value(until));
            later.chain([sql.clone().text(" AND ended < ").value(until)]).collect()
        }
        None => vec![sql],
    };
    scopes.iter().map(|scope| sql.clone().within(scope)).flat_map(by_queue).flat_map(by_span).collect()
}
