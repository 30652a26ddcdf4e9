# Code says when it is ready, which depends on the order of its replicated jobs.
suspend: {field: spec.suspend, withTemplates: true}
managedBy: spec.managedBy
podSets:
- each: spec.replicatedJobs
  template: template.spec.template
  count: >-
    item.?replicas.orValue(1)
    * min(item.template.spec.?parallelism.orValue(1), item.template.spec.?completions.orValue(2147483647))
  reclaimable: >-
    status.?replicatedJobsStatus.orValue([])
    .map(s, s.name == item.name && s.?succeeded.orValue(0) <= item.?replicas.orValue(1), s.?succeeded.orValue(0)).sum()
    * min(item.?template.spec.parallelism.orValue(1), item.?template.spec.completions.orValue(2147483647))
  indexLabel: batch.kubernetes.io/job-completion-index
  subGroupLabel: jobset.sigs.k8s.io/job-index
  subGroupCount: item.?replicas.orValue(1)
active: status.?replicatedJobsStatus.orValue([]).exists(s, s.?active.orValue(0) > 0)
ready: false
finished:
- {when: has(conditions.Completed), succeeded: true, message: conditions.Completed.message}
- {when: has(conditions.Failed), succeeded: false, message: conditions.Failed.message}
