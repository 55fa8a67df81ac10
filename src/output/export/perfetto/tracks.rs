//! Slices on tracks of our own, under a thread or for a CPU. Any table with times can be shown so.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;

use foldhash::HashMap;

use super::packets::{Sequence, tid, write_packet};
use super::schema::{argument, packet, slice, track};
use super::threads::Threads;
use crate::analysis::syscalls::TimedCall;
use crate::base::faults::invalid;
use crate::output::export::protobuf::Message;
use crate::{Cell, ColumnKind, Result, Table};

/// The positions of the columns that place and name a row's slice.
pub(super) struct TableColumns {
    start: usize,
    duration: usize,
    pid: Option<usize>,
    cpu: Option<usize>,
    file: Option<usize>,
    name: Option<usize>,
}

/// What a track lies under.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// With the time from which Perfetto knows it, since pids are reused.
    Thread {
        pid: i32,
        since: u64,
    },
    Cpu(u32),
    Machine,
}

/// The slices of one track do not overlap. Perfetto shows those with one name and parent as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrackKey<'n> {
    machine: usize,
    owner: Owner,
    /// `None` for a thread's own.
    name: Option<&'n str>,
    lane: usize,
}

pub(super) struct Tracks<'s> {
    threads: &'s Threads,
    ids: HashMap<TrackKey<'s>, u64>,
    packets: Message,
    out: &'s mut dyn Write,
}

impl TableColumns {
    pub(super) fn of(table: &Table) -> Result<TableColumns> {
        let find = |wanted: &str| table.columns().position(|(name, _)| name == wanted);
        let (pid, cpu) = (find("pid"), find("cpu"));
        let (Some(start), Some(duration)) = (find("start"), find("duration")) else {
            return Err(invalid(format!(
                "Perfetto shows only a table with the columns `start` and `duration`, and `{}` lacks some",
                table.name()
            )));
        };
        let is_label = |(name, kind)| kind == ColumnKind::Text && !["comm", "task"].contains(&name);
        Ok(TableColumns {
            start,
            duration,
            pid,
            cpu,
            file: find("file"),
            name: find("name").or_else(|| table.columns().position(is_label)),
        })
    }
}

fn integer(row: &[Cell], column: Option<usize>) -> Option<i128> {
    match row[column?] {
        Cell::Integer(number) => Some(number),
        _ => None,
    }
}

