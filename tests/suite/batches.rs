//! The scan without order has the events, call chains and gaps that were written.

use proptest::prelude::*;
use tracedat::{Batches, Error, ErrorKind, Scan};

use crate::support::*;
use crate::writer::{Codec, File, PLAIN, Shape};

type WithFrames = (Seen, Vec<u64>);

/// The events by stream, and the gaps.
fn contents<'t>(
    parts: impl IntoIterator<Item = Batches<'t>>,
) -> (Vec<WithFrames>, Vec<WrittenGap>) {
    let mut events = Vec::new();
    let mut gaps = Vec::new();
    for batch in parts.into_iter().flatten() {
        let batch = batch.unwrap();
        assert!(batch.events().all(|event| event.cpu() == batch.cpu()));
        gaps.extend(batch.losses().iter().map(gap_of));
        events.extend(
            batch
                .events()
                .map(|event| (seen(&event), addresses(&event))),
        );
    }
    gaps.sort();
    (by_stream(events), gaps)
}

fn by_stream(mut events: Vec<WithFrames>) -> Vec<WithFrames> {
    events.sort_by_key(|(seen, _)| (seen.1.clone(), seen.2));
    events
}

fn in_order(scan: &Scan<'_>) -> Vec<WithFrames> {
    let events = scan.events().map(Result::unwrap);
    by_stream(
        events
            .map(|event| (seen(&event), addresses(&event)))
            .collect(),
    )
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn batches_hold_what_was_written(file in files(&[256, 4096], &[1000]), parts in 1..9usize) {
        let trace = open(&file);
        let events = written(&file).into_iter().map(|(seen, _)| (seen, Vec::new())).collect();
        let expected = (by_stream(events), written_gaps(&file));
        prop_assert_eq!(&contents([trace.scan().threads(2).batches()]), &expected);
        prop_assert_eq!(&contents(trace.scan().split_into_batches(parts)), &expected);
    }

    #[test]
    fn batches_honour_selection_and_call_chains(file in files(&[256], &[1000]), parts in 1..9usize) {
        let trace = open(&with_stacks(file));
        let scan = trace.scan().call_chains().pids([0, 1, 77]).time_range(1100..1 << 29);
        let expected = (in_order(&scan), all_gaps(&scan));
        prop_assert_eq!(contents(scan.split_into_batches(parts)), expected);
    }
}

#[test]
fn a_stack_in_the_next_block_belongs_to_its_event() {
    // One record to a page and ten to a chunk. The first record shifts each pair over a border.
    let shape = Shape {
        codec: Codec::Zlib,
        page: 256,
        ..PLAIN
    };
    let mut records = vec![shape.record(0, 1, 9, &[0; 200])];
    for n in 1..=50 {
        records.push(shape.record(n, 1, 1, &[0; 200]));
        records.push(shape.record(n, 2, 1, &[shape.int(n, 8), vec![0; 192]].concat()));
    }
    let trace = open(&with_stacks(File::new(shape, vec![records])));
    let expected: Vec<_> = (1..=50).map(|n| vec![n]).collect();
    for parts in [1, 2, 11] {
        let (events, _) = contents(
            trace
                .scan()
                .call_chains()
                .pids([1])
                .split_into_batches(parts),
        );
        let frames: Vec<_> = events.into_iter().map(|(_, frames)| frames).collect();
        assert_eq!(frames, expected);
    }
}

#[test]
fn a_fold_sees_every_event_and_stops_at_an_error() {
    let trace = recorded("sched");
    let scan = trace.scan().threads(3).select("sched_switch").unwrap();
    let counts = scan.fold_batches(
        || 0,
        |count, batch| {
            *count += batch.len();
            Ok(())
        },
    );
    let expected = lossy(&gunzip("sched.kernel.txt.gz"))
        .matches(" sched_switch: ")
        .count();
    assert_eq!(counts.unwrap().iter().sum::<usize>(), expected);

    let failed = scan.fold_batches(|| (), |_, _| Err(Error::from(std::io::Error::other("no"))));
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Io);
}
