//! Some libraries panic on bad input. Such a panic becomes an error.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Returns true inside [`catch_panic`]. A panic hook must then let the panic pass.
pub fn is_catching_panic() -> bool {
    CONTAINED.get()
}

/// Returns `None` if the work panics.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    CONTAINED.set(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(false);
    result.ok()
}
