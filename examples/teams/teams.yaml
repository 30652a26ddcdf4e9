# Each team gets a namespace, a queue, default requests, and rights for the group that has the team's name.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: v1
kind: LimitRange
metadata:
  name: default-requests
  namespace: vision
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: "1", memory: 4Gi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-edit
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-queue
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-batch-user-role}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: speech
spec:
  clusterQueue: speech
---
apiVersion: v1
kind: LimitRange
metadata:
  name: default-requests
  namespace: speech
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: "1", memory: 4Gi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-edit
  namespace: speech
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: speech}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-queue
  namespace: speech
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-batch-user-role}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: speech}
---
apiVersion: v1
kind: Namespace
metadata:
  name: language
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: language
spec:
  clusterQueue: language
---
apiVersion: v1
kind: LimitRange
metadata:
  name: default-requests
  namespace: language
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: "1", memory: 4Gi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-edit
  namespace: language
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: language}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-queue
  namespace: language
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-batch-user-role}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: language}
---
apiVersion: v1
kind: Namespace
metadata:
  name: robotics
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: robotics
spec:
  clusterQueue: robotics
---
apiVersion: v1
kind: LimitRange
metadata:
  name: default-requests
  namespace: robotics
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: "1", memory: 4Gi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-edit
  namespace: robotics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: robotics}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team-queue
  namespace: robotics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-batch-user-role}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: robotics}
