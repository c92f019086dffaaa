//! The hooks' end of the helper, a short-lived process that calls Slurm's commands from outside the job.

use crate::slurm::log;
use nix::poll::PollFlags;
use oomwatch::log::MAX_TEXT_BYTES;
use oomwatch::protocol::{Channel, Order, Received, ToHook};
use oomwatch::wait;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Instant, SystemTime};

pub struct HelperLink(Channel);

impl HelperLink {
    /// Also returns the helper's end, at which the order waits.
    pub fn new(order: &Order, descriptors: &[BorrowedFd<'_>]) -> nix::Result<(Self, OwnedFd)> {
        let (channel, helpers_end) = Channel::pair()?;
        channel.send(order, descriptors)?;
        Ok((Self(channel), helpers_end))
    }

    /// Passes its messages on to slurmd's log. Returns false if it ends or takes too long before it lets go.
    ///
    /// A helper that a hook has started `is_in_the_job` at first. Slurm could not remove the job's cgroups
    /// meanwhile, so that is waited for, also if another helper has got the order.
    pub fn await_release(self, limit: Instant, mut is_in_the_job: bool) -> bool {
        let (mut buffer, mut is_released) = ([0; MAX_TEXT_BYTES + 64], false);
        let mut release_at = None;
        while is_in_the_job || !is_released {
            match self.0.receive(&mut buffer) {
                Received::Message(ToHook::Log(entry), _) => log::write(&entry),
                Received::Message(ToHook::Release, _) => is_released = true,
                Received::Message(ToHook::Launched { .. }, _) => is_in_the_job = false,
                Received::Message(ToHook::ReleaseAt(time), _) => {
                    release_at = Some(limit.min(
                        Instant::now() + time.duration_since(SystemTime::now()).unwrap_or_default(),
                    ));
                }
                Received::Nothing
                    if release_at.take_if(|time| *time <= Instant::now()).is_some() =>
                {
                    is_released = true
                }
                Received::Nothing if Instant::now() < limit => {
                    wait::until([(self.0.as_fd(), PollFlags::POLLIN)], release_at.or(Some(limit)));
                }
                _ => break,
            }
        }
        is_released
    }
}
