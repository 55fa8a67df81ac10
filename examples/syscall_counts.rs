//! System calls and their errors, per task. Record with `trace-cmd record -e syscalls`.
//!
//!     cargo run --release --example syscall_counts -- testdata/syscalls.dat

use std::collections::BTreeMap;

use tracedat::{Result, Trace, printable};

/// By pid, task and call: how many there were, and how many failed.
type Counts<'t> = BTreeMap<(i32, String, &'t str), (u64, u64)>;

fn count(trace: &Trace) -> Result<Counts<'_>> {
    let mut counts = Counts::new();
    for event in trace
        .scan()
        .learn_task_names()
        .select("syscalls/sys_exit_*")?
    {
        let event = event?;
        let task = printable(event.task_name().as_bytes()).into_owned();
        let call = &event.name()["sys_exit_".len()..];
        let (calls, errors) = counts.entry((event.pid(), task, call)).or_default();
        *calls += 1;
        // A system call that fails returns a negated errno, and those end at 4095.
        if (-4095..0).contains(&event.int("ret")?) {
            *errors += 1;
        }
    }
    Ok(counts)
}

fn main() -> Result<()> {
    let trace = Trace::open(std::env::args_os().nth(1).unwrap_or("trace.dat".into()))?;
    println!(
        "{:>7} {:<16} {:<24} {:>8} {:>8}",
        "pid", "task", "call", "count", "errors"
    );
    for ((pid, task, call), (calls, errors)) in count(&trace)? {
        println!(
            "{pid:>7} {task:<16} {:<24} {calls:>8} {errors:>8}",
            printable(call.as_bytes())
        );
    }
    Ok(())
}

/// The figures are those of the lines with ` -> 0x` in `syscalls.kernel.txt.gz`.
#[test]
fn counts_every_call_and_error() -> Result<()> {
    let trace = Trace::open("testdata/syscalls.dat")?;
    let total = count(&trace)?
        .into_values()
        .fold((0, 0), |total, (calls, errors)| {
            (total.0 + calls, total.1 + errors)
        });
    assert_eq!(total, (787, 30));
    Ok(())
}
