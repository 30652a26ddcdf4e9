//! A count of what runs, taken from the pods and the Jobs alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::Value;

use crate::objects::gpus_of;

#[derive(Default)]
pub(crate) struct Census {
    /// The GPUs of each pod that has a node and has not ended, by name, and since when it has them.
    running: BTreeMap<String, (u32, Instant)>,
    gpus: u32,
    most_gpus: u32,
    starts: u32,
    gpu_seconds: f64,
    complete: BTreeSet<String>,
    failed: BTreeSet<String>,
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}

impl Census {
    pub(crate) fn see_pod(&mut self, pod: &Value, is_gone: bool, now: Instant) {
        let has_ended = is_gone || matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        if has_ended {
            if let Some((gpus, since)) = self.running.remove(&name(pod)) {
                self.gpus -= gpus;
                self.gpu_seconds += f64::from(gpus) * (now - since).as_secs_f64();
            }
        } else if pod["spec"]["nodeName"].is_string() && !self.running.contains_key(&name(pod)) {
            self.running.insert(name(pod), (gpus_of(pod), now));
            self.gpus += gpus_of(pod);
            self.most_gpus = self.most_gpus.max(self.gpus);
            self.starts += 1;
        }
    }

    pub(crate) fn see_job(&mut self, job: &Value) {
        let conditions = job["status"]["conditions"].as_array().into_iter().flatten();
        for condition in conditions.filter(|it| it["status"] == "True") {
            match condition["type"].as_str() {
                Some("Complete") => self.complete.insert(name(job)),
                Some("Failed") => self.failed.insert(name(job)),
                _ => continue,
            };
        }
    }

    /// How many pods have got a node.
    pub(crate) fn starts(&self) -> u32 {
        self.starts
    }

    /// The pod that has run for the longest.
    pub(crate) fn oldest_pod(&self) -> Option<&str> {
        self.running.iter().min_by_key(|(_, (_, since))| since).map(|(name, _)| name.as_str())
    }

    pub(crate) fn most_gpus(&self) -> u32 {
        self.most_gpus
    }

    /// Counts only the pods that have ended.
    pub(crate) fn gpu_hours(&self) -> f64 {
        self.gpu_seconds / 3600.0
    }

    pub(crate) fn complete_jobs(&self) -> &BTreeSet<String> {
        &self.complete
    }

    pub(crate) fn failed_jobs(&self) -> &BTreeSet<String> {
        &self.failed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_testbed::fixtures::With;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_counts_once_from_its_binding_to_its_end() {
        let limits = json!({"resources": {"limits": {crate::objects::GPU: "4"}}});
        let waiting = json!({"metadata": {"name": "a"}, "spec": {"containers": [limits]}});
        let bound = waiting.clone().with_spec(json!({"nodeName": "n"}));
        let ended = bound.clone().with(json!({"status": {"phase": "Failed"}}));
        let (mut census, start) = (Census::default(), Instant::now());
        let changes = [(&waiting, false), (&bound, false), (&bound, false), (&ended, false), (&ended, true)];
        for (hour, (pod, is_gone)) in (0..).zip(changes) {
            census.see_pod(pod, is_gone, start + Duration::from_hours(hour));
        }
        assert_eq!((census.starts(), census.most_gpus(), census.gpu_hours()), (1, 4, 8.0));
        assert_eq!(census.oldest_pod(), None);
    }
}