impl<'s> Tracks<'s> {
    pub(super) fn new(threads: &'s Threads, out: &'s mut dyn Write) -> Tracks<'s> {
        Tracks {
            threads,
            ids: HashMap::default(),
            packets: Message::default(),
            out,
        }
    }

    /// A thread's calls must come in order.
    pub(super) fn add_system_call(&mut self, call: TimedCall) -> Result<()> {
        let key = TrackKey {
            machine: call.machine,
            owner: self.thread(call.machine, call.pid, call.start),
            name: Some("system calls"),
            lane: 0,
        };
        let name = format!("sys_{}", call.name);
        self.add_slice(key, (call.start, call.end), name.as_bytes(), |out| {
            if let Some(result) = call.result {
                add_argument("ret", &Cell::Integer(result.into()), out);
            }
        })
    }

    /// A row without a start or a duration has no slice. Its other cells become the slice's arguments.
    pub(super) fn add_table(&mut self, table: &'s Table, columns: &TableColumns) -> Result<()> {
        let times = |row: &'s Vec<Cell>| {
            let start = u64::try_from(integer(row, Some(columns.start))?).ok()?;
            let duration = u64::try_from(integer(row, Some(columns.duration))?).ok()?;
            Some((start, start.saturating_add(duration), row))
        };
        let mut rows = Vec::from_iter(table.rows().iter().filter_map(times));
        rows.sort_by_key(|&(start, end, _)| (start, Reverse(end)));
        // For each owner, when each of its lanes is free again, the earliest first.
        let mut lanes = HashMap::<_, BinaryHeap<Reverse<(u64, usize)>>>::default();
        for (start, end, row) in rows {
            let machine = integer(row, columns.file).unwrap_or(0) as usize;
            let owner = match (integer(row, columns.pid), integer(row, columns.cpu)) {
                (Some(pid @ 1..), _) => self.thread(machine, pid as i32, start),
                (_, Some(cpu)) => Owner::Cpu(cpu as u32),
                _ => Owner::Machine,
            };
            let lanes = lanes.entry((machine, owner)).or_default();
            let mut lane = lanes.len();
            if let Some(&Reverse((free_from, free_lane))) = lanes.peek()
                && free_from <= start
            {
                lanes.pop();
                lane = free_lane;
            }
            lanes.push(Reverse((end, lane)));
            let key = TrackKey {
                machine,
                owner,
                name: Some(table.name()),
                lane,
            };
            let name = match columns.name.map(|column| &row[column]) {
                Some(Cell::Text(text)) => text,
                _ => table.name().as_bytes(),
            };
            self.add_slice(key, (start, end), name, |out| {
                for (column, ((name, _), cell)) in table.columns().zip(row).enumerate() {
                    if column != columns.start && column != columns.duration {
                        add_argument(name, cell, out);
                    }
                }
            })?;
        }
        Ok(())
    }

    fn thread(&self, machine: usize, pid: i32, time: u64) -> Owner {
        let since = self.threads.since((machine, pid), time);
        Owner::Thread { pid, since }
    }

    fn add_slice(
        &mut self,
        key: TrackKey<'s>,
        (start, end): (u64, u64),
        name: &[u8],
        add_arguments: impl FnOnce(&mut Message),
    ) -> Result<()> {
        self.packets.0.clear();
        let id = self.id(key);
        write_packet(key.machine, Sequence::Tracks, &mut self.packets, |packet| {
            packet.number(packet::TIMESTAMP, start);
            packet.nested(packet::TRACK_EVENT, |out| {
                out.number(slice::EDGE, slice::BEGIN)
                    .number(slice::TRACK, id);
                add_arguments(out.text(slice::NAME, name));
            });
        });
        write_packet(key.machine, Sequence::Tracks, &mut self.packets, |packet| {
            packet.number(packet::TIMESTAMP, end);
            packet.nested(packet::TRACK_EVENT, |out| {
                out.number(slice::EDGE, slice::END).number(slice::TRACK, id);
            });
        });
        Ok(self.out.write_all(&self.packets.0)?)
    }

    /// Describes the track if it is new.
    fn id(&mut self, key: TrackKey<'s>) -> u64 {
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let (mut description, mut time) = (Message::default(), 0);
        let parent = TrackKey { lane: 0, ..key };
        match (key.owner, key.name) {
            (Owner::Thread { pid, since }, None) => {
                time = since;
                let process = self.threads.process_at((key.machine, pid), since);
                description.nested(track::THREAD, |thread| {
                    thread
                        .number(track::PID, tid(process))
                        .number(track::TID, tid(pid));
                });
            }
            (Owner::Thread { since, .. }, Some(name)) => {
                time = since;
                let parent = self.id(TrackKey {
                    name: None,
                    ..parent
                });
                description
                    .number(track::PARENT, parent)
                    .text(track::NAME, name.as_bytes());
            }
            (Owner::Cpu(cpu), _) => {
                let parent = self.id(TrackKey {
                    owner: Owner::Machine,
                    ..parent
                });
                description.number(track::PARENT, parent);
                description.text(track::NAME, format!("CPU {cpu}").as_bytes());
            }
            (Owner::Machine, name) => {
                description.text(track::NAME, name.unwrap_or_default().as_bytes());
            }
        }
        let id = self.ids.len() as u64 + 1;
        self.ids.insert(key, id);
        description.number(track::ID, id);
        write_packet(key.machine, Sequence::Tracks, &mut self.packets, |packet| {
            packet
                .number(packet::TIMESTAMP, time)
                .bytes(packet::TRACK_DESCRIPTOR, &description.0);
        });
        id
    }
}

fn add_argument(name: &str, cell: &Cell, out: &mut Message) {
    if *cell == Cell::Null {
        return;
    }
    out.nested(slice::ARGUMENT, |out| {
        out.text(argument::NAME, name.as_bytes());
        match cell {
            &Cell::Integer(number) if number > i64::MAX.into() => {
                out.number(argument::UNSIGNED, number as u64)
            }
            &Cell::Integer(number) => out.number(argument::SIGNED, number as u64),
            &Cell::Real(number) => out.real(argument::REAL, number),
            &Cell::Flag(flag) => out.number(argument::FLAG, flag.into()),
            Cell::Text(text) => out.text(argument::TEXT, text),
            Cell::Texts(texts) => out.text(argument::TEXT, texts.join("\n").as_bytes()),
            Cell::Null => out,
        };
    });
}
