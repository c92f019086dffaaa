//! The command's process: its start, its signals and its exit status.

use super::relay::Relay;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag};
use oomsample::{ProcFolder, Stat};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, wait, waitid};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// These stop and continue us together with the command, as a shell's job control expects.
const JOB_CONTROL: [Signal; 4] =
    [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGCONT];

pub struct Signals {
    queue: SignalFd,
    mask_before: SigSet,
}

pub struct Wrapped {
    pub pid: u32,
    pub words: Vec<OsString>,
    signals: Signals,
    /// It ends before the command's pid can go to another process.
    relay: Option<Relay>,
    pub status: Option<ExitStatus>,
    /// From just after its end.
    pub last_stat: Option<Stat>,
    /// Somebody has asked it to end.
    pub was_interrupted: bool,
}

fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Returns only if that fails.
pub fn exec(words: &[OsString]) -> io::Error {
    command(words).exec()
}

impl Signals {
    pub fn block() -> io::Result<Self> {
        let mut all = SigSet::all();
        JOB_CONTROL.into_iter().for_each(|signal| all.remove(signal));
        let queue = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue, mask_before: all.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub fn unblock(&self) {
        let _ = self.mask_before.thread_set_mask();
    }
}

impl Wrapped {
    #[allow(unsafe_code)]
    pub fn spawn(words: &[OsString], signals: Signals, relay: Relay) -> io::Result<Self> {
        // A process whose parent ends then stays our descendant.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let (mut command, mask) = (command(words), signals.mask_before);
        // SAFETY: these are plain system calls, which are safe between fork and exec.
        let pid = unsafe {
            // If our caller ignores SIGCHLD, the kernel would drop the command's status.
            let of_children = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, of_children);
                Ok(mask.thread_set_mask()?)
            })
        }
        .spawn()?
        .id();
        relay.tell(pid.cast_signed());
        let (status, last_stat, relay, words) = (None, None, Some(relay), words.into());
        Ok(Self { pid, words, signals, relay, status, last_stat, was_interrupted: false })
    }

    /// It is readable when `take_signals` has work.
    pub fn signal_fd(&self) -> BorrowedFd<'_> {
        self.signals.queue.as_fd()
    }

    pub fn take_signals(&mut self) {
        while let Ok(Some(info)) = self.signals.queue.read_signal() {
            match info.ssi_signo.cast_signed() {
                libc::SIGCHLD => self.reap_orphans(),
                // Our own write to a closed stderr raises this.
                libc::SIGPIPE | libc::SIGXFSZ if info.ssi_pid == std::process::id() => {}
                signal => {
                    self.was_interrupted |=
                        matches!(signal, libc::SIGTERM | libc::SIGINT | libc::SIGHUP);
                    self.relay.iter().for_each(|relay| relay.tell(signal));
                }
            }
        }
    }

    fn reap_orphans(&self) {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let ended = || nix::sys::wait::waitid(Id::All, flags);
        while let Some(pid) = ended().ok().and_then(|it| it.pid())
            && pid.as_raw().cast_unsigned() != self.pid
        {
            let _ = nix::sys::wait::waitpid(pid, None);
        }
    }

    /// It stays a zombie until `collect`.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = rustix::process::Pid::from_raw(self.pid.cast_signed());
        self.status.is_some()
            || pid.is_none_or(|pid| !matches!(waitid(WaitId::Pid(pid), options), Ok(None)))
    }

    /// Waits for its end.
    pub fn collect(&mut self) -> ExitStatus {
        while !self.has_ended() {
            let _ = poll(&mut [PollFd::new(&self.signals.queue, PollFlags::IN)], None);
            self.take_signals();
        }
        if self.status.is_none() {
            self.last_stat = ProcFolder::open(self.pid).and_then(|it| it.stat());
            self.relay = None;
        }
        *self.status.get_or_insert_with(|| {
            let mut ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
            let own = ended.find(|(pid, _)| pid.as_raw_pid().cast_unsigned() == self.pid);
            ExitStatus::from_raw(own.map_or(1 << 8, |(_, status)| status.as_raw()))
        })
    }

    /// With its exit code, or by its signal.
    #[allow(unsafe_code)]
    pub fn exit_alike(mut self) -> ! {
        let status = self.collect();
        if let Some(signal) = status.signal() {
            // The command has left its own core file.
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            let _ = nix::sys::prctl::set_dumpable(false);
            let mut set = *SigSet::empty().as_ref();
            // SAFETY: the set outlives the calls, and no handler is installed.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::sigaddset(&raw mut set, signal);
                libc::raise(signal);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
            }
        }
        // The first process of a container cannot die of its own signal.
        std::process::exit(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1))
    }
}
