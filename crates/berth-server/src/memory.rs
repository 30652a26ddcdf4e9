//! Limits the memory that one port may hold in request and response bodies.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each connection has this much to itself, so that large bodies elsewhere hold up no ordinary request.
const BYTES_PER_CONNECTION: usize = 64 << 10;
pub(crate) const BYTES_PER_PORT: usize = 128 << 20;

#[derive(Clone)]
pub(crate) struct MemoryBudget {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

/// Bytes that count against a memory budget until they are dropped.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    own: Option<OwnedSemaphorePermit>,
    shared: Option<OwnedSemaphorePermit>,
}

pub(crate) struct Full;

impl MemoryBudget {
    pub(crate) fn of_port() -> Self {
        Self { own: Arc::new(Semaphore::new(0)), shared: Arc::new(Semaphore::new(BYTES_PER_PORT)) }
    }

    pub(crate) fn of_connection(&self) -> Self {
        Self { own: Arc::new(Semaphore::new(BYTES_PER_CONNECTION)), shared: Arc::clone(&self.shared) }
    }

    pub(crate) fn append(&self, buffer: &mut Buffer, data: &[u8]) -> Result<(), Full> {
        self.charge(buffer, data.len())?;
        buffer.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Returns the same bytes, counted for as long as a slow client keeps them here. A very large body takes the whole
    /// budget.
    pub(crate) fn hold(&self, bytes: Bytes) -> Result<Bytes, Full> {
        let (mut buffer, size) = (Buffer::new(), bytes.len().min(BYTES_PER_PORT));
        self.charge(&mut buffer, size)?;
        buffer.bytes = bytes.into();
        Ok(Bytes::from_owner(buffer))
    }

    fn charge(&self, buffer: &mut Buffer, size: usize) -> Result<(), Full> {
        let size = u32::try_from(size).map_err(|_| Full)?;
        for (source, held) in [(&self.own, &mut buffer.own), (&self.shared, &mut buffer.shared)] {
            if let Ok(mut permit) = Arc::clone(source).try_acquire_many_owned(size) {
                held.take().into_iter().for_each(|earlier| permit.merge(earlier));
                *held = Some(permit);
                return Ok(());
            }
        }
        Err(Full)
    }
}

impl Buffer {
    pub(crate) fn new() -> Self {
        Self { bytes: Vec::new(), own: None, shared: None }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_port_still_takes_small_bodies_and_gets_its_room_back() {
        let (port, zeros) = (MemoryBudget::of_port(), |size| Bytes::from(vec![0; size]));
        let (greedy, other) = (port.of_connection(), port.of_connection());
        let held = greedy.hold(zeros(BYTES_PER_PORT));
        assert!(held.is_ok() && other.hold(zeros(BYTES_PER_CONNECTION + 1)).is_err());
        let mut buffer = Buffer::new();
        assert!(other.append(&mut buffer, &zeros(BYTES_PER_CONNECTION)).is_ok());
        assert!(other.append(&mut buffer, b"1").is_err());
        drop(held);
        assert!(other.append(&mut buffer, b"1").is_ok());
    }
}
