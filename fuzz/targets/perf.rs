#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    let Some((order, rest)) = rest.split_first() else { return };
    let magic = if order & 1 == 0 { b"PERFILE2" } else { b"2ELIFREP" };
    tracedat_fuzz::exercise(&[magic, rest].concat());
});
