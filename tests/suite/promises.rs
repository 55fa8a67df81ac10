//! What the API promises and no signature shows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tracedat::{CallChain, DamageLog, Error, Event, Events, Field, Format, Scan, Trace};
use tracedat::{
    Filter, InterruptTimes, Limits, OpenOptions, Report, Synthetic, TaskSpan, Timeline,
};

use crate::support::*;
use crate::writer::{Codec, PLAIN, Shape};

thread_local! {
    /// This thread's allocations, the bytes that it holds, and the most that it has held.
    static HEAP: Cell<(usize, isize, isize)> = const { Cell::new((0, 0, 0)) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (count, held, peak) = HEAP.get();
        HEAP.set((
            count + 1,
            held + layout.size() as isize,
            peak.max(held + layout.size() as isize),
        ));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (count, held, peak) = HEAP.get();
        HEAP.set((count, held - layout.size() as isize, peak));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The number of allocations, and the peak of the heap.
pub fn measure(job: impl FnOnce()) -> (usize, isize) {
    HEAP.set((0, 0, 0));
    job();
    (HEAP.get().0, HEAP.get().2)
}

#[test]
fn types_cross_threads_and_errors_are_one_word() {
    fn shared<T: Send + Sync>() {}
    fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    fn sent<T: Send>() {}
    fn shorten<'short>(event: Event<'static>) -> Event<'short> {
        event
    }
    shared::<(
        Trace,
        Error,
        Event<'_>,
        Format,
        Field,
        Scan<'_>,
        CallChain<'_>,
        DamageLog,
    )>();
    shared::<(
        Filter,
        Synthetic<'_>,
        Timeline<'_>,
        TaskSpan<'_>,
        InterruptTimes,
        Report,
        Limits,
        OpenOptions,
    )>();
    sent::<Events<'_>>();
    unwind_safe::<(&Trace, Event<'_>, Error)>();
    assert_eq!(
        (size_of::<Error>(), size_of::<tracedat::Result<()>>()),
        (size_of::<usize>(), size_of::<usize>())
    );
    let trace: &'static Trace = Box::leak(Box::new(recorded("sched")));
    let kept: Vec<_> = trace
        .events()
        .map(|event| shorten(event.unwrap()))
        .collect();
    assert_eq!(
        std::thread::spawn(move || kept[4771].cpu()).join().unwrap(),
        trace.events().last().unwrap().unwrap().cpu()
    );
}

#[test]
fn lending_and_rendering_cost_the_same_heap_for_any_number_of_events() {
    for codec in [Codec::None, Codec::Zlib, Codec::Zstd] {
        let heap_for = |count: u64| {
            let shape = Shape { codec, ..PLAIN };
            let mut file = sample(
                shape,
                &[("int n", 8, 4, true)],
                r#""%d %s", REC->n, __print_flags(REC->n, "|", {1, "A"})"#,
                &[],
            );
            file.buffers[0].1 = vec![
                (0..count)
                    .map(|time| shape.record(time, 1, 1, &shape.int(time, 4)))
                    .collect();
                2
            ];
            let (trace, mut text) = (open(&file), Vec::with_capacity(200));
            measure(|| {
                let mut events = trace.events();
                while let Some(event) = events.next_ref().unwrap() {
                    text.clear();
                    event.write_message(&mut text);
                }
            })
        };
        let (few_allocations, few_peak) = heap_for(2540 * 16);
        let (many_allocations, many_peak) = heap_for(2540 * 64);
        assert_eq!(few_peak, many_peak, "{codec:?}");
        // A list of the chunks doubles now and then.
        assert!(many_allocations <= few_allocations + 8, "{codec:?}");
    }
}

#[test]
fn modules_import_only_from_those_above_them_in_the_architecture() {
    let page = std::fs::read_to_string(path("../docs/architecture.md")).unwrap();
    let table = page.split("## ").next().unwrap();
    let mut allowed: Vec<&str> = Vec::new();
    for row in table.lines().filter(|row| row.starts_with("| `")) {
        let first_cell = row.split('|').nth(1).unwrap();
        let modules: Vec<_> = first_cell.split('`').skip(1).step_by(2).collect();
        allowed.extend(&modules);
        for file in modules.iter().flat_map(|module| files_of(module)) {
            let source = std::fs::read_to_string(&file).unwrap();
            let code = source
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            for import in code.flat_map(|line| line.split("crate::").skip(1)) {
                let is_in = |module: &&str| {
                    import
                        .strip_prefix(module)
                        .is_some_and(|rest| rest.starts_with([':', ')']))
                };
                // What the crate exports may be imported from its root.
                let is_public = import.starts_with(|c: char| c == '{' || c.is_uppercase());
                assert!(is_public || allowed.iter().any(is_in), "{file:?}: {import}");
            }
        }
    }
    for entry in std::fs::read_dir(path("../src")).unwrap() {
        let file = entry.unwrap().path();
        let module = file.file_stem().unwrap().to_str().unwrap();
        assert!(
            allowed.contains(&module) || ["bin", "lib"].contains(&module),
            "{module}"
        );
    }
}

fn files_of(module: &str) -> Vec<std::path::PathBuf> {
    let mut files = files_below(&path("../src"));
    let folder = path("../src").join(module.replace("::", "/"));
    files.retain(|file| file.starts_with(&folder));
    files
}
