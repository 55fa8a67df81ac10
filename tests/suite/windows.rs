//! A window of time has the events that a full scan has there, whatever the clock did.

use std::ops::Range;

use tracedat::{Scan, Trace};

use crate::support::*;
use crate::writer::{Codec, File, Framing, PLAIN, Record, Shape};

const PAGES: u64 = 4000;

/// One CPU with an event on each page, at the time that `time_of` gives for the page.
fn paged(codec: Codec, time_of: impl Fn(u64) -> u64) -> Trace {
    let shape = Shape {
        codec,
        page: 256,
        ..PLAIN
    };
    let record = |page| Record {
        framing: Framing::OnNewPage,
        ..shape.record(time_of(page), 1, 1, &[])
    };
    open(&File::new(shape, vec![(0..PAGES).map(record).collect()]))
}

fn times_in(scan: Scan<'_>, window: &Range<u64>) -> Vec<u64> {
    all_seen(&scan.time_range(window.clone()))
        .iter()
        .map(|seen| seen.0)
        .collect()
}

fn check_windows(time_of: impl Fn(u64) -> u64 + Copy) {
    for codec in [Codec::None, Codec::Zlib] {
        let trace = paged(codec, time_of);
        for start in (0..PAGES + 2000).step_by(397) {
            let window = start..start + 50;
            let expected: Vec<_> = (0..PAGES)
                .map(time_of)
                .filter(|time| window.contains(time))
                .collect();
            assert_eq!(
                times_in(trace.scan(), &window),
                expected,
                "{codec:?}, {window:?}"
            );
        }
    }
}

#[test]
fn a_clock_that_steps_back_hides_nothing() {
    for step_at in [1, 700, 2000, 3999] {
        check_windows(|page| if page < step_at { 2000 + page } else { page });
    }
}

#[test]
fn one_wrong_page_hides_no_other() {
    for wrong_page in [0, 255, 256, 1000, 1999, 2000, 2009, 3999] {
        for wrong_time in [60, u64::MAX >> 8] {
            check_windows(|page| {
                if page == wrong_page {
                    wrong_time
                } else {
                    1000 + page
                }
            });
        }
    }
}

#[test]
fn without_search_finds_what_samples_could_miss() {
    let trace = paged(
        Codec::Zlib,
        |page| if page == 3333 { 1010 } else { 1000 + page },
    );
    assert_eq!(
        times_in(trace.scan().without_search(), &(1010..1012)),
        [1010, 1011, 1010]
    );
}

#[test]
fn a_learnt_name_does_not_depend_on_the_window() {
    let text = "\
a-1 [000] 1.000000: sched_switch: prev_comm=a prev_pid=1 prev_prio=120 prev_state=S ==> next_comm=bash next_pid=7 next_prio=120
<...>-7 [000] 2.000000: softirq_raise: vec=1
<...>-7 [001] 3.000000: softirq_raise: vec=1
";
    let trace = Trace::from_bytes(text).unwrap();
    let scan = trace.scan().learn_task_names();
    for scan in [
        scan.clone(),
        scan.clone().time_range(2_500_000_000..),
        scan.clone()
            .formats([trace.format("softirq_raise").unwrap()]),
        scan.cpus([1]),
    ] {
        assert_eq!(scan.events().last().unwrap().unwrap().task_name(), "bash");
    }
}

#[test]
fn a_stack_record_just_after_the_window_has_the_learnt_name_of_its_event() {
    let text = "\
a-1 [000] 1.000000: sched_switch: prev_comm=a prev_pid=1 prev_prio=120 prev_state=S ==> next_comm=bash next_pid=7 next_prio=120
<...>-7 [001] 3.000000: softirq_raise: vec=1
<...>-7 [001] 3.000002: <stack trace>
 => raise_softirq
";
    let trace = Trace::from_bytes(text).unwrap();
    let scan = trace.scan().time_range(3_000_000_000..3_000_001_000);
    let events = scan.call_chains_and_records().learn_task_names().events();
    let names = events.map(|event| event.unwrap().task_name().to_string());
    assert_eq!(Vec::from_iter(names), ["bash", "bash"]);
}
