suspend: {field: spec.suspend}
managedBy: spec.managedBy
podSets:
- {name: head, template: spec.headGroupSpec.template}
- each: spec.workerGroupSpecs
  nameField: groupName
  template: template
  count: item.?replicas.orValue(1) * max(item.?numOfHosts.orValue(1), 1)
active: status.?state.orValue('') == 'ready'
ready: status.?state.orValue('') == 'ready'
