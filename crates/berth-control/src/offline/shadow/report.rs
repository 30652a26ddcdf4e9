//! What a shadow finds.

use berth_api::resource::Key;
use berth_api::v1beta2::Admission;
use berth_api::{SmolStr, Time};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    pub time: Time,
    /// It has the form `namespace/name`.
    pub workload: SmolStr,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The engine had been ready to do it for this long, while the shadow was looking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sooner_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Verdict {
    SameStart,
    SamePreemption,
    /// Both start it, on other flavors or nodes, or with another number of pods.
    OtherPlace {
        admission: Admission,
        theirs: Admission,
    },
    /// The other manager has started it.
    WouldWait {
        reason: String,
    },
    /// The other manager has preempted it.
    WouldSpare,
    /// The other manager has left it waiting.
    WouldStart {
        admission: Admission,
    },
    /// The other manager has left it running.
    WouldPreempt {
        by: SmolStr,
    },
}

impl Finding {
    pub(super) fn new(
        now: Timestamp,
        workload: &Key,
        verdict: Verdict,
        ready_since: Option<Timestamp>,
    ) -> Self {
        let sooner_seconds =
            ready_since.map(|since| now.duration_since(since).as_millis().max(0) as f64 / 1000.0);
        Self { time: Time::truncated(now), workload: workload.text().clone(), verdict, sooner_seconds }
    }

    pub fn is_difference(&self) -> bool {
        !matches!(self.verdict, Verdict::SameStart | Verdict::SamePreemption)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(tag = "type", rename = "summary", rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    pub same: u64,
    pub different: u64,
    /// Counts the jobs that both start.
    pub starts: u32,
    pub mean_sooner_seconds: f64,
    pub most_sooner_seconds: f64,
}

impl Summary {
    pub fn add(&mut self, finding: &Finding) {
        *(if finding.is_difference() { &mut self.different } else { &mut self.same }) += 1;
        if let (Verdict::SameStart | Verdict::OtherPlace { .. }, Some(sooner)) =
            (&finding.verdict, finding.sooner_seconds)
        {
            self.starts = self.starts.saturating_add(1);
            self.mean_sooner_seconds += (sooner - self.mean_sooner_seconds) / f64::from(self.starts);
            self.most_sooner_seconds = self.most_sooner_seconds.max(sooner);
        }
    }
}
