//! What a report can add to the kernel's messages.

use crate::base::strings::find;
use crate::format::render::write_symbol;
use crate::read::event::Event;
use crate::read::trace::Trace;

const FUTEX_OPERATIONS: [&str; 14] = [
    "WAIT",
    "WAKE",
    "FD",
    "REQUEUE",
    "CMP_REQUEUE",
    "WAKE_OP",
    "LOCK_PI",
    "UNLOCK_PI",
    "TRYLOCK_PI",
    "WAIT_BITSET",
    "WAKE_BITSET",
    "WAIT_REQUEUE_PI",
    "CMP_REQUEUE_PI",
    "LOCK_PI2",
];
const FUTEX_FLAGS: [(u64, &str); 2] = [
    (0x80, "|FUTEX_PRIVATE_FLAG"),
    (0x100, "|FUTEX_CLOCK_REALTIME"),
];

/// Adds to the message of `event`, which is in `out` from `start` on. `traces` are all of the report's.
#[inline]
pub(super) fn annotate(event: &Event<'_>, traces: &[&Trace], start: usize, out: &mut Vec<u8>) {
    let format = event.format();
    if format.name() == "sys_enter_futex" {
        name_futex_operation(event, start, out);
    } else if traces.len() > 1 && format.system() == "kvm" {
        name_guest_function(event, traces, start, out);
    }
}

fn name_futex_operation(event: &Event<'_>, start: usize, out: &mut Vec<u8>) -> Option<()> {
    let operation = event.format().find_field("op")?.try_uint(event.payload())?;
    let mut name = format!(
        " FUTEX_{}",
        FUTEX_OPERATIONS.get(operation as usize & 0x7f)?
    );
    for (_, flag) in FUTEX_FLAGS.iter().filter(|(bit, _)| operation & bit != 0) {
        name += flag;
    }
    let argument = start + find(&out[start..], b", op: ")? + 1;
    let end = argument + find(&out[argument..], b",")?;
    out.splice(end..end, name.bytes());
    Some(())
}

/// A host's trace lists the threads that run each guest, and the id of that guest's own trace.
fn name_guest_function(
    event: &Event<'_>,
    traces: &[&Trace],
    start: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    let format = event.format();
    let address = format
        .find_field("guest_rip")
        .or(format.find_field("rip"))?
        .try_uint(event.payload())?;
    let guests = event.trace().metadata().guests();
    let guest = guests
        .iter()
        .find(|guest| guest.cpu_pids().iter().any(|&(_, pid)| pid == event.pid()))?;
    let trace = traces
        .iter()
        .find(|trace| trace.metadata().trace_id() == Some(guest.trace_id()))?;
    let offset = address - trace.symbols().resolve(address)?.address();

    let mut name = vec![b' '];
    write_symbol(address, false, &trace.recording().kernel, &mut name);
    name.extend(format!("+{offset:#x}").bytes());
    let digits = format!("0x{address:x}");
    let end =
        find(&out[start..], digits.as_bytes()).map_or(out.len(), |at| start + at + digits.len());
    out.splice(end..end, name);
    Some(())
}
