#![no_main]

use std::sync::LazyLock;

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

// The input is the metadata, the byte 0xfe, which no text has, and a stream.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0xfe);
    for name in ["metadata", "stream"] {
        std::fs::write(FOLDER.path().join(name), parts.next().unwrap_or_default()).unwrap();
    }
    if let Ok(trace) = tracedat_fuzz::options().open(FOLDER.path()) {
        tracedat_fuzz::exercise_trace(&trace);
    }
});
