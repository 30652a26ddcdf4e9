//! Which jobs wait for which others. A job is named `namespace/kind/name`.
//!
//! A change touches only the edges at that job, and goes further only where a job's fate changes.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;
use berth_api::annotations::{AFTER, AFTER_ANY, JobAnnotations, job_list};

/// The message of a job that will not start unless somebody acts begins with this.
pub const CANNOT_START: &str = "The workload cannot start";
const MAX_NAMED: usize = 3;
/// A job's record is written about so often while its prerequisites are met one by one.
const RECORDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Missing,
    Unfinished,
    Succeeded,
    Failed,
}

struct Prerequisite {
    progress: Progress,
    dependents: BTreeSet<SmolStr>,
}

#[derive(Default)]
struct Dependent {
    uid: SmolStr,
    texts: [SmolStr; 2],
    /// The value is true where any end will do.
    all: BTreeMap<SmolStr, bool>,
    unmet: BTreeSet<SmolStr>,
    /// These are unmet, and stay so unless somebody acts.
    obstacles: BTreeSet<SmolStr>,
    fault: Option<String>,
    is_circular: bool,
    /// The text of the stored record, and how many of the jobs it names.
    recorded: (SmolStr, usize),
    /// One that is met no longer shows it.
    has_lost_one: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    prerequisites: BTreeMap<SmolStr, Prerequisite>,
    dependents: BTreeMap<SmolStr, Dependent>,
    circular: BTreeSet<SmolStr>,
    may_have_new_cycles: bool,
    changed: BTreeSet<SmolStr>,
}

/// Returns the name without its namespace.
pub(super) fn short(job: &str) -> &str {
    job.split_once('/').map_or(job, |(_, rest)| rest)
}

impl Dependent {
    fn is_blocked(&self) -> bool {
        self.fault.is_some() || self.is_circular || !self.obstacles.is_empty()
    }

    fn needs_record(&self) -> bool {
        let unrecorded = (self.all.len() - self.unmet.len()).saturating_sub(self.recorded.1);
        unrecorded > 0
            && (self.unmet.is_empty() || self.has_lost_one || unrecorded * RECORDS >= self.all.len())
    }
}

impl Graph {
    pub(super) fn is_empty(&self) -> bool {
        self.dependents.is_empty()
    }

    pub(super) fn knows(&self, job: &str) -> bool {
        self.prerequisites.contains_key(job) || self.dependents.contains_key(job)
    }

    /// Returns the jobs whose message or record may have changed.
    pub(super) fn take_changed(&mut self) -> BTreeSet<SmolStr> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn set_progress(&mut self, job: &SmolStr, progress: Progress) {
        let Some(known) = self.prerequisites.get_mut(job).filter(|it| it.progress != progress) else {
            return;
        };
        let was_cancelled = std::mem::replace(&mut known.progress, progress) == Progress::Unfinished
            && progress == Progress::Missing;
        self.review(self.edges_from(job), was_cancelled.then_some(job));
    }

    /// `stated` holds the job's UID and annotations, while it exists and has not ended.
    pub(super) fn set_dependent(
        &mut self,
        job: &SmolStr,
        stated: Option<(&SmolStr, &JobAnnotations)>,
        progress_of: impl Fn(&str) -> Progress,
    ) {
        let stated = stated
            .map(|(uid, it)| (uid, [AFTER, AFTER_ANY].map(|key| it.get(key).cloned().unwrap_or_default())));
        let stated = stated.filter(|(_, texts)| texts.iter().any(|it| !it.is_empty()));
        if self.dependents.get(job).map(|it| (&it.uid, &it.texts)) == stated.as_ref().map(|it| (it.0, &it.1))
        {
            return;
        }
        let (before, mut edges) = (self.remove(job), Vec::new());
        if let Some((uid, texts)) = stated {
            let namespace = job.split('/').next().unwrap_or_default();
            let mut new = Dependent { uid: uid.clone(), ..Dependent::default() };
            for (key, text, any_end) in [(AFTER_ANY, &texts[1], true), (AFTER, &texts[0], false)] {
                match job_list(text) {
                    Ok(jobs) => {
                        new.all.extend(jobs.iter().map(|it| (format!("{namespace}/{it}").into(), any_end)))
                    }
                    Err(cause) => new.fault = Some(format!("{key} cannot be read: {cause}")),
                }
            }
            for (name, any_end) in &new.all {
                let was_met = before.uid == *uid
                    && before.all.get(name) == Some(any_end)
                    && !before.unmet.contains(name);
                new.unmet.extend((!was_met).then(|| name.clone()));
                let unknown = || Prerequisite { progress: progress_of(name), dependents: BTreeSet::new() };
                self.prerequisites.entry(name.clone()).or_insert_with(unknown).dependents.insert(job.clone());
                edges.push((name.clone(), job.clone()));
            }
            self.may_have_new_cycles |= self.prerequisites.contains_key(job)
                && new.unmet.iter().any(|it| it == job || self.dependents.contains_key(it));
            self.dependents.insert(job.clone(), Dependent { texts, ..new });
        }
        self.may_have_new_cycles |= self.circular.remove(job);
        self.changed.insert(job.clone());
        self.review([self.edges_from(job), edges].concat(), None);
    }

