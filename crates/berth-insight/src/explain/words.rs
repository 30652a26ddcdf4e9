//! An explanation in plain words.

use berth_api::ResourceList;
use berth_control::explain::{
    Change, Eviction, Explanation, Holders, JobName, Jobs, Limit, Moves, Prerequisite, Protection, Reason,
    Shortage, Start, State, Suggestion, Unschedulable,
};
use berth_control::{JobState, JobStatus};

/// The text comes unescaped from the objects, so a terminal or a page must escape it.
pub struct Line {
    pub depth: usize,
    pub text: String,
}

/// Returns the explanation as paragraphs. The first begins with the verdict.
pub fn lines(answer: &Explanation) -> Vec<Vec<Line>> {
    let words = Words(answer);
    let under = |title: &str, lines: Vec<Line>| match lines.is_empty() {
        true => lines,
        false => [line(0, title)].into_iter().chain(lines).collect(),
    };
    let mut suggestions: Vec<_> = answer
        .suggestions
        .iter()
        .flat_map(|it| {
            let paste = it.command.iter().chain(&it.manifest).map(|text| line(2, text));
            [line(1, words.suggestion(it))].into_iter().chain(paste)
        })
        .collect();
    let has_no_way = suggestions.is_empty() && answer.moves.is_none();
    if has_no_way && answer.state == State::Waiting && answer.missing_right.is_none() {
        suggestions.push(line(1, "Nothing that was tried would start it now; it has to wait its turn."));
    }
    let paragraphs = [
        words.heading(),
        answer
            .eviction
            .iter()
            .map(|it| words.eviction(it))
            .chain(words.earlier_evictions())
            .chain(answer.notes.iter().cloned())
            .chain(answer.moves.iter().map(|it| words.moves(it)))
            .map(|it| line(0, it))
            .collect(),
        answer.unschedulable.iter().flat_map(|it| words.unschedulable(it)).collect(),
        under("Why:", answer.reasons.iter().flat_map(|it| words.reason(it)).collect()),
        under("It comes after:", answer.after.iter().map(prerequisite).collect()),
        under("What would help:", suggestions),
        under("More cannot be told:", answer.missing_right.iter().map(|it| line(1, it)).collect()),
    ];
    paragraphs.into_iter().filter(|lines| !lines.is_empty()).collect()
}

fn line(depth: usize, text: impl Into<String>) -> Line {
    Line { depth, text: text.into() }
}

fn prerequisite(Prerequisite { job, depth, any_end, state }: &Prerequisite) -> Line {
    let state = state.map_or("missing", crate::tables::state_in_words);
    line(depth + 1, format!("{job} ({state}), which must {}", if *any_end { "end" } else { "succeed" }))
}

fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

fn amounts(list: &ResourceList) -> String {
    list.iter().map(|(resource, amount)| format!("{amount} {resource}")).collect::<Vec<_>>().join(", ")
}

struct Words<'a>(&'a Explanation);

