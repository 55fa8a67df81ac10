#![no_main]

// The newline keeps an input from passing for another kind of file.
libfuzzer_sys::fuzz_target!(|text: &[u8]| tracedat_fuzz::exercise(&[b"#\n", text].concat()));
