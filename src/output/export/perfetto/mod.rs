//! Perfetto's protobuf. Perfetto sorts what it loads, so each part is written in a pass of its own.

mod bundles;
mod events;
mod packets;
mod samples;
mod schema;
mod states;
mod threads;
mod tracks;

use std::io::Write;

use super::protobuf::Message;
use crate::analysis::machines::Machines;
use crate::base::faults::invalid;
use crate::{DamageLog, Event, Result, Scan, Syscalls, Table, Trace, TraceKind, Uname};
use packets::{Sequence, write_packet};
use schema::{packet, system_info};
use states::States;
use tracks::{TableColumns, Tracks};

/// Perfetto refuses a whole file that has a CPU with this number or a higher one.
const TOO_HIGH_CPU: u32 = 1024;

/// Writes the events of `scan`, and the rows of `tables` as tracks.
pub(super) fn write(scan: &Scan<'_>, tables: &[&Table], out: &mut dyn Write) -> Result<()> {
    if scan.is_live() {
        return Err(crate::base::faults::invalid(
            "this format needs a trace more than once, so save a live one as a trace.dat first",
        ));
    }
    check_cpus(scan)?;
    let columns = Result::<Vec<_>>::from_iter(tables.iter().map(|table| TableColumns::of(table)))?;
    let scan = scan.clone().forwards().distinct();
    let machines = Machines::of(&scan);
    // The pass over all events reports any damage, so the others need not.
    let ignored = DamageLog::new();
    let again = scan.clone().skip_damage(&ignored);
    let states = States::new(&again)?;

    let mut start = Message::default();
    for (number, trace) in scan.traces().iter().enumerate() {
        if machines.number(trace) == number {
            describe_machine(number, trace, &mut start);
        }
    }
    out.write_all(&start.0)?;
    let mut found = bundles::write(&scan, &machines, &states.filtered_machines(), out)?;
    let unknown_times = states.write(&mut found, out)?;
    let threads = found.sightings.into_threads(&scan);
    threads.write(out)?;
    if found.has_stacks {
        samples::write(&again, &machines, &threads, out)?;
    }

    let mut tracks = Tracks::new(&threads, out);
    Syscalls::new(again).for_each_call(&found.counts, |call| tracks.add_system_call(call))?;
    tracks.add_table(&unknown_times, &TableColumns::of(&unknown_times)?)?;
    for (table, columns) in tables.iter().zip(&columns) {
        tracks.add_table(table, columns)?;
    }
    Ok(())
}

fn check_cpus(scan: &Scan<'_>) -> Result<()> {
    let ignored = DamageLog::new();
    let buffers = scan.traces().iter().flat_map(|trace| trace.buffers());
    let cpus = Vec::from_iter(buffers.flat_map(|buffer| buffer.cpus().to_vec()));
    let too_high = cpus.into_iter().filter(|&cpu| cpu >= TOO_HIGH_CPU);
    let mut events = scan.clone().skip_damage(&ignored).cpus(too_high).events();
    let Some(event) = events.next_ref()? else {
        return Ok(());
    };
    let message = match event.cpu() {
        Event::UNKNOWN_CPU => {
            "Perfetto needs the CPU of each event; record with `perf record --sample-cpu`"
                .to_owned()
        }
        cpu => format!(
            "Perfetto refuses a CPU numbered {TOO_HIGH_CPU} or more, and CPU {cpu} has events; select the others, as with `--cpu 0-1023`"
        ),
    };
    Err(invalid(message).in_file(event.trace().path()))
}

/// Perfetto reads `prev_state` by the kernel's version, whose bits a text does not have.
fn named_kernel(trace: &Trace) -> Option<&Uname> {
    trace
        .metadata()
        .uname()
        .filter(|_| trace.kind() != TraceKind::Text)
}

fn describe_machine(machine: usize, trace: &Trace, out: &mut Message) {
    let Some(uname) = named_kernel(trace) else {
        return;
    };
    write_packet(machine, Sequence::Events, out, |packet| {
        packet.nested(packet::SYSTEM_INFO, |info| {
            info.nested(system_info::UTSNAME, |utsname| {
                utsname.text(system_info::SYSTEM, uname.system().as_bytes());
                utsname.text(system_info::RELEASE, uname.release().as_bytes());
                utsname.text(system_info::MACHINE, uname.machine().as_bytes());
            });
        });
    });
}
