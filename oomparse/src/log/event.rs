//! What the reader finds in a log.

use crate::{Kill, NodeMemory, Stamp};

/// The longest line that a [`Reader`](crate::Reader) reads, in bytes. The kernel's own are far shorter.
pub const MAX_LINE: usize = 64 * 1024;

/// What a [`Reader`](crate::Reader) finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A victim. One that the kernel printed twice comes once.
    Kill(&'a Kill<'a>),
    /// The kernel stopped for lack of memory.
    Panic(&'a Panic<'a>),
    /// A line that starts a JSON object, as from `journalctl -o json`. Decode it with the JSON
    /// library of your choice, and give its message to [`Reader::message`](crate::Reader::message).
    Json(&'a [u8]),
    /// A line that mentions a kill, but not as a message of the kernel in a known log format.
    Unread(&'a [u8]),
    /// A line longer than [`MAX_LINE`] was skipped.
    #[non_exhaustive]
    LongLine {
        /// Where in the input it starts.
        offset: u64,
    },
}

/// A kernel panic for lack of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Panic<'a> {
    /// The machine, where the log names it.
    pub host: Option<&'a [u8]>,
    /// When it was logged.
    pub stamp: Stamp,
    /// What the report before it says.
    pub node: NodeMemory,
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(Event<'_>);
