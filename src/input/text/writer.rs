//! Makes payloads of the events that lines hold, and stores them.

use super::frames::Frames;
use super::header::Header;
use super::kinds::{ABI, Kinds};
use super::spelling::Found;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::strings::{lossy, starts_with};
use crate::format::kernel::{Kernel, LONGEST_TASK_NAME, Tables, TaskTable};
use crate::input::clock::Clock;
use crate::input::contents::Contents;
use crate::input::settings::Settings;
use crate::input::store::{StoredEvent, Stores};

/// An event that may still get frames, or more lines of its message.
#[derive(Default)]
pub(super) struct Draft {
    /// A buffer's position and a CPU.
    pub(super) stream: (usize, u32),
    pub(super) time: u64,
    pub(super) rank: u32,
    pub(super) line_number: u64,
    pid: i32,
    pub(super) process_id: Option<i32>,
    /// `common_flags` and `common_preempt_count`.
    flags: [u8; 2],
    task_name: Vec<u8>,
    pub(super) name: Vec<u8>,
    pub(super) message: Vec<u8>,
    pub(super) frames: Frames,
}

pub(super) struct Writer {
    limits: Limits,
    pub(super) kinds: Kinds,
    instances: Vec<Vec<u8>>,
    pub(super) stores: Stores,
    pub(super) tasks: TaskTable,
    found: Vec<Found>,
    payload: Vec<u8>,
    has_old_states: bool,
}

/// Whether a tool printed this because it did not know the name: `<...>`, `<311>` or perf's `:311`.
fn is_placeholder(name: &[u8]) -> bool {
    match name {
        [b'<', number @ .., b'>'] | [b':', number @ ..] => {
            matches!(number, b"..." | b"-1")
                || !number.is_empty() && number.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

impl Draft {
    pub(super) fn start(&mut self, header: &Header<'_>, name: &[u8], message: &[u8]) {
        self.pid = header.pid;
        self.process_id = header.process_id;
        self.flags = [header.flags, header.preempt_count];
        let has_name = !is_placeholder(header.task) && header.task.len() <= LONGEST_TASK_NAME;
        (if has_name { header.task } else { b"" }).clone_into(&mut self.task_name);
        name.clone_into(&mut self.name);
        message.clone_into(&mut self.message);
        self.frames.clear();
    }
}

impl Writer {
    pub(super) fn new(limits: Limits) -> Writer {
        Writer {
            limits,
            kinds: Kinds::default(),
            instances: vec![Vec::new()],
            stores: Stores::new(limits),
            tasks: TaskTable::default(),
            found: Vec::new(),
            payload: Vec::new(),
            has_old_states: false,
        }
    }

    /// A writer with the same kinds and instances, and without events.
    pub(super) fn fork(&self) -> Writer {
        Writer {
            kinds: self.kinds.clone(),
            instances: self.instances.clone(),
            stores: self.stores.fork(),
            ..Writer::new(self.limits)
        }
    }

    /// The number of kinds, of their keys and of instances.
    pub(super) fn knowledge(&self) -> usize {
        self.kinds.knowledge() + self.instances.len()
    }

    /// Near the limit, it depends on their order which tasks get into the table.
    pub(super) fn has_room_for(&self, forked: &Writer) -> bool {
        self.tasks.len() + forked.tasks.len() < self.limits.tasks
    }

    pub(super) fn join(&mut self, forked: Writer, lines_before: u64) -> Result<()> {
        self.kinds.join(&forked.kinds);
        self.tasks.extend(forked.tasks);
        self.has_old_states |= forked.has_old_states;
        self.stores.append(forked.stores, lines_before)
    }

    /// The position of the buffer called `instance`, which is added if it is new.
    pub(super) fn buffer(&mut self, instance: &[u8]) -> Result<usize> {
        // Comparing empty slices is very slow in some C libraries.
        if instance.is_empty() {
            return Ok(0);
        }
        if let Some(known) = self.instances.iter().position(|known| known == instance) {
            return Ok(known);
        }
        if 256 * self.instances.len() >= self.limits.streams {
            return Err(Error::limit(
                "the number of CPUs and instances",
                self.limits.streams,
                "max_streams",
            ));
        }
        self.instances.push(instance.to_vec());
        Ok(self.instances.len() - 1)
    }

    /// Returns whether the message was fully understood.
    pub(super) fn add(&mut self, draft: &Draft) -> Result<bool> {
        self.note_task(draft.pid, &draft.task_name);
        let (id, kind) = self
            .kinds
            .get(&draft.name, &draft.message, self.limits.formats)?;
        let is_read = kind.read(&draft.message, &mut self.found);
        self.has_old_states |= self
            .found
            .iter()
            .any(|found| matches!(found, Found::OldState(_)));
        self.payload.clear();
        self.payload.extend(id.to_le_bytes());
        self.payload.extend(draft.flags);
        self.payload.extend(draft.pid.to_le_bytes());
        kind.write_fields(&self.found, &draft.message, &mut self.payload);
        let event = StoredEvent {
            period: 0,
            time: draft.time,
            rank: draft.rank,
            line_number: draft.line_number.try_into().unwrap_or(u32::MAX),
            format_id: id,
            pid: draft.pid,
            process_id: draft.process_id,
            payload: &self.payload,
            message_length: draft.message.len(),
            task_name: &draft.task_name,
            kernel_frames: &draft.frames.kernel,
            user_frames: &draft.frames.user,
        };
        self.stores.add(draft.stream, &event)?;
        Ok(is_read)
    }

    fn note_task(&mut self, pid: i32, name: &[u8]) {
        let is_news = match self.tasks.get(&pid) {
            Some(known) => known.len() != name.len() || !starts_with(known, name),
            None => self.tasks.len() < self.limits.tasks,
        };
        if is_news && !name.is_empty() {
            self.tasks.insert(pid, name.into());
        }
    }

    pub(super) fn finish(self, clock: &Clock, settings: &Settings) -> Result<Contents> {
        let mut tables = Tables::default();
        tables.tasks.set(self.tasks);
        let mut inferences = settings.give_symbols(&mut tables, None)?;
        if self.has_old_states {
            inferences.push(
                "`prev_state` has the bits of a kernel before 4.14, and is given in today's; the text cannot tell \
                 whether 64 is a dead task or a parked one, nor whether 512 and 1026 are preemptions (up to 4.1)"
                    .to_owned(),
            );
        }
        let names: Vec<_> = self.instances.iter().map(|name| lossy(name)).collect();
        let size = self.stores.size();
        let mut contents = self.stores.finish(
            Kernel::new(ABI, self.limits, tables),
            self.kinds.descriptions_from(0)?,
            &names,
            clock,
            size,
        )?;
        contents.inferences.extend(inferences);
        Ok(contents)
    }
}
