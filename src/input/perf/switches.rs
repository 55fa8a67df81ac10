//! Collects the records of `perf record --switch-events`.

use foldhash::HashMap;

use super::attr::Sample;
use super::records::{Record, kind};
use crate::input::switch_record::{SwitchKind, SwitchRecord};
use crate::stream::batch::UNKNOWN_CPU;

/// In `misc`: a switch that takes the task off its CPU, or a new name that comes from an exec.
const IS_OUT_OR_EXEC: u16 = 1 << 13;
const IS_PREEMPTED: u16 = 1 << 14;

#[derive(Default)]
pub(super) struct Switches {
    records: Vec<SwitchRecord>,
    /// By the pid that a thread has in the recorder's namespace, the one that trace events have.
    kernels_pids: HashMap<i32, i32>,
}

impl Switches {
    pub(super) fn add(&mut self, record: Record<'_>, trailer: &Sample<'_>, name: &[u8]) {
        let is_marked = record.misc & IS_OUT_OR_EXEC != 0;
        let kind = match record.kind {
            _ if trailer.time == 0 || trailer.cpu == UNKNOWN_CPU => return,
            kind::EXIT => SwitchKind::Exited,
            kind::COMM if is_marked => SwitchKind::Running,
            kind::COMM => return,
            _ if !is_marked => SwitchKind::In,
            _ if record.misc & IS_PREEMPTED != 0 => SwitchKind::Preempted,
            _ => SwitchKind::Out,
        };
        self.records.push(SwitchRecord {
            time: trailer.time,
            cpu: trailer.cpu,
            pid: trailer.tid,
            kind,
            name: std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)),
        });
    }

    /// A sample has both pids of its thread.
    #[inline]
    pub(super) fn note_pids(&mut self, own: i32, kernels: i32) {
        if own != kernels && own > 0 && !self.records.is_empty() {
            self.kernels_pids.insert(own, kernels);
        }
    }

    pub(super) fn finish(mut self) -> Vec<SwitchRecord> {
        for record in &mut self.records {
            record.pid = *self.kernels_pids.get(&record.pid).unwrap_or(&record.pid);
        }
        self.records.sort_by_key(|record| record.time);
        self.records
    }
}
