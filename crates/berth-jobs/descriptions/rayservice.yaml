suspend: {field: spec.rayClusterConfig.suspend}
managedBy: spec.managedBy
podSets:
- {name: head, template: spec.rayClusterConfig.headGroupSpec.template}
- each: spec.rayClusterConfig.workerGroupSpecs
  nameField: groupName
  template: template
  count: item.?replicas.orValue(1) * max(item.?numOfHosts.orValue(1), 1)
active: has(conditions.Ready)
ready: has(conditions.Ready)
