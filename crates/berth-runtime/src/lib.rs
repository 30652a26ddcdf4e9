//! The asynchronous edge: watches, the writer and leader election.
