#![no_main]

use tracedat_fuzz::{exercise, shape, split, with_format};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((first, text, payload)) = split(data) else {
        return;
    };
    let system = ["test", "ftrace", "syscalls", "synthetic"][usize::from(first >> 2 & 3)];
    exercise(&with_format(shape(first), system, text, payload));
});
