//! One end of the socket pair between two of our processes. No call on it blocks.

use crate::wait;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg,
    sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Instant;

#[derive(Debug)]
pub struct Channel(OwnedFd);

#[derive(Debug)]
pub enum Received<T> {
    Message(T, Vec<OwnedFd>),
    Nothing,
    /// The other end is gone, and all that it sent has been read.
    Closed,
    /// The other end does not speak this protocol.
    Garbled,
}

impl Channel {
    /// Our end, and the descriptor of the other.
    pub fn pair() -> nix::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Self(ours), theirs))
    }

    pub fn is_closed(&self) -> bool {
        // With no events asked for, poll tells only of the other end's closing.
        wait::until([(self.as_fd(), PollFlags::empty())], Some(Instant::now())).any()
    }

    /// Fails with `EAGAIN` while the other end has too much to read.
    pub fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> nix::Result<()> {
        let raw: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &[][..] } else { &rights };
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let bytes = postcard::to_allocvec(message).map_err(|_| Errno::EINVAL)?;
        sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(&bytes)], control, flags, None).map(drop)
    }

    /// `buffer` must hold the longest message.
    pub fn receive<T: DeserializeOwned>(&self, buffer: &mut [u8]) -> Received<T> {
        loop {
            return match self.read(buffer) {
                // A reset says that the other end left something unread. Its own messages follow.
                Err(Errno::EINTR | Errno::ECONNRESET) => continue,
                Err(Errno::EAGAIN) => Received::Nothing,
                Ok((0, _)) => Received::Closed,
                Err(_) => Received::Garbled,
                Ok((length, descriptors)) => match postcard::take_from_bytes(&buffer[..length]) {
                    Ok((message, [])) => Received::Message(message, descriptors),
                    _ => Received::Garbled,
                },
            };
        }
    }

    #[allow(unsafe_code)]
    fn read(&self, buffer: &mut [u8]) -> nix::Result<(usize, Vec<OwnedFd>)> {
        let mut control = nix::cmsg_space!([RawFd; 3]);
        let mut buffers = [IoSliceMut::new(buffer)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message = recvmsg::<()>(self.0.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
        let mut descriptors = Vec::new();
        for control in message.cmsgs()? {
            if let ControlMessageOwned::ScmRights(raw) = control {
                // SAFETY: the kernel has just made these, and nothing else knows of them.
                descriptors.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        Ok((message.bytes, descriptors))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
