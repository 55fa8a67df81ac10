//! Tells Perfetto each thread's name and process.
//!
//! Perfetto starts a new thread whenever a packet disagrees with what it knows: about a thread that has
//! ended, or about a process or a parent. So each is described at its birth, just as the births imply.

use std::collections::BTreeMap;
use std::io::Write;

use foldhash::HashMap;

use super::packets::{Sequence, tid, write_packet};
use super::schema::{packet, process_tree};
use crate::base::strings::UNKNOWN_TASK;
use crate::output::export::protobuf::Message;
use crate::{Event, Result, Scan};

pub(super) const CLONE_THREAD: u64 = 0x10000;

/// A machine and a pid.
pub(super) type TaskKey = (usize, i32);

/// What has been seen of a pid, in any order.
#[derive(Default)]
struct Seen {
    /// The earliest and the latest name, each with its time.
    names: Option<[(u64, Vec<u8>); 2]>,
    process: Option<i32>,
    births: Vec<Birth>,
}

/// A `task_newtask` in the file.
#[derive(Clone, Copy)]
pub(super) struct Birth {
    pub(super) time: u64,
    pub(super) parent: i32,
    pub(super) is_thread: bool,
}

#[derive(Default)]
pub(super) struct Sightings(HashMap<TaskKey, Seen>);

/// One owner of a pid.
struct Life {
    /// From when Perfetto knows it by that pid.
    since: u64,
    name: Vec<u8>,
    process: i32,
    parent_process: i32,
}

/// By pid, its owners in the order of time.
#[derive(Default)]
pub(super) struct Threads(BTreeMap<TaskKey, Vec<Life>>);

impl Seen {
    fn add_name(&mut self, time: u64, name: &[u8]) {
        if name.is_empty() || name == UNKNOWN_TASK {
            return;
        }
        let [first, last] = self
            .names
            .get_or_insert_with(|| [(time, name.to_vec()), (time, name.to_vec())]);
        if time < first.0 {
            *first = (time, name.to_vec());
        } else if time >= last.0 {
            last.0 = time;
            name.clone_into(&mut last.1);
        }
    }
}

impl Sightings {
    pub(super) fn add(&mut self, machine: usize, event: &Event<'_>, looks_at_fields: bool) {
        let (time, mut process) = (event.timestamp(), event.process_id());
        if looks_at_fields {
            process = process.or_else(|| atrace_process(event));
            if let (Ok(child), Ok(flags)) = (event.int("pid"), event.uint("clone_flags")) {
                let birth = Birth {
                    time,
                    parent: event.pid(),
                    is_thread: flags & CLONE_THREAD != 0,
                };
                self.add_birth((machine, child as i32), birth);
            }
        }
        let name = event.task_name_bytes().unwrap_or_default();
        self.add_task((machine, event.pid()), time, name, process);
    }

    pub(super) fn add_task(&mut self, key: TaskKey, time: u64, name: &[u8], process: Option<i32>) {
        let seen = self.0.entry(key).or_default();
        seen.add_name(time, name);
        seen.process = seen.process.or(process.filter(|&process| process > 0));
    }

    pub(super) fn add_birth(&mut self, child: TaskKey, birth: Birth) {
        self.0.entry((child.0, birth.parent)).or_default();
        self.0.entry(child).or_default().births.push(birth);
    }

    pub(super) fn has_birth(&self, key: TaskKey) -> bool {
        self.0.get(&key).is_some_and(|seen| !seen.births.is_empty())
    }

    pub(super) fn process(&self, key: TaskKey) -> Option<i32> {
        self.0.get(&key)?.process
    }

    pub(super) fn merge(&mut self, other: Sightings) {
        for (key, more) in other.0 {
            let seen = self.0.entry(key).or_default();
            for (time, name) in more.names.iter().flatten() {
                seen.add_name(*time, name);
            }
            seen.process = seen.process.or(more.process);
            seen.births.extend(more.births);
        }
    }

