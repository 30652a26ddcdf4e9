//! The world is everything but the manager: the cluster that a seed starts with, its users, and other controllers.

pub(crate) mod check_controller;
pub(crate) mod devices;
pub(crate) mod latest;
mod nodes;
mod pods;
pub(crate) mod provisioning;
mod scripts;
pub(crate) mod serving;
mod setup;
pub(crate) mod submitters;
pub(crate) mod time;
pub(crate) mod users;
mod variants;
mod waste;

pub(crate) use setup::Setup;
