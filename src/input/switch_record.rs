//! What perf notes of context switches beside its events.

use crate::base::strings::until_nul;

/// One of [`Trace::switch_records`](crate::Trace::switch_records). These are no events: no scan yields
/// them, as `perf script` does not print them unless asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchRecord {
    pub(super) time: u64,
    pub(super) cpu: u32,
    pub(super) pid: i32,
    pub(super) kind: SwitchKind,
    /// Padded with NULs.
    pub(super) name: [u8; 16],
}

/// What a [`SwitchRecord`] says of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SwitchKind {
    /// It has got the CPU.
    In,
    /// It has left the CPU. Before Linux 4.17 that may be a preemption too.
    Out,
    /// It was taken off the CPU while it could run.
    Preempted,
    /// It has the CPU, and runs exec. The recording of one program starts so.
    Running,
    /// It exits, and is recorded no further.
    Exited,
}

impl SwitchRecord {
    /// When it happened, on the events' clock.
    pub fn timestamp(&self) -> u64 {
        self.time
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// The thread.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// What happened to it.
    pub fn kind(&self) -> SwitchKind {
        self.kind
    }

    /// The thread's name then, which is empty if the file lacks it.
    pub fn task_name_bytes(&self) -> &[u8] {
        until_nul(&self.name)
    }
}
