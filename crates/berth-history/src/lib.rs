//! The history of jobs, in SQLite or PostgreSQL. `docs/history.md` describes it.
//!
//! Both take the same SQL. Every value is a bound parameter, so names and messages stay text.

mod database;
mod location;
mod page;
mod report;
mod sql;
mod sums;
mod write;

pub use database::{Database, Error};
pub use location::Location;
pub use page::{Filter, MAX_PAGE, Page, Position};
pub use report::{Report, ReportFilter, UsageRow, WaitRow};
pub use sql::Visible;
