# Code counts the pods of its worker groups. It is ready when its RayCluster is.
suspend: {field: spec.suspend, withTemplates: true}
managedBy: spec.managedBy
podSets:
- {name: head, template: spec.rayClusterSpec.headGroupSpec.template}
- each: spec.rayClusterSpec.workerGroupSpecs
  nameField: groupName
  template: template
active: "!(status.?jobDeploymentStatus.orValue('') in ['', 'Suspended', 'ValidationFailed'])"
ready: false
finished:
- when: status.?jobDeploymentStatus.orValue('') in ['Complete', 'Failed']
  succeeded: status.?jobStatus.orValue('') == 'SUCCEEDED'
  message: status.message
onHold: status.?jobDeploymentStatus.orValue('') == 'ValidationFailed'
ignore: size(spec.?clusterSelector.orValue({})) > 0
refuse:
- when: size(spec.?clusterSelector.orValue({})) > 0 && has(spec.rayClusterSpec)
  field: spec.clusterSelector
  message: a queued job cannot both bring a cluster and use an existing one
- when: size(spec.?clusterSelector.orValue({})) == 0 && !has(spec.rayClusterSpec)
  field: spec.rayClusterSpec
  message: a queued job needs either this or a clusterSelector
- when: has(spec.rayClusterSpec) && !spec.?shutdownAfterJobFinishes.orValue(false)
  field: spec.shutdownAfterJobFinishes
  message: must be true for a queued job, or its cluster would outlive its quota
