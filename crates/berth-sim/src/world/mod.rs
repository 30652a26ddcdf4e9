//! Everyone but the manager: the cluster that a seed starts with, its users, and an outside controller.

pub(crate) mod outsider;
mod pods;
mod setup;
mod site;
pub(crate) mod time;
pub(crate) mod users;

pub(crate) use setup::Setup;
