//! perf.data as profilers record it: weights, groups, folders, user stacks and symbols.

use std::collections::BTreeMap;
use std::path::Path;

use tracedat::{Cell, Flame, OpenOptions, StackWeight, Syscalls, Timeline, Trace};

use crate::perf::{Scripted, scripted};
use crate::support::*;

const GUESTS: [&str; 2] = ["x86_64-7.2", "arm64-6.12"];

fn profile(guest: &str, name: &str, symfs: &Path) -> (Trace, Vec<Scripted>) {
    let (options, stem) = (
        OpenOptions::new().symfs(symfs),
        format!("profiles/{guest}/{name}"),
    );
    let trace = options
        .open(path(&format!("{stem}.data")))
        .or_else(|_| options.open(path(&format!("{stem}.data.zst"))));
    (
        trace.unwrap(),
        scripted(&lossy(&gunzip(&format!("{stem}.script.txt.gz")))),
    )
}

fn root(guest: &str) -> std::path::PathBuf {
    path(&format!("profiles/{guest}/root"))
}

fn is_ours(file: &str) -> bool {
    file.ends_with("bakery") || file.ends_with("libdough.so")
}

fn case(name: &str, options: OpenOptions) -> Trace {
    options
        .open(path(&format!("profiles/cases/{name}.data")))
        .unwrap()
}

fn with_kallsyms(name: &str) -> OpenOptions {
    OpenOptions::new()
        .kallsyms(std::fs::read(path(&format!("profiles/cases/{name}.kallsyms"))).unwrap())
}

pub fn folded(flame: tracedat::Result<Flame>) -> Vec<String> {
    flame
        .unwrap()
        .folded()
        .map(|(stack, weight)| format!("{stack} {weight}"))
        .collect()
}

/// The folder has no copy of the C library, so a stack is compared up to its first user frame in there.
#[test]
fn user_stacks_are_those_of_perf_script() {
    for (guest, name) in GUESTS
        .iter()
        .flat_map(|guest| [(guest, "dwarf"), (guest, "deferred")])
    {
        let (trace, expected) = profile(guest, name, &root(guest));
        assert_eq!(trace.events().count(), expected.len());
        let mut named = 0;
        for (event, expected) in trace.events().map(Result::unwrap).zip(&expected) {
            let mut frames = event.frames();
            for (address, place, file) in &expected.frames {
                let frame = frames.next().unwrap();
                assert_eq!(frame.address(), Some(*address), "{guest} {name} {event}");
                if is_ours(file) {
                    assert_eq!(&format!("{frame}+{:#x}", frame.offset().unwrap()), place);
                    named += 1;
                } else if frame.is_user() {
                    break;
                }
            }
        }
        assert!(named > 20, "{guest} {name}");
        assert_eq!(
            trace
                .inferences()
                .iter()
                .any(|remark| remark.contains("no copy")),
            name == "dwarf" || *guest == GUESTS[1]
        );
    }
}

#[test]
fn shares_are_those_of_perf_report() {
    for guest in GUESTS {
        let mut weights = BTreeMap::<String, u64>::new();
        for (stack, weight) in Flame::of(&profile(guest, "dwarf", &root(guest)).0)
            .unwrap()
            .folded()
        {
            *weights
                .entry(stack.rsplit(';').next().unwrap().to_owned())
                .or_default() += weight;
        }
        let report =
            std::fs::read_to_string(path(&format!("profiles/{guest}/dwarf.report.txt"))).unwrap();
        let rows = Vec::from_iter(report.lines().filter_map(|line| {
            let [period, _, symbol, ..] = Vec::from_iter(line.split_whitespace())[..] else {
                return None;
            };
            Some((symbol, period.parse::<u64>().ok()?))
        }));
        assert_eq!(
            weights.values().sum::<u64>(),
            rows.iter().map(|row| row.1).sum::<u64>()
        );
        for function in ["knead", "glaze"] {
            assert!(
                rows.contains(&(function, weights[function])),
                "{guest} {function}"
            );
        }
    }
}

