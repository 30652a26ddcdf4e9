# Its pod sets and their readiness are those of the JobSet that its runtime renders.
suspend: {field: spec.suspend}
active: status.?jobsStatus.orValue([]).exists(s, s.?active.orValue(0) > 0)
ready: false
finished:
- {when: has(conditions.Complete), succeeded: true, message: conditions.Complete.message}
- {when: has(conditions.Failed), succeeded: false, message: conditions.Failed.message}
managedBy: spec.managedBy
