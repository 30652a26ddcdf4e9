//! One module for each command.

mod api;
mod cluster;
pub(crate) mod completion;
pub(crate) mod connection;
mod discovery;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod extend;
mod extras;
mod files;
pub(crate) mod history;
pub(crate) mod import;
mod interruption;
pub(crate) mod kinds;
mod kueue_version;
pub(crate) mod kueuectl;
pub(crate) mod lint;
pub(crate) mod maintenance;
pub(crate) mod manager;
mod manager_namespace;
pub(crate) mod manifests;
pub(crate) mod output;
pub(crate) mod plan;
mod pods_of;
pub(crate) mod research;
mod rights;
pub(crate) mod sandbox;
pub(crate) mod shadow;
pub(crate) mod share;
pub(crate) mod simulate;
pub(crate) mod snapshot;
pub(crate) mod top;
pub(crate) mod ui;
pub(crate) mod usage;
mod values;

use self::output::{print, printable, warn};
