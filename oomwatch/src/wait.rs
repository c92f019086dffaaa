use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// Which of the descriptors are ready, as one bit each.
#[derive(Clone, Copy, Debug)]
pub struct Ready(u32);

impl Ready {
    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }
}

/// Waits until a descriptor is ready, the time has come, or a signal interrupts.
pub fn until<'a>(
    interests: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
    time: Option<Instant>,
) -> Ready {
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
    let bits = fds.iter().enumerate().map(|(index, fd)| u32::from(fd.any() == Some(true)) << index);
    Ready(bits.sum())
}

/// Waits for something that gives no signal, such as headroom. Returns whether it came in time.
pub fn at_most(limit: Duration, mut has_come: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_come() {
        if start.elapsed() >= limit {
            return false;
        }
        until([], Some(Instant::now() + pause_after(start.elapsed())));
    }
    true
}

/// How long to leave such a thing alone, after so much waiting.
pub fn pause_after(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(50))
}
