//! Files as people bring them.

use tracedat::{ErrorKind, OpenOptions, Trace};

use crate::support::*;
use crate::writer::{File, PLAIN, Shape};

#[test]
fn packed_piped_and_unmapped_files_read_like_the_plain_one() {
    // The second is too large to be decompressed in memory.
    let shape = Shape {
        version: 6,
        page: 65_536,
        ..PLAIN
    };
    let large = File::new(
        shape,
        vec![
            (0..160)
                .map(|time| shape.record(time, 1, 1, &[3; 60_000]))
                .collect(),
        ],
    )
    .bytes();
    for bytes in [std::fs::read(path("instances.dat")).unwrap(), large] {
        let expected = all_seen(&Trace::from_bytes(&bytes[..]).unwrap().scan());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        let (front, back) = bytes.split_at(1000);
        for trace in [
            Trace::from_bytes([gzip(front), gzip(back)].concat()),
            Trace::from_bytes(
                [front, back]
                    .map(|part| zstd::encode_all(part, 1).unwrap())
                    .concat(),
            ),
            OpenOptions::new().open_reader(&gzip(&bytes)[..], "pipe"),
            OpenOptions::new().map(false).open(&file),
        ] {
            assert!(all_seen(&trace.unwrap().scan()) == expected);
        }
    }
}

#[test]
fn a_cut_gzip_file_gives_what_it_holds() {
    let compressed = gzip(
        &File::new(
            Shape {
                version: 6,
                ..PLAIN
            },
            vec![random_records(PLAIN, &mut Random(1), 0, 2000, &[9])],
        )
        .bytes(),
    );
    let trace = Trace::from_bytes(&compressed[..compressed.len() * 3 / 4]).unwrap();
    assert!((1200..1800).contains(&trace.events().flatten().count()));
    assert!(
        trace
            .events()
            .last()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("gzip")
    );
}

#[test]
fn an_unmapped_file_may_shrink_while_it_is_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(path("lost.dat"), &file).unwrap();
    let trace = OpenOptions::new().map(false).open(&file).unwrap();
    file.as_file().set_len(20_000).unwrap();
    assert!(
        trace.events().any(|event| event.is_ok()) && trace.events().any(|event| event.is_err())
    );
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let directory = tempfile::tempdir().unwrap();
    let cases: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"PERFFILE\x68\0\0\0", "perf script"),
        (b"\x0a\x04\x50\x01\x32\x00\x0a\x02\x50\x01", "Perfetto"),
        (b"\xc1\x1f\xfc\xc1\0\0", "CTF"),
        (b"\x17\x08\x44tracing8\0\0\x08\0\x10\0\0", "version 8"),
        (b"\x17\x08\x44tracing7\0\0\x08\0\x10\0\0lz4\0", "`lz4`"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0", "neither"),
    ];
    for (bytes, hint) in cases {
        let path = directory.path().join("my trace.dat");
        std::fs::write(&path, bytes).unwrap();
        let error = Trace::open(&path).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported
                && error.to_string().contains(hint)
                && error.path() == Some(&path),
            "{error}"
        );
    }
    assert!(
        Trace::open(directory.path())
            .unwrap_err()
            .to_string()
            .contains("directory")
    );
    assert_eq!(
        Trace::open("absent.dat")
            .unwrap_err()
            .io_error()
            .unwrap()
            .kind(),
        std::io::ErrorKind::NotFound
    );
}

/// The file is sparse, so it takes no room.
#[test]
#[cfg(unix)]
fn data_beyond_four_gigabytes_is_found() {
    use std::os::unix::fs::FileExt;

    let mut bytes = File::new(
        Shape {
            version: 6,
            ..PLAIN
        },
        vec![vec![PLAIN.record(9, 1, 1, &[])]],
    )
    .bytes();
    let table = bytes
        .windows(10)
        .position(|window| window == b"flyrecord\0")
        .unwrap()
        + 10;
    bytes[table..table + 8].copy_from_slice(&(5u64 << 30).to_le_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().write_all_at(&bytes[..4096], 0).unwrap();
    file.as_file()
        .write_all_at(&bytes[4096..], 5 << 30)
        .unwrap();
    for map in [true, false] {
        assert_eq!(
            first(&OpenOptions::new().map(map).open(&file).unwrap()).timestamp(),
            9
        );
    }
}
