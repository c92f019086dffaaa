//! Faults for the tests to ask for, in slurmstepd's environment. A release build has none.

pub fn is_set(name: &str) -> bool {
    cfg!(debug_assertions) && std::env::var("OOM_DETECT_FAULT").is_ok_and(|fault| fault == name)
}

pub fn panic_if(name: &str) {
    assert!(!is_set(name), "the fault {name} was asked for");
}
