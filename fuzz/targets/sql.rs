#![no_main]

use tracedat_fuzz::RECORDING;

libfuzzer_sys::fuzz_target!(|sql: &str| {
    match tracedat::Synthetic::from_sql(&RECORDING, "joined", sql) {
        Ok(joined) => {
            tracedat::Report::new()
                .write_to(joined.scan(&*RECORDING), std::io::sink())
                .unwrap();
            _ = joined.kernel_setup();
        }
        Err(error) => _ = error.to_string(),
    }
});
