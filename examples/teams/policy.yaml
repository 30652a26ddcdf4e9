# The rules that hold for all four teams.
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: low
value: -100
description: For work that can wait. A job without a class has the priority 0.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: high
value: 100
description: For work that may preempt the team's other jobs.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: lab
  annotations:
    berth/default-time-limit: 12h
    berth/max-time-limit: 7d
    berth/on-timeout: Fail
    berth/priority-classes: "low, high"
    berth/preemption-notice: 1m
    berth/backfill: "true"
