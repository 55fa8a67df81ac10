//! Each task's time from wakeup to CPU, by a join of two events.
//!
//!     cargo run --release --example wakeup_latency -- testdata/sched.dat

use std::collections::BTreeMap;

use tracedat::{Distribution, Join, Result, Trace, printable};

fn latencies(trace: &Trace) -> Result<BTreeMap<i64, (String, Distribution)>> {
    let waking = trace.format("sched_waking")?;
    let switch = trace.format("sched_switch")?;
    let wakeup = Join::new(trace, "wakeup", waking, switch)
        .on("pid", "next_pid")
        .start_field("pid")
        .start_field("comm")
        .elapsed_microseconds("latency")
        .build()?;
    let mut by_pid = BTreeMap::<_, (String, Distribution)>::new();
    for event in wakeup.scan(trace) {
        let event = event?;
        let (name, latencies) = by_pid.entry(event.int("pid")?).or_default();
        *name = printable(event.text_bytes("comm")?).into_owned();
        latencies.add(event.int("latency")?);
    }
    Ok(by_pid)
}

fn main() -> Result<()> {
    let trace = Trace::open(std::env::args_os().nth(1).unwrap_or("trace.dat".into()))?;
    println!(
        "{:<16} {:>7} {:>7} {:>9} {:>9}",
        "task", "pid", "count", "mean µs", "max µs"
    );
    for (pid, (name, values)) in latencies(&trace)? {
        let mean = values.mean().unwrap_or(0.0);
        let max = values.max().unwrap_or(0);
        println!(
            "{name:<16} {pid:>7} {:>7} {mean:>9.1} {max:>9}",
            values.count()
        );
    }
    Ok(())
}

/// The trace was written with these times.
#[test]
fn finds_each_tasks_latency() -> Result<()> {
    let text =
        std::fs::read_to_string("testdata/legacy.txt")?.replace("sched_wakeup", "sched_waking");
    let found = latencies(&Trace::from_bytes(text)?)?;
    assert_eq!(
        (&found[&412].0[..], found[&412].1.max(), found[&9].1.max()),
        ("my editor", Some(70), Some(200))
    );
    Ok(())
}