#[test]
fn groups_and_folders_give_every_event() {
    for name in ["group", "threads", "threads-zstd"] {
        let (trace, mut expected) = profile(GUESTS[0], name, &root(GUESTS[0]));
        expected.sort_by_key(|event| (event.time, event.cpu));
        assert!(
            expected.len() > 20 && trace.events().count() == expected.len(),
            "{name}"
        );
        for (event, expected) in trace.events().map(Result::unwrap).zip(&expected) {
            assert_eq!(
                (event.timestamp(), event.cpu(), event.pid()),
                (expected.time, expected.cpu, expected.pid)
            );
            assert!(
                expected.name.ends_with(event.name()),
                "{event} {}",
                expected.name
            );
            // perf prints no period for a tracepoint.
            assert!(
                expected
                    .detail
                    .parse()
                    .ok()
                    .is_none_or(|period: u64| period == event.period()),
                "{event}"
            );
            assert!(
                expected.task.starts_with(':') || event.task_name() == expected.task,
                "{event}"
            );
        }
    }
    let header = Trace::open(path("profiles/x86_64-7.2/threads.data/data"));
    assert!(header.unwrap_err().to_string().contains("name the folder"));
}

#[test]
fn each_case_has_its_stacks_and_weights() {
    let (plain, symfs) = (OpenOptions::new, |name| {
        OpenOptions::new().symfs(path(&format!("profiles/cases/{name}-root")))
    });
    for (name, options, expected) in [
        ("period", plain(), &["app;0x1000 997", "peer;0x2000 3"][..]),
        ("two-events", plain(), &["app;0x1000 1000"]),
        ("offcpu", with_kallsyms("host"), &["app;host_a 500000"]),
        (
            "lbr-stack",
            plain(),
            &["app;app+0x2300;app+0x1200;app+0x100 1000"],
        ),
        ("no-symbols", plain(), &["app;libwork.so+0x120 2000"]),
        ("jit-map", symfs("jit"), &["app;hot_loop 1000"]),
        (
            "bpf",
            with_kallsyms("bpf"),
            &["app;bpf_prog_0123456789abcdef_filter 1000"],
        ),
        (
            "two-builds",
            symfs("two-builds"),
            &["new;new_render 1", "old;app+0x112d 1"],
        ),
    ] {
        assert_eq!(folded(Flame::of(&case(name, options))), expected);
    }
    let trace = case("two-events", plain());
    assert!(Flame::of(&trace).unwrap().table().remarks()[0].contains("cache-misses"));
    let misses = trace.scan().select("cache-misses").unwrap();
    assert_eq!(
        folded(Flame::weighed(&misses, StackWeight::Count)),
        ["app;0x1000 1", "peer;0x2000 1"]
    );
    assert_eq!(
        folded(Flame::weighed(&misses, StackWeight::named("ip"))),
        ["app;0x1000 4096", "peer;0x2000 8192"]
    );
    assert!(Flame::weighed(&misses, StackWeight::named("absent")).is_err());

    let trace = case("offcpu", with_kallsyms("host"));
    assert_eq!(
        folded(Flame::off_cpu(&Timeline::new(&trace))),
        ["app;host_b 900000000"]
    );
    assert_eq!(trace.span(), Some(1_000_000_000..=2_000_000_000));

    let trace = case("guest", with_kallsyms("host"));
    let names = trace.events().map(Result::unwrap).map(|event| {
        let frame = event.frames().next().unwrap();
        (
            frame.symbol().is_some(),
            event.name_of("ip").unwrap().is_some(),
            frame.is_user(),
        )
    });
    assert_eq!(
        Vec::from_iter(names),
        [
            (true, true, false),
            (false, false, false),
            (false, false, true)
        ]
    );

    let trace = case("vendor-record", plain());
    assert!(trace.events().flatten().count() == 1 && trace.inferences()[0].contains("32770"));
}

