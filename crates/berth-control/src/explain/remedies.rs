//! Changes that would start the Workload now. None is offered unless a trial has started it.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use berth_api::{ResourceList, SmolStr};
use berth_engine::{Amount, Identity, PodSet, Toleration, Waiting};

use super::Case;
use super::answer::{Change, Reason, Shortage, Suggestion};
use super::edits::{Edit, raise_quota};
use crate::store::{to_amount, to_quantity};

/// So many taints are tried, and so many flavors.
const MAX_TRIED: usize = 4;
/// The longest limit that is offered to a job without one.
const MAX_MINUTES: i64 = 7 * 24 * 60;

impl Case {
    pub(super) fn remedies(&self, reasons: &[Reason]) -> Vec<Suggestion> {
        let shortages: Vec<_> = reasons
            .iter()
            .filter_map(|it| if let Reason::Short(it) = it { Some(&**it) } else { None })
            .collect();
        let elsewhere = self.elsewhere.iter().filter_map(|(name, waiting)| {
            self.offer(Change::LocalQueue { name: name.clone() }, waiting.clone())
        });
        let own: Vec<_> = match &self.waiting {
            // The rest would take a new job, and this one runs.
            Some(waiting) if waiting.pod_sets.iter().any(|it| it.inheritance.is_some()) => {
                return self
                    .higher_priority(waiting)
                    .into_iter()
                    .chain(self.more_quota(&shortages))
                    .collect();
            }
            Some(waiting) if !self.is_held => {
                let smaller = self.fewer_pods(waiting).or_else(|| self.smaller_pods(waiting, &shortages));
                [
                    smaller,
                    self.shorter_limit(waiting),
                    self.higher_priority(waiting),
                    self.toleration(waiting, reasons),
                ]
                .into_iter()
                .flatten()
                .collect()
            }
            Some(waiting) if self.can_be_released => {
                self.offer(Change::Release, waiting.clone()).into_iter().collect()
            }
            _ => Vec::new(),
        };
        own.into_iter().chain(elsewhere).chain(self.more_quota(&shortages)).collect()
    }

    /// Returns the changes with which a job that can never fit could start once the others have gone.
    pub(super) fn later_remedies(mut self, reasons: &[Reason]) -> Vec<Suggestion> {
        self.engine.keep_only(self.id);
        let mut reasons = reasons.to_vec();
        for reason in &mut reasons {
            if let Reason::Short(it) = reason {
                it.available = it.capacity.unwrap_or(it.available);
            }
        }
        let own = self.remedies(&reasons).into_iter().filter(|it| !matches!(it.change, Change::Quota { .. }));
        own.map(|it| Suggestion { later: true, ..it }).collect()
    }

    fn offer(&self, change: Change, mut waiting: Waiting) -> Option<Suggestion> {
        let (command, manifest) = match self.editor.edit(&change) {
            Edit::Command(command) => (Some(command), None),
            Edit::Manifest(text) => (None, Some(text)),
            Edit::Elsewhere => (None, None),
        };
        let resubmit = self.is_stored && command.is_none() && change != Change::Release;
        if resubmit {
            // A new job is the youngest of its queue, and has its whole limit again.
            let identity = &mut waiting.identity;
            (identity.queued_at, identity.uid) = (self.now, SmolStr::new_static("~"));
            identity.run = identity.run.map(|run| run.saturating_add(self.spent));
        }
        let mut engine = self.engine.clone();
        if change == Change::Release {
            self.released_with_it.iter().for_each(|(id, other)| engine.set_waiting(*id, other.clone()));
        }
        Some(Suggestion {
            start: self.trial(&mut engine, waiting)?,
            change,
            resubmit,
            later: false,
            command,
            manifest,
        })
    }

    /// Takes the pods from the largest pod set.
    fn fewer_pods(&self, waiting: &Waiting) -> Option<Suggestion> {
        let largest = waiting.pod_sets.iter().max_by_key(|pod_set| pod_set.count)?;
        first_that_works(usize::try_from(largest.count - 1).ok()?, |given_up| {
            let count = largest.count - 1 - i32::try_from(given_up).ok()?;
            let smaller = edited(waiting, |pod_set| {
                if pod_set.name == largest.name {
                    (pod_set.count, pod_set.min_count) =
                        (count, pod_set.min_count.map(|least| least.min(count)));
                }
            });
            self.offer(Change::Pods { pod_set: largest.name.clone(), count }, smaller)
        })
    }

    fn smaller_pods(&self, waiting: &Waiting, shortages: &[&Shortage]) -> Option<Suggestion> {
        let [only] = &waiting.pod_sets[..] else { return None };
        let mut shortages = shortages.to_vec();
        shortages.sort_by_key(|shortage| std::cmp::Reverse(shortage.available));
        shortages.into_iter().take(MAX_TRIED).find_map(|Shortage { resource, available, .. }| {
            let each = to_amount(resource, *available)
                .checked_div(Amount::from(only.count))
                .filter(|each| *each > 0)?;
            let smaller = edited(waiting, |pod_set| {
                pod_set
                    .requests
                    .iter_mut()
                    .filter(|(name, _)| name == resource)
                    .for_each(|request| request.1 = each);
            });
            self.offer(
                Change::Request { resource: resource.clone(), per_pod: to_quantity(resource, each) },
                smaller,
            )
        })
    }

