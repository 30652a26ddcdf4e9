//! The index of cluster objects, and the writes that each of them needs.
