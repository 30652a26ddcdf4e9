apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
namespace: ops
featureGates: {CustomMetricLabels: true}
health: {healthProbeBindAddress: ":8081"}
metrics:
  bindAddress: "127.0.0.1:8443"
  customLabels:
    - {name: team, sourceLabelKey: example.com/team}
webhook: {port: 9443}
leaderElection: {leaderElect: true, leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s}
clientConnection: {qps: 300, burst: 500}
managedJobsNamespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, ops]}
integrations:
  frameworks: [batch/job, pod, deployment]
  externalFrameworks: [Render.v1.example.com]
  labelKeysToCopy: [team]
waitForPodsReady:
  timeout: 10m
  recoveryTimeout: 3m
  blockAdmission: true
  requeuingStrategy: {timestamp: Creation, backoffLimitCount: 5, backoffBaseSeconds: 60, backoffMaxSeconds: 3600}
fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}
admissionFairSharing: {usageHalfLifeTime: 168h, usageSamplingInterval: 5m, resourceWeights: {cpu: 1.5}}
multiKueue: {gcInterval: 1m, origin: home, workerLostTimeout: 15m}
objectRetentionPolicies: {workloads: {afterFinished: 1h}}
resources:
  excludeResourcePrefixes: [example.org]
  transformations:
    - {input: example.com/slice, strategy: Replace, outputs: {example.com/memory: 5Gi}}
  deviceClassMappings:
    - {name: example.com/gpu, deviceClassNames: [big.example.com]}
