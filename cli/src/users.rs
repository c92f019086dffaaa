//! User names, as this machine knows them.

use nix::unistd::{Uid, User};
use std::cell::RefCell;
use std::collections::HashMap;

thread_local! {
    /// A site's directory can take long to answer.
    static NAMES: RefCell<HashMap<u32, Option<String>>> = RefCell::default();
}

pub fn name(uid: u32) -> Option<String> {
    let ask = || Some(crate::terminal::shown(User::from_uid(Uid::from_raw(uid)).ok()??.name));
    NAMES.with_borrow_mut(|names| names.entry(uid).or_insert_with(ask).clone())
}

/// A log can be from a machine with other users, so the uid stays.
pub fn describe(uid: u32) -> String {
    name(uid).map_or(format!("uid {uid}"), |name| format!("user {name} (uid {uid})"))
}

pub fn name_or_uid(uid: u32) -> String {
    name(uid).unwrap_or(uid.to_string())
}

pub fn parse(text: &str) -> Result<u32, String> {
    let named = || Some(User::from_name(text).ok()??.uid.as_raw());
    text.parse()
        .ok()
        .or_else(named)
        .ok_or("this machine has no such user; give the numeric uid".into())
}
