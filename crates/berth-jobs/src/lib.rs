//! Job kinds as descriptions over raw JSON.
