//! What became of a job, in sentences.

use berth_api::history::{JobRecord, Run, State};
use berth_insight::span;

use crate::commands::output::printable;

const MAX_NODES: usize = 8;

pub(crate) fn fate(job: &JobRecord) -> String {
    let end = job.ended.map(|end| format!(" at {end}")).unwrap_or_default();
    let result = match job.state {
        State::Finished => format!("It finished{end}"),
        State::Failed => format!("It failed{end}"),
        State::TimedOut => format!("It ran out of time{end}"),
        State::Deleted => format!("It was deleted{end}, before it had finished"),
        State::Unknown => format!("It was last seen{end}, and went while nothing was recording"),
        State::Waiting | State::Running | State::Deactivated => {
            format!("It was {} when it was last recorded", job.state.as_str())
        }
    };
    let cause = Some(&job.cause)
        .filter(|it| !it.is_empty() && matches!(job.state, State::Failed | State::Deactivated));
    let who = if job.user.is_empty() {
        "It was submitted".to_owned()
    } else {
        format!("{} submitted it", job.user)
    };
    let mut lines = vec![
        format!(
            "{} {}/{} is gone. {result}{}",
            job.kind,
            job.namespace,
            job.name,
            cause.map_or(".".to_owned(), |it| format!(": {it}"))
        ),
        format!("{who} to LocalQueue {} at {}.", job.local_queue, job.submitted),
    ];
    lines.extend(job.runs.is_empty().then(|| "It never started.".to_owned()));
    lines.extend(job.runs.iter().map(run));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn run(run: &Run) -> String {
    let names = |all: &mut dyn Iterator<Item = &berth_api::SmolStr>| {
        Vec::from_iter(all.map(|it| it.as_str())).join(", ")
    };
    let mut text = format!("  It ran from {}", run.start);
    text.extend(run.end.map(|_| format!(" for {}", span(run.seconds()))));
    text.extend(run.flavors.first().map(|_| format!(" on {}", names(&mut run.flavors.iter()))));
    let more = if run.nodes.len() > MAX_NODES { " and more" } else { "" };
    text.extend(
        run.nodes.first().map(|_| format!(" ({}{more})", names(&mut run.nodes.iter().take(MAX_NODES)))),
    );
    text.extend(run.cost.map(|cost| format!(", which cost {cost:.2}")));
    text.extend(run.stopped.as_ref().map(|stop| match &stop.by {
        Some(by) => format!(", and was preempted for {by}"),
        None => format!(", and was stopped ({})", stop.reason),
    }));
    text + "."
}
