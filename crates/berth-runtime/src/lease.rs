//! Leader election on a Lease, in the way of client-go, so that Berth and Kueue replicas can contend for one.

use std::time::Duration;

use berth_api::resource::{Key, Resource};
use berth_control::{Failure, Request, Verb};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::client::Client;
use crate::clock::Clock;
use crate::heartbeat::{Heartbeat, STUCK_AFTER};

const LEASE: Resource = Resource::of("coordination.k8s.io/v1", "Lease", "leases");
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum LeaseLost {
    #[error("lost the leader election: could not renew Lease {0} in time")]
    Expired(Key),
    #[error("gave up Lease {0}: the manager's loop was stuck for over {STUCK_AFTER:?}")]
    Stuck(Key),
}

/// The deadlines that the last renewal of the Lease gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerm {
    /// No write starts after this.
    pub(crate) certain_until: Instant,
    /// No other replica leads before this, so every write must end by then.
    pub(crate) exclusive_until: Instant,
}

/// Returns how long a write that starts now may take, or `None` if none may start. Without an election there is no
/// term.
pub(crate) fn time_to_write(term: Option<LeaseTerm>, now: Instant, longest: Duration) -> Option<Duration> {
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

    /// Makes its requests through `client` from now on.
    pub(crate) fn use_client(&mut self, client: &Client) {
        self.client = client.unlimited();
    }

    /// Runs until the Lease is lost, or until `resign` says to hand it back.
    pub(crate) async fn run(
        mut self,
        terms: watch::Sender<Option<LeaseTerm>>,
        heartbeat: Heartbeat,
        resign: oneshot::Receiver<()>,
    ) -> Result<(), LeaseLost> {
        let outcome = tokio::select! {
            biased;
            Ok(()) = resign => Ok(()),
            lost = self.hold(&terms, &heartbeat) => Err(lost),
        };
        terms.send_modify(|term| term.iter_mut().for_each(|term| term.certain_until = Instant::now()));
        if let Err(lost @ LeaseLost::Stuck(_)) = &outcome {
            tracing::error!(%lost, "leaving the election");
        }
        if !matches!(outcome, Err(LeaseLost::Expired(_)))
            && let Ok(Err(error)) = timeout(RELEASE_TIMEOUT, self.release()).await
        {
            tracing::warn!(%error, "cannot release the Lease; it will expire instead");
        }
        outcome
    }

    /// Contends until elected, then renews until that fails for too long.
    async fn hold(&mut self, terms: &watch::Sender<Option<LeaseTerm>>, heartbeat: &Heartbeat) -> LeaseLost {
        loop {
            let (began, current) = (Instant::now(), *terms.borrow());
            let deadline = current.map_or(began + self.timing.renew_deadline, |term| term.certain_until);
            if began >= deadline {
                return LeaseLost::Expired(self.key.clone());
            }
            if heartbeat.is_stuck() {
                return LeaseLost::Stuck(self.key.clone());
            }
            // Each request gets half the time, so that one that hangs does not cost the Lease.
            let request_timeout = (self.timing.renew_deadline / 2).min(deadline - began);
            match timeout(request_timeout, self.claim())
                .await
                .unwrap_or_else(|late| Err(Failure::unanswered(late)))
            {
                Ok(true) => {
                    let certain_until = began + self.timing.renew_deadline;
                    terms.send_replace(Some(LeaseTerm {
                        certain_until,
                        exclusive_until: began + self.timing.duration,
                    }));
                }
                Ok(false) if current.is_some() => return LeaseLost::Expired(self.key.clone()),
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

    /// Returns false if another replica holds the Lease.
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
        // The duration is rounded up, since others must wait at least as long as this replica assumes.
        claimed["leaseDurationSeconds"] = json!(self.timing.duration.as_millis().div_ceil(1000));
        claimed["renewTime"] = json!(now);
        claimed
    }

    /// Lets a follower take over at once. Call it only when no write can still land.
    async fn release(&self) -> Result<(), Failure> {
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

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use bytes::Bytes;
    use futures_util::future::BoxFuture;
    use http_body_util::{BodyExt, Full};

    use super::*;
    use crate::client::{BoxError, ResponseBody, Transport};

    /// A fake API server that holds one object.
    struct Server(Arc<Mutex<Bytes>>);

    impl Transport for Server {
        fn send(
            &self,
            request: http::Request<Bytes>,
        ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
            let mut stored = self.0.lock().unwrap();
            if !request.body().is_empty() {
                *stored = request.into_body();
            }
            let response =
                http::Response::new(Full::new(stored.clone()).map_err(BoxError::from).boxed_unsync());
            Box::pin(async { Ok(response) })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_lease_outlasts_a_slow_turn_and_is_given_up_by_a_stuck_loop() {
        let stored = Arc::new(Mutex::new(Bytes::from("{}")));
        let holder = || {
            serde_json::from_slice::<Value>(&stored.lock().unwrap()).unwrap()["spec"]["holderIdentity"].take()
        };
        let [duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let (client, key) = (Client::new(Server(Arc::clone(&stored))), Key::new("ops", "berth"));
        let timing = Timing { duration, renew_deadline, retry_period };
        let elector = Elector::new(&client, Clock::System, key, "me".to_owned(), timing);
        let ((terms, term), (_resign, resigned), heartbeat) =
            (watch::channel(None), oneshot::channel(), Heartbeat::new());
        let election = tokio::spawn(elector.run(terms, heartbeat.clone(), resigned));
        let may_write = || time_to_write(*term.borrow(), Instant::now(), duration).is_some();

        sleep(2 * duration).await;
        assert!(holder() == "me" && may_write() && !heartbeat.is_stuck());
        heartbeat.beat();

        assert!(matches!(election.await.unwrap(), Err(LeaseLost::Stuck(_))));
        assert!(holder() == "" && !may_write() && heartbeat.is_stuck());
    }
}
