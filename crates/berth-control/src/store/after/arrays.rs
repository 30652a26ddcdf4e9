//! Lets only so many tasks of an array hold or ask for quota at once.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::SmolStr;

/// The length of the name comes first, so that task 9 is before task 10.
type Tasks = BTreeSet<(usize, SmolStr)>;

#[derive(Default)]
struct Array {
    limit: usize,
    holding: Tasks,
    asking: Tasks,
    waiting: Tasks,
}

/// A task that holds quota, or that nothing else keeps from asking for it.
#[derive(PartialEq)]
pub(super) struct Task {
    pub(super) array: SmolStr,
    pub(super) limit: usize,
    pub(super) holds: bool,
}

#[derive(Default)]
pub(super) struct Arrays {
    arrays: BTreeMap<SmolStr, Array>,
    tasks: BTreeMap<SmolStr, Task>,
}

impl Arrays {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn knows(&self, job: &str) -> bool {
        self.tasks.contains_key(job)
    }

    /// Returns the tasks whose turn has come or gone.
    pub(super) fn set(&mut self, job: &SmolStr, task: Option<Task>) -> Vec<SmolStr> {
        if self.tasks.get(job) == task.as_ref() {
            return Vec::new();
        }
        let (member, before) = ((job.len(), job.clone()), self.tasks.remove(job));
        if let Some(array) = before.as_ref().and_then(|it| self.arrays.get_mut(&it.array)) {
            for tasks in [&mut array.holding, &mut array.asking, &mut array.waiting] {
                tasks.remove(&member);
            }
        }
        if let Some(task) = &task {
            let array = self.arrays.entry(task.array.clone()).or_default();
            array.limit = task.limit;
            if task.holds { &mut array.holding } else { &mut array.waiting }.insert(member);
        }
        let turned = before.iter().chain(&task).flat_map(|it| self.take_turns(&it.array)).collect();
        self.tasks.extend(task.map(|task| (job.clone(), task)));
        turned
    }

    fn take_turns(&mut self, name: &SmolStr) -> Vec<SmolStr> {
        let Some(Array { limit, holding, asking, waiting }) = self.arrays.get_mut(name) else {
            return Vec::new();
        };
        let (room, mut turned) = (limit.saturating_sub(holding.len()), Vec::new());
        while asking.len() != room {
            let (from, to) = match asking.len() > room {
                true => (asking.pop_last(), &mut *waiting),
                false => (waiting.pop_first(), &mut *asking),
            };
            let Some(task) = from else { break };
            turned.push(task.1.clone());
            to.insert(task);
        }
        if holding.is_empty() && asking.is_empty() {
            self.arrays.remove(name);
        }
        turned
    }

    pub(super) fn message(&self, job: &SmolStr) -> Option<String> {
        let array = self.arrays.get(&self.tasks.get(job)?.array)?;
        let waits = array.waiting.contains(&(job.len(), job.clone()));
        waits.then(|| {
            format!("The workload waits for its turn in an array that runs {} at a time", array.limit)
        })
    }
}
