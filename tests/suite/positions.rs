//! Positions lead back to their events, and a reversed scan is the forward one backwards.

use proptest::prelude::*;
use tracedat::{ErrorKind, Event, Position, Scan, Synthetic, Trace};

use crate::support::*;
use crate::writer::File;

/// All that a scan says of an event, but for gaps.
fn facts(event: &Event<'_>) -> (Seen, Position, Vec<u64>, String) {
    (
        seen(event),
        event.position(),
        addresses(event),
        event.task_name().into_owned(),
    )
}

fn check_reversed(scan: &Scan<'_>) {
    let forwards: Vec<_> = scan.events().map(Result::unwrap).collect();
    let reversed = scan.clone().reversed();
    let mut backwards: Vec<_> = reversed.events().map(Result::unwrap).collect();
    backwards.reverse();
    assert_eq!(
        Vec::from_iter(backwards.iter().map(facts)),
        Vec::from_iter(forwards.iter().map(facts))
    );
    assert_eq!(all_gaps(&reversed), all_gaps(scan));
    // Of two neighbours, the one that a scan yields second tells of a gap between them.
    for (earlier, later) in backwards.iter().zip(forwards.iter().skip(1)) {
        assert_eq!(earlier.follows_gap(), later.follows_gap(), "{earlier}");
    }
}

fn check_positions(scan: &Scan<'_>, seed: u64) {
    let events: Vec<_> = scan.events().map(Result::unwrap).collect();
    let all: Vec<_> = events.iter().map(facts).collect();
    assert!(events.is_sorted_by(|a, b| a.position() < b.position()));
    let mut random = Random(seed);
    for _ in 0..events.len().min(4) {
        let row = random.below(events.len());
        let position = events[row].position();
        assert_eq!(facts(&scan.event_at(position).unwrap()), all[row]);
        let found =
            |scan: Scan<'_>| Vec::from_iter(scan.events().map(|event| facts(&event.unwrap())));
        assert_eq!(found(scan.clone().position_range(position..)), all[row..]);
        let mut earlier = found(scan.clone().reversed().position_range(..position));
        earlier.reverse();
        assert_eq!(earlier, all[..row]);
    }
}

fn selections(trace: &Trace) -> [Scan<'_>; 4] {
    let filter = tracedat::Filter::new(trace, "first: common_pid != 1").unwrap();
    [
        trace.scan(),
        trace.scan().call_chains().pids([1, 77]),
        trace.scan().filter(&filter).time_range(2000..),
        trace
            .scan()
            .call_chains_and_records()
            .filter_with(|event| event.has_frames()),
    ]
}

fn with_steps_back(mut file: File, seed: u64) -> File {
    let mut random = Random(seed);
    for records in file.buffers.iter_mut().flat_map(|(_, cpus)| cpus) {
        for record in records.iter_mut() {
            if random.below(50) == 0 {
                record.time = random.next() >> 34;
            }
        }
    }
    file
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn written_files_go_both_ways(file in files(&[256, 4096], &[1000]), seed in any::<u64>()) {
        let trace = open(&with_stacks(file));
        for scan in selections(&trace) {
            check_reversed(&scan);
            check_positions(&scan, seed);
        }
    }

    #[test]
    fn a_clock_that_steps_back_is_reversed_too(file in files(&[256], &[1000]), seed in any::<u64>()) {
        let trace = open(&with_steps_back(with_stacks(file), seed));
        for scan in selections(&trace) {
            check_reversed(&scan);
        }
    }
}

#[test]
fn recordings_and_texts_go_both_ways() {
    for name in [
        "sched.dat",
        "lost.dat",
        "dropped.dat",
        "instances.dat",
        "offset.dat",
        "zlib.dat",
        "sched.kernel.txt.gz",
        "lost.report.txt.gz",
        "perf-script.txt.gz",
    ] {
        let trace = Trace::open(path(name)).unwrap();
        let scan = trace.scan().call_chains().learn_task_names();
        check_reversed(&scan);
        check_positions(&scan, 1);
    }
}

#[test]
fn joined_events_and_several_files_go_both_ways() {
    let traces = [recorded("lost"), recorded("instances")];
    check_reversed(&Scan::across(&traces));
    check_positions(&Scan::across(&traces), 2);
    let sql = "SELECT s.prev_pid FROM sched_switch AS s JOIN sched_switch AS e ON s.prev_pid = e.next_pid";
    let off_cpu = Synthetic::from_sql(&traces[0], "off_cpu", sql).unwrap();
    assert!(off_cpu.scan(&traces[0]).events().count() > 10);
    check_reversed(&off_cpu.scan(&traces[0]));
    check_positions(&off_cpu.scan(&traces[0]), 3);
}

#[test]
fn a_position_of_another_trace_or_selection_is_not_found() {
    let (trace, other) = (recorded("sched"), recorded("sched"));
    let position = first(&trace).position();
    assert_eq!(
        other.event_at(position).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(
        trace
            .scan()
            .pids([-5])
            .event_at(position)
            .unwrap_err()
            .kind(),
        ErrorKind::NotFound
    );
    assert!(size_of::<Position>() <= 24);
}
