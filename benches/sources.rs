//! Measures the inputs that are no local file.
//!
//!     cargo bench --features live --bench sources -- TRACE.dat
//!
//! It counts what a window and a slice of the trace read through `ReadAt`, and times the same made-up pages from a
//! file and through pipes.

#[path = "../tests/suite/writer.rs"]
mod writer;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tracedat::{OpenOptions, ReadAt, Result, Scan, Trace};
use writer::PLAIN;

const CPUS: u64 = 8;
const EVENTS_PER_CPU: u64 = 500_000;

#[derive(Default)]
struct Counts {
    reads: AtomicU64,
    bytes: AtomicU64,
}

struct Counting(File, Arc<Counts>);

impl ReadAt for Counting {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.reads.fetch_add(1, Relaxed);
        self.1.bytes.fetch_add(buffer.len() as u64, Relaxed);
        self.0.read_exact_at(buffer, offset)
    }
}

fn count_events(scan: &Scan<'_>) -> Result<u64> {
    let (mut events, mut count) = (scan.events(), 0);
    while events.next_ref()?.is_some() {
        count += 1;
    }
    Ok(count)
}

fn count_reads(path: &Path, job_name: &str, job: impl Fn(&Trace) -> Result<u64>) -> Result<()> {
    let counts = Arc::new(Counts::default());
    let events =
        job(&OpenOptions::new().open_source(Counting(File::open(path)?, counts.clone()), path)?)?;
    let percent = 100.0 * counts.bytes.load(Relaxed) as f64 / path.metadata()?.len() as f64;
    println!(
        "{job_name}: {events} events, {percent:.2}% of the file in {} reads",
        counts.reads.load(Relaxed)
    );
    Ok(())
}

fn measure_source(path: &Path) -> Result<()> {
    let span = Trace::open(path)?.span().unwrap_or(0..=0);
    let (middle, length) = (
        span.start().midpoint(*span.end()),
        span.end() - span.start(),
    );
    count_reads(path, "opening", |_| Ok(0))?;
    count_reads(path, "a window of 1%", |trace| {
        count_events(&trace.scan().time_range(middle..middle + length / 100))
    })?;
    count_reads(path, "all", |trace| count_events(&trace.scan()))
}

fn measure_pipes() -> Result<()> {
    let records = |cpu| {
        (0..EVENTS_PER_CPU)
            .map(move |step| PLAIN.record(step * 1000 + (step * step + cpu) % 997, 1, 7, &[1; 40]))
    };
    let file = writer::File::new(PLAIN, (0..CPUS).map(|cpu| records(cpu).collect()).collect());
    let folder = tempfile::tempdir()?;
    let [dat, live] = ["trace.dat", "live"].map(|name| folder.path().join(name));
    std::fs::write(&dat, file.bytes())?;
    let all_pages = Vec::from_iter(file.buffers[0].1.iter().map(|records| PLAIN.pages(records)));
    writer::File::new(PLAIN, vec![Vec::new(); CPUS as usize]).write_tracefs(&live);
    let pages = |folder: &Path, cpu| folder.join(format!("per_cpu/cpu{cpu}/trace_pipe_raw"));
    for cpu in 0..CPUS {
        std::fs::remove_file(pages(&live, cpu))?;
        Command::new("mkfifo").arg(pages(&live, cpu)).status()?;
    }
    let time = |trace: Result<Trace>, start: Instant| -> Result<Duration> {
        assert_eq!(
            count_events(&trace?.scan().threads(1))?,
            CPUS * EVENTS_PER_CPU
        );
        Ok(start.elapsed())
    };
    let [mut mapped, mut unmapped, mut piped] = [Duration::MAX; 3];
    for _ in 0..7 {
        let start = Instant::now();
        mapped = mapped.min(time(Trace::open(&dat), start)?);
        let start = Instant::now();
        unmapped = unmapped.min(time(OpenOptions::new().map(false).open(&dat), start)?);
        let start = Instant::now();
        let trace = OpenOptions::new().follow(&live, Duration::from_secs(1));
        std::thread::scope(|threads| -> Result<()> {
            for (cpu, bytes) in (0..).zip(&all_pages) {
                let mut pipe = File::create(pages(&live, cpu))?;
                threads.spawn(move || pipe.write_all(bytes));
            }
            piped = piped.min(time(trace, start)?);
            Ok(())
        })?;
    }
    let ratio = mapped.as_secs_f64() / piped.as_secs_f64();
    println!(
        "a file: {mapped:.1?}, or {unmapped:.1?} without a map; pipes: {piped:.1?}, which is {ratio:.2} times as fast"
    );
    Ok(())
}

fn main() -> Result<()> {
    for path in std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
    {
        measure_source(Path::new(&path))?;
    }
    measure_pipes()
}
