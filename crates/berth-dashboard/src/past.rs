//! The dashboard's use of a database: its charts outlast a restart, and beside Kueue it records the jobs.

use std::sync::Arc;
use std::time::Duration;

use berth_history::Database;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cluster_cache::ClusterState;

const SAVING: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Past {
    pub database: Database,
    /// No manager records into the database, so the dashboard does. Its settings must ask for history too.
    pub records_jobs: bool,
}

impl Past {
    pub(crate) fn start(&self, cluster_state: &Arc<Mutex<ClusterState>>, tasks: &mut JoinSet<()>) {
        tasks.spawn(keep_charts(self.database.clone(), Arc::clone(cluster_state)));
        if self.records_jobs {
            let cluster_state = Arc::clone(cluster_state);
            tasks.spawn(berth_runtime::record_history(self.database.sink(), move |has_stored| {
                let cluster_state = Arc::clone(&cluster_state);
                async move { cluster_state.lock().await.mirror.next_history(Timestamp::now(), has_stored) }
            }));
        }
    }
}

/// Nothing is saved before the earlier charts have been read, so that an outage cannot replace them.
async fn keep_charts(database: Database, cluster_state: Arc<Mutex<ClusterState>>) {
    let cluster = loop {
        sleep(Duration::from_secs(1)).await;
        let cluster = cluster_state.lock().await.mirror.control().cluster_uid();
        if !cluster.is_empty()
            && let Ok(saved) = database.charts(&cluster).await
        {
            cluster_state.lock().await.history.restore(saved.as_deref().unwrap_or_default());
            break cluster;
        }
    };
    loop {
        sleep(SAVING).await;
        let charts = cluster_state.lock().await.history.saved(Timestamp::now().as_second());
        if let Err(error) = database.save_charts(&cluster, charts).await {
            tracing::warn!(%error, "cannot save the dashboard's charts");
        }
    }
}
