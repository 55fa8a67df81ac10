//! Pages without a trace.dat: the public decoder, and copies of tracefs.

use std::fs::read;

use proptest::prelude::*;
use tracedat::{ByteOrder, DamageLog, ErrorKind, PageDecoder, Trace, TraceKind};

use crate::promises::measure;
use crate::support::*;
use crate::writer::{File, Framing, PLAIN, Record};

fn switches_only() -> Trace {
    let format = read(path("raw-pages/sched_switch")).unwrap();
    let header_page = read(path("raw-pages/header_page")).unwrap();
    Trace::of_formats(&header_page, [("sched", format)], 2, ByteOrder::Little).unwrap()
}

fn describing(file: &File) -> Trace {
    let order = if file.shape.big_endian {
        ByteOrder::Big
    } else {
        ByteOrder::Little
    };
    Trace::of_formats(
        file.header_page().as_bytes(),
        file.formats.clone(),
        1,
        order,
    )
    .unwrap()
}

/// By CPU and sorted, what the lines of a report say but for their times. Twins stamp an event each for itself, and
/// an interrupt may come between the two.
pub fn messages_by_cpu(report: &str) -> std::collections::BTreeMap<u32, Vec<String>> {
    let mut found = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (columns, message) in report
        .lines()
        .filter_map(|line| line.split_once(": sched_"))
    {
        let (task, cpu) = columns.rsplit_once('[').unwrap();
        let pid = task.rsplit_once('-').unwrap().1.trim();
        found
            .entry(cpu[..3].parse().unwrap())
            .or_default()
            .push(format!("{pid} {message}"));
    }
    found.values_mut().for_each(|messages| messages.sort());
    found
}

#[test]
fn the_decoder_gives_the_kernels_own_text() {
    let text = lossy(&gunzip("raw-pages/kernel.txt.gz"));
    let lines = text.lines().filter(|line| line.contains("[001]"));
    let expected = Vec::from_iter(lines.filter_map(|line| {
        let (columns, message) = line.split_once(": sched_switch: ")?;
        Some(format!("{} {message}", columns.rsplit(' ').next()?))
    }));
    let (kernel, mut found) = (switches_only(), Vec::new());
    let mut decoder = PageDecoder::new(&kernel);
    for bytes in read(path("raw-pages/cpu1")).unwrap().chunks(4096) {
        let page = decoder.decode(1, bytes).unwrap();
        assert!(page.damage().is_none() && !page.follows_loss());
        for event in page.events().filter(|event| event.name() == "sched_switch") {
            let micros = (event.timestamp() + 500) / 1000;
            found.push(format!(
                "{}.{:06} {}",
                micros / 1_000_000,
                micros % 1_000_000,
                event.message()
            ));
        }
    }
    assert!(expected.len() > 100);
    assert_eq!(found, expected);
}

#[test]
fn the_decoder_does_not_allocate() {
    let (kernel, pages) = (switches_only(), read(path("raw-pages/cpu1")).unwrap());
    let (mut decoder, mut count) = (PageDecoder::new(&kernel), 0);
    let mut decode_all = || {
        for bytes in pages.chunks(4096) {
            count += decoder.decode(1, bytes).unwrap().events().count();
        }
    };
    decode_all();
    assert_eq!(measure(decode_all).0, 0);
    assert!(count > 0);
}

#[test]
fn a_short_page_is_damage_and_a_wrong_call_an_error() {
    let (kernel, pages) = (switches_only(), read(path("raw-pages/cpu1")).unwrap());
    let mut decoder = PageDecoder::new(&kernel);
    for length in [1, 10, 16, 2000] {
        assert!(
            decoder
                .decode(1, &pages[..length])
                .unwrap()
                .damage()
                .is_some(),
            "{length}"
        );
    }
    assert!(decoder.decode(1, &pages[..4097]).is_err());
    assert!(decoder.decode(2, &pages[..4096]).is_err());
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_decoder_gives_what_was_written(shape in shapes(&[4096, 65536]), seed: u64) {
        let records = random_records(shape, &mut Random(seed), 1000, 400, &[0, 1, 20, 1 << 27]);
        let kernel = describing(&File::new(shape, Vec::new()));
        let (mut decoder, mut events, mut losses) = (PageDecoder::new(&kernel), Vec::new(), Vec::new());
        for bytes in shape.pages(&records).chunks(shape.page) {
            let page = decoder.decode(0, bytes).unwrap();
            losses.extend(page.follows_loss().then(|| page.lost_events()));
            events.extend(page.events().map(|event| (event.timestamp(), event.payload().to_vec())));
        }
        let loss = |record: &Record| match record.framing {
            Framing::AfterLoss(count) => Some(count.map(u64::from)),
            _ => None,
        };
        prop_assert_eq!(losses, Vec::from_iter(records.iter().filter_map(loss)));
        prop_assert_eq!(events, Vec::from_iter(records.into_iter().map(|it| (it.time, it.payload))));
    }

    #[test]
    fn a_copy_of_tracefs_has_what_was_written(mut file in files(&[4096, 16384], &[5, 1 << 40])) {
        let folder = tempfile::tempdir().unwrap();
        file.buffers.sort_by(|a, b| a.0.cmp(&b.0));
        file.write_tracefs(folder.path());
        let trace = Trace::open(folder.path()).unwrap();
        prop_assert_eq!(all_seen(&trace.scan()), Vec::from_iter(written(&file).into_iter().map(|it| it.0)));
        prop_assert_eq!(all_gaps(&trace.scan()), written_gaps(&file));
    }
}

#[test]
fn copies_made_with_busybox_equal_their_twins() {
    for guest in ["x86_64-6.1", "x86_64-7.2", "s390x-6.1"] {
        let trace = Trace::open(path(&format!("live/{guest}/copy"))).unwrap();
        assert_eq!(
            (trace.kind(), trace.clock().name()),
            (TraceKind::Tracefs, "mono")
        );
        let twin = messages_by_cpu(&lossy(&gunzip(&format!("live/{guest}/twin.txt.gz"))));
        let text = report(tracedat::Report::new(), &trace.scan());
        assert!(twin.len() == 2 && text.contains("hackbench-"));
        assert_eq!(messages_by_cpu(&text), twin, "{guest}");
    }
}

#[test]
fn a_copy_tells_what_it_lacks() {
    let records = Vec::from_iter((0..500).map(|time| PLAIN.record(time, 1, 7, &[0; 8])));
    let folder = tempfile::tempdir().unwrap();
    File::new(PLAIN, vec![records]).write_tracefs(folder.path());
    let pages = folder.path().join("per_cpu/cpu0/trace_pipe_raw");
    std::fs::write(&pages, &read(&pages).unwrap()[..5000]).unwrap();
    let (trace, log) = (Trace::open(folder.path()).unwrap(), DamageLog::new());
    let error = trace.events().find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::Truncated);
    assert!(trace.scan().skip_damage(&log).events().count() >= 200);
    assert_eq!(log.count(), 1);
    drop(trace);

    for name in ["per_cpu/cpu0/trace_pipe_raw", "events/header_page"] {
        std::fs::remove_file(folder.path().join(name)).unwrap();
        let message = Trace::open(folder.path()).unwrap_err().to_string();
        assert!(message.contains(&name.replace('0', "N")), "{message}");
    }
}
