//! The state of a job or a step, as `squeue` and `sacct` print it.

use std::fmt;

macro_rules! states {
    ($($(#[$about:meta])* $variant:ident = $word:literal,)+) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub enum State {
            $($(#[$about])* $variant,)+
            /// A word that we do not know.
            Other(String),
            /// Slurm has not said.
            #[default]
            Unknown,
        }

        impl State {
            /// Only the first word counts, as in `CANCELLED by 1000`.
            pub fn parse(text: &str) -> Self {
                match text.split(' ').next().unwrap_or_default() {
                    $($word => Self::$variant,)+
                    "" => Self::Unknown,
                    word => Self::Other(word.into()),
                }
            }

            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Other(word) => word,
                    Self::Unknown => "",
                }
            }
        }
    };
}

states! {
    Pending = "PENDING",
    Running = "RUNNING",
    Suspended = "SUSPENDED",
    Stopped = "STOPPED",
    Signaling = "SIGNALING",
    Resizing = "RESIZING",
    /// It is leaving its nodes. This hides whether it has ended or was requeued.
    Completing = "COMPLETING",
    Requeued = "REQUEUED",
    /// A sibling cluster has asked the job's origin for the requeue. No restart is counted yet.
    RequeuedByFederation = "REQUEUE_FED",
    Completed = "COMPLETED",
    Failed = "FAILED",
    Cancelled = "CANCELLED",
    Timeout = "TIMEOUT",
    Deadline = "DEADLINE",
    Preempted = "PREEMPTED",
    OutOfMemory = "OUT_OF_MEMORY",
    NodeFail = "NODE_FAIL",
    BootFail = "BOOT_FAIL",
}

impl State {
    /// Whether the job has its nodes, and is not leaving them.
    pub fn is_running(&self) -> bool {
        use State::*;
        matches!(self, Running | Suspended | Stopped | Signaling | Resizing)
    }

    /// Whether the job runs now, or may run later.
    pub fn is_active(&self) -> bool {
        use State::*;
        self.is_running() || matches!(self, Pending | Completing | Requeued | RequeuedByFederation)
    }

    /// Whether the job has ended, and its nodes have had the time to tell how.
    pub fn has_ended_in_order(&self) -> bool {
        use State::*;
        matches!(
            self,
            Completed | Failed | Cancelled | Timeout | Preempted | Deadline | OutOfMemory
        )
    }

    /// Whether a person or Slurm has ended the job, and not its own script.
    pub fn was_ended_from_outside(&self) -> bool {
        use State::*;
        matches!(self, Cancelled | Timeout | Preempted | Deadline | NodeFail | BootFail)
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.word())
    }
}
