//! Takes objects into the store, and enqueues what depends on them.

mod classes;
mod jobs;
mod kinds;
mod live_settings;
mod pods;
mod queues;
mod workloads;
