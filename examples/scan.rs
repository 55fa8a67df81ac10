//! Reads every event in time order and prints `EVENTS CHECKSUM`: the job that the benchmarks time.
//!
//!     cargo run --release --example scan -- [--threads N] [--iterator] FILE

use tracedat::{Event, Trace};

#[inline(always)]
fn tally((events, checksum): (u64, u64), event: &Event<'_>) -> (u64, u64) {
    let ids = u64::from(event.cpu()) + u64::from(event.format_id());
    let term = event
        .timestamp()
        .wrapping_add(ids)
        .wrapping_add_signed(event.pid().into());
    (events + 1, checksum.wrapping_mul(31).wrapping_add(term))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const USAGE: &str = "usage: scan [--threads N] [--iterator] FILE";
    let (mut path, mut threads, mut as_iterator) = (None, 1, false);
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--threads") => {
                threads = arguments.next().ok_or(USAGE)?.to_string_lossy().parse()?
            }
            Some("--iterator") => as_iterator = true,
            _ => path = Some(argument),
        }
    }

    let trace = Trace::open(path.ok_or(USAGE)?)?;
    let mut events = trace.scan().threads(threads).events();
    let mut total = (0, 0);
    if as_iterator {
        for event in events {
            total = tally(total, &event?);
        }
    } else {
        while let Some(event) = events.next_ref()? {
            total = tally(total, event);
        }
    }
    println!("{} {}", total.0, total.1);
    Ok(())
}
