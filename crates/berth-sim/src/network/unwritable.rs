//! In some runs, the writes to one Job's Workloads fail for ever.

use bytes::Bytes;
use http::{Method, Request};
use serde_json::Value;

use super::Delivery;
use crate::random::Random;
use crate::view::Read;

/// The names of that Job's Workloads begin with this.
const PREFIX: &str = "job-j1-";

/// Every write that would give those Workloads quota is refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unwritable {
    delivery: Delivery,
    /// The write that says why they wait is then refused too.
    pub(crate) refuses_every_status: bool,
}

impl Unwritable {
    pub(crate) fn choose(random: &mut Random) -> Option<Self> {
        let delivery = random.one_of([
            Delivery::AlwaysRefused(403, "a policy has denied the request"),
            Delivery::AlwaysRefused(500, "Internal error occurred: failed calling webhook a.example"),
            Delivery::AlwaysRefused(500, "etcdserver: request is too large"),
            Delivery::AlwaysRefused(504, "the request has timed out"),
        ]);
        let refuses_every_status = random.percent(50);
        random.percent(12).then_some(Self { delivery, refuses_every_status })
    }

    pub(crate) fn affects(workload: &Value) -> bool {
        workload.name().starts_with(PREFIX)
    }

    /// A write that finishes them still succeeds, since the checkers expect one live Workload for each job.
    pub(super) fn delivery_of(self, request: &Request<Bytes>) -> Option<Delivery> {
        let path = request.uri().path();
        if !path.rsplit_once("/workloads/")?.1.starts_with(PREFIX) || request.method() != Method::PATCH {
            return None;
        }
        let body: Value = serde_json::from_slice(request.body()).ok().filter(Value::is_object)?;
        (body.is("QuotaReserved") || (self.refuses_every_status && !body.is("Finished")))
            .then_some(self.delivery)
    }
}
