# MPIJob and the training operator's kinds. They differ only in the two words in capitals.
suspend: {field: spec.runPolicy.suspend, withTemplates: true}
managedBy: spec.runPolicy.managedBy
podSets:
- each: spec.REPLICA_SPECS
  order: [ROLES]
  template: template
  count: item.?replicas.orValue(1)
  indexLabel: training.kubeflow.org/replica-index
priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
active: status.?replicaStatuses.orValue({}).exists(role, status.replicaStatuses[role].?active.orValue(0) != 0)
ready: has(conditions.Running)
finished:
- {when: has(conditions.Succeeded), succeeded: true, message: conditions.Succeeded.message}
- {when: has(conditions.Failed), succeeded: false, message: conditions.Failed.message}
