//! An in-memory Kubernetes API server, for tests and demonstrations. It keeps nothing, and knows nothing of
//! Berth. `docs/sandbox.md` lists what it does and what it leaves out.
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
//! let sandbox = berth_sandbox::Sandbox::new(berth_sandbox::Settings::default());
//! let request = http::Request::get("/api/v1/namespaces/default").body(bytes::Bytes::new()).unwrap();
//! assert_eq!(sandbox.handle(request).await.status(), 200);
//! # });
//! ```

mod admission;
mod catalog;
mod collector;
mod convert;
mod deletion;
mod error;
mod fields;
mod json;
mod kinds;
mod names;
mod quantity;
mod rest;
mod reviews;
mod sandbox;
mod schema;
mod selector;
mod serve;
mod standins;
mod store;
mod validator;
mod webhook;

pub use rest::Body;
pub use sandbox::{Sandbox, Settings};
pub use serve::Server;
pub use standins::{RunningStandIns, StandIns};
pub use store::Change;
pub use validator::Validator;
pub use webhook::{WebhookCall, WebhookTarget};

/// The name by which webhooks know the one user.
pub const USER: &str = "sandbox-admin";
