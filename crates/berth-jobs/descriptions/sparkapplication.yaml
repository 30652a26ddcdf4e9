# Its pod sets are put together from the fields of its driver and executors. It is ready once they all run.
suspend: {field: spec.suspend}
active: status.?applicationState.state.orValue('') == 'RUNNING'
ready: status.?applicationState.state.orValue('') == 'RUNNING'
finished:
- when: status.?applicationState.state.orValue('') in ['COMPLETED', 'FAILED', 'SUBMISSION_FAILED']
  succeeded: status.applicationState.state == 'COMPLETED'
  message: status.applicationState.errorMessage
refuse:
- when: spec.?mode.orValue('') != 'cluster'
  field: spec.mode
  message: must be cluster for a queued job
- when: spec.?dynamicAllocation.enabled.orValue(false)
  field: spec.dynamicAllocation.enabled
  message: a queued job must have a fixed size
