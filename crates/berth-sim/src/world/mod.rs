//! Everyone but the manager: the cluster that a seed starts with, its users, and an outside controller.

pub(crate) mod devices;
pub(crate) mod outsider;
mod pods;
pub(crate) mod provisioning;
pub(crate) mod serving;
mod setup;
mod site;
pub(crate) mod time;
pub(crate) mod users;
mod variants;

pub(crate) use setup::Setup;
