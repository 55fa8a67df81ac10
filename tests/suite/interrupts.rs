//! Softirq and interrupt times, and their statistics.

use std::collections::HashMap;

use proptest::prelude::*;
use tracedat::{Distribution, InterruptTimes, Trace};

use crate::support::*;

/// From each vector's first raise since the last round began to its exit, computed from trace-cmd's report of `sched.dat`.
pub fn reference_raise_to_exit() -> Vec<i64> {
    let mut pending = HashMap::<_, HashMap<String, i64>>::new();
    let mut taken = HashMap::<_, HashMap<String, i64>>::new();
    let (mut running, mut last_raises) = (HashMap::new(), HashMap::new());
    let mut durations = Vec::new();
    for line in lossy(&gunzip("sched.report.txt.gz")).lines() {
        let Some((head, rest)) = line.split_once(": softirq_") else {
            continue;
        };
        let (step, vector) = rest.split_once(':').unwrap();
        let time: i64 = head
            .rsplit(' ')
            .next()
            .unwrap()
            .replace('.', "")
            .parse()
            .unwrap();
        let cpu = &head[head.rfind('[').unwrap()..][..5];
        let (key, pending) = (
            vector.trim().to_owned(),
            pending.entry(cpu.to_owned()).or_default(),
        );
        let round = taken.entry(cpu.to_owned()).or_default();
        match step {
            "raise" => {
                last_raises.insert((cpu.to_owned(), key.clone()), time);
                pending.entry(key).or_insert(time);
            }
            "entry" => {
                if round.is_empty() {
                    *round = std::mem::take(pending);
                }
                // A raise just before a round's first entry can be too late for that round.
                let last_raise = last_raises.get(&(cpu.to_owned(), key.clone())).copied();
                running.insert(cpu.to_owned(), round.remove(&key).or(last_raise));
            }
            _ => durations.extend(running.remove(cpu).flatten().map(|raised| time - raised)),
        }
    }
    durations
}

#[test]
fn raise_to_exit_is_what_trace_cmds_report_gives() {
    let reference = reference_raise_to_exit();
    let count = reference.len() as f64;
    let mean = reference.iter().sum::<i64>() as f64 / count;
    let squares: f64 = reference
        .iter()
        .map(|&value| (value as f64 - mean).powi(2))
        .sum();
    let times = InterruptTimes::of(&recorded("sched")).unwrap();
    let all = times.all_softirqs().raise_to_exit();
    assert!(reference.len() > 100);
    assert_eq!(all.count(), reference.len() as u64);
    assert_eq!(all.min(), reference.iter().copied().min());
    assert_eq!(all.max(), reference.iter().copied().max());
    assert!((all.mean().unwrap() - mean).abs() < 0.01);
    assert!((all.standard_deviation().unwrap() - (squares / (count - 1.0)).sqrt()).abs() < 0.01);
}

/// Events on CPU 0 at 1, 2, 3 and so on, by a clock that only counts.
fn scripted(events: &[&str]) -> Trace {
    let line = |(time, event): (u32, &&str)| match *event {
        "lost" => "CPU:0 [LOST 1 EVENTS]\n".to_owned(),
        "raise" | "entry" | "exit" => {
            format!("x-1 [000] {time}: softirq_{event}: vec=3 [action=NET_RX]\n")
        }
        other => format!("x-1 [000] {time}: irq_handler_{other}\n"),
    };
    Trace::from_bytes((1..).zip(events).map(line).collect::<String>()).unwrap()
}

#[test]
fn the_first_raise_counts_and_one_during_a_run_is_for_the_next() {
    let trace = scripted(&[
        "exit", "raise", "raise", "entry", "raise", "exit", "entry", "exit", "raise", "lost",
        "entry", "exit",
    ]);
    let mut runs = Vec::new();
    let times = InterruptTimes::with_runs(&trace, |run| {
        runs.push((run.raised(), run.entered(), run.exited()))
    })
    .unwrap();
    assert_eq!(runs, [(Some(2), 4, 6), (Some(5), 7, 8), (None, 11, 12)]);
    let vector = &times.softirqs()[0];
    assert_eq!(
        (
            vector.name(),
            vector.unmatched(),
            vector.raise_to_exit().max_at()
        ),
        ("NET_RX", 3, Some((6, 0)))
    );
    let svg = InterruptTimes::scatter_svg(&trace).unwrap();
    assert!(svg.contains("10 counts") && !svg.contains("seconds"));
}

#[test]
fn hard_interrupts_may_nest() {
    let trace = scripted(&[
        "entry: irq=1 name=a b",
        "entry: irq=2 name=c",
        "exit: irq=2 ret=handled",
        "exit: irq=1 ret=handled",
        "exit: irq=1 ret=handled",
    ]);
    let times = InterruptTimes::of(&trace).unwrap();
    let found: Vec<_> = times
        .irqs()
        .iter()
        .map(|irq| (irq.name(), irq.durations().max(), irq.unmatched()))
        .collect();
    assert_eq!(found, [("a b", Some(3), 1), ("c", Some(1), 0)]);
    assert!(
        InterruptTimes::of(&recorded("empty"))
            .unwrap_err()
            .to_string()
            .contains("-e softirq_raise")
    );
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn statistics_are_those_of_the_sorted_values(seed: u64, count in 2..3000usize) {
        let mut random = Random(seed);
        let mut values: Vec<_> = (0..count).map(|_| random.next() as i64 >> (8 + random.below(56))).collect();
        let (early, late) = values.split_at(random.below(count + 1));
        let mut distribution: Distribution = early.iter().copied().collect();
        distribution.merge(&late.iter().copied().collect());
        values.sort_unstable();
        for percent in [1, 50, 99, 100] {
            let (exact, ours) = (values[(percent * count).div_ceil(100) - 1], distribution.percentile(percent as f64).unwrap());
            let tolerance = if count > 1024 { exact.unsigned_abs() / 100 } else { 0 };
prop_assert!(ours.abs_diff(exact) <= tolerance);
        }
        let mean = values.iter().map(|&value| value as f64).sum::<f64>() / count as f64;
        let variance = values.iter().map(|&value| (value as f64 - mean).powi(2)).sum::<f64>() / (count - 1) as f64;
        prop_assert!((distribution.standard_deviation().unwrap() - variance.sqrt()).abs() <= 1e-9 * variance.sqrt());
        for (range, counted) in distribution.histogram() {
            prop_assert_eq!(counted as usize, values.iter().filter(|value| range.contains(value)).count());
        }
    }
}
