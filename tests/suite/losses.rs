//! Losses that no page's flag tells of.

use tracedat::{DamageLog, ErrorKind, Trace};

use crate::support::*;
use crate::writer::{File, Framing, PLAIN, Record};

/// The counts are those in the kernel's statistics, as `trace-cmd report --stat` prints them.
#[test]
fn the_recorders_statistics_count() {
    let lost = |name| -> Vec<u64> {
        recorded(name)
            .scan()
            .survey()
            .unwrap()
            .cpus()
            .iter()
            .map(|cpu| cpu.lost_events())
            .collect()
    };
    assert_eq!(lost("dropped"), [527, 360]);
    // The first page of CPU 1 is too full to hold a count.
    assert_eq!(lost("overwritten"), [617, 684]);
    let trace = recorded("overwritten");
    assert_eq!(trace.scan().cpus([1]).survey().unwrap().cpus().len(), 1);
}

#[test]
fn a_cpu_that_dropped_events_is_not_traced_after_its_last_one() {
    let trace = recorded("dropped");
    let spans = trace.cpu_spans();
    let expected: Vec<_> = spans
        .iter()
        .map(|span| (String::new(), span.cpu(), Some(span.last()), None))
        .collect();
    assert_eq!(all_gaps(&trace.scan()), expected);
    let first_end = spans.iter().map(|span| span.last()).min().unwrap();
    for event in trace.events().map(Result::unwrap) {
        assert_eq!(event.follows_gap(), event.timestamp() > first_end);
    }
}

#[test]
fn a_page_of_zeroes_is_damage_only_between_stamped_pages() {
    let record = |time| Record {
        framing: Framing::OnNewPage,
        ..PLAIN.record(time, 1, 7, &[])
    };
    let bytes = File::new(PLAIN, vec![(1..=4).map(record).collect()]).bytes();
    for (page, is_damage) in [(0, false), (1, true), (2, true), (3, false)] {
        let mut wiped = bytes.clone();
        wiped[4096 * (1 + page)..][..4096].fill(0);
        let trace = Trace::from_bytes(wiped).unwrap();
        let log = DamageLog::new();
        let survey = trace.scan().skip_damage(&log).survey().unwrap();
        assert_eq!(
            (survey.events(), survey.cpus()[0].damaged_gaps()),
            (3, is_damage.into())
        );
        let places: Vec<_> = log
            .errors()
            .iter()
            .map(|error| (error.kind(), error.offset()))
            .collect();
        assert_eq!(
            places,
            [(ErrorKind::Damaged, Some(4096 * (1 + page as u64)))][..is_damage.into()]
        );
    }
}
