# Its pod sets are those of its components.
suspend: {field: spec.suspend, withTemplates: true}
active: has(conditions.QuotaReserved)
ready: has(conditions.PodsReady)
finished:
- when: status.?phase.orValue('') == 'Succeeded'
  succeeded: true
  message: "'AppWrapper finished successfully'"
- when: status.?phase.orValue('') == 'Failed' && !has(conditions.ResourcesDeployed)
  succeeded: false
  message: "'AppWrapper failed'"
managedBy: spec.managedBy
