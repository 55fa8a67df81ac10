//! Export. `.ci/read-back.py` reads every format with its real clients too.

use std::fs;

use serde_json::{Value, json};
use tracedat::{Export, ExportFormat, Trace};

use crate::support::*;
use crate::writer::{File, PLAIN, format_text};

fn text(export: Export<'_>) -> String {
    let mut bytes = Vec::new();
    export.write_to(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn objects(export: Export<'_>) -> Vec<Value> {
    text(export)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn awkward() -> File {
    let fields = [
        ("u64 pid", 8, 8, false),
        ("char cpu[8]", 16, 8, false),
        ("s16 list[2]", 24, 4, true),
    ];
    sample(
        PLAIN,
        &fields,
        "\"hi\"",
        &[&[0xff; 8][..], b"=1\xff\"\n\0\0\0", &[0xfe, 0xff, 2, 0]].concat(),
    )
}

#[test]
fn ftrace_text_has_the_kernels_event_lines() {
    let lines = |text: String| {
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    for name in ["sched", "armhf-6.1-sched", "s390x-6.1-sched"] {
        let ours = text(Export::events(ExportFormat::Ftrace, &recorded(name)));
        assert!(ours.starts_with("# tracer: nop\n"));
        assert!(
            lines(ours) == lines(lossy(&gunzip(&format!("{name}.kernel.txt.gz")))),
            "{name}"
        );
    }
}

#[test]
fn values_stay_exact_and_text_stays_text() {
    let trace = open(&awkward());
    let object = &objects(Export::events(ExportFormat::JsonLines, &trace).messages(true))[0];
    assert_eq!(
        object["fields"],
        json!({"pid": u64::MAX, "cpu": "=1\\xff\"\n", "list": [-2, 2]})
    );
    assert_eq!(
        (&object["ts"], &object["pid"], &object["message"]),
        (&json!(5), &json!(42), &json!("hi"))
    );
    let table = text(Export::events(ExportFormat::Csv, &trace));
    assert!(
        table.ends_with(",18446744073709551615,\"'=1\\xff\"\"\n\",\"[-2,2]\"\n"),
        "{table}"
    );
}

#[test]
fn json_has_stacks_and_losses() {
    let frames = objects(Export::events(ExportFormat::JsonLines, &recorded("sched")));
    let switch = frames
        .iter()
        .find(|object| object["fields"]["prev_comm"] == "Web Content")
        .unwrap();
    assert!(
        switch["stack"]
            .as_array()
            .unwrap()
            .iter()
            .any(|frame| frame["symbol"] == "__schedule")
    );
    let all = objects(Export::events(ExportFormat::JsonLines, &recorded("lost")));
    let losses = all
        .iter()
        .filter_map(|object| object["losses"].as_array())
        .flatten()
        .count();
    assert_eq!(
        losses,
        lossy(&gunzip("lost.report.txt.gz"))
            .matches("DROPPED")
            .count()
    );
}

#[test]
fn no_name_leads_out_of_the_folder() {
    let names = [
        ("..", "../x"),
        ("/tmp", "X"),
        ("/tmp", "x"),
        ("a", "\"; DROP TABLE x; --"),
    ];
    let formats = (1..)
        .zip(names)
        .map(|(id, (system, name))| (system.into(), format_text(name, id, &[], "\"\"")))
        .collect();
    let trace = open(&File {
        formats,
        ..File::new(
            PLAIN,
            vec![(1..=4).map(|id| PLAIN.record(1, id, 1, &[])).collect()],
        )
    });
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().join("out");
    Export::events(ExportFormat::Csv, &trace)
        .save(&out)
        .unwrap();
    let files = files_below(directory.path());
    assert!(
        files.iter().all(|file| file.starts_with(&out))
            && files.contains(&out.join("%2E%2E/%2E%2E%2Fx.csv"))
    );
    assert_eq!(
        files
            .iter()
            .filter(|file| file.parent() != Some(&out))
            .count(),
        4
    );
    #[cfg(feature = "sqlite")]
    {
        Export::events(ExportFormat::Sqlite, &trace)
            .overwrite(true)
            .save(&out)
            .unwrap();
        let tables = "SELECT count(*) FROM sqlite_schema WHERE name NOT LIKE 'trace_%'";
        assert_eq!(
            rusqlite::Connection::open(&out)
                .unwrap()
                .query_row(tables, [], |row| row.get(0)),
            Ok(4)
        );
    }
}

#[test]
#[cfg(feature = "sqlite")]
fn a_table_gets_its_system_only_on_a_clash() {
    let mut file = awkward();
    file.formats.extend(
        [("a", 2), ("b", 3)]
            .map(|(system, id)| (system.into(), format_text("same", id, &[], "\"\""))),
    );
    file.buffers[0].1[0].extend([2, 3].map(|id| PLAIN.record(6, id, 1, &[])));
    let directory = tempfile::tempdir().unwrap();
    Export::events(ExportFormat::Sqlite, &open(&file))
        .save(directory.path().join("db"))
        .unwrap();
    let query = "SELECT pid, cpu, list, b_same.common_sequence FROM sample, a_same, b_same";
    let row = rusqlite::Connection::open(directory.path().join("db"))
        .unwrap()
        .query_row(query, [], |row| row.try_into());
    assert_eq!(
        row,
        Ok((-1, "=1\\xff\"\n".to_owned(), "[-2,2]".to_owned(), 2))
    );
}

#[test]
#[cfg(feature = "parquet")]
fn parquet_columns_are_typed() {
    use parquet::file::reader::SerializedFileReader;

    let directory = tempfile::tempdir().unwrap();
    Export::events(ExportFormat::Parquet, &open(&awkward()))
        .save(directory.path().join("out"))
        .unwrap();
    let reader = SerializedFileReader::new(
        fs::File::open(directory.path().join("out/test/sample.parquet")).unwrap(),
    );
    let row = reader
        .unwrap()
        .into_iter()
        .next()
        .unwrap()
        .unwrap()
        .to_string();
    assert!(
        row.starts_with("{common_timestamp: 5, ")
            && row.ends_with("pid: 18446744073709551615, cpu: \"=1\\xff\"\n\", list: [-2, 2]}"),
        "{row}"
    );
}

#[test]
fn output_appears_whole_or_not_at_all() {
    let directory = tempfile::tempdir().unwrap();
    let (out, bytes) = (
        directory.path().join("out"),
        fs::read(path("lost.dat")).unwrap(),
    );
    let cut = tracedat::OpenOptions::new()
        .salvage(true)
        .open_bytes(&bytes[..bytes.len() - 200])
        .unwrap();
    for format in [
        ExportFormat::JsonLines,
        ExportFormat::Csv,
        ExportFormat::Parquet,
        ExportFormat::Sqlite,
    ] {
        fs::write(&out, "old").unwrap();
        assert!(
            Export::events(format, &recorded("lost"))
                .save(&out)
                .unwrap_err()
                .to_string()
                .contains("Export::overwrite")
        );
        assert!(
            Export::events(format, &cut)
                .overwrite(true)
                .save(&out)
                .is_err()
        );
        assert_eq!(
            (
                fs::read(&out).unwrap(),
                fs::read_dir(directory.path()).unwrap().count()
            ),
            (b"old".to_vec(), 1)
        );
    }
    Export::events(ExportFormat::Csv, &recorded("lost"))
        .overwrite(true)
        .save(&out)
        .unwrap();
    assert!(
        out.join("sched/sched_switch.csv").is_file()
            && fs::read_dir(directory.path()).unwrap().count() == 1
    );

    fs::write(out.join("trace.dat"), bytes).unwrap();
    let inside = Trace::open(out.join("trace.dat")).unwrap();
    assert!(
        Export::events(ExportFormat::Csv, &inside)
            .overwrite(true)
            .save(&out)
            .unwrap_err()
            .to_string()
            .contains("would delete the trace")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_that_names_the_file() {
    let error = Export::events(ExportFormat::JsonLines, &recorded("sched"))
        .save("/dev/full")
        .unwrap_err();
    assert!(
        error.to_string().starts_with("/dev/full: No space left"),
        "{error}"
    );
}

#[test]
fn kernels_that_differ_share_a_table() {
    let narrow = sample(
        PLAIN,
        &[("int n", 8, 4, true), ("u32 old", 12, 4, false)],
        "\"\"",
        &[0xff; 8],
    );
    let wide = sample(
        PLAIN,
        &[("u8 new", 16, 1, false), ("long n", 8, 8, true)],
        "\"\"",
        &[0, 0, 0, 0, 1, 0, 0, 0, 7],
    );
    let traces = [open(&narrow), open(&wide)];
    let table = text(Export::events(
        ExportFormat::Csv,
        tracedat::Scan::across(&traces),
    ));
    let own: Vec<_> = table
        .lines()
        .map(|line| line.splitn(12, ',').last().unwrap())
        .collect();
    assert_eq!(own, ["n,old,new", "-1,4294967295,", "4294967296,,7"]);
}

#[cfg(feature = "parquet")]
#[test]
fn the_export_of_any_table_can_replace_itself() {
    let trace = recorded("sched");
    let own = tracedat::Columns::<i64>::new("my numbers")
        .signed("n", |n| *n)
        .table([1, 2]);
    for table in [tracedat::Flame::of(&trace).unwrap().table(), own] {
        let folder = tempfile::tempdir().unwrap();
        let out = folder.path().join("out");
        let export = Export::table(ExportFormat::Parquet, &table, &trace).overwrite(true);
        export.save(&out).unwrap();
        export.save(&out).unwrap();

        // A copy that someone has made there is theirs.
        std::fs::copy(out.join("metadata.parquet"), out.join("kept.parquet")).unwrap();
        assert!(export.save(&out).is_err() && out.join("kept.parquet").exists());
    }
}

#[test]
fn a_number_that_does_not_fit_its_column_is_an_error() {
    let trace = recorded("sched");
    let columns = || tracedat::Columns::<i64>::new("numbers");
    for table in [
        columns().unsigned("n", |n| *n).table([-1]),
        columns().small("n", |n| *n).table([1 << 40]),
    ] {
        let error = Export::table(ExportFormat::Csv, &table, &trace)
            .write_to(Vec::new())
            .unwrap_err();
        assert!(
            error.to_string().ends_with("does not fit the column `n`"),
            "{error}"
        );
    }
}
