use std::sync::{Mutex, MutexGuard, TryLockError};

/// Locks also after a panic: every state here stays usable, and a report is worth more than none.
///
/// It never waits. Under `contain_spank` a hook runs in a process that shares slurmstepd's memory, and
/// that a signal for the step can kill. A lock that it held stays locked for ever.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
