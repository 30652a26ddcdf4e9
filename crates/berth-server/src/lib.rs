//! What listens: webhooks, conversion, metrics, the visibility API and health probes, with their certificates.

mod access;
mod certificates;
mod health;
mod listen;
mod memory;
mod metrics;
mod profiles;
mod servers;
mod tls;
mod visibility;
mod webhooks;

pub use access::{Access, CacheTtls, Denial, User, Wanted, bearer_token};
pub use listen::{Responder, reply, serve};
pub use servers::{ServeError, Servers, serve_tls};
pub use visibility::Visibility;
pub use webhooks::Webhooks;
