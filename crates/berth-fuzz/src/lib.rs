//! Fuzz targets: each gives any bytes to one parser, and panics if a promise is broken.

mod files;
mod mutation;
mod requests;
mod values;

pub use mutation::mutated;

pub struct Target {
    pub name: &'static str,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<String>,
    pub accepts: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 8] = [
    values::QUANTITY,
    values::DURATION,
    values::ANNOTATION,
    files::CONFIGURATION,
    files::DESCRIPTION,
    files::TRACE,
    requests::REVIEW,
    requests::PATCH,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_accepts_its_seeds_and_refuses_something() {
        for target in TARGETS {
            for seed in (target.seeds)() {
                assert!((target.accepts)(seed.as_bytes()), "{} refuses {seed}", target.name);
                for input in (0..10).filter_map(|number| mutated(seed.as_bytes(), number)) {
                    (target.accepts)(&input);
                }
            }
            assert!(!(target.accepts)(b"[\xff"), "{}", target.name);
        }
    }
}
