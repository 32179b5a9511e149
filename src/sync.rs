//! Locking that cannot panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One request's failure must not take every later request with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
