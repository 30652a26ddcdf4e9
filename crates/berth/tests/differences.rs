//! Every recorded decision that may differ from Kueue's names its row in `docs/differences.md`.

const DECISIONS: &str = include_str!("../../../.ci/differing-decisions");
const DIFFERENCES: &str = include_str!("../../../docs/differences.md");

/// Returns true if the line, of the form `CASE  SECTION: "OPENING WORDS"`, names exactly one row.
fn names_one_row(line: &str) -> bool {
    let reference = line.split_once("  ").and_then(|(_, reference)| reference.split_once(": \""));
    let Some((section, rest)) = reference else { return false };
    let Some((opening, _)) = rest.split_once('"') else { return false };
    let (heading, row) = (format!("## {section}"), format!("| {opening}"));
    let lines = DIFFERENCES.lines().skip_while(|line| *line != heading).skip(1);
    lines.take_while(|line| !line.starts_with("## ")).filter(|line| line.starts_with(&row)).count() == 1
}

#[test]
fn every_differing_decision_names_its_row() {
    let cases = DECISIONS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let unexplained: Vec<_> = cases.filter(|line| !names_one_row(line)).collect();
    assert!(unexplained.is_empty(), "these name no single row of docs/differences.md: {unexplained:#?}");
}

#[test]
fn a_vague_or_wrong_reference_names_no_row() {
    for line in [
        "fair-0001  See Scheduling.",
        "fair-0001  Scheduling: \"Can\".",
        "fair-0001  Scheduling: \"Does what no row says\".",
        "fair-0001  Topology: \"Can evict in circles\".",
    ] {
        assert!(!names_one_row(line), "{line}");
    }
}
