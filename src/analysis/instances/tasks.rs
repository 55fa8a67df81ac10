//! The names and the processes of the tasks that instances belong to.

use super::ByTask;
use crate::Event;
use crate::analysis::model::span::TaskSpan;
use crate::analysis::timeline::Timeline;
use crate::base::strings::UNKNOWN_TASK;

const RECENT_TASKS: usize = 1024;

/// Each task's name in its file's table, or else the last that it had in an event.
pub(in crate::analysis) struct TaskNames {
    names: ByTask<Vec<u8>>,
    /// By the low bits of a pid, a trace's address and a pid whose name is in that trace's table.
    listed: Box<[(usize, i32); RECENT_TASKS]>,
}

impl Default for TaskNames {
    fn default() -> TaskNames {
        TaskNames {
            names: ByTask::default(),
            listed: Box::new([(0, 0); RECENT_TASKS]),
        }
    }
}

impl TaskNames {
    #[inline]
    pub(in crate::analysis) fn note(&mut self, machine: u32, event: &Event<'_>) {
        let (trace, pid) = (event.trace(), event.pid());
        let recent = &mut self.listed[pid as usize % RECENT_TASKS];
        let task = (std::ptr::from_ref(trace).addr(), pid);
        if *recent == task {
            return;
        }
        let listed = trace.task_name_bytes(pid);
        if listed.is_some() {
            *recent = task;
        }
        if let Some(name) = listed.or_else(|| event.task_name_bytes()) {
            self.set(machine, pid, name);
        }
    }

    pub(in crate::analysis) fn set(&mut self, machine: u32, pid: i32, name: &[u8]) {
        name.clone_into(self.names.entry((machine, pid)).or_default());
    }

    pub(in crate::analysis) fn append(&mut self, later: TaskNames) {
        self.names.extend(later.names);
    }

    pub(super) fn find(&self, machine: u32, pid: i32) -> Option<&[u8]> {
        self.names.get(&(machine, pid)).map(Vec::as_slice)
    }

    pub(in crate::analysis) fn of(&self, machine: u32, pid: i32) -> &[u8] {
        self.find(machine, pid).unwrap_or(UNKNOWN_TASK)
    }
}

/// The process of each thread for which the scheduling events tell it.
pub(super) fn processes(timeline: &Timeline<'_>) -> ByTask<i32> {
    let note = |processes: &mut ByTask<i32>, span: &TaskSpan<'_>| {
        if let Some(process) = span.task.process_id() {
            processes.insert((span.task.machine, span.task.pid), process);
        }
    };
    // The pass that paired the events has reported any damage.
    let everything = Timeline::new(timeline.source()).ignoring_damage();
    // A trace without these events has no timeline, and tells of no process.
    everything
        .fold_spans::<false, _>(note)
        .map(|(processes, _)| processes)
        .unwrap_or_default()
}
