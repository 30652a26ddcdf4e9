//! Where a database is. Its password is never shown.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::any::AnyConnectOptions;
use sqlx::postgres::PgConnectOptions;

const FORMS: &str = "expected sqlite:PATH or postgres://USER@HOST/DATABASE";

#[derive(Clone)]
pub struct Location(Place);

#[derive(Clone)]
enum Place {
    Sqlite(String),
    Postgres { options: AnyConnectOptions, shown: String },
}

impl FromStr for Location {
    /// It does not repeat the text, which may hold a password.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("sqlite:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return match path {
                "" | ":memory:" => {
                    Err("SQLite needs the path of a file, as in sqlite:/history/berth.db".to_owned())
                }
                path => Ok(Self(Place::Sqlite(path.to_owned()))),
            };
        }
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err(FORMS.to_owned());
        }
        let invalid = |_| format!("the URL is not valid; {FORMS}, with the password in PGPASSWORD");
        let options = AnyConnectOptions::from_str(text).map_err(invalid)?;
        let parts = PgConnectOptions::from_url(&options.database_url).map_err(invalid)?;
        let (host, port, name) =
            (parts.get_host(), parts.get_port(), parts.get_database().unwrap_or_default());
        Ok(Self(Place::Postgres { shown: format!("postgres://{host}:{port}/{name}"), options }))
    }
}

impl Location {
    pub fn is_sqlite(&self) -> bool {
        matches!(self.0, Place::Sqlite(_))
    }

    pub fn has_password(&self) -> bool {
        let Place::Postgres { options: AnyConnectOptions { database_url: url, .. }, .. } = &self.0 else {
            return false;
        };
        url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password")
    }

    pub(crate) fn options(&self, may_write: bool) -> Result<AnyConnectOptions, sqlx::Error> {
        let options = match &self.0 {
            Place::Postgres { options, .. } => options.clone(),
            Place::Sqlite(path) => {
                let mode = if may_write { "rwc" } else { "ro" };
                format!("sqlite:{}?mode={mode}", utf8_percent_encode(path, NON_ALPHANUMERIC)).parse()?
            }
        };
        Ok(options.disable_statement_logging())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Sqlite(path) => write!(out, "sqlite:{path}"),
            Place::Postgres { shown, .. } => out.write_str(shown),
        }
    }
}
