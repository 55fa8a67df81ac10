//! The records of the latency tracers and of the block tracer.

use std::io::Write;

use super::helpers::{write_all, write_hex};
use crate::base::abi::Abi;
use crate::base::strings::{BLOCK_ACTIONS, UNKNOWN_TASK};
use crate::format::description::Description;
use crate::format::kernel::Kernel;

/// Appends a record's message. `None` if the record lacks a field.
pub(super) type WriteRecord = fn(Record<'_>, &mut Vec<u8>) -> Option<()>;

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) description: &'a Description,
    pub(super) payload: &'a [u8],
    pub(super) kernel: &'a Kernel,
}

impl<'a> Record<'a> {
    fn number(self, name: &str) -> Option<u64> {
        self.description.find(name)?.try_uint(self.payload)
    }

    fn task_name(self, pid: u64) -> &'a [u8] {
        self.kernel.task_name(pid as i32).unwrap_or(UNKNOWN_TASK)
    }
}

/// `name` is that of a format in the system `ftrace`.
pub(super) fn writer_of(name: &str) -> Option<WriteRecord> {
    Some(match name {
        "hwlat" => write_hwlat,
        "osnoise" => write_osnoise,
        "timerlat" => write_timerlat,
        "wakeup" | "context_switch" => write_wakeup,
        "blktrace" => write_block,
        _ => return None,
    })
}

fn write_hwlat(record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    _ = write!(
        out,
        "#{:<5} inner/outer(us): {:4}/{:<5} ts:{}.{:09}",
        record.number("seqnum")?,
        record.number("duration")?,
        record.number("outer_duration")?,
        record.number("tv_sec")?,
        record.number("tv_nsec")?,
    );
    if let Some(count) = record.number("count") {
        _ = write!(out, " count:{count}");
    }
    if let count @ 1.. = record.number("nmi_count")? {
        // A kernel whose clock is not safe in an NMI neither measures their time nor prints it.
        if let total @ 1.. = record.number("nmi_total_ts")? {
            _ = write!(out, " nmi-total:{total}");
        }
        _ = write!(out, " nmi-count:{count}");
    }
    Some(())
}

fn write_osnoise(record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    const STEPS_PER_PERCENT: u64 = 100_000;
    let runtime = record.number("runtime")?;
    let noise = record.number("noise")?;
    let available = runtime
        .wrapping_sub(noise)
        .wrapping_mul(100 * STEPS_PER_PERCENT)
        .checked_div(runtime)?;
    _ = write!(
        out,
        "{runtime} {noise:10} {:3}.{:05} {:7}",
        available / STEPS_PER_PERCENT,
        available % STEPS_PER_PERCENT,
        record.number("max_sample")?
    );
    for counter in [
        "hw_count",
        "nmi_count",
        "irq_count",
        "softirq_count",
        "thread_count",
    ] {
        _ = write!(out, " {:6}", record.number(counter)?);
    }
    Some(())
}

fn write_timerlat(record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    let context = ["irq", "thread", "user-ret"].get(record.number("context")? as usize)?;
    let (number, latency) = (record.number("seqnum")?, record.number("timer_latency")?);
    write!(
        out,
        "#{number:<5} context {context:>6} timer_latency {latency:9} ns"
    )
    .ok()
}

fn write_wakeup(record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    let task = |side: &str| {
        let pid = record.number(&format!("{side}_pid"))?;
        let priority = record.number(&format!("{side}_prio"))?;
        let state = record.number(&format!("{side}_state"))?;
        let letter = "RSDTtXZPI".chars().nth(state as usize).unwrap_or('?');
        Some(format!("{pid:7}:{priority:3}:{letter}"))
    };
    let arrow = if record.description.name() == "wakeup" {
        "  +"
    } else {
        "==>"
    };
    let cpu = record.number("next_cpu")?;
    _ = write!(
        out,
        " {} {arrow} [{cpu:03}] {} ",
        task("prev")?,
        task("next")?
    );
    out.extend_from_slice(record.task_name(record.number("next_pid")?));
    Some(())
}