    /// The limit is in whole minutes.
    fn shorter_limit(&self, waiting: &Waiting) -> Option<Suggestion> {
        let own = waiting.identity.run.map(|run| (i64::from(run.get()) - self.beyond_limit - 1) / 60);
        let longest =
            u32::try_from(own.unwrap_or(MAX_MINUTES)).ok().filter(|_| self.engine.has_time_rules())?;
        let shortest = u32::try_from((-self.beyond_limit).max(0) / 60 + 1).ok()?;
        first_that_works(usize::try_from((longest + 1).checked_sub(shortest)?).ok()?, |cut| {
            let seconds = (longest - u32::try_from(cut).ok()?) * 60;
            let run = NonZeroU32::new(u32::try_from(i64::from(seconds) + self.beyond_limit).ok()?);
            let identity = Identity { run, ..waiting.identity.clone() };
            self.offer(Change::TimeLimit { seconds }, Waiting { identity, ..waiting.clone() })
        })
    }

    fn higher_priority(&self, waiting: &Waiting) -> Option<Suggestion> {
        first_that_works(self.classes.len(), |index| {
            let (priority, name) = self.classes[index].clone();
            let identity = Identity { priority, ..waiting.identity.clone() };
            self.offer(Change::PriorityClass { name }, Waiting { identity, ..waiting.clone() })
        })
    }

    fn toleration(&self, waiting: &Waiting, reasons: &[Reason]) -> Option<Suggestion> {
        let taints = reasons
            .iter()
            .filter_map(|it| if let Reason::Unsuited { taint, .. } = it { taint.as_ref() } else { None });
        taints.collect::<BTreeSet<_>>().into_iter().take(MAX_TRIED).find_map(|key| {
            let toleration =
                Toleration { key: key.clone(), operator: "Exists".into(), ..Toleration::default() };
            let tolerant = edited(waiting, |pod_set| pod_set.placement.tolerations.push(toleration.clone()));
            self.offer(Change::Toleration { key: key.clone() }, tolerant)
        })
    }

    fn more_quota(&self, shortages: &[&Shortage]) -> Option<Suggestion> {
        let waiting = self.waiting.as_ref()?;
        // Its spec then only gives it a share of what providers report.
        if self.queues.get(&waiting.queue).is_some_and(|it| it.object.status.effective_quotas.is_some()) {
            return None;
        }
        let mut flavors: Vec<&SmolStr> = shortages.iter().map(|shortage| &shortage.flavor).collect();
        flavors.dedup();
        flavors.into_iter().take(MAX_TRIED).find_map(|flavor| {
            let lacking = shortages.iter().filter(|shortage| shortage.flavor == *flavor);
            let more: ResourceList =
                lacking.map(|shortage| (shortage.resource.clone(), shortage.missing)).collect();
            let mut queue = self.engine.queue(&waiting.queue)?.clone();
            let offered = queue
                .groups
                .iter_mut()
                .flat_map(|group| &mut group.flavors)
                .filter(|it| it.flavor == *flavor);
            for quota in offered.flat_map(|it| &mut it.quotas) {
                quota.nominal +=
                    more.get(&quota.resource).map_or(0, |more| to_amount(&quota.resource, *more));
            }
            let mut engine = self.engine.clone();
            engine.set_queue(&waiting.queue, Some(queue));
            let start = self.trial(&mut engine, waiting.clone())?;
            let command = self.queues.get(&waiting.queue).map(|it| raise_quota(&it.object, flavor, &more));
            let change = Change::Quota { flavor: flavor.clone(), more };
            Some(Suggestion { change, start, resubmit: false, later: false, command, manifest: None })
        })
    }
}

fn edited(waiting: &Waiting, edit: impl Fn(&mut PodSet)) -> Waiting {
    let mut pod_sets = waiting.pod_sets.to_vec();
    pod_sets.iter_mut().for_each(edit);
    Waiting { pod_sets: pod_sets.into(), ..waiting.clone() }
}

/// Bisects changes that grow with their index. If the largest fails, no other is tried.
fn first_that_works(count: usize, attempt: impl Fn(usize) -> Option<Suggestion>) -> Option<Suggestion> {
    let (mut low, mut high) = (0, count.checked_sub(1)?);
    let mut best = attempt(high)?;
    while low < high {
        let middle = low.midpoint(high);
        match attempt(middle) {
            Some(found) => (high, best) = (middle, found),
            None => low = middle + 1,
        }
    }
    Some(best)
}