impl Words<'_> {
    fn name(&self, job: &JobName) -> String {
        let place = if job.namespace == self.0.job.namespace {
            String::new()
        } else {
            format!(" in {}", job.namespace)
        };
        format!("{}/{}{place}", job.kind.to_lowercase(), job.name)
    }

    fn jobs(&self, jobs: &Jobs) -> String {
        let named = jobs.named.iter().map(|job| self.name(job)).collect::<Vec<_>>().join(", ");
        match jobs.count.saturating_sub(jobs.named.len()) {
            1 if named.is_empty() => "a job of another namespace".to_owned(),
            rest if named.is_empty() => format!("{rest} jobs of other namespaces"),
            0 => named,
            rest => format!("{named} and {rest} more"),
        }
    }

    fn heading(&self) -> Vec<Line> {
        let answer = self.0;
        let since = answer.since.map(|time| format!(" since {time}")).unwrap_or_default();
        let JobStatus { state: job_state, until, .. } = answer.job_status.clone().unwrap_or_default();
        let preempts = answer.start.as_ref().is_some_and(|it| it.preempts.count > 0);
        let verdict = match (answer.state, answer.stored) {
            _ if job_state == JobState::TimedOut => "has timed out".to_owned(),
            _ if job_state == JobState::Failed => "has failed".to_owned(),
            _ if until.is_some() => format!("is under notice, and runs until {}", until.unwrap_or_default()),
            (State::Starting, true) if preempts => {
                "starts once the jobs that it preempts have stopped".to_owned()
            }
            (State::Starting, true) if answer.start.as_ref().is_some_and(|it| it.shrinks.is_some()) => {
                "starts once the pods that it takes from other jobs have ended".to_owned()
            }
            (State::Waiting, false) if answer.missing_right.is_some() => "is not in its queue yet".to_owned(),
            (State::Waiting, false) => "would have to wait".to_owned(),
            (State::Waiting, true) => "is waiting".to_owned(),
            (State::NeverFits, _) => "can never start as it is, even if nothing else ran".to_owned(),
            (State::Held, _) if answer.workload.is_empty() && answer.missing_right.is_some() => {
                "is not in its queue yet".to_owned()
            }
            (State::Held, _) if answer.workload.is_empty() => "has no Workload".to_owned(),
            (State::Held, false) => "would be held back".to_owned(),
            (State::Held, true) => "is held back".to_owned(),
            (State::Starting, false) => "would start now".to_owned(),
            (State::Starting, true) => "is about to start".to_owned(),
            (State::Reserved, _) => format!("has had its quota{since}, but may not start yet"),
            (State::Admitted, _) => format!("has been admitted{since}"),
            (State::Stopping, _) => "is evicted, and keeps its quota until its pods have stopped".to_owned(),
            (State::Finished, _) => "has finished".to_owned(),
            (State::NotQueued, _) => "is not queued".to_owned(),
        };
        let mut lines = vec![line(0, format!("{} {verdict}.", self.name(&answer.job)))];
        let mut route = format!("Queue: {}/{}", answer.job.namespace, answer.local_queue);
        route.extend(
            (!answer.cluster_queue.is_empty()).then(|| format!(", ClusterQueue {}", answer.cluster_queue)),
        );
        route
            .extend((!answer.cohorts.is_empty()).then(|| format!(", cohort {}", answer.cohorts.join(" > "))));
        lines.extend((!answer.local_queue.is_empty()).then(|| line(1, route)));
        let asks = answer.asks.iter().map(|ask| {
            let role = if answer.asks.len() > 1 { format!(" {}", ask.pod_set) } else { String::new() };
            let total = if ask.total.is_empty() { "nothing".to_owned() } else { amounts(&ask.total) };
            format!("{total} for {}{role}", counted(ask.pods, "pod"))
        });
        let asks = asks.reduce(|all, one| format!("{all}; {one}"));
        lines.extend(asks.map(|asks| line(1, format!("Asks: {asks}, at priority {}", answer.priority))));
        lines.extend(
            answer.ends_at.map(|end| line(1, format!("Ends: no later than {end}, at its time limit"))),
        );
        lines.extend(answer.position.iter().map(|position| {
            let of = position.waiting.map(|all| format!(" of {all}")).unwrap_or_default();
            let behind =
                (position.ahead.count > 0).then(|| format!(", behind {}", self.jobs(&position.ahead)));
            line(1, format!("Position: {}{of}{}", position.ahead.count + 1, behind.unwrap_or_default()))
        }));
        lines.extend(answer.estimated_start.iter().map(|estimate| {
            let times = [("likely at", estimate.likely), ("no later than", estimate.no_later_than)];
            let known = times.into_iter().filter_map(|(lead, time)| Some(format!("{lead} {}", time?)));
            line(
                1,
                format!(
                    "Starts: {}",
                    known.reduce(|all, one| format!("{all}, {one}")).unwrap_or("unknown".into())
                ),
            )
        }));
        lines.extend(
            answer
                .start
                .iter()
                .map(|it| line(1, format!("Gets: {}{}", counted(it.pods, "pod"), self.start(it)))),
        );
        lines
    }

    fn moves(&self, Moves { jobs, due }: &Moves) -> String {
        match due {
            None => format!("To make room for it, Berth is moving {}.", self.jobs(jobs)),
            Some(due) => format!(
                "Moving {} would make room for it. Berth does that once its wait outweighs the work that is lost, which for the work so far is at {due}.",
                self.jobs(jobs)
            ),
        }
    }

    fn start(&self, start: &Start) -> String {
        let mut text = String::new();
        text.extend((!start.flavors.is_empty()).then(|| format!(" on {}", start.flavors.join(" and "))));
        text.extend(
            (start.preempts.count > 0).then(|| format!(", preempting {}", self.jobs(&start.preempts))),
        );
        text.extend(start.shrinks.iter().map(|jobs| format!(", taking pods from {}", self.jobs(jobs))));
        text.extend(
            (!start.checks.is_empty())
                .then(|| format!(", subject to admission check {}", start.checks.join(" and "))),
        );
        text
    }

    fn eviction(&self, eviction: &Eviction) -> String {
        let Eviction { at, reason, preemption, by, message, times } = eviction;
        let tally = if *times > 1 { format!(" It has been evicted {times} times.") } else { String::new() };
        let ground = match preemption.as_deref() {
            None => {
                return format!(
                    "It was evicted at {at} ({reason}): {}.{tally}",
                    message.trim_end_matches('.')
                );
            }
            Some("InClusterQueue") => "which goes first in their ClusterQueue",
            Some("InCohortReclamation") => "which took back quota that this job's ClusterQueue had borrowed",
            Some("InCohortFairSharing") => "whose ClusterQueue had a smaller share of the cohort",
            Some("ConfigurablePreemption") => "whose PreemptionConfig has a rule that allows it",
            Some("InCohortReclaimWhileBorrowing") => "which borrows too, at a higher priority",
            Some(other) => other,
        };
        let preemptor =
            if by.count > 0 { self.jobs(by) } else { "a job that is gone or out of sight".to_owned() };
        format!("It was preempted at {at} by {preemptor}, {ground}.{tally}")
    }

    /// The last eviction has its own sentence for as long as the job has not come back from it.
    fn earlier_evictions(&self) -> Option<String> {
        let counts = self.0.evictions.iter().filter(|_| self.0.eviction.is_none()).map(|it| {
            let cause = if it.cause.is_empty() { String::new() } else { format!(", {}", it.cause) };
            format!("{} ({}{cause})", counted(it.count, "time"), it.reason)
        });
        counts
            .reduce(|all, one| format!("{all} and {one}"))
            .map(|counts| format!("Earlier, it was evicted {counts}."))
    }

    fn unschedulable(&self, Unschedulable { pods, message }: &Unschedulable) -> [Line; 2] {
        [line(0, format!("No node has been found for {}:", self.jobs(pods))), line(1, sentence(message))]
    }

    fn reason(&self, reason: &Reason) -> Vec<Line> {
        let text = match reason {
            Reason::Short(shortage) => return self.shortage(shortage),
            Reason::Told { message } => sentence(message),
            Reason::Unsuited { pod_set, message, .. } => self.of_pod_set(pod_set, message),
            Reason::Behind { head, strict: true } => {
                format!("The queue is StrictFIFO, and its head, {}, cannot start yet.", self.jobs(head))
            }
            Reason::Behind { head, .. } => {
                format!("The head of the queue, {}, keeps its place until it has started.", self.jobs(head))
            }
            Reason::Check { name, state, message } => {
                let note = if message.is_empty() { String::new() } else { format!(": {message}") };
                sentence(&format!("admission check {name} says {state:?}{note}"))
            }
        };
        vec![line(1, text)]
    }

    fn of_pod_set(&self, pod_set: &str, text: &str) -> String {
        sentence(&if self.0.asks.len() > 1 {
            format!("for pod set {pod_set}, {text}")
        } else {
            text.to_owned()
        })
    }

    fn shortage(&self, shortage: &Shortage) -> Vec<Line> {
        let Shortage { pod_set, flavor, resource, needs, available, missing, withheld, .. } = shortage;
        let lack = match shortage.capacity {
            Some(most) => format!("flavor {flavor} can never give it {needs} {resource}, only {most}"),
            None => format!(
                "flavor {flavor} is {missing} {resource} short: it needs {needs}, with {available} free"
            ),
        };
        let mut limit = match &shortage.limit {
            Limit::QueueQuota(name) => format!("The limit is the quota of ClusterQueue {name}."),
            Limit::QueueBorrowing(name) => {
                format!("The limit is the quota and borrowingLimit of ClusterQueue {name}.")
            }
            Limit::CohortQuota(name) => format!("The limit is all that is shared in cohort {name}."),
            Limit::CohortBorrowing(name) => {
                format!("The limit is the quota and borrowingLimit of cohort {name}.")
            }
        };
        limit.extend((!withheld.is_zero()).then(|| format!(" Others' lendingLimit keeps {withheld} idle.")));
        let mut lines = vec![line(1, self.of_pod_set(pod_set, &lack)), line(2, limit)];
        lines.extend(shortage.holders.iter().flat_map(|holders| self.holders(holders)));
        let rest = shortage.holders_left_out;
        lines.extend(
            (rest > 0).then(|| line(2, format!("The rest is held by {}.", counted(rest, "more job")))),
        );
        lines
    }

    fn holders(&self, holders: &Holders) -> [Line; 2] {
        let Holders { cluster_queue, amount, jobs, protection } = holders;
        let own = &self.0.cluster_queue;
        let why = match protection {
            Protection::None => "It may preempt there, but that would not make enough room.".to_owned(),
            Protection::NoPreemptionInQueue => {
                format!("It may not preempt there: {own} has withinClusterQueue: Never.")
            }
            Protection::NoReclaim => {
                format!("It may not preempt there: {own} has reclaimWithinCohort: Never.")
            }
            Protection::InactiveQueue => {
                "It may not preempt there: that ClusterQueue is inactive.".to_owned()
            }
            Protection::WithinQuota => "It may not preempt there: that quota is not borrowed.".to_owned(),
            Protection::Priority => "It may not preempt there: its priority is not higher.".to_owned(),
            Protection::MinimumRuntime => {
                "It may not preempt there yet: the minimum runtime is not over.".to_owned()
            }
            Protection::Backfill => {
                "It may not preempt there: behind the first of its queue, it may only reclaim quota that is not booked.".to_owned()
            }
            Protection::AboveQuota => {
                format!("It may not preempt there: it asks for more than the quota of {own}.")
            }
            Protection::WouldBorrow => format!("It may not preempt there: {own} would be borrowing too."),
            Protection::Share => {
                format!("Fair sharing lets it take too little there, given the share that {own} would have.")
            }
            Protection::Unstoppable => {
                "It cannot preempt there: the API server refuses the writes that would stop them.".to_owned()
            }
            Protection::WouldReclaim => {
                "A preemption rule reaches there, but that queue would reclaim its own quota at once.".to_owned()
            }
            Protection::Displacer => {
                "It may not preempt there: that is where its own quota has just gone.".to_owned()
            }
        };
        [
            line(2, format!("{amount} held in ClusterQueue {cluster_queue} by {}.", self.jobs(jobs))),
            line(3, why),
        ]
    }

    fn suggestion(&self, Suggestion { change, start, resubmit, later, command, .. }: &Suggestion) -> String {
        let (whole, several) =
            (self.0.asks.iter().map(|ask| i64::from(ask.pods)).sum::<i64>(), self.0.asks.len() > 1);
        let condition = match change {
            Change::Release => "Once that is lifted,".to_owned(),
            Change::Pods { pod_set, count } if several => {
                format!("With {} in pod set {pod_set},", counted(count, "pod"))
            }
            Change::Pods { count, .. } => format!("With {},", counted(count, "pod")),
            Change::Request { resource, per_pod } => format!("With {per_pod} {resource} for each pod,"),
            Change::TimeLimit { seconds } => format!("With a time limit of {} minutes,", seconds / 60),
            Change::PriorityClass { name } => format!("With priority class {name},"),
            Change::Toleration { key } => format!("With a toleration of the taint {key},"),
            Change::LocalQueue { name } => format!("In LocalQueue {name},"),
            Change::Quota { flavor, more } => {
                format!("If an administrator added {} of {flavor} to {},", amounts(more), start.cluster_queue)
            }
        };
        let is_part = start.pods < whole && !matches!(change, Change::Pods { .. });
        let part = if is_part { format!(" with {}", counted(start.pods, "pod")) } else { String::new() };
        let cost = match change {
            Change::Release if command.is_none() => " Lifting it may take an administrator.",
            _ if *resubmit => " That takes a new job, which gives up this one's place.",
            _ => "",
        };
        let when = if *later { "could start, once there is room," } else { "would start now" };
        format!("{condition} it {when}{part}{}.{cost}", self.start(start))
    }
}

fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}
