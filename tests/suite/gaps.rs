//! Every consumer learns that a gap has begun, whichever CPU it is on.

use proptest::prelude::*;
use tracedat::{Handlers, Join, Report, Trace};

use crate::support::*;
use crate::writer::{File, Framing, PLAIN, Record};

/// CPU 0 is not traced from 2 s to 10 s, and pid 42 may have run there meanwhile.
const ACROSS_A_GAP: &str = "\
a-1 [001] d..2. 1.000000: sched_waking: comm=w pid=42 prio=120 target_cpu=000
b-2 [000] d..2. 2.000000: sched_waking: comm=x pid=43 prio=120 target_cpu=000
a-1 [001] d..2. 8.000000: sched_switch: prev_comm=a prev_pid=1 prev_prio=120 prev_state=S ==> next_comm=w next_pid=42 next_prio=120
CPU:0 [LOST 500 EVENTS]
b-2 [000] d..2. 10.000000: sched_waking: comm=x pid=43 prio=120 target_cpu=000
";

#[test]
fn a_join_pairs_nothing_across_another_cpus_gap() {
    let rows = |text: &str| {
        let trace = Trace::from_bytes(text).unwrap();
        let [waking, switch] =
            ["sched_waking", "sched_switch"].map(|name| trace.format(name).unwrap());
        let join = Join::new(&trace, "wait", waking, switch)
            .on("pid", "next_pid")
            .elapsed("delta")
            .build()
            .unwrap();
        join.scan(&trace).events().count()
    };
    assert_eq!(rows(ACROSS_A_GAP), 0);
    assert_eq!(
        rows(&ACROSS_A_GAP.replace("CPU:0 [LOST 500 EVENTS]\n", "")),
        1
    );
}

#[test]
fn handlers_hear_of_a_gap_where_it_begins_and_where_it_ends() {
    let trace = Trace::from_bytes(ACROSS_A_GAP).unwrap();
    let mut calls = Vec::new();
    Handlers::<Vec<&str>>::new()
        .on("sched_switch", |calls, _| {
            calls.push("switch");
            Ok(())
        })
        .on_loss_begun(|calls, _| {
            calls.push("begun");
            Ok(())
        })
        .on_loss(|calls, _| {
            calls.push("ended");
            Ok(())
        })
        .run(&trace, &mut calls)
        .unwrap();
    assert_eq!(calls, ["begun", "switch", "ended"]);
}

#[test]
fn events_within_a_gap_and_the_first_after_it_follow_it() {
    let at = |time| PLAIN.record(time, 1, 1, &[]);
    let after_loss = |time| Record {
        framing: Framing::AfterLoss(None),
        ..at(time)
    };
    let cpus = vec![
        vec![at(10), at(30), at(40), at(60), at(80)],
        vec![at(20), after_loss(50)],
        vec![at(5), at(35), at(70)],
    ];
    let trace = open(&File::new(PLAIN, cpus));
    let following = |scan: tracedat::Scan<'_>| -> Vec<u64> {
        let events = scan.events().map(Result::unwrap);
        events
            .filter(|event| event.follows_gap())
            .map(|event| event.timestamp())
            .collect()
    };
    assert_eq!(following(trace.scan()), [30, 35, 40, 50]);
    assert_eq!(following(trace.scan().time_range(35..=40)), [35, 40]);
    assert_eq!(following(trace.scan().cpus([0, 2])), [0; 0]);
}

/// trace-cmd's report has this line before an event at 31.998 s or later.
#[test]
fn a_report_shows_a_gap_that_covers_the_end_of_its_window() {
    let trace = recorded("lost");
    let end = trace.clock().parse_time("31.998").unwrap();
    let covering: Vec<_> = all_gaps(&trace.scan())
        .into_iter()
        .filter(|gap| gap.2 <= Some(end) && gap.3 > Some(end))
        .collect();
    assert!(!covering.is_empty());
    let text = report(Report::new(), &trace.scan().time_range(..=end));
    let last_line = text.lines().last().unwrap();
    assert!(last_line.ends_with("EVENTS DROPPED]"), "{last_line}");
    assert!(lossy(&gunzip("lost.report.txt.gz")).contains(last_line));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_window_has_each_gap_that_overlaps_it(file in files(&[256, 4096], &[1000]), seed: u64) {
        let trace = open(&file);
        let times: Vec<_> = written(&file).iter().map(|(seen, _)| seen.0).chain([0]).collect();
        let mut random = Random(seed);
        let ends = [0, 1].map(|nudge| random.pick(&times) + nudge);
        let (from, to) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
        let mut expected = written_gaps(&file);
        expected.retain(|gap| gap.2 <= Some(to) && gap.3 >= Some(from));
        prop_assert_eq!(all_gaps(&trace.scan().time_range(from..=to)), expected);
    }

    #[test]
    fn no_event_lies_inside_a_gap_unknowingly(file in files(&[256, 4096], &[1000])) {
        let trace = open(&file);
        let gaps = written_gaps(&file);
        let mut previous = 0;
        for event in trace.scan().pids([1, 2]) {
            let event = event.unwrap();
            let now = event.timestamp();
            let overlaps = gaps.iter().any(|gap| gap.2 < Some(now) && gap.3 > Some(previous));
            let touches = gaps.iter().any(|gap| gap.2 <= Some(now) && gap.3 >= Some(previous));
            prop_assert!(event.follows_gap() || !overlaps, "at {}", now);
            prop_assert!(!event.follows_gap() || touches, "at {}", now);
            previous = now;
        }
    }
}
