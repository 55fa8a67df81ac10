#![no_main]

const PROFILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/profiles");

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    let Some((choice, rest)) = rest.split_first() else { return };
    let magic = if choice & 1 == 0 { b"PERFILE2" } else { b"2ELIFREP" };
    let guest = if choice & 2 == 0 { "x86_64-7.2" } else { "arm64-6.12" };
    let options = tracedat_fuzz::options().symfs(format!("{PROFILES}/{guest}/root"));
    let Ok(trace) = options.open_bytes([magic, rest].concat()) else { return };
    // The analyses and exports take far longer than the parsers, and see only events that those have made.
    if *choice >= 0xf8 {
        return tracedat_fuzz::exercise_trace(&trace);
    }
    for event in trace.events().flatten().take(50) {
        _ = (event.frames().count(), event.message().to_string());
    }
});
