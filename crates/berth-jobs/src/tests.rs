//! The rest is in `tests/job_kinds`.

use berth_api::frameworks::Framework;

#[test]
fn every_built_in_description_passes_the_checks_that_an_administrators_must() {
    let kinds = Framework::ALL.iter().filter(|it| it.kind != "Job").filter_map(crate::built_in::build);
    let checked: Vec<_> = kinds.map(|mut kind| (kind.rules.check(), kind.resource.kind)).collect();
    assert_eq!(checked.len(), 13);
    assert!(checked.iter().all(|(errors, _)| errors.is_empty()), "{checked:?}");
}
