//! Puts a manager under load on a real control plane. Kubernetes' Job controller and scheduler run, and a
//! pretend kubelet, so pods come and go. Every figure is taken from outside the manager.

mod census;
mod compare;
mod loads;
mod manager;
mod objects;
mod service;
mod site;
mod soak;

pub use compare::Compare;
pub use soak::Soak;
