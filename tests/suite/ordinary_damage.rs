//! Damage that must not pass in silence, and files as people save them.

use std::fs;

use tracedat::{DamageLog, ErrorKind, OpenOptions, Trace};

use crate::support::*;

const PAGE: usize = 4096;

/// What `check` fails on.
fn is_faulted(bytes: Vec<u8>) -> bool {
    let Ok(trace) = Trace::from_bytes(bytes) else {
        return true;
    };
    trace.skipped_lines().is_some() || trace.scan().events().any(|event| event.is_err())
}

fn in_json(text: &str) -> String {
    let padding = "{\"ph\": \"M\"}, ".repeat(1000);
    let string = serde_json::to_string(text).unwrap();
    format!(
        "{{\"traceEvents\": [{padding}{{}}], \"systemTraceEvents\": {string}, \"more\": [{padding}{{}}]}}"
    )
}

/// The first lines of a text, up to about 25 pages.
fn start_of(name: &str) -> String {
    let text = lossy(&gunzip(name));
    let is_within = |end: &usize| *end < 25 * PAGE;
    let ends = text.match_indices('\n').map(|(at, _)| at + 1);
    text[..ends.take_while(is_within).last().unwrap()].to_owned()
}

#[test]
fn a_zeroed_page_is_found_in_every_place_of_every_kind_of_text() {
    let kernel = start_of("sched.kernel.txt.gz");
    let names = [
        "sched.report.txt.gz",
        "markers.kernel.txt.gz",
        "ppc64le-6.1-graph.kernel.txt.gz",
        "tracers/graph-text.default.txt.gz",
        "perf-script-ns.txt.gz",
        "perf/x86_64-7.2-stacks.script.txt.gz",
    ];
    let mut texts = Vec::from_iter(names.map(|name| start_of(name).into_bytes()));
    let scripts = "var unused = 1;\n".repeat(1000);
    texts.push(format!("<!DOCTYPE html>\n{scripts}<script>\n{kernel}</script>\n{scripts}").into());
    texts.push(in_json(&kernel).into());
    let units = "\u{feff}".encode_utf16().chain(kernel.encode_utf16());
    texts.push(units.flat_map(u16::to_le_bytes).collect());
    texts.push(kernel.into());
    for (kind, text) in texts.into_iter().enumerate() {
        assert!(!is_faulted(text.clone()), "text {kind}");
        for page in 0..text.len().div_ceil(PAGE) {
            let mut zeroed = text.clone();
            zeroed.chunks_mut(PAGE).nth(page).unwrap().fill(0);
            assert!(is_faulted(zeroed), "page {page} of text {kind}");
        }
    }
}

#[test]
fn a_zeroed_page_is_a_loss_on_every_cpu_and_the_rest_is_read() {
    let line = |number: usize| {
        let (cpu, time) = (number % 2, 100_000 + number);
        format!(
            "{:<63}\n",
            format!("  a-1 [00{cpu}] ..... 1.{time}: softirq_raise: vec=1")
        )
    };
    // Enough for several pieces.
    let mut text = String::from_iter((0..60_000).map(line)).into_bytes();
    text[700 * PAGE..701 * PAGE].fill(0);
    for threads in [1, 3] {
        let trace = OpenOptions::new()
            .threads(threads)
            .open_bytes(text.clone())
            .unwrap();
        let damage = DamageLog::new();
        let events = Vec::from_iter(
            trace
                .scan()
                .skip_damage(&damage)
                .events()
                .map(Result::unwrap),
        );
        // A page has 64 lines, and the line after it has lost the end of the one before.
        assert_eq!((events.len(), damage.count()), (60_000 - 65, 1));
        let losses = events.iter().flat_map(|event| event.losses());
        assert_eq!(Vec::from_iter(losses.map(|loss| loss.cpu())), [1, 0]);
    }
}

#[test]
fn a_json_string_that_ends_early_or_never_is_damage() {
    let whole = in_json(&start_of("sched.kernel.txt.gz"));
    let place = whole[40_000..].find("\\n").unwrap() + 40_000 + 2;
    let (start, rest) = whole.split_at(place);
    for broken in [
        format!("{start}\"{rest}"),
        format!("{start}\",{rest}"),
        start.to_owned(),
    ] {
        assert!(is_faulted(broken.into()));
    }
}

