# Each team owns a quarter of the 64 GPUs, and may borrow 32 more while the others leave them idle.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
  annotations:
    berth/budget-per-month: "nvidia.com/gpu: 15000"
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: vision
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 180}
            - {name: memory, nominalQuota: 1800Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: speech
  annotations:
    berth/budget-per-month: "nvidia.com/gpu: 15000"
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: speech
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 180}
            - {name: memory, nominalQuota: 1800Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: language
  annotations:
    berth/budget-per-month: "nvidia.com/gpu: 15000"
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: language
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 180}
            - {name: memory, nominalQuota: 1800Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: robotics
  annotations:
    berth/budget-per-month: "nvidia.com/gpu: 15000"
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: robotics
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 180}
            - {name: memory, nominalQuota: 1800Gi}
            - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: 32}