    fn remove(&mut self, job: &SmolStr) -> Dependent {
        let removed = self.dependents.remove(job).unwrap_or_default();
        for name in removed.all.keys() {
            if self
                .prerequisites
                .get_mut(name)
                .is_some_and(|it| it.dependents.remove(job) && it.dependents.is_empty())
            {
                self.prerequisites.remove(name);
            }
        }
        removed
    }

    /// Takes in what the job's Workload has stored.
    pub(super) fn set_record(&mut self, job: &SmolStr, text: &SmolStr) {
        let Some(own) = self.dependents.get_mut(job).filter(|it| it.recorded.0 != *text) else { return };
        let (namespace, was_blocked) = (job.split('/').next().unwrap_or_default(), own.is_blocked());
        let met = text.split(',').map(|name| SmolStr::from(format!("{namespace}/{name}")));
        let met: BTreeSet<_> = met.filter(|it| own.all.contains_key(it)).collect();
        own.unmet.retain(|it| !met.contains(it));
        own.obstacles.retain(|it| !met.contains(it));
        own.has_lost_one &= met.len() < own.all.len() - own.unmet.len();
        own.recorded = (text.clone(), met.len());
        self.changed.insert(job.clone());
        if was_blocked != own.is_blocked() {
            self.review(self.edges_from(job), None);
        }
    }

    fn edges_from(&self, job: &SmolStr) -> Vec<(SmolStr, SmolStr)> {
        let dependents = self.prerequisites.get(job).into_iter().flat_map(|it| &it.dependents);
        dependents.map(|it| (job.clone(), it.clone())).collect()
    }

    /// Each edge goes from a prerequisite to a dependent. A job that is deleted before its result has ended too.
    fn review(&mut self, mut edges: Vec<(SmolStr, SmolStr)>, cancelled: Option<&SmolStr>) {
        while let Some((name, job)) = edges.pop() {
            let progress = self.prerequisites.get(&name).map_or(Progress::Missing, |it| it.progress);
            let will_end = progress == Progress::Unfinished && !self.is_blocked(&name);
            let Some(own) = self.dependents.get_mut(&job) else { continue };
            let has_ended = progress == Progress::Failed || cancelled == Some(&name);
            let is_met = progress == Progress::Succeeded || (has_ended && own.all.get(&name) == Some(&true));
            let (was_blocked, was_obstacle) = (own.is_blocked(), own.obstacles.remove(&name));
            let is_new = is_met && own.unmet.remove(&name);
            match own.unmet.contains(&name) {
                true => own.obstacles.extend((!will_end).then_some(name)),
                false => own.has_lost_one |= progress == Progress::Missing,
            }
            self.may_have_new_cycles |= is_new && own.is_circular;
            if was_obstacle || own.is_blocked() || own.needs_record() || own.unmet.len() <= MAX_NAMED {
                self.changed.insert(job.clone());
            }
            if was_blocked != own.is_blocked() {
                edges.extend(self.edges_from(&job));
            }
        }
    }

    /// Whatever is left once the jobs that can start have been taken away, one by one, waits for a cycle.
    pub(super) fn find_cycles(&mut self) {
        if !std::mem::take(&mut self.may_have_new_cycles) {
            return;
        }
        let count = |own: &Dependent| own.unmet.iter().filter(|it| self.dependents.contains_key(*it)).count();
        let mut left: BTreeMap<_, _> = self.dependents.iter().map(|(job, it)| (job, count(it))).collect();
        let mut free: Vec<_> = left.extract_if(.., |_, count| *count == 0).map(|it| it.0).collect();
        while let Some(name) = free.pop() {
            let dependents = self.prerequisites.get(name).into_iter().flat_map(|it| &it.dependents);
            for job in dependents.filter(|it| self.dependents[*it].unmet.contains(name)) {
                if *left.entry(job).and_modify(|count| *count -= 1).or_default() == 0 {
                    free.extend(left.remove_entry(job).map(|it| it.0));
                }
            }
        }
        let circular: BTreeSet<_> = left.into_keys().cloned().collect();
        let flipped: Vec<_> = circular.symmetric_difference(&self.circular).cloned().collect();
        for job in &flipped {
            self.dependents.get_mut(job).into_iter().for_each(|it| it.is_circular = circular.contains(job));
        }
        self.circular = circular;
        self.review(flipped.iter().flat_map(|job| self.edges_from(job)).collect(), None);
        self.changed.extend(flipped);
    }