#[test]
fn colour_around_a_marker_goes_and_colour_within_it_stays() {
    let text = "  a-1 [000] ..... 1.000001: softirq_raise: vec=1\n  \
        \x1b[32msh-125 [001] ...1. 1.000002: tracing_mark_write: hello\x1b[0m\n  \
        sh-125 [001] ...1. 1.000003: tracing_mark_write: \x1b[1mbold\n";
    let trace = Trace::from_bytes(text.as_bytes().to_vec()).unwrap();
    let markers = trace.scan().events().skip(1).map(Result::unwrap);
    let found = markers.map(|event| {
        format!(
            "{}: {}",
            event.task_name(),
            event.text("buf").unwrap().trim_end()
        )
    });
    assert_eq!(Vec::from_iter(found), ["sh: hello", "sh: \x1b[1mbold"]);
}

#[test]
fn a_kallsyms_file_reads_the_same_however_it_was_saved() {
    let clean =
        "ffffffff81000000 T bake\nffffffff81000100 t stir\t[oven]\nffffffff81000200 T end\n";
    let open = |saved: Vec<u8>| OpenOptions::new().kallsyms(saved).open(path("sched.dat"));
    let wide = "\u{feff}".encode_utf16().chain(clean.encode_utf16());
    let forms = [
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "  \n").into(),
        clean.replace(' ', "\t").into(),
        format!("\u{feff}{clean}").into(),
        wide.flat_map(u16::to_le_bytes).collect(),
        gzip(clean.as_bytes()),
    ];
    for saved in forms {
        let trace = open(saved).unwrap();
        let symbols = trace.symbols().iter();
        let names = symbols
            .map(|symbol| format!("{}/{}", symbol.name(), symbol.module().unwrap_or_default()));
        assert_eq!(Vec::from_iter(names), ["bake/", "stir/oven", "end/"]);
        assert_eq!(trace.inferences().len(), 0);
    }
    let error = open(fs::read(path("sched.dat")).unwrap()[..300].to_vec()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("no symbol table"), "{error}");
}

/// A trace of one event, in a packet with this `cpu_id`.
#[cfg(feature = "ctf")]
fn ctf_folder(cpu: u32) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let metadata = "/* CTF 1.8 */ typealias integer { size = 32; align = 8; } := u32;
        trace { major = 1; minor = 8; byte_order = le; };
        stream { packet.context := struct { u32 cpu_id; }; };
        event { name = \"tick\"; fields := struct { u32 value; }; };";
    fs::write(folder.path().join("metadata"), metadata).unwrap();
    fs::write(
        folder.path().join("channel_0"),
        [cpu, 7].map(u32::to_le_bytes).concat(),
    )
    .unwrap();
    folder
}

#[cfg(feature = "ctf")]
#[test]
fn a_stream_whose_file_is_gone_is_damage() {
    let folder = ctf_folder(0);
    // LTTng's magic number, a version and the size of an entry; then a packet of 64 bits at offset 0.
    let index = [0xc1f1_dcc1u32, 1, 1, 16, 0, 0, 0, 64]
        .map(u32::to_be_bytes)
        .concat();
    fs::create_dir(folder.path().join("index")).unwrap();
    let first_error = || {
        Trace::open(&folder)
            .unwrap()
            .scan()
            .events()
            .find_map(Result::err)
    };
    fs::write(folder.path().join("index/channel_0.idx"), &index).unwrap();
    assert!(first_error().is_none());
    fs::write(folder.path().join("index/channel_1.idx"), &index).unwrap();
    assert!(first_error().unwrap().to_string().contains("channel_1"));
}

#[cfg(feature = "ctf")]
#[test]
fn dpdks_cpu_id_means_no_cpu() {
    let folder = ctf_folder(u32::MAX);
    let trace = Trace::open(&folder).unwrap();
    let event = first(&trace);
    assert_eq!(
        (event.cpu(), event.uint("value").unwrap()),
        (tracedat::Event::UNKNOWN_CPU, 7)
    );
}
