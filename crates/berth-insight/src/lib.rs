//! Questions put to the state of a cluster.
