# Its pod sets are put together from the fields of its driver and executors. It is ready once they all run.
suspend: {field: spec.suspend, withTemplates: true}
active: "!(status.?applicationState.state.orValue('') in ['', 'SUSPENDED'])"
ready: status.?applicationState.state.orValue('') == 'RUNNING'
finished:
- when: status.?applicationState.state.orValue('') in ['COMPLETED', 'FAILED']
  succeeded: status.applicationState.state == 'COMPLETED'
  message: status.applicationState.errorMessage
- when: >-
    status.?applicationState.state.orValue('') == 'SUBMISSION_FAILED'
    && spec.?restartPolicy.type.orValue('') != 'Always'
    && (spec.?restartPolicy.type.orValue('') != 'OnFailure'
      || status.?submissionAttempts.orValue(0) > spec.?restartPolicy.onSubmissionFailureRetries.orValue(-1))
  succeeded: false
  message: status.applicationState.errorMessage
refuse:
- when: "!(spec.?mode.orValue('') in ['', 'cluster'])"
  field: spec.mode
  message: must be cluster for a queued job
- when: spec.?dynamicAllocation.enabled.orValue(false)
  field: spec.dynamicAllocation.enabled
  message: a queued job must have a fixed size