#[test]
fn a_damaged_stack_or_program_ends_only_its_chain() {
    let mut random = Random(3);
    for guest in GUESTS {
        let data = zstd::decode_all(
            &std::fs::read(path(&format!("profiles/{guest}/dwarf.data.zst"))).unwrap()[..],
        )
        .unwrap();
        let count = Trace::from_bytes(&data[..]).unwrap().events().count();
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("usr/lib")).unwrap();
        for _ in 0..60 {
            let mut library = std::fs::read(root(guest).join("usr/lib/libdough.so")).unwrap();
            for _ in 0..60 {
                let place = random.below(library.len());
                library[place] = random.next() as u8;
            }
            std::fs::write(folder.path().join("usr/lib/libdough.so"), library).unwrap();
            let trace = OpenOptions::new()
                .symfs(folder.path())
                .open_bytes(&data[..])
                .unwrap();
            assert_eq!(
                trace
                    .events()
                    .flatten()
                    .filter(|event| event.frames().count() > 0)
                    .count(),
                count
            );

            let mut damaged = data.clone();
            let place = 2000 + random.below(data.len() / 2);
            damaged[place..place + 64].fill(random.pick(&[0, 0xff, 0x7f]));
            let trace = OpenOptions::new()
                .symfs(root(guest))
                .open_bytes(damaged)
                .unwrap();
            assert!(
                trace
                    .events()
                    .flatten()
                    .any(|event| event.frames().count() > 0)
            );
        }
    }
}

#[test]
fn a_program_is_found_by_its_build_id() {
    let (guest, folder) = (GUESTS[0], tempfile::tempdir().unwrap());
    let library = std::fs::read(root(guest).join("usr/lib/libdough.so")).unwrap();
    let note = library
        .windows(8)
        .position(|bytes| bytes == b"\x03\0\0\0GNU\0")
        .unwrap();
    let id = String::from_iter(
        library[note + 8..][..20]
            .iter()
            .map(|byte| format!("{byte:02x}")),
    );
    let place = folder
        .path()
        .join(format!(".debug/.build-id/{}/{}", &id[..2], &id[2..]));
    std::fs::create_dir_all(&place).unwrap();
    std::fs::write(place.join("elf"), library).unwrap();
    let stacks = folded(Flame::of(&profile(guest, "dwarf", folder.path()).0));
    assert!(
        stacks
            .iter()
            .any(|stack| stack.contains(";prove;fold;fold;fold;fold;knead ")),
        "{stacks:?}"
    );
}

#[test]
fn a_stripped_program_has_the_symbols_of_its_debug_file() {
    let stacks = folded(Flame::of(
        &profile(GUESTS[0], "dwarf", &path("profiles/x86_64-7.2/stripped")).0,
    ));
    assert!(
        stacks
            .iter()
            .any(|stack| stack.contains(";prove;fold;fold;fold;fold;knead ")),
        "{stacks:?}"
    );
}

#[test]
fn a_32_bit_program_has_its_own_system_calls() {
    let table = Syscalls::new(&case("compat-syscall", OpenOptions::new()))
        .table()
        .unwrap();
    let (name, total) = (
        table.column("syscall").unwrap(),
        table.column("total").unwrap(),
    );
    let rows = Vec::from_iter(
        table
            .rows()
            .iter()
            .map(|row| (row[name].clone(), row[total].clone())),
    );
    let expected = [("execve", 300_000), ("read", 400_000), ("write", 10_000)];
    assert_eq!(
        rows,
        expected.map(|(name, time)| (Cell::Text(name.into()), Cell::Integer(time)))
    );
    assert!(
        Syscalls::new(&recorded("syscalls"))
            .table()
            .unwrap()
            .remarks()
            .is_empty()
    );
}

/// `cat /proc/uptime` and `ls /` under a shell, all with 32 bits.
#[test]
fn an_exec_between_32_bit_programs_shows_their_table() {
    let table = Syscalls::new(&recorded("profiles/i386-on-x86_64-syscalls"))
        .per_task(false)
        .table()
        .unwrap();
    let (name, count) = (
        table.column("syscall").unwrap(),
        table.column("count").unwrap(),
    );
    let count_of = |wanted: &str| {
        table
            .rows()
            .iter()
            .find(|row| row[name] == Cell::Text(wanted.into()))
            .map(|row| row[count].clone())
    };
    let trace = recorded("profiles/i386-on-x86_64-syscalls");
    let execs = trace
        .scan()
        .select("sched_process_exec")
        .unwrap()
        .events()
        .count();
    assert!(execs >= 2 && count_of("statx").is_some());
    assert_eq!(count_of("execve"), Some(Cell::Integer(execs as i128)));
}
