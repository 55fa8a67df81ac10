//! The most frequent stacks at `sched_switch`. Record with `trace-cmd record -e sched_switch -T`.
//!
//!     cargo run --release --example switch_stacks -- testdata/sched.dat

use std::collections::HashMap;

use tracedat::{CallChain, Handlers, Result, Trace, printable};

fn most_frequent(trace: &Trace) -> Result<Vec<(CallChain<'_>, u64)>> {
    let mut counts = HashMap::new();
    Handlers::<HashMap<_, u64>>::new()
        .on("sched/sched_switch", |counts, event| {
            if let Some(chain) = event.call_chain() {
                *counts.entry(chain).or_default() += 1;
            }
            Ok(())
        })
        .run(trace, &mut counts)?;
    let mut stacks: Vec<_> = counts.into_iter().collect();
    stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    Ok(stacks)
}

fn main() -> Result<()> {
    let trace = Trace::open(std::env::args_os().nth(1).unwrap_or("trace.dat".into()))?;
    for (chain, count) in most_frequent(&trace)?.iter().take(5) {
        println!("{count} switches");
        for frame in chain.frames() {
            println!("    {}", printable(frame.to_string().as_bytes()));
        }
    }
    Ok(())
}

/// The figure is the number of stacks in `sched.kernel.txt.gz`.
#[test]
fn counts_every_stack() -> Result<()> {
    let trace = Trace::open("testdata/sched.dat")?;
    let stacks = most_frequent(&trace)?;
    assert_eq!(stacks.iter().map(|(_, count)| count).sum::<u64>(), 535);
    assert!(
        stacks[0]
            .0
            .frames()
            .any(|frame| frame.symbol().as_deref() == Some("__schedule"))
    );
    Ok(())
}
