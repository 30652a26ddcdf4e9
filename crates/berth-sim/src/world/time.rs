//! This module adds rules about time and live settings. The rules never change, so checkers need no history of them.

use berth_testbed::fixtures::With;
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::users::Action;
use crate::random::Random;
use crate::view::Read;

pub(crate) const LIVE_CONFIG: &str = "live";

impl Setup {
    pub(super) fn add_time(&mut self, mut random: Random) {
        let chances = [(); 9].map(|()| random.percent(40));
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            let guest = random.percent(50).then_some("default/guest");
            let window = json!({"from": "2026-01-01T00:00:12Z", "until": "2026-01-01T00:00:20Z", "flavor": "fast", "resources": {"cpu": 1}});
            let settings = [
                ("backfill", "true".to_owned()),
                ("default-time-limit", format!("{}s", random.number(3..=7))),
                ("min-runtime", format!("{}s", random.number(2..=6))),
                ("reclaim-min-runtime", format!("{}s", random.number(2..=6))),
                ("preemption-notice", format!("{}s", random.number(2..=4))),
                ("aging", "step: 8, every: 2s, max: 24".to_owned()),
                ("max-running-jobs", random.number(1..=2).to_string()),
                // Five milli-core-hours are 18 core-seconds, which a few short jobs use up.
                ("budget-per-day", format!("cpu: {}m", random.number(1..=4) * 5)),
                ("reservations", json!([window.with(json!({"localQueue": guest}))]).to_string()),
            ];

            for ((key, value), _) in
                settings.iter().zip(chances).filter(|(_, is_drawn)| *is_drawn && random.percent(80))
            {
                *queue = queue.take().annotated(&format!("berth/{key}"), value);
            }
        }
        self.objects.push(reference("v1", "ConfigMap", "kueue-system", LIVE_CONFIG));
    }

    /// Returns the value of a `berth/` annotation on the queue of that name.
    pub(crate) fn rule(&self, queue: &str, key: &str) -> Option<&str> {
        let queue = self.objects.iter().find(|it| it["kind"] == "ClusterQueue" && it.name() == queue)?;
        queue["metadata"]["annotations"][format!("berth/{key}")].as_str()
    }

    pub(crate) fn has_rule(&self, key: &str) -> bool {
        self.queues.iter().any(|queue| self.rule(queue, key).is_some())
    }
}

pub(super) fn limit(mut job: Value, random: &mut Random) -> Value {
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(1);
    match random.percent(60) {
        true => job.labelled("kueue.x-k8s.io/max-exec-time-seconds", &random.number(2..=7).to_string()),
        false => job,
    }
}

pub(super) fn edit_live_settings(setup: &Setup, random: &mut Random) -> Action {
    let fair = json!({"preemptionStrategies": ["LessThanInitialShare"]});
    let change = json!({"fairSharing": random.percent(50).then_some(fair), "misspelt": random.percent(25).then_some(1)});
    let data = json!({"data": {"configuration": setup.configuration.clone().with(change).to_string()}});
    Action::Change(reference("v1", "ConfigMap", "kueue-system", LIVE_CONFIG), data)
}
