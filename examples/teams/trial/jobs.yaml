# Three jobs that fill all 64 GPUs. The first borrows 16 of them.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: default
    kueue.x-k8s.io/max-exec-time-seconds: "7200"
  annotations:
    berth/sandbox-runtime: 1h
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: default
    kueue.x-k8s.io/max-exec-time-seconds: "7200"
  annotations:
    berth/sandbox-runtime: 1h
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: translate
  namespace: language
  labels:
    kueue.x-k8s.io/queue-name: default
    kueue.x-k8s.io/max-exec-time-seconds: "7200"
  annotations:
    berth/sandbox-runtime: 1h
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
