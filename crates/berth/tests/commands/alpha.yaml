apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
featureGates: {ConfigurablePreemptions: true, DynamicQuotaOrchestration: true}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: plain}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Cohort, metadata: {name: lab}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: team, annotations: {kueue.x-k8s.io/preemption-config-name: rulse}}
spec:
  namespaceSelector: {}
  cohortName: lab
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 9}]}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: other, annotations: {kueue.x-k8s.io/preemption-config-name: rules}}
spec:
  namespaceSelector: {}
  cohortName: lab
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 9}]}]}]
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team}, spec: {clusterQueue: team}}
---
apiVersion: kueue.x-k8s.io/v1alpha1
kind: PreemptionConfig
metadata: {name: rules}
spec:
  rules:
  - name: unprotected
    activationPolicy: {trigger: Always}
    candidateSelectors:
    - {scope: WithinCohortTree, labelSelector: {matchExpressions: [{key: protected, operator: DoesNotExist}]}}
---
apiVersion: kueue.x-k8s.io/v1alpha1
kind: CapacityProvider
metadata: {name: site}
spec: {controllerName: example.com/site, orchestratedFlavors: [{name: plain}]}
status:
  capacity: {flavors: [{name: plain, resources: {cpu: '4'}}]}
  conditions:
  - {type: CapacitySynchronized, status: 'True', reason: Checked, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}
---
apiVersion: kueue.x-k8s.io/v1alpha1
kind: DynamicQuotaOrchestrator
metadata: {name: good}
spec:
  capacityDiscovery: {providers: [{name: site}]}
  capacityDistribution: {subtreeRootQuotaRef: {kind: Cohort, name: lab}}
---
apiVersion: kueue.x-k8s.io/v1alpha1
kind: DynamicQuotaOrchestrator
metadata: {name: broken}
spec:
  capacityDiscovery: {providers: [{name: gone}]}
  capacityDistribution: {subtreeRootQuotaRef: {kind: Cohort, name: lba}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: large, labels: {kueue.x-k8s.io/queue-name: team}}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: 'busybox:1', resources: {requests: {cpu: '6'}}}]}
