#![no_main]

use tracedat_fuzz::writer::format_text;
use tracedat_fuzz::{open, shape, split, with_format};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((first, source, payload)) = split(data) else {
        return;
    };
    let fields = [
        ("int n", 8, 4, true),
        ("__data_loc char[] s", 12, 4, true),
        ("void * p", 16, 8, false),
        ("u8 b[32]", 24, 32, false),
    ];
    let trace = open(&with_format(
        shape(first),
        "test",
        format_text("e", 1, &fields, &source),
        payload,
    ))
    .unwrap();
    trace
        .events()
        .flatten()
        .for_each(|event| event.write_message(&mut Vec::new()));
});
