#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tracedat_fuzz::exercise(data));
