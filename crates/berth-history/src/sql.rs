//! Builds statements whose text is all literals, and whose values are all bound.

use berth_api::history::Gap;
use berth_api::{SmolStr, Time};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, FromRow};

use crate::database::Cause;

/// PostgreSQL cannot index a long text.
const LONGEST_KEY: usize = 253;
/// A recorder that has said nothing for so many seconds is behind, or has stopped.
const SILENCE_SECONDS: i64 = 60;

/// What a reader may see. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Visible {
    pub cluster: Option<SmolStr>,
    pub namespaces: Option<Vec<SmolStr>>,
}

impl Visible {
    pub(crate) fn shows(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|all| all.iter().any(|it| it == namespace))
    }
}

#[derive(Clone)]
pub(crate) enum Value {
    Text(String),
    Whole(i64),
    Real(f64),
}

/// This is for a name. PostgreSQL refuses a NUL, and one such name must not stop a whole batch.
impl From<&str> for Value {
    fn from(name: &str) -> Self {
        Self::Text(key(name))
    }
}

impl From<&SmolStr> for Value {
    fn from(name: &SmolStr) -> Self {
        name.as_str().into()
    }
}

/// This is for JSON, which is stored whole.
impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Whole(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Real(number)
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::Whole(time.0.as_second())
    }
}

pub(crate) fn key(name: &str) -> String {
    name[..name.floor_char_boundary(LONGEST_KEY)].replace('\0', "\u{fffd}")
}

pub(crate) fn time(second: i64) -> Time {
    Time(jiff::Timestamp::from_second(second).unwrap_or_default())
}

#[derive(Clone, Default)]
pub(crate) struct Sql {
    text: String,
    values: Vec<Value>,
}

impl Sql {
    pub(crate) fn new(text: &'static str) -> Self {
        Self::default().text(text)
    }

    pub(crate) fn text(mut self, text: &'static str) -> Self {
        self.text += text;
        self
    }

    pub(crate) fn value(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self.text += &format!("${}", self.values.len());
        self
    }

    /// Adds the text and the value, if there is a value.
    pub(crate) fn given(self, text: &'static str, value: Option<impl Into<Value>>) -> Self {
        value.into_iter().fold(self, |sql, value| sql.text(text).value(value))
    }

    /// Adds the values in brackets. There must be at least one.
    pub(crate) fn list(self, values: impl IntoIterator<Item = Value>) -> Self {
        let add = |sql: Self, (place, value)| sql.text(if place == 0 { "(" } else { ", " }).value(value);
        values.into_iter().enumerate().fold(self, add).text(")")
    }

    /// Keeps to the rows that the reader may see.
    pub(crate) fn within(self, visible: &Visible) -> Self {
        let sql = self.given(" AND cluster = ", visible.cluster.as_ref());
        match visible.namespaces.as_deref() {
            None => sql,
            Some([]) => sql.text(" AND 1 = 0"),
            Some(names) => sql.text(" AND namespace IN ").list(names.iter().map(Value::from)),
        }
    }

    pub(crate) async fn run(self, connection: &mut AnyConnection) -> Result<(), Cause> {
        let (text, arguments) = self.into_parts()?;
        sqlx::query_with(text, arguments).persistent(false).execute(connection).await?;
        Ok(())
    }

    pub(crate) async fn rows<T: for<'r> FromRow<'r, AnyRow> + Send + Unpin>(
        self,
        connection: &mut AnyConnection,
    ) -> Result<Vec<T>, Cause> {
        let (text, arguments) = self.into_parts()?;
        Ok(sqlx::query_as_with(text, arguments).persistent(false).fetch_all(connection).await?)
    }

    fn into_parts(self) -> Result<(AssertSqlSafe<String>, AnyArguments), sqlx::Error> {
        let mut arguments = AnyArguments::default();
        for value in self.values {
            let added = match value {
                Value::Text(text) => arguments.add(text),
                Value::Whole(number) => arguments.add(number),
                Value::Real(number) => arguments.add(number),
            };
            added.map_err(sqlx::Error::Encode)?;
        }
        Ok((AssertSqlSafe(self.text), arguments))
    }
}

/// Inserts the rows between `head` and `tail`, a few hundred to a statement.
pub(crate) async fn insert(
    connection: &mut AnyConnection,
    (head, tail): (&'static str, &'static str),
    rows: Vec<Vec<Value>>,
) -> Result<(), Cause> {
    for chunk in rows.chunks(200) {
        let mut sql = Sql::new(head);
        for (place, row) in chunk.iter().enumerate() {
            sql = sql.text(if place == 0 { " VALUES " } else { ", " }).list(row.clone());
        }
        sql.text(tail).run(connection).await?;
    }
    Ok(())
}

pub(crate) fn is_silent(complete_until: i64, now: i64) -> bool {
    complete_until < now - SILENCE_SECONDS
}

/// Returns the gaps that touch the period, the latest first.
pub(crate) async fn gaps(
    connection: &mut AnyConnection,
    visible: &Visible,
    period: std::ops::Range<i64>,
    now: i64,
) -> Result<Vec<Gap>, Cause> {
    let within = |sql: Sql| sql.given(" AND cluster = ", visible.cluster.as_ref());
    let behind = Sql::new("SELECT complete_until FROM progress WHERE complete_until < ").value(period.end);
    let behind = within(behind).rows::<(i64,)>(connection).await?.into_iter();
    let behind = behind
        .filter(|(from,)| is_silent(*from, now))
        .map(|(from,)| (from, now, "the recorder was behind or had stopped".to_owned()));
    let stored = Sql::new("SELECT began, ended, cause FROM gaps WHERE began < ")
        .value(period.end)
        .text(" AND ended >= ")
        .value(period.start);
    let stored = within(stored).text(" ORDER BY began DESC").rows::<(i64, i64, String)>(connection).await?;
    Ok(behind
        .chain(stored)
        .map(|(from, until, cause)| Gap { from: time(from), until: time(until), cause })
        .collect())
}
