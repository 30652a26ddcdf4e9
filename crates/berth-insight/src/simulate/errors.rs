//! How far the start estimates of a replay were off.

use berth_control::Estimate;
use serde::Serialize;

/// Each job of the sample is estimated once, in the second in which it arrives and has to wait.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Errors {
    /// The number of sampled jobs that had both an estimate and a start.
    pub jobs: usize,
    pub likely: Distribution,
    /// The errors of estimates that assume every job takes its whole time limit.
    pub face_value: Distribution,
    /// The number of jobs that started after their "no later than".
    pub late: usize,
}

/// The distribution of the distance between an estimate and the start.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Distribution {
    pub mean_error_seconds: i64,
    pub median_error_seconds: i64,
}

#[derive(Default)]
pub(super) struct Sample {
    likely: Vec<i64>,
    face_value: Vec<i64>,
    late: usize,
}

impl Sample {
    pub(super) fn add(&mut self, (estimate, face_value): (Estimate, Option<i64>), start: i64) {
        if let (Some(likely), Some(face_value)) = (estimate.likely, face_value) {
            self.likely.push((likely.0.as_second() - start).abs());
            self.face_value.push((face_value - start).abs());
            self.late += usize::from(estimate.no_later_than.is_some_and(|it| it.0.as_second() < start));
        }
    }

    pub(super) fn errors(self) -> Errors {
        let jobs = self.likely.len();
        let distribution = |mut errors: Vec<i64>| {
            errors.sort_unstable();
            Distribution {
                mean_error_seconds: errors.iter().sum::<i64>()
                    / i64::try_from(jobs.max(1)).unwrap_or(i64::MAX),
                median_error_seconds: errors.get(jobs / 2).copied().unwrap_or(0),
            }
        };
        Errors {
            jobs,
            likely: distribution(self.likely),
            face_value: distribution(self.face_value),
            late: self.late,
        }
    }
}
