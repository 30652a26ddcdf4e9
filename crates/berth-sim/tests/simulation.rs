//! These tests run a handful of seeds, and show that the simulation itself can be trusted.

use berth_sim::{Counts, Features, MODES, Mode, Options, Plant, simulate};
use clap::ValueEnum;

#[test]
fn a_handful_of_seeds_are_clean() {
    // In the last two, a pod group is a victim only while its admission is being written.
    for seed in (0..5).chain([6911, 7686]) {
        assert_eq!(simulate(seed, Options::default()).violation, None, "seed {seed}");
    }
}

#[test]
fn a_few_seeds_of_each_mode_are_clean() {
    for mode in &MODES[1..] {
        for seed in 0..3 {
            assert_eq!(simulate(seed, mode.options()).violation, None, "--{} --replay {seed}", mode.name);
        }
    }
}

#[test]
fn a_mode_misses_only_the_events_that_have_not_happened() {
    let mode = Mode::of(Options::default()).unwrap();
    assert!(mode.missing(&Counts::new()).contains(&"admitted"));
    let missing = mode.missing(&simulate(0, mode.options()).counts);
    assert!(!missing.is_empty() && !missing.contains(&"admitted"), "{missing:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| simulate(seed, Options { trace: true, ..Options::default() }).trace;
    let first = [100, 101].map(trace);
    assert!(first[0].len() > 100 && first[0] != first[1]);
    let again = std::thread::spawn(move || [101, 100].map(trace)).join().unwrap();
    for (first, again) in first.iter().zip(again.iter().rev()) {
        assert_eq!(first.iter().zip(again).find(|(one, other)| one != other), None);
        assert_eq!(first.len(), again.len());
    }
}

#[test]
fn each_planted_fault_is_caught_by_its_checker() {
    for plant in Plant::value_variants() {
        let options = Options { plant: Some(*plant), ..Options::default() };
        let mut caught = (0..60).filter_map(|seed| simulate(seed, options).violation);
        assert!(caught.any(|violation| violation.checker == plant.caught_by()), "{plant:?} went unnoticed");
    }
}

fn assert_clean(seed: u64, features: Features) {
    assert_eq!(simulate(seed, Options { features, ..Options::default() }).violation, None);
}

#[test]
fn a_gated_pod_that_a_new_stateful_set_adopts_is_not_stranded() {
    assert_clean(13, Features { serving: true, ..Features::default() });
}

#[test]
fn a_victim_is_not_preempted_without_end_beside_a_reserved_window() {
    assert_clean(296, Features { time: true, ..Features::default() });
}

#[test]
fn a_rule_and_a_reclaim_do_not_take_turns_for_ever() {
    assert_clean(132, Features { latest: true, time: true, ..Features::default() });
}

#[test]
fn a_rule_takes_a_job_of_its_own_queue_that_is_protected_only_from_others() {
    assert_clean(188, Features { latest: true, time: true, ..Features::default() });
}

#[test]
fn a_preemptor_heeds_a_window_that_is_set_while_its_victim_stops() {
    assert_clean(6052, Features { waste: true, ..Features::default() });
}

#[test]
fn a_failed_hosts_pod_rejoins_its_slice_although_a_short_one_is_elsewhere() {
    assert_clean(4990, Features { waste: true, ..Features::default() });
}
