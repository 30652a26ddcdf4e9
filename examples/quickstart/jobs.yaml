apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "10"]
          resources:
            limits:
              cpu: 4
              nvidia.com/gpu: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "10"]
          resources:
            limits:
              cpu: 4
              nvidia.com/gpu: 2
