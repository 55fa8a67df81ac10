#![no_main]

use tracedat_fuzz::RECORDING;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match tracedat::Filter::new(&RECORDING, text) {
        Ok(filter) => assert_eq!(
            RECORDING
                .scan()
                .call_chains()
                .filter(&filter)
                .events()
                .count(),
            RECORDING
                .scan()
                .call_chains()
                .learn_task_names()
                .events()
                .flatten()
                .filter(|event| filter.matches(event))
                .count()
        ),
        Err(error) => _ = error.to_string(),
    }
});
