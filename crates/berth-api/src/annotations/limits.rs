//! What a queue allows each of its jobs.

use std::sync::Arc;
use std::time::Duration;

use crate::{GoDuration, SmolStr};

/// Times are in seconds. A field that is `None` is inherited, and a time of 0 means no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub default_time: Option<u32>,
    pub max_time: Option<u32>,
    pub priority_classes: Option<Arc<[SmolStr]>>,
    pub fails_on_timeout: Option<bool>,
    /// Some setting needs to know who has submitted each job.
    pub tells_users_apart: bool,
}

impl Limits {
    /// Between a ClusterQueue and its cohorts, the nearest setting holds.
    #[must_use]
    pub fn inherit(self, above: &Self) -> Self {
        Self {
            default_time: self.default_time.or(above.default_time),
            max_time: self.max_time.or(above.max_time),
            priority_classes: self.priority_classes.or_else(|| above.priority_classes.clone()),
            fails_on_timeout: self.fails_on_timeout.or(above.fails_on_timeout),
            tells_users_apart: self.tells_users_apart || above.tells_users_apart,
        }
    }

    /// Tenants may be able to edit a LocalQueue, so its settings cannot loosen those above it.
    #[must_use]
    pub fn tighten(self, local: &Self) -> Self {
        let priority_classes = match (self.priority_classes, &local.priority_classes) {
            (Some(above), Some(own)) => {
                Some(own.iter().filter(|name| above.contains(name)).cloned().collect())
            }
            (above, own) => above.or_else(|| own.clone()),
        };
        Self {
            default_time: shorter(self.default_time, local.default_time),
            max_time: shorter(self.max_time, local.max_time),
            priority_classes,
            fails_on_timeout: local.fails_on_timeout.or(self.fails_on_timeout),
            tells_users_apart: self.tells_users_apart || local.tells_users_apart,
        }
    }

    /// Returns the limit of a batch job that names none.
    pub fn default_seconds(&self) -> Option<i32> {
        shorter(self.default_time, self.max_time)?.try_into().ok()
    }

    /// The error names the maximum.
    pub fn check_time(&self, seconds: i32) -> Result<(), String> {
        let show = |seconds: u32| {
            format!("{seconds} seconds ({})", GoDuration::from(Duration::from_secs(seconds.into())))
        };
        match (self.max_time, u32::try_from(seconds)) {
            (Some(max @ 1..), Ok(own)) if own > max => Err(format!(
                "its time limit of {} is above the maximum of {} that berth/max-time-limit sets for its queue",
                show(own),
                show(max)
            )),
            _ => Ok(()),
        }
    }

    /// The error names the classes that are allowed.
    pub fn check_class(&self, name: &str) -> Result<(), String> {
        match self.priority_classes.as_deref().filter(|allowed| allowed.iter().all(|own| own != name)) {
            None => Ok(()),
            Some([]) => Err(format!(
                "priority class {name:?} is not allowed in its queue, where berth/priority-classes allows none"
            )),
            Some(allowed) => Err(format!(
                "priority class {name:?} is not allowed in its queue, where berth/priority-classes allows {}",
                allowed.join(", ")
            )),
        }
    }
}

fn shorter(left: Option<u32>, right: Option<u32>) -> Option<u32> {
    left.into_iter().chain(right).filter(|seconds| *seconds > 0).min()
}
