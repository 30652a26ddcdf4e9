//! One target under libFuzzer. The script `run` builds and starts it.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, panic, process};

use berth_fuzz::{TARGETS, Target, mutated};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use rustix::time::{ClockId, clock_gettime};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("BERTH_FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("{name:?} is not one of {:?}", TARGETS.map(|target| target.name)))
});

/// For at most 8 KiB, in a build that is some twenty times slower than a release.
const SLOW: Duration = Duration::from_secs(1);

/// Not the time on the wall, which a crowded machine stretches.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn prepare() {
    panic::set_hook(Box::new(|panic| {
        if !berth_api::is_catching_panic() {
            eprintln!("{panic}");
            process::abort();
        }
    }));
    let (seeds, corpus) = ((TARGET.seeds)(), env::var_os("BERTH_FUZZ_CORPUS").map(PathBuf::from));
    let corpus = corpus.expect("BERTH_FUZZ_CORPUS names a folder");
    fs::create_dir_all(&corpus).expect("cannot make the corpus");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

fuzz_target!(init: prepare(), |input: &[u8]| {
    let is_slow = || {
    let began = cpu_time();
    (TARGET.accepts)(input);
    cpu_time() - began > SLOW
};
// A target's first run also sets it up.
assert!(!(is_slow() && is_slow()), "this input takes more than {SLOW:?} of CPU time");
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, largest: usize, seed: u32| {
    let by_structure = seed.is_multiple_of(2).then(|| mutated(&buffer[..size], seed.into())).flatten();
    match by_structure.filter(|input| input.len() <= largest) {
        Some(input) => {
            buffer[..input.len()].copy_from_slice(&input);
            input.len()
        }
        None => fuzzer_mutate(buffer, size, largest),
    }
});
