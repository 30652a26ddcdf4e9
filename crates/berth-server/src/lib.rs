//! What listens: webhooks, conversion and health probes, with their certificates.
