use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::BorrowedFd;
use std::time::Instant;

/// Sleeps until a descriptor is ready or the time has come. Returns whether the first one is ready.
pub fn until<'a>(
    interests: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
    time: Option<Instant>,
) -> bool {
    let mut fds: Vec<_> = interests.into_iter().map(|(fd, flags)| PollFd::new(fd, flags)).collect();
    let timeout = time.map_or(PollTimeout::NONE, |time| {
        let ms = time.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
        PollTimeout::try_from(ms).unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::EINTR) => {}
        // Under a lowered descriptor limit poll fails at once, and must not make a busy loop.
        Err(_) => drop(poll(&mut [], 50u8)),
    }
    fds.first().and_then(PollFd::any).unwrap_or(false)
}
