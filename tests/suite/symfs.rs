//! User symbols. The traced program is this test's own, and the recordings are built around the
//! address of one of its functions.

use tracedat::{OpenOptions, Trace};

use crate::support::*;
use crate::writer::{File, PLAIN, format_text};

#[inline(never)]
fn landmark() -> u64 {
    landmark as *const () as u64 + 1
}

const LANDMARK: &str = "suite::symfs::landmark";
const TRACED_PATH: &str = "/opt/my app (old)/oven";

/// The start, end and file offset of each of this program's mappings.
fn mappings() -> Vec<[u64; 3]> {
    let program = std::env::current_exe().unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let own = maps
        .lines()
        .filter(|line| line.ends_with(program.to_str().unwrap()));
    own.map(|line| {
        let words: Vec<_> = line.splitn(5, ['-', ' ']).collect();
        let offset = line.split(' ').nth(2).unwrap();
        [words[0], words[1], offset].map(|hex| u64::from_str_radix(hex, 16).unwrap())
    })
    .collect()
}

fn with_symfs() -> (tempfile::TempDir, OpenOptions) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join(&TRACED_PATH[1..]);
    std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), copy).unwrap();
    let options = OpenOptions::new().symfs(folder.path());
    (folder, options)
}

/// A recording in pipe mode with one sample of `cpu-clock`, in this program under the name `path`.
fn perf_data(path: &str, build_id: Option<[u8; 20]>) -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let record = |kind: u64, misc: u64, mut body: Vec<u8>| {
        body.resize(body.len().next_multiple_of(8), 0);
        [
            words(&[kind | misc << 32 | (body.len() as u64 + 8) << 48]),
            body,
        ]
        .concat()
    };
    let (user, ids) = (2, 7 << 32 | 7);
    let mut bytes = [b"PERFILE2".to_vec(), words(&[16])].concat();
    // A software event whose samples have an address, a thread and a time.
    bytes.extend(record(
        64,
        0,
        words(&[1 | 64 << 32, 0, 1000, 7, 0, 0, 0, 0]),
    ));
    for [start, end, offset] in mappings() {
        let identity = [&[20, 0, 0, 0][..], &build_id.unwrap_or_default(), &[0; 8]].concat();
        let body = [
            &words(&[ids, start, end - start, offset])[..],
            &identity,
            path.as_bytes(),
            b"\0",
        ]
        .concat();
        bytes.extend(record(10, user | u64::from(build_id.is_some()) << 14, body));
    }
    bytes.extend(record(9, user, words(&[landmark(), ids, 5])));
    bytes
}

fn innermost(trace: &Trace) -> Option<(String, u64)> {
    let event = first(trace);
    let frame = event.frames().next().unwrap();
    Some((frame.symbol()?.into_owned(), frame.offset()?))
}

#[test]
fn only_the_right_program_in_the_named_folder_gives_symbols() {
    let (folder, options) = with_symfs();
    let symbol = |options: &OpenOptions, path: &str, id| {
        innermost(&options.open_bytes(perf_data(path, id)).unwrap())
    };
    assert_eq!(
        symbol(&options, TRACED_PATH, None),
        Some((LANDMARK.to_owned(), 1))
    );
    assert_eq!(symbol(&options, TRACED_PATH, Some([7; 20])), None);

    let own_path = std::env::current_exe().unwrap();
    assert_eq!(
        symbol(&OpenOptions::new(), own_path.to_str().unwrap(), None),
        None
    );
    let inner = OpenOptions::new().symfs(folder.path().join("opt"));
    assert_eq!(symbol(&inner, &format!("/..{TRACED_PATH}"), None), None);
}

#[test]
fn the_user_stacks_of_a_trace_dat_get_symbols() {
    let fields = [
        ("unsigned int tgid", 8, 4, false),
        ("unsigned long caller[8]", 16, 64, false),
    ];
    let body = [PLAIN.int(7, 8), PLAIN.int(landmark(), 8), vec![0; 56]].concat();
    let mut file = File::new(PLAIN, vec![vec![PLAIN.record(1, 1, 7, &body)]]);
    file.formats = vec![(
        "ftrace".into(),
        format_text("user_stack", 1, &fields, "\"\""),
    )];
    let lines = mappings()
        .into_iter()
        .map(|[start, end, _]| format!("{start:x} {end:x} {TRACED_PATH}\n"));
    file.options.push((
        10,
        format!("7 {:x} oven\n{}\0", lines.len(), String::from_iter(lines)).into_bytes(),
    ));
    let (_folder, options) = with_symfs();
    let trace = options.open_bytes(file.bytes()).unwrap();
    assert_eq!(innermost(&trace), Some((LANDMARK.to_owned(), 1)));
    assert!(first(&trace).message().to_string().contains(LANDMARK));
}
