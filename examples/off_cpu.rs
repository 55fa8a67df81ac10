//! Folded off-CPU stacks for a flame graph: `task;outer;...;inner microseconds`.
//! Record with `trace-cmd record -e sched_switch -T`.
//!
//!     cargo run --release --example off_cpu -- testdata/sched.dat

use std::collections::BTreeMap;

use tracedat::{Result, TaskState, Timeline, Trace, printable};

/// Semicolons separate the frames of a folded stack, so a name must not have any.
fn escape(name: &str) -> String {
    printable(name.as_bytes()).replace(';', ":")
}

fn fold(trace: &Trace) -> Result<BTreeMap<String, u64>> {
    let mut folded = BTreeMap::new();
    for span in Timeline::new(trace).spans() {
        let span = span?;
        if let Some(stack) = span.off_stack()
            && span.state() != TaskState::Running
            && !span.is_open()
        {
            let mut names = vec![escape(&span.task().name())];
            for frame in stack.frames().rev() {
                names.push(escape(&frame.to_string()));
            }
            *folded.entry(names.join(";")).or_default() += span.duration();
        }
    }
    Ok(folded)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let trace = Trace::open(std::env::args_os().nth(1).unwrap_or("trace.dat".into()))?;
    if !trace.clock().is_nanoseconds() {
        return Err("the clock does not count nanoseconds".into());
    }
    for (stack, nanoseconds) in fold(&trace)? {
        println!("{stack} {}", nanoseconds / 1000);
    }
    Ok(())
}

#[test]
fn sleep_and_wait_count_for_the_stack_that_began_them() -> Result<()> {
    let text = "a-1 [000] 1.000: sched_switch: a:1 [120] S ==> b:2 [120]\na-1 [000] 1.001: <stack trace>\n => inner\n => outer\n\
                b-2 [000] 1.005: sched_waking: a:1 [120] CPU:000\nb-2 [000] 1.007: sched_switch: b:2 [120] S ==> a:1 [120]\n";
    assert_eq!(
        fold(&Trace::from_bytes(text)?)?,
        [("a;outer;inner".to_owned(), 7_000_000)].into()
    );
    Ok(())
}
