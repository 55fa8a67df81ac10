//! Prints the switches in pages that were saved from `per_cpu/cpu1/trace_pipe_raw`.
//!
//!     cargo run --example raw_pages testdata/raw-pages

use std::fs::read;
use std::path::PathBuf;

use tracedat::{ByteOrder, PageDecoder, Trace};

fn main() -> tracedat::Result<()> {
    let folder = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .unwrap_or("testdata/raw-pages".into()),
    );
    let header_page = read(folder.join("header_page"))?;
    let formats = [("sched", read(folder.join("sched_switch"))?)];
    let kernel = Trace::of_formats(&header_page, formats, 2, ByteOrder::Little)?;
    let switch = kernel.format("sched_switch")?;
    let next_comm = switch.field("next_comm")?;

    let mut decoder = PageDecoder::new(&kernel);
    for bytes in read(folder.join("cpu1"))?.chunks(decoder.page_size()) {
        let page = decoder.decode(1, bytes)?;
        if page.follows_loss() {
            println!("lost {:?} events", page.lost_events());
        }
        for event in page.events().filter(|event| event.format() == switch) {
            println!("{} runs {}", event.timestamp(), event.text(next_comm)?);
        }
        if let Some(damage) = page.damage() {
            return Err(damage.clone());
        }
    }
    Ok(())
}
