//! Scenarios, a file for each behaviour, and properties of random histories.
#![allow(clippy::unwrap_used, reason = "a malformed scenario should fail its test")]

mod script;

mod block_admission;
mod cohorts;
mod fair_sharing;
mod flavors;
mod inheritance;
mod odd_input;
mod options;
mod ordering;
mod preemption;
mod preemption_rules;
mod preemptor_claims;
mod properties;
mod quota;
mod time;
mod topology;
mod waking;

#[test]
fn engine_can_be_copied_to_another_thread() {
    let mut copy = berth_engine::Engine::default().clone();
    assert!(!std::thread::spawn(move || copy.cycle(berth_engine::Seconds(0))).join().unwrap());
}
