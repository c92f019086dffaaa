//! Faults for the tests to ask for, in a file that only root can make. A release build has none.

pub fn is_set(name: &str) -> bool {
    cfg!(debug_assertions)
        && std::fs::read_to_string("/run/oom-detect-fault").is_ok_and(|fault| fault.trim() == name)
}

pub fn panic_if(name: &str) {
    assert!(!is_set(name), "the fault {name} was asked for");
}

/// Stands still for as long as it is asked for, and shows that in a file.
pub fn pause_if(name: &str) {
    while is_set(name) {
        let _ = std::fs::write("/run/oom-detect-paused", name);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
