//! What listens: webhooks, conversion and health probes, with their certificates.

mod certificates;
mod health;
mod listen;
mod servers;
mod tls;
mod webhooks;

pub use servers::{ServeError, Servers};
pub use webhooks::Webhooks;
