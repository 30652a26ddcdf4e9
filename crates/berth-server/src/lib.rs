//! What listens: webhooks, conversion, metrics, the visibility API and health probes, with their certificates.

mod access;
mod certificates;
mod health;
mod listen;
mod metrics;
mod servers;
mod tls;
mod visibility;
mod webhooks;

pub use servers::{ServeError, Servers};
pub use webhooks::Webhooks;
