//! User names, as this machine knows them.

use nix::unistd::{Uid, User};

pub fn name(uid: u32) -> Option<String> {
    Some(crate::terminal::shown(User::from_uid(Uid::from_raw(uid)).ok()??.name))
}

pub fn parse(text: &str) -> Result<u32, String> {
    let named = || Some(User::from_name(text).ok()??.uid.as_raw());
    text.parse()
        .ok()
        .or_else(named)
        .ok_or("this machine has no such user; give the numeric uid".into())
}
