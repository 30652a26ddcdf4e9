# Code counts the pods of its worker groups.
suspend: {field: spec.suspend, withTemplates: true}
managedBy: spec.managedBy
podSets:
- {name: head, template: spec.headGroupSpec.template}
- each: spec.workerGroupSpecs
  nameField: groupName
  template: template
# The state changes only when all pods are ready or all are gone, so it is still `suspended` during a resumption.
active: >-
  !has(conditions.RayClusterSuspended) && (
    status.?state.orValue('') == 'suspended'
    ? status.?availableWorkerReplicas.orValue(0) > 0 || has(conditions.HeadPodReady)
      || status.?conditions.orValue([]).exists(c, c.type == 'RayClusterSuspended')
    : status.?state.orValue('') != '' || status.?desiredWorkerReplicas.orValue(0) > 0
      || status.?availableWorkerReplicas.orValue(0) > 0 || size(status.?conditions.orValue([])) > 0)
# Likewise it is still `ready` when pods have been lost. Code counts the ready workers.
ready: >-
  status.?state.orValue('') == 'ready'
  && !status.?conditions.orValue([]).exists(c, c.type == 'HeadPodReady' && c.status != 'True')
