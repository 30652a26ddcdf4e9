//! Writes that fail for one Job's Workloads for ever.

use bytes::Bytes;
use http::{Method, Request};
use serde_json::Value;

use super::Fate;
use crate::dice::Dice;
use crate::view::Read;

/// The names of the Job's Workloads begin so.
const PREFIX: &str = "job-j1-";

/// What becomes of each write that would give them quota.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unwritable {
    fate: Fate,
    /// They cannot even be told why they wait.
    pub(crate) is_mute: bool,
}

impl Unwritable {
    pub(crate) fn choose(dice: &mut Dice) -> Option<Self> {
        let fate = dice.one_of([
            Fate::Barred(403, "a policy has denied the request"),
            Fate::Barred(500, "Internal error occurred: failed calling webhook a.example"),
            Fate::Barred(500, "etcdserver: request is too large"),
            Fate::Barred(504, "the request has timed out"),
        ]);
        let is_mute = dice.percent(50);
        dice.percent(12).then_some(Self { fate, is_mute })
    }

    pub(crate) fn befalls(workload: &Value) -> bool {
        workload.name().starts_with(PREFIX)
    }

    /// Their end is stored all the same, since the checkers expect one live Workload for each job.
    pub(super) fn fate_of(self, request: &Request<Bytes>) -> Option<Fate> {
        let path = request.uri().path();
        if !path.rsplit_once("/workloads/")?.1.starts_with(PREFIX) || request.method() != Method::PATCH {
            return None;
        }
        let body: Value = serde_json::from_slice(request.body()).ok().filter(Value::is_object)?;
        (body.is("QuotaReserved") || (self.is_mute && !body.is("Finished"))).then_some(self.fate)
    }
}
