# The nodes that the teams share. Change the labels and the taint to those of your own nodes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: racks
spec:
  levels:
    - nodeLabel: example.com/rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
  annotations:
    berth/price-per-hour: "nvidia.com/gpu: 2.5"
spec:
  nodeLabels:
    example.com/gpu: h100
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  topologyName: racks
