#![no_main]

use tracedat_fuzz::writer::{File, Shape};
use tracedat_fuzz::{exercise, shape};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&first, pages)) = data.split_first() else {
        return;
    };
    let shape = Shape {
        version: 6,
        page: 256,
        ..shape(first)
    };
    // Two CPUs of four pages each, which end the file.
    let mut bytes = File::new(
        shape,
        vec![
            (0..4)
                .map(|time| shape.record(time, 1, 1, &[0; 200]))
                .collect();
            2
        ],
    )
    .bytes();
    bytes.truncate(bytes.len() - 8 * shape.page);
    bytes.extend(pages);
    exercise(&bytes);
});
