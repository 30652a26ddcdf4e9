//! The sandbox's behavior, and that a real kube-apiserver agrees with it.

#![allow(clippy::unwrap_used)]

mod differential;

use berth_sandbox::{Sandbox, Settings};
use serde_json::Value;

fn sandbox(change: impl FnOnce(&mut Settings)) -> Sandbox {
    let mut settings = Settings { start: "2026-01-01T00:00:00Z".parse().unwrap(), ..Settings::default() };
    change(&mut settings);
    Sandbox::new(settings)
}

fn widget_definition() -> Value {
    berth_testbed::parse_yaml(include_str!("widget.yaml")).unwrap().remove(0)
}
