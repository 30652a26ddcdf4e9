//! Quota, queues, flavors and preemption, free of Kubernetes types and I/O.
