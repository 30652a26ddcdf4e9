//! A simulation's figures as people read them, on a terminal or in a page.

use super::{Figures, Simulation};
use crate::span::span;

const TITLES: [&str; 10] = [
    "QUEUE",
    "CONFIGURATION",
    "JOBS",
    "MEAN WAIT",
    "MEDIAN",
    "P95",
    "WORST",
    "PREEMPTIONS",
    "STUCK",
    "UTILISATION",
];

impl Simulation {
    /// The titles, then each ClusterQueue under each configuration, then the total of several queues.
    pub fn table(&self) -> Vec<Vec<String>> {
        let outcomes = || self.configurations.iter();
        let mut rows: Vec<_> = outcomes()
            .flat_map(|it| it.queues.iter().map(|(queue, figures)| row(queue, &it.name, figures)))
            .collect();
        rows.sort_by(|left, right| left[0].cmp(&right[0]));
        if rows.first().map(|row| &row[0]) != rows.last().map(|row| &row[0]) {
            rows.extend(outcomes().map(|it| row("(all)", &it.name, &it.total)));
        }
        rows.insert(0, TITLES.map(str::to_owned).into());
        if self.configurations.len() == 1 {
            rows.iter_mut().for_each(|row| drop(row.remove(1)));
        }
        rows
    }

    /// Returns the notes that go below the table.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.skipped > 0 {
            notes.push(format!("Skipped, for want of a runtime or pods: {}.", self.skipped));
        }
        let shares =
            self.left_out.iter().map(|(resource, share)| format!("{resource} {:.0}%", share * 100.0));
        notes.extend(
            shares
                .reduce(|all, one| format!("{all}, {one}"))
                .map(|shares| format!("Left out, of the hours that the cluster ran: {shares}.")),
        );
        for outcome in &self.configurations {
            let lead =
                if self.configurations.len() > 1 { format!(" with {}", outcome.name) } else { String::new() };
            if outcome.total.hit_limit > 0 {
                notes.push(format!("Stopped at their time limit{lead}: {}.", outcome.total.hit_limit));
            }
            let lost = outcome
                .total
                .lost_hours
                .iter()
                .filter(|(resource, _)| !berth_control::counts_bytes(resource));
            let lost = lost.map(|(resource, hours)| format!("{resource} {hours:.1}"));
            notes.extend(
                lost.reduce(|all, one| format!("{all}, {one}"))
                    .map(|it| format!("Resource-hours lost to stops{lead}: {it}.")),
            );
            if outcome.total.moves > 0 {
                notes.push(format!("Moves for gangs{lead}: {}.", outcome.total.moves));
            }
            notes.extend(outcome.estimates.iter().map(|it| {
 let [likely, face_value] = [&it.likely, &it.face_value].map(|it| format!("{} (median {})", span(it.mean_error_seconds), span(it.median_error_seconds)));
 format!("Mean error of {} start estimates{lead}: {likely}; with limits at face value {face_value}. Later than their bound: {}.", it.jobs, it.late)
}));
            for (queue, figures) in &outcome.queues {
                notes.extend(figures.first_stuck.iter().map(|first| {
                    format!("Stuck for good in {queue}{lead}: {}. The first is {first}", figures.stuck)
                }));
            }
        }
        notes
    }
}

fn row(queue: &str, configuration: &str, figures: &Figures) -> Vec<String> {
    #[expect(clippy::cast_possible_truncation, reason = "a mean of waits is in their range")]
    let mean = figures.mean_wait_seconds.round() as i64;
    let waits = [mean, figures.median_wait_seconds, figures.p95_wait_seconds, figures.worst_wait_seconds];
    let used = figures.utilisation.iter().map(|(resource, part)| format!("{resource} {:.1}%", part * 100.0));
    let used = used.reduce(|all, one| format!("{all}, {one}"));
    let mut row = vec![queue.to_owned(), configuration.to_owned(), figures.jobs.to_string()];
    row.extend(waits.map(|seconds| if figures.waits.is_empty() { "-".to_owned() } else { span(seconds) }));
    row.extend([
        figures.preemptions.to_string(),
        figures.stuck.to_string(),
        used.unwrap_or_else(|| "-".to_owned()),
    ]);
    row
}