    /// A thread whose process is unknown stands for a process of its own.
    pub(super) fn into_threads(mut self, scan: &Scan<'_>) -> Threads {
        let mut births = Vec::new();
        for (&child, seen) in &self.0 {
            births.extend(seen.births.iter().map(|&birth| (child, birth)));
        }
        births.sort_by_key(|&(child, birth)| (birth.time, child));
        for &(child, birth) in births.iter().rev().filter(|(_, birth)| birth.is_thread) {
            self.add_task((child.0, birth.parent), 0, b"", self.process(child));
        }
        // A process's first thread may have no events.
        let processes = self
            .0
            .iter()
            .filter_map(|(key, seen)| Some((key.0, seen.process?)));
        for key in Vec::from_iter(processes) {
            self.0.entry(key).or_default();
        }

        let mut threads = Threads::default();
        for (&key @ (machine, pid), seen) in &self.0 {
            let first_name = seen.names.as_ref().map(|[first, _]| first);
            let first_birth = seen.births.iter().map(|birth| birth.time).min();
            if first_birth.is_none_or(|birth| first_name.is_some_and(|(time, _)| *time < birth)) {
                let listed = scan.traces()[machine].task_name_bytes(pid);
                let name = first_name.map(|(_, name)| &name[..]).or(listed);
                threads.0.entry(key).or_default().push(Life {
                    since: 0,
                    name: name.unwrap_or(UNKNOWN_TASK).to_vec(),
                    process: seen.process.unwrap_or(pid),
                    parent_process: 0,
                });
            }
        }
        for (child, birth) in births {
            let parent_process = threads.process_at((child.0, birth.parent), birth.time);
            threads.0.entry(child).or_default().push(Life {
                since: birth.time.saturating_add(1),
                name: Vec::new(),
                process: if birth.is_thread {
                    parent_process
                } else {
                    child.1
                },
                parent_process,
            });
        }
        for (key, lives) in &mut threads.0 {
            if let (Some([_, (time, name)]), Some(last)) = (&self.0[key].names, lives.last_mut())
                && time.saturating_add(1) >= last.since
            {
                last.name.clone_from(name);
            }
        }
        threads
    }
}

impl Threads {
    fn life_at(&self, key: TaskKey, time: u64) -> Option<&Life> {
        let lives = self.0.get(&key)?;
        let begun = lives.partition_point(|life| life.since <= time.saturating_add(1));
        lives.get(begun.saturating_sub(1))
    }

    pub(super) fn process_at(&self, key: TaskKey, time: u64) -> i32 {
        self.life_at(key, time).map_or(key.1, |life| life.process)
    }

    /// From when Perfetto knows the thread that has this pid at `time`.
    pub(super) fn since(&self, key: TaskKey, time: u64) -> u64 {
        self.life_at(key, time).map_or(0, |life| life.since)
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> Result<()> {
        let mut packets = Message::default();
        for (&(machine, pid), lives) in self.0.iter().filter(|(key, _)| key.1 != 0) {
            for life in lives {
                write_packet(machine, Sequence::Events, &mut packets, |packet| {
                    packet.number(packet::TIMESTAMP, life.since);
                    packet.nested(packet::PROCESS_TREE, |tree| life.describe(pid, tree));
                });
            }
        }
        Ok(out.write_all(&packets.0)?)
    }
}

impl Life {
    /// Without a name it keeps the one that Perfetto has from the events.
    fn describe(&self, pid: i32, tree: &mut Message) {
        if self.name.is_empty() {
            return;
        }
        if self.process == pid {
            tree.nested(process_tree::PROCESS, |process| {
                process
                    .number(process_tree::PID, tid(pid))
                    .number(process_tree::PARENT, tid(self.parent_process))
                    .text(process_tree::COMMAND, &self.name);
            });
        }
        tree.nested(process_tree::THREAD, |thread| {
            thread
                .number(process_tree::TID, tid(pid))
                .number(process_tree::TGID, tid(self.process))
                .text(process_tree::NAME, &self.name);
        });
    }
}

/// An atrace marker names its thread's process, as in `B|1234|draw`.
fn atrace_process(event: &Event<'_>) -> Option<i32> {
    let text = event.text("buf").ok()?;
    text.strip_prefix("B|")?.split('|').next()?.parse().ok()
}