/// The bits of a block record's `category`.
mod category {
    pub(super) const WRITE: u64 = 1 << 1;
    pub(super) const FLUSH: u64 = 1 << 2;
    pub(super) const SYNC: u64 = 1 << 3;
    pub(super) const PASSTHROUGH: u64 = 1 << 9;
    pub(super) const NOTE: u64 = 1 << 10;
    pub(super) const READ_AHEAD: u64 = 1 << 11;
    pub(super) const METADATA: u64 = 1 << 12;
    pub(super) const DISCARD: u64 = 1 << 13;
    pub(super) const FORCED_ACCESS: u64 = 1 << 15;
    pub(super) const WRITE_ZEROES: u64 = 1 << 6;
}

/// The letters that say what kind of request it is, such as `WS`.
fn request_letters(record: Record<'_>) -> Option<String> {
    let bits = record.number("category")?;
    let letter_if = |bit: u64, letter| if bits & bit != 0 { letter } else { "" };
    let operation = if bits & category::DISCARD != 0 {
        "D"
    } else if record.number("category_high").unwrap_or(0) & category::WRITE_ZEROES != 0 {
        "WZ"
    } else if bits & category::WRITE != 0 {
        "W"
    } else if record.number("bytes")? > 0 {
        "R"
    } else {
        "N"
    };
    let letters = [
        letter_if(category::FLUSH, "F"),
        operation,
        letter_if(category::FORCED_ACCESS, "F"),
        letter_if(category::READ_AHEAD, "A"),
        letter_if(category::SYNC, "S"),
        letter_if(category::METADATA, "M"),
    ];
    Some(letters.concat())
}

fn write_block(record: Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    let device = record.number("device")?;
    let action = record.number("action")?;
    let is_note = record.number("category")? & category::NOTE != 0;
    let letter = match BLOCK_ACTIONS.get(action as usize) {
        _ if is_note => "m",
        None | Some(&"") => return write!(out, "Unknown action {action:x}").ok(),
        Some(letter) => letter,
    };
    _ = write!(out, "{:3},{:<3} ", device >> 20, device & 0xf_ffff);
    let data = record.description.find("data")?.try_bytes(record.payload)?;
    let mut data = data.get(..record.number("pdu_len")? as usize)?;
    if record.number("has_cgroup")? & 1 == 1 {
        let id = record.kernel.abi.read(data, 0, 8)?;
        _ = write!(out, "{:x},{:x} ", id as u32, id >> 32);
        data = &data[8..];
    }
    if is_note {
        write_all([b" m   N ", data], out);
        return Some(());
    }
    _ = write!(out, "{letter:>2} {:>3} ", request_letters(record)?);
    write_block_details(record, letter, data, out)
}

/// What follows the action. Numbers in `data` are big-endian on every machine.
fn write_block_details(
    record: Record<'_>,
    letter: &str,
    data: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    let sector = record.number("sector")?;
    let bytes = record.number("bytes")?;
    let sectors = bytes / 512;
    let is_passthrough = record.number("category")? & category::PASSTHROUGH != 0;
    let has_result = matches!(letter, "C" | "R");
    match letter {
        "A" => {
            let (device, from) = (Abi::BIG_64.read(data, 0, 4)?, Abi::BIG_64.read(data, 8, 8)?);
            return write!(
                out,
                "{sector} + {sectors} <- ({},{}) {from}",
                device >> 20,
                device & 0xf_ffff
            )
            .ok();
        }
        "X" => _ = write!(out, "{sector} / {} ", Abi::BIG_64.read(data, 0, 8)?),
        "P" | "U" | "UT" => {}
        _ if is_passthrough => {
            if !has_result {
                _ = write!(out, "{bytes} ");
            }
            write_command(data, out);
        }
        _ if sectors > 0 => _ = write!(out, "{sector} + {sectors} "),
        _ if has_result => _ = write!(out, "{sector} "),
        _ => {}
    }
    if has_result {
        return write!(out, "[{}]", record.number("error")?).ok();
    }
    write_all(
        [b"[", record.task_name(record.number("common_pid")?), b"]"],
        out,
    );
    if letter.starts_with('U') {
        _ = write!(out, " {}", Abi::BIG_64.read(data, 0, 8)?);
    }
    Some(())
}

/// A run of zeroes at the end is shown as one, and two dots.
fn write_command(command: &[u8], out: &mut Vec<u8>) {
    if command.is_empty() {
        return;
    }
    let used = command
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let shown = command.len().min(used + 1);
    out.push(b'(');
    write_hex(&command[..shown], Some(b' '), out);
    out.extend_from_slice(if shown < command.len() {
        b" ..) "
    } else {
        b") "
    });
}
