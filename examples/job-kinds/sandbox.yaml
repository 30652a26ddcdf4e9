# Agent Sandbox. Suspending it deletes its pod and keeps its volumes.
apiVersion: berth/v1
kind: JobKind
job: {apiVersion: agents.x-k8s.io/v1beta1, kind: Sandbox, plural: sandboxes}
suspend: {field: spec.operatingMode, suspended: Suspended, running: Running}
podSets:
- {name: main, template: spec.podTemplate}
# These two are set only while it has a pod on a node.
active: has(status.nodeName) || has(status.podIPs)
ready: has(conditions.Ready)
finished:
- when: has(conditions.Finished)
  succeeded: conditions.Finished.reason == 'PodSucceeded'
  message: conditions.Finished.message
# An expired Sandbox has no pod until its shutdownTime is moved.
onHold: status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.?reason.orValue('') == 'SandboxExpired')
