//! Lines on standard error about a result that may not mean what it seems to.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};

use tracedat::{Scan, Table, Timeline, Trace, printable};

static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

pub(crate) fn note(message: impl std::fmt::Display) {
    if !IS_QUIET.load(Ordering::Relaxed) {
        crate::note(message);
    }
}

pub(crate) fn name(trace: &Trace) -> String {
    let path = trace.path().map(|path| path.as_os_str().as_encoded_bytes());
    printable(path.unwrap_or_default()).into_owned()
}

/// Tells of what had to be inferred or passed over when a trace was opened.
pub(crate) fn on_opening(trace: &Trace) {
    let name = name(trace);
    for inference in trace.inferences() {
        note(format_args!("{name}: {}", printable(inference.as_bytes())));
    }
    if let Some((count, first)) = trace.skipped_lines() {
        note(format_args!(
            "{name}: {count} line(s) not understood, the first at line {first}"
        ));
    }
}

/// Tells what an analysis could not know.
pub(crate) fn on_table(table: &Table) {
    table.remarks().iter().for_each(note);
}

/// The same for a result that is no table. This reads the trace once more.
pub(crate) fn on_timeline(timeline: &Timeline<'_>) {
    if !IS_QUIET.load(Ordering::Relaxed)
        && let Ok(coverage) = timeline.coverage()
    {
        coverage.remark().into_iter().for_each(note);
    }
}

/// Tells if the order between the events of several files means nothing.
pub(crate) fn on_merging(traces: &[Trace]) {
    let Some((first, others)) = traces.split_first() else {
        return;
    };
    for other in others {
        if let Some(reason) = why_unrelated(first, other) {
            let reason = printable(reason.as_bytes());
            return note(format_args!(
                "{} and {} {reason}, so the order between their events may mean nothing",
                name(first),
                name(other)
            ));
        }
    }
}

fn why_unrelated(a: &Trace, b: &Trace) -> Option<String> {
    let (clock_a, clock_b) = (a.clock(), b.clock());
    if clock_a.is_nanoseconds() != clock_b.is_nanoseconds() {
        return Some(format!(
            "have the clocks {clock_a} and {clock_b}, whose units differ"
        ));
    }
    // A guest's times are shifted to its host's clock.
    let timeline = |trace: &Trace| {
        trace
            .metadata()
            .host_trace_id()
            .or(trace.metadata().trace_id())
    };
    let is_shifted = |trace: &Trace| trace.metadata().host_trace_id().is_some();
    if (is_shifted(a) || is_shifted(b)) && timeline(a) == timeline(b) {
        return None;
    }
    let (span_a, span_b) = (a.span()?, b.span()?);
    if span_a.end() < span_b.start() || span_b.end() < span_a.start() {
        return Some("have no time in common on their clocks".to_owned());
    }
    // Whoever gave a file an offset or the date has related the clocks.
    let is_aligned =
        |trace: &Trace| trace.metadata().time_offset() != 0 || trace.clock().name() == "tai";
    if is_aligned(a) || is_aligned(b) {
        return None;
    }
    let knows_clocks = a.file_version().is_some() && b.file_version().is_some();
    if knows_clocks && clock_a != clock_b {
        return Some(format!("have the different clocks {clock_a} and {clock_b}"));
    }
    let are_machines_different = a.metadata().uname()? != b.metadata().uname()?;
    are_machines_different.then(|| "have the clocks of different machines".to_owned())
}

/// Tells if `--from` and `--to` leave nothing of the traces.
pub(crate) fn on_window(scan: &Scan<'_>, window: &RangeInclusive<u64>) {
    if *window == (0..=u64::MAX) {
        return;
    }
    if let Some(span) = scan.span()
        && (window.end() < span.start() || window.start() > span.end())
    {
        let [first, last] = [span.start(), span.end()].map(|&time| scan.clock().format_time(time));
        note(format_args!(
            "the selected times lie outside the trace, which runs from {first} to {last}"
        ));
    }
}
