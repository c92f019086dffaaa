//! Gets an input's bytes to the scanner, in order.

use super::search::Marked;
use super::{line_ends, mapped};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex};
use std::thread;

/// Large enough that handing over between the threads costs little.
const CHUNK: usize = 4 << 20;

/// It is told whether the chunk's lines end in line feeds already. If they do not, it can refuse the chunk.
type Mark<'a> = &'a (dyn Fn(&[u8], bool) -> Option<Marked<'_>> + Sync);
/// Returns whether to go on.
type Take<'a> = &'a mut (dyn FnMut(&Marked<'_>) -> bool + Send);

pub enum Bytes {
    Stream(Box<dyn Read>),
    /// A large plain file, from this offset on.
    File(File, u64),
}

impl Bytes {
    pub fn for_each(self, mark: Mark<'_>, take: Take<'_>) -> io::Result<()> {
        match self {
            Self::Stream(stream) => read_stream(stream, mark, take),
            Self::File(file, start) => read_in_turns(&file, start, mark, take),
        }
    }
}

fn read_stream(mut stream: impl Read, mark: Mark<'_>, take: Take<'_>) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(length)
                if length > 0 && mark(&buffer[..length], true).is_some_and(|it| take(&it)) => {}
            end => return end.map(drop),
        }
    }
}

/// Getting a file out of memory takes as long as searching it. So two threads each fetch and mark a chunk,
/// and scan it when its turn has come.
fn read_in_turns(file: &File, start: u64, mark: Mark<'_>, take: Take<'_>) -> io::Result<()> {
    let (tickets, turn_passed) = (AtomicU64::new(0), Condvar::new());
    // Whose turn it is, or else how the reading ended.
    let turn: Mutex<(Result<u64, io::Result<()>>, _)> = Mutex::new((Ok(0), take));
    let work = || -> Option<()> {
        let _wake = WakeAtEnd(&turn_passed);
        let (mut buffer, mut copy) = (vec![0; CHUNK], Vec::new());
        loop {
            let ticket = tickets.fetch_add(1, Ordering::Relaxed);
            let offset = start + ticket * CHUNK as u64;
            let map = mapped::fetch(file, offset, CHUNK);
            let (length, read) =
                if map.is_some() { (0, Ok(())) } else { fill(file, offset, &mut buffer) };
            let chunk = map.as_deref().unwrap_or(&buffer[..length]);
            let marked = match mark(chunk, false) {
                Some(marked) => marked,
                None => {
                    chunk.clone_into(&mut copy);
                    line_ends::turn_into_line_feeds(&mut copy);
                    mark(&copy, true)?
                }
            };
            let is_early = |(turn, _): &mut (Result<u64, _>, _)| {
                turn.as_ref().is_ok_and(|&turn| turn < ticket)
            };
            let mut state = turn_passed.wait_while(turn.lock().ok()?, is_early).ok()?;
            state.0.as_ref().ok()?;
            let goes_on = (state.1)(&marked) && chunk.len() == CHUNK;
            state.0 = if goes_on { Ok(ticket + 1) } else { Err(read) };
            drop(state);
            turn_passed.notify_one();
        }
    };
    thread::scope(|scope| {
        // Without a second thread, this one draws every ticket.
        let _ = thread::Builder::new().spawn_scoped(scope, work);
        work();
    });
    turn.into_inner().map_err(|_| ErrorKind::Other)?.0.err().unwrap_or(Ok(()))
}

/// A thread that panics must not leave the other waiting.
struct WakeAtEnd<'a>(&'a Condvar);

impl Drop for WakeAtEnd<'_> {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// Fills the buffer, short only of the file's end or an error.
fn fill(file: &File, offset: u64, buffer: &mut [u8]) -> (usize, io::Result<()>) {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(length @ 1..) => filled += length,
            end => return (filled, end.map(drop)),
        }
    }
    (filled, Ok(()))
}
