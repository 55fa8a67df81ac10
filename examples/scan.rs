//! Reads every event and prints `EVENTS CHECKSUM`: the job that the benchmarks time.
//!
//!     cargo run --release --example scan -- [--threads N] [--iterator | --fold | --unordered] FILE
//!
//! The checksum depends on the order. With `--unordered` it prints `EVENTS SUM` instead: the wrapping
//! sum of the same terms.

use tracedat::{Analysis, Event, Loss, Result, Scan, Slice, Trace};

#[inline(always)]
fn term(event: &Event<'_>) -> u64 {
    let ids = u64::from(event.cpu()) + u64::from(event.format_id());
    event
        .timestamp()
        .wrapping_add(ids)
        .wrapping_add_signed(event.pid().into())
}

#[inline(always)]
fn tally((events, checksum): (u64, u64), event: &Event<'_>) -> (u64, u64) {
    (
        events + 1,
        checksum.wrapping_mul(31).wrapping_add(term(event)),
    )
}

fn lending(scan: &Scan<'_>) -> Result<(u64, u64)> {
    let mut total = (0, 0);
    let mut events = scan.events();
    while let Some(event) = events.next_ref()? {
        total = tally(total, event);
    }
    Ok(total)
}

fn iterating(scan: &Scan<'_>) -> Result<(u64, u64)> {
    let mut total = (0, 0);
    for event in scan.events() {
        total = tally(total, &event?);
    }
    Ok(total)
}

/// The same checksum, a slice at a time.
struct Checksum;

impl<'t> Analysis<'t> for Checksum {
    type State = (u64, u64);
    type Output = (u64, u64);

    fn start(&self, _: &Slice) -> (u64, u64) {
        (0, 0)
    }

    #[inline(always)]
    fn observe(&self, total: &mut (u64, u64), event: &Event<'t>) -> Result<()> {
        *total = tally(*total, event);
        Ok(())
    }

    /// Each later event would have multiplied the earlier checksum by 31. An exponent has only 32
    /// bits, so the count is taken in two halves.
    fn append(&self, earlier: &mut (u64, u64), (events, checksum): (u64, u64)) -> Result<()> {
        let low = 31u64.wrapping_pow(events as u32);
        let high = 31u64.wrapping_pow(1 << 16).wrapping_pow(1 << 16);
        let factor = low.wrapping_mul(high.wrapping_pow((events >> 32) as u32));
        earlier.0 += events;
        earlier.1 = earlier.1.wrapping_mul(factor).wrapping_add(checksum);
        Ok(())
    }

    fn finish(&self, total: (u64, u64), _: &[Loss<'t>]) -> Result<(u64, u64)> {
        Ok(total)
    }
}

fn unordered(scan: &Scan<'_>) -> Result<(u64, u64)> {
    let by_thread = scan.fold_batches(
        || (0, 0),
        |(events, sum), batch| {
            *events += batch.len() as u64;
            *sum = batch
                .events()
                .map(|event| term(&event))
                .fold(*sum, u64::wrapping_add);
            Ok(())
        },
    )?;
    let events = by_thread.iter().map(|total| total.0).sum();
    let sum = by_thread
        .iter()
        .map(|total| total.1)
        .fold(0, u64::wrapping_add);
    Ok((events, sum))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const USAGE: &str = "usage: scan [--threads N] [--iterator | --fold | --unordered] FILE";
    let mut path = None;
    let mut threads = 1;
    let mut job: fn(&Scan<'_>) -> Result<(u64, u64)> = lending;
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--threads") => {
                threads = arguments.next().ok_or(USAGE)?.to_string_lossy().parse()?
            }
            Some("--iterator") => job = iterating,
            Some("--fold") => job = |scan| scan.fold(&Checksum),
            Some("--unordered") => job = unordered,
            _ => path = Some(argument),
        }
    }

    let trace = Trace::open(path.ok_or(USAGE)?)?;
    let (events, checksum) = job(&trace.scan().threads(threads))?;
    println!("{events} {checksum}");
    Ok(())
}
