//! The options that change times.

use tracedat::{OpenOptions, Trace};

use crate::support::*;

fn times(options: OpenOptions, name: &str) -> Vec<u64> {
    let trace = options.open(path(name)).unwrap();
    trace
        .events()
        .map(|event| event.unwrap().timestamp())
        .collect()
}

#[test]
fn an_offset_moves_and_a_frequency_scales_every_time() {
    let plain = times(OpenOptions::new(), "clock-counter.dat");
    let moved = times(OpenOptions::new().time_offset(-1), "clock-counter.dat");
    assert_eq!(moved, Vec::from_iter(plain.iter().map(|time| time - 1)));
    let scaled = times(
        OpenOptions::new().clock_frequency(1000),
        "clock-counter.dat",
    );
    assert_eq!(
        scaled,
        Vec::from_iter(plain.iter().map(|time| time * 1_000_000))
    );
}

#[test]
fn corrections_can_be_left_out() {
    let trace = recorded("date");
    let stamped = Vec::from_iter(trace.events().map(|event| event.unwrap().raw_timestamp()));
    assert!(stamped[0] < first(&trace).timestamp());
    assert_eq!(times(OpenOptions::new().dates(false), "date.dat"), stamped);
    assert_eq!(
        times(OpenOptions::new().raw_times(true), "date.dat"),
        stamped
    );
}

#[test]
fn aligned_traces_start_at_zero_and_keep_their_distance() {
    let mut traces = [recorded("sched"), recorded("zlib")];
    let starts = |traces: &[Trace; 2]| traces.each_ref().map(|trace| first(trace).timestamp());
    let [early, late] = starts(&traces);
    Trace::align_times(&mut traces).unwrap();
    assert_eq!(starts(&traces), [0, late - early]);
}
