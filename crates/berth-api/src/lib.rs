//! The kueue.x-k8s.io types, their conversion and validation, and the manager's settings.
