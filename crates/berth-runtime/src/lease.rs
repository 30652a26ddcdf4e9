//! Leader election on a Lease, in the way of client-go, so that Berth and Kueue replicas can contend for one.

use std::time::Duration;

use berth_api::resource::{Key, Resource};
use berth_control::{Failure, Request, Verb};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::Client;
use crate::clock::Clock;

const LEASE: Resource = Resource::of("coordination.k8s.io/v1", "Lease", "leases");

#[derive(Debug, thiserror::Error)]
#[error("lost the leader election: could not renew Lease {0} in time")]
pub struct LeaseLost(Key);

/// What the last renewal allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    /// No write starts after this.
    pub(crate) certain_until: Instant,
    /// No other replica leads before this, so every write must end by then.
    pub(crate) exclusive_until: Instant,
}

/// How long a write that starts now may take, or `None` if none may start. Without an election there is no term.
pub(crate) fn time_to_write(term: Option<Term>, now: Instant, longest: Duration) -> Option<Duration> {
    let Some(term) = term else { return Some(longest) };
    (now < term.certain_until).then(|| longest.min(term.exclusive_until - now))
}

pub(crate) struct Timing {
    pub(crate) duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

pub(crate) struct Elector {
    client: Client,
    clock: Clock,
    key: Key,
    identity: String,
    timing: Timing,
    /// The Lease's spec and when we first saw it so. Expiry is judged by our clock, never the holder's.
    observed: Option<(Value, Instant)>,
}

impl Elector {
    pub(crate) fn new(client: &Client, clock: Clock, key: Key, identity: String, timing: Timing) -> Self {
        // Renewals must not queue behind ordinary writes.
        Self { client: client.unlimited(), clock, key, identity, timing, observed: None }
    }

    /// Contends until elected, then renews until that fails for too long.
    pub(crate) async fn run(&mut self, terms: &watch::Sender<Option<Term>>) -> LeaseLost {
        loop {
            let (began, current) = (Instant::now(), *terms.borrow());
            let deadline = current.map_or(began + self.timing.renew_deadline, |term| term.certain_until);
            if began >= deadline {
                return LeaseLost(self.key.clone());
            }
            // Half the time, so that one request that hangs does not cost the Lease.
            let patience = (self.timing.renew_deadline / 2).min(deadline - began);
            match tokio::time::timeout(patience, self.claim())
                .await
                .unwrap_or_else(|late| Err(Failure::unanswered(late)))
            {
                Ok(true) => {
                    let certain_until = began + self.timing.renew_deadline;
                    terms.send_replace(Some(Term {
                        certain_until,
                        exclusive_until: began + self.timing.duration,
                    }));
                }
                Ok(false) if current.is_some() => return LeaseLost(self.key.clone()),
                Ok(false) | Err(Failure::Conflict) => {}
                Err(error) => tracing::warn!(lease = %self.key, %error, "cannot claim the Lease"),
            }
            let term = *terms.borrow();
            match term {
                Some(term) => {
                    sleep_until(term.certain_until.min(Instant::now() + self.timing.retry_period)).await
                }
                None => sleep(self.timing.retry_period).await,
            }
        }
    }

    /// False if another replica holds the Lease.
    async fn claim(&mut self) -> Result<bool, Failure> {
        let Some(mut lease) = self.client.find(&LEASE, &self.key).await? else {
            let metadata = json!({"namespace": self.key.namespace(), "name": self.key.name()});
            let spec = self.claimed(&Value::Null);
            let lease = json!({"apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": metadata, "spec": spec});
            return self.store(Verb::Create, lease).await.map(|()| true);
        };
        if self.held_by_another(&lease["spec"], Instant::now()) {
            return Ok(false);
        }
        lease["spec"] = self.claimed(&lease["spec"]);
        self.store(Verb::Update, lease).await.map(|()| true)
    }

    fn held_by_another(&mut self, spec: &Value, now: Instant) -> bool {
        let since = match &self.observed {
            Some((seen, since)) if seen == spec => *since,
            _ => self.observed.insert((spec.clone(), now)).1,
        };
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
        !holder.is_empty() && holder != self.identity && now - since < duration
    }

    fn claimed(&self, spec: &Value) -> Value {
        let now = format!("{:.6}", self.clock.now());
        let mut claimed = if spec.is_object() { spec.clone() } else { json!({}) };
        if spec["holderIdentity"] != self.identity {
            claimed["holderIdentity"] = json!(self.identity);
            claimed["acquireTime"] = json!(now);
            claimed["leaseTransitions"] =
                json!(spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1));
        }
        // Rounded up: others must wait at least as long as we count on.
        claimed["leaseDurationSeconds"] = json!(self.timing.duration.as_millis().div_ceil(1000));
        claimed["renewTime"] = json!(now);
        claimed
    }

    /// Lets a follower take over at once. Call it only when no write can still land.
    pub(crate) async fn release(&self) -> Result<(), Failure> {
        match self.client.find(&LEASE, &self.key).await? {
            Some(mut lease) if lease["spec"]["holderIdentity"] == self.identity => {
                lease["spec"]["holderIdentity"] = json!("");
                lease["spec"]["leaseDurationSeconds"] = json!(1);
                self.store(Verb::Update, lease).await
            }
            _ => Ok(()),
        }
    }

    async fn store(&self, verb: Verb, lease: Value) -> Result<(), Failure> {
        self.client.call(&Request::new(verb, &LEASE, &self.key, lease)).await.map(drop)
    }
}
