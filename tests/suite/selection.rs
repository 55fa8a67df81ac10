//! Selection, seeking, threads, splitting and several files all equal a full scan with the same test.

use proptest::prelude::*;
use tracedat::{Report, Scan};

use crate::support::*;
use crate::writer::{Codec, File, Framing, PLAIN, Record, Shape};

const START: u64 = 1_000_000_000;

fn correct(file: &mut File, kind: usize, random: &mut Random) {
    match kind {
        // The first offset makes the earliest times wrap around.
        0 => file.options.push((7, b"-1000000500\0".to_vec())),
        1 => file.options.push((
            14,
            [file.shape.int(1001, 4), file.shape.int(9, 4), vec![0; 8]].concat(),
        )),
        2 | 3 => {
            let mut sample = |n: u64| {
                [
                    START + n * 400_000_000,
                    random.below(600_000_000) as u64,
                    8,
                    3,
                ]
            };
            let cpus: Vec<Vec<_>> = (0..4).map(|_| (0..6).map(&mut sample).collect()).collect();
            file.shift_times(kind == 2, &cpus);
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_time_range_equals_a_full_scan_with_that_test(mut file in files(&[256, 16_384], &[START]), kind in 0..6usize, seed: u64) {
        let mut random = Random(seed);
        correct(&mut file, kind, &mut random);
        let trace = open(&file);
        let all = all_seen(&trace.scan());
        for _ in 0..if all.is_empty() { 0 } else { 4 } {
            let mut time = || all[random.below(all.len())].0.wrapping_add(random.pick(&[0, 0, 1, u64::MAX]));
            let (a, b) = (time(), time());
            let range = a.min(b)..=a.max(b);
            let mut expected: Vec<_> = all.iter().filter(|seen| range.contains(&seen.0)).cloned().collect();
            let mut found = all_seen(&trace.scan().time_range(range));
            // Where corrected time steps back, leaving events out changes how the CPUs interleave.
            if !all.is_sorted_by_key(|seen| seen.0) {
                [&mut expected, &mut found].into_iter().for_each(|list| list.sort_by_key(|seen| (seen.1.clone(), seen.2)));
            }
            prop_assert_eq!(found, expected);
        }
    }

    #[test]
    fn selection_keeps_every_loss_of_its_cpus(file in files(&[256, 4096], &[START])) {
        let trace = open(&file);
        let scan = trace.scan().formats([trace.format("second").unwrap()]).pids([1, 77, 5]).pids([0, 1, 77]).cpus([0, 2, 3]);
        let on_cpus = || trace.events().map(Result::unwrap).filter(|event| event.cpu() != 1 && event.cpu() != 4);
        let wanted = on_cpus().filter(|event| event.name() == "second" && [1, 77].contains(&event.pid()));
        prop_assert_eq!(all_seen(&scan), wanted.map(|event| seen(&event)).collect::<Vec<_>>());

        let (mut events, mut marks) = (scan.events(), Vec::new());
        while let Some(event) = events.next_ref().unwrap() {
            prop_assert!(event.losses().iter().all(|loss| loss.timestamp() <= event.timestamp()));
            marks.extend(event.losses().iter().map(|loss| (loss.timestamp(), loss.cpu())));
        }
        marks.extend(events.trailing_losses().iter().map(|loss| (loss.timestamp(), loss.cpu())));
        let gaps = on_cpus().filter(|event| !event.losses().is_empty()).map(|event| (event.timestamp(), event.cpu()));
        prop_assert_eq!(marks, gaps.collect::<Vec<_>>());
    }

    #[test]
    fn threads_and_parts_change_nothing(file in files(&[256], &[START]), parts in 1..6usize) {
        let trace = open(&file);
        let expected: Vec<_> = written(&file).into_iter().map(|(seen, _)| seen).collect();
        prop_assert_eq!(&all_seen(&trace.scan().threads(3)), &expected);
        prop_assert_eq!(&trace.scan().split_by_time(parts).iter().flat_map(all_seen).collect::<Vec<_>>(), &expected);
        let mut by_cpu = expected;
        by_cpu.sort_by_key(|seen| seen.2);
        prop_assert_eq!(trace.scan().split_by_cpu().iter().flat_map(all_seen).collect::<Vec<_>>(), by_cpu);
    }
}

#[test]
fn a_report_is_the_same_on_several_threads() {
    let shape = Shape {
        codec: Codec::Zstd,
        ..PLAIN
    };
    let cpus = (0..3)
        .map(|cpu| random_records(shape, &mut Random(cpu), START, 9000, &[1, 700, 30_000]))
        .collect();
    let (trace, layout) = (
        open(&File::new(shape, cpus)),
        Report::new().time_differences(true),
    );
    assert_eq!(
        report(layout, &trace.scan().threads(3)),
        report(layout, &trace.scan())
    );
}

#[test]
fn seeking_does_not_touch_distant_chunks() {
    let shape = Shape {
        codec: Codec::Zlib,
        page: 256,
        ..PLAIN
    };
    let mut bytes = File::new(
        shape,
        vec![
            (0..20_000)
                .map(|time| shape.record(time, 1, 1, &[]))
                .collect(),
        ],
    )
    .bytes();
    let at = bytes.len() / 3;
    bytes[at..at + 40].fill(0xff);
    let trace = tracedat::Trace::from_bytes(bytes).unwrap();
    assert!(trace.events().any(|event| event.is_err()));
    assert_eq!(
        all_seen(&trace.scan().time_range(15_000..15_100)).len(),
        100
    );
    assert_eq!(all_seen(&trace.scan().time_range(..100)).len(), 100);
}

#[test]
fn ties_between_files_go_to_top_buffers_first() {
    let cpus = || vec![vec![PLAIN.record(7, 1, 1, &[])]];
    let file = File {
        buffers: vec![(String::new(), cpus()), ("inst".into(), cpus())],
        ..File::new(PLAIN, Vec::new())
    };
    let traces = [open(&file), open(&file)];
    let events = Scan::across(&traces).events().map(Result::unwrap);
    let order: Vec<_> = events
        .map(|event| {
            (
                std::ptr::eq(event.trace(), &traces[1]),
                event.buffer().name(),
            )
        })
        .collect();
    assert_eq!(
        order,
        [(false, ""), (true, ""), (false, "inst"), (true, "inst")]
    );
    assert_eq!(
        traces[0]
            .scan()
            .buffers([traces[0].buffer("inst").unwrap()])
            .events()
            .count(),
        1
    );
}

#[test]
fn a_loss_reaches_the_next_selected_event_of_any_cpu() {
    let hidden = Record {
        framing: Framing::AfterLoss(Some(3)),
        ..PLAIN.record(20, 1, 1, &[])
    };
    let trace = open(&File::new(
        PLAIN,
        vec![
            vec![hidden],
            vec![PLAIN.record(10, 2, 1, &[]), PLAIN.record(30, 2, 1, &[])],
        ],
    ));
    let scan = trace.scan().formats([trace.format("second").unwrap()]);
    assert_eq!(
        scan.events()
            .map(|event| event.unwrap().losses().len())
            .collect::<Vec<_>>(),
        [0, 1]
    );
    assert_eq!(
        report(Report::new(), &scan).lines().nth(2),
        Some("CPU:0 [3 EVENTS DROPPED]")
    );
}

#[test]
fn a_format_selects_its_namesakes_in_other_files() {
    let traces = [recorded("sched"), recorded("s390x-6.1-sched")];
    let switches = |name| lossy(&gunzip(name)).matches(" sched_switch: ").count();
    let scan = tracedat::Scan::across(&traces).formats([traces[0].format("sched_switch").unwrap()]);
    assert_eq!(
        scan.events().count(),
        switches("sched.kernel.txt.gz") + switches("s390x-6.1-sched.kernel.txt.gz")
    );
}
