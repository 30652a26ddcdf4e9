//! This module restarts each replica of the manager whenever it ends, as a Deployment would.

use std::sync::Arc;
use std::time::Duration;

use berth_api::config::Settings;
use berth_control::QueueName;
use berth_embedded::Replica;
use berth_embedded::{Embedded, Exit};
use berth_runtime::Client;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::checkers::{Checker, Violation};
use crate::network::{Link, Network};
use crate::random::Random;

#[derive(Clone, Copy, Debug)]
pub(crate) enum ReplicaFault {
    Kill,
    ShutDown,
    /// Nothing passes between the replica and the API server for so long.
    CutOff(Duration),
}

impl ReplicaFault {
    pub(crate) fn any(random: &mut Random) -> Self {
        let outage = Self::CutOff(random.millis(1000..=10_000));
        random.one_of([Self::Kill, Self::Kill, Self::ShutDown, outage])
    }
}

/// Runs one replica, and restarts it whenever it ends.
pub(crate) async fn keep_running(
    index: usize,
    (cluster, settings, network): (Embedded, Arc<Settings>, Arc<Network>),
    mut faults: mpsc::UnboundedReceiver<ReplicaFault>,
    mut random: Random,
) {
    loop {
        let link = Link::new(network.clone(), index, random.split());
        // With small pages even a few Workloads are a long backlog, which a new leader does not list again.
        let client = Client::new(link.clone()).paged(random.one_of([2, 500]));
        let mut replica = cluster.start_over(settings.clone(), client);
        let mut last_planned = None;
        let exit = loop {
            tokio::select! {
                biased;
                exit = replica.ended() => break exit,
                () = sleep(Duration::from_secs(3)) => {
                    if settings.live.is_some() {
                        ask_for_estimates(&cluster, &replica, &network).await;
                    }
                    plan_everything_again(&cluster, &replica, &network, &mut last_planned).await;
                }
                Some(fault) = faults.recv() => match fault {
                    ReplicaFault::Kill => break Ok(()),
                    ReplicaFault::ShutDown => replica.shut_down(),
                    ReplicaFault::CutOff(outage) => link.cut(outage),
                },
            }
        };
        drop(replica);
        network.journal.lock().note(format_args!("replica {index} has ended"));
        match exit {
            Ok(()) => {}
            Err(Exit::LeaseLost(_)) => network.journal.lock().count("replica: lost its Lease"),
            Err(bug) => {
                network.journal.lock().fail(Violation { checker: Checker::Alive, message: bug.to_string() })
            }
        }
        sleep(random.millis(10..=2000)).await;
    }
}

async fn ask_for_estimates(cluster: &Embedded, replica: &Replica, network: &Network) {
    let now = cluster.sandbox().now();
    let page = berth_control::Page { queue: QueueName::Cluster("a".into()), offset: 0, limit: 9 };
    let asking = replica.handle().ask(move |it| {
        let estimates = it.page_estimator(now, &page)?.map(berth_control::PageEstimator::estimates);
        it.pending_workloads(now, &page, estimates.as_ref())
    });
    let mut estimates =
        asking.await.and_then(Result::ok).into_iter().flatten().filter_map(|it| it.estimated_start);
    if estimates.any(|estimate| estimate.no_later_than.is_some()) {
        network.journal.lock().count("a start had a bound");
    }
}

/// Runs once for each time that the cluster comes to rest.
async fn plan_everything_again(
    cluster: &Embedded,
    replica: &Replica,
    network: &Network,
    last_planned: &mut Option<Instant>,
) {
    let rests_since = network.journal.lock().activity.0;
    if rests_since.elapsed() < Duration::from_secs(3)
        || last_planned.replace(rests_since) == Some(rests_since)
    {
        return;
    }
    let now = cluster.sandbox().now();
    let writes = replica.handle().ask(move |it| it.unqueued_writes(now)).await;
    if let Some(message) = writes.into_iter().flatten().next() {
        network.journal.lock().fail(Violation { checker: Checker::Enqueued, message });
    }
}
