//! Field management: who owns which field, and server-side apply.

mod compare;
pub(crate) mod entry;
pub(crate) mod manager;
mod merge;
mod set;
mod walk;
