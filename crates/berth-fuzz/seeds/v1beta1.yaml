apiVersion: config.kueue.x-k8s.io/v1beta1
kind: Configuration
waitForPodsReady: &on {enable: true}
fairSharing: *on
queueVisibility: {updateIntervalSeconds: 5}
integrations:
  frameworks:
    - "batch/job"
