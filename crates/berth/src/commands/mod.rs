//! One module for each command.

mod cluster;
mod connection;
mod files;
pub(crate) mod kinds;
pub(crate) mod manager;
pub(crate) mod manifests;
pub(crate) mod output;
pub(crate) mod plan;
pub(crate) mod sandbox;
pub(crate) mod simulate;

use self::output::{print, printable, warn};