    pub(super) fn is_blocked(&self, job: &str) -> bool {
        self.dependents.get(job).is_some_and(Dependent::is_blocked)
    }

    /// Returns what it still waits for, each with whether any end will do, and how far that is.
    pub(super) fn unmet<'a>(
        &'a self,
        job: &str,
    ) -> impl Iterator<Item = (&'a SmolStr, bool, Progress)> + use<'a> {
        let own = self.dependents.get(job).into_iter();
        own.flat_map(|own| own.unmet.iter().map(|it| (it, own.all[it], self.prerequisites[it].progress)))
    }

    /// Returns the text to store, if that is due.
    pub(super) fn record(&self, job: &str) -> Option<String> {
        let own = self.dependents.get(job).filter(|it| it.needs_record())?;
        Some(
            own.all
                .keys()
                .filter(|it| !own.unmet.contains(*it))
                .map(|it| short(it))
                .collect::<Vec<_>>()
                .join(","),
        )
    }

    /// With many prerequisites, the message stays the same while they end, so that each does not cost a write.
    pub(super) fn message(&self, job: &str) -> Option<String> {
        let own = self.dependents.get(job).filter(|it| it.is_blocked() || !it.unmet.is_empty())?;
        let cause = match (&own.fault, own.obstacles.first()) {
            (Some(fault), _) => Some(fault.clone()),
            _ if own.is_circular => Some("the jobs that it waits for form a cycle".to_owned()),
            (None, obstacle) => obstacle.map(|name| {
                let fate = match self.prerequisites[name].progress {
                    Progress::Missing => "does not exist",
                    Progress::Unfinished => "cannot start",
                    Progress::Failed | Progress::Succeeded => "has failed",
                };
                format!("it waits for {}, which {fate}", short(name))
            }),
        };
        if let Some(cause) = cause {
            return Some(format!("{CANNOT_START}: {cause}"));
        }
        if own.unmet.len() > MAX_NAMED {
            return Some(format!("The workload waits for the {} jobs that it comes after", own.all.len()));
        }
        let each = self
            .unmet(job)
            .map(|(it, any, _)| format!("{} to {}", short(it), if any { "end" } else { "succeed" }));
        Some(format!("The workload waits for {}", each.collect::<Vec<_>>().join(" and ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(graph: &mut Graph, job: usize, key: &str, after: &str) {
        let annotations = JobAnnotations::of(&[(key.into(), after.into())].into());
        graph.set_progress(&name(job), Progress::Unfinished);
        graph.set_dependent(&name(job), Some((&name(job), &annotations)), |_| Progress::Unfinished);
        graph.find_cycles();
    }

    fn name(job: usize) -> SmolStr {
        format!("lab/job/j{job}").into()
    }

    #[test]
    fn a_failure_reaches_the_end_of_a_chain_and_a_second_try_undoes_that() {
        let mut graph = Graph::default();
        (1..1000).for_each(|job| state(&mut graph, job, AFTER, &format!("j{}", job - 1)));
        graph.set_progress(&name(0), Progress::Failed);
        assert_eq!(
            graph.message(&name(999)).unwrap(),
            format!("{CANNOT_START}: it waits for job/j998, which cannot start")
        );
        graph.set_progress(&name(0), Progress::Unfinished);
        graph.take_changed();
        for job in 0..999 {
            graph.set_progress(&name(job), Progress::Succeeded);
            assert_eq!(
                (Vec::from_iter(graph.take_changed()), graph.message(&name(job + 1))),
                (vec![name(job + 1)], None)
            );
        }
    }

    #[test]
    fn a_fan_in_is_written_a_few_times_whatever_its_size() {
        let (mut graph, mut writes) = (Graph::default(), 0);
        state(&mut graph, 0, AFTER_ANY, &(1..=1000).map(|job| format!("j{job} ")).collect::<String>());
        for job in 1..=1000 {
            assert!(graph.message(&name(0)).is_some());
            graph.set_progress(&name(job), [Progress::Succeeded, Progress::Failed][job % 2]);
            if let Some(record) = graph.record(&name(0)) {
                graph.set_record(&name(0), &record.into());
                writes += 1;
            }
        }
        assert_eq!((writes, graph.message(&name(0))), (RECORDS, None));
    }

    #[test]
    fn a_cycle_is_named_until_it_is_broken() {
        let mut graph = Graph::default();
        for (job, after) in [(1, "j2"), (2, "j3"), (3, "j1"), (4, "j4"), (5, "j0")] {
            state(&mut graph, job, AFTER, after);
        }
        assert!(graph.message(&name(2)).unwrap().ends_with("form a cycle"));
        assert_eq!([1, 2, 3, 4, 5].map(|job| graph.is_blocked(&name(job))), [true, true, true, true, false]);
        state(&mut graph, 3, AFTER, "j0");
        assert_eq!([1, 2, 3, 4].map(|job| graph.is_blocked(&name(job))), [false, false, false, true]);
    }
}
