# Code counts the pods of its worker groups, and prefers what its RayCluster says to these conditions.
suspend: {field: spec.rayClusterConfig.suspend, withTemplates: true}
managedBy: spec.managedBy
podSets:
- {name: head, template: spec.rayClusterConfig.headGroupSpec.template}
- each: spec.rayClusterConfig.workerGroupSpecs
  nameField: groupName
  template: template
active: has(conditions.Ready)
ready: has(conditions.Ready)
