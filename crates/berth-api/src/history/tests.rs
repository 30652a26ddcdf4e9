use super::*;

fn at(second: i64) -> Time {
    Time(jiff::Timestamp::constant(second, 0))
}

/// A sighting at `now` of a run that was admitted at second 100.
fn sighting(now: i64, cores: f64, state: State) -> JobRecord {
    let usage =
        vec![Usage { resource: "cpu".into(), amount: cores, cost_per_hour: Some(cores), ..Usage::default() }];
    let mut run = Run { start: at(100), admitted: at(100), seen: at(now), usage, ..Run::default() };
    let ended = (state != State::Running).then(|| at(now));
    ended.into_iter().for_each(|end| run.close(end));
    JobRecord { state, ended, runs: vec![run], version: now.unsigned_abs(), ..JobRecord::default() }
}

fn merged(sightings: &[JobRecord]) -> JobRecord {
    let mut record = sightings[0].clone();
    sightings[1..].iter().for_each(|it| record.merge(it.clone()));
    record
}

#[test]
fn a_resize_cuts_the_run_however_the_sightings_are_batched_or_repeated() {
    let all = [
        sighting(100, 4.0, State::Running),
        sighting(3700, 1.0, State::Running),
        sighting(7300, 1.0, State::Finished),
    ];
    let whole = merged(&all);
    let parts = Vec::from_iter(whole.runs.iter().map(|it| (it.resource_hours["cpu"], it.cost)));
    assert_eq!(parts, [(4.0, Some(4.0)), (1.0, Some(1.0))]);
    assert_eq!(merged(&[all[0].clone(), merged(&all[1..])]), whole);
    assert_eq!(merged(&[all[0].clone(), whole.clone(), whole.clone(), all[1].clone()]), whole);
}

#[test]
fn a_result_outlasts_its_job_and_a_late_sighting_undoes_nothing() {
    let [running, failed, deleted] = [(100, State::Running), (200, State::Failed), (300, State::Deleted)]
        .map(|(now, state)| sighting(now, 1.0, state));
    let record = merged(&[failed, running, deleted]);
    assert_eq!((record.state, record.ended, record.runs[0].seconds()), (State::Failed, Some(at(200)), 100));
}

#[test]
fn only_an_orderly_and_prompt_handover_leaves_no_gap() {
    let first = Batch { at: at(1000), existing: Some(BTreeSet::new()), ..Batch::default() };
    let gaps = |until, has_ended_in_order| {
        first.gaps(Some(Progress { complete_until: at(until), has_ended_in_order })).count()
    };
    assert_eq!([gaps(995, true), gaps(995, false), gaps(983, true), first.gaps(None).count()], [0, 1, 1, 0]);
}
