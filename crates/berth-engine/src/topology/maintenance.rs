//! The windows in which nodes are out of service, and the runs that would meet them.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use super::Node;
use crate::{Name, Seconds};

/// A node is out of service from `from` until just before `until`, which may be [`Seconds::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Maintenance {
    pub from: Seconds,
    pub until: Seconds,
}

/// The time for which pods would be on their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stay {
    start: Seconds,
    end: Seconds,
}

impl Stay {
    /// It meets no window.
    pub(super) const NONE: Self = Self { start: Seconds(i64::MIN), end: Seconds(i64::MIN) };

    /// Without an end, the pods may stay for ever. They always stay for at least a second.
    pub(crate) fn new(start: Seconds, end: Option<Seconds>) -> Self {
        let start = start.min(Seconds::NEVER.plus(-1));
        Self { start, end: end.unwrap_or(Seconds::NEVER).max(start.plus(1)) }
    }

    pub(crate) fn of_run(start: Seconds, run: Option<NonZeroU32>) -> Self {
        Self::new(start, run.map(|run| start.plus(run.get().into())))
    }

    pub(crate) fn longer_by(self, seconds: u32) -> Self {
        Self { end: self.end.plus(seconds.into()), ..self }
    }
}

impl Node {
    pub(super) fn maintenance_during(&self, stay: Stay) -> Option<Maintenance> {
        self.maintenance.filter(|it| it.from < stay.end && stay.start < it.until)
    }
}

/// The times at which the windows of all nodes begin and end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Windows {
    starts: BTreeSet<(Seconds, Name)>,
    ends: BTreeSet<(Seconds, Name)>,
}

impl Windows {
    pub(super) fn replace(&mut self, node: &str, before: Option<Maintenance>, after: Option<Maintenance>) {
        if let Some(Maintenance { from, until }) = before {
            self.starts.remove(&(from, node.into()));
            self.ends.remove(&(until, node.into()));
        }
        if let Some(Maintenance { from, until }) = after {
            self.starts.insert((from, node.into()));
            self.ends.insert((until, node.into()));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Returns one value for all the stays that meet the same windows, so that those share their cached capacities.
    pub(crate) fn round(&self, stay: Stay) -> Stay {
        let last_before = |times: &BTreeSet<(Seconds, Name)>, limit| {
            times.range(..(limit, Name::default())).next_back().map(|(time, _)| *time)
        };
        Stay {
            start: last_before(&self.ends, stay.start.plus(1)).unwrap_or(Stay::NONE.start),
            end: last_before(&self.starts, stay.end).map_or(Stay::NONE.end, |from| from.plus(1)),
        }
    }

    pub(crate) fn next_start(&self, after: Seconds) -> Option<Seconds> {
        first_after(&self.starts, after)
    }

    pub(crate) fn next_end(&self, after: Seconds) -> Option<Seconds> {
        first_after(&self.ends, after)
    }
}

fn first_after(times: &BTreeSet<(Seconds, Name)>, after: Seconds) -> Option<Seconds> {
    let first = times.range((after.plus(1), Name::default())..).next();
    first.map(|(time, _)| *time).filter(|time| *time < Seconds::NEVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rounded_stay_meets_the_same_windows() {
        let (mut windows, mut nodes) = (Windows::default(), Vec::new());
        for (name, from, until) in [("a", 2, 4), ("b", 3, 7), ("c", 7, 8), ("d", 9, Seconds::NEVER.0)] {
            let maintenance = Some(Maintenance { from: Seconds(from), until: Seconds(until) });
            windows.replace(name, None, maintenance);
            nodes.push(Node { maintenance, ..Node::default() });
        }
        let met = |stay| Vec::from_iter(nodes.iter().map(|node| node.maintenance_during(stay).is_some()));
        for (start, run) in (0..11).flat_map(|start| (0..11).map(move |run| (start, run))) {
            let stay = Stay::of_run(Seconds(start), NonZeroU32::new(run));
            assert_eq!(met(windows.round(stay)), met(stay), "{stay:?}");
        }
        assert_eq!(met(Stay::of_run(Seconds(4), NonZeroU32::new(3))), [false, true, false, false]);
    }
}
