groups:
- name: berth
  rules:
  - alert: BerthHasNoLeader
    expr: absent(berth_writer_queued_requests{replica_role=~"leader|standalone"})
    for: 5m
    labels: {severity: critical}
    annotations: {summary: "No manager leads, so no job starts."}
  - alert: BerthQueueInactive
    expr: max by (cluster_queue) (kueue_cluster_queue_status{status="pending"}) == 1 and sum by (cluster_queue) (kueue_pending_workloads) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "Jobs wait in ClusterQueue {{ $labels.cluster_queue }}, which is inactive. Its Active condition says why."}
  - alert: BerthWritesBackedUp
    expr: min_over_time(berth_writer_queued_requests{lane="decide"}[10m]) > 100
    labels: {severity: warning}
    annotations: {summary: "Decisions wait to be written. Look at the API server's latency and clientConnection.qps."}
  - alert: BerthLoopSlow
    expr: berth_longest_turn_seconds > 2
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "The manager's loop is often busy for seconds on end, and no job starts meanwhile. Take a CPU profile."}
  - alert: BerthWatchBehind
    expr: berth_watch_behind_seconds > 60
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "The watch of {{ $labels.kind }} is over a minute behind."}
  - alert: BerthPodsNotStarting
    expr: sum by (cluster_queue) (increase(kueue_evicted_workloads_total{reason="PodsReadyTimeout"}[1h])) > 5
    labels: {severity: warning}
    annotations: {summary: "Jobs of {{ $labels.cluster_queue }} get quota, but their pods do not become ready."}
  - alert: BerthBudgetNearlySpent
    expr: berth_budget_left_resource_hours / berth_budget_resource_hours < 0.1
    for: 15m
    labels: {severity: info}
    annotations: {summary: "{{ $labels.kind }} {{ $labels.name }} has under a tenth of its {{ $labels.resource }} budget left."}
