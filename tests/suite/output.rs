//! What the command line does to the files around its output.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use crate::cli::{command, run};
use crate::support::*;
use crate::writer::{File, PLAIN};

/// The exit status and standard error.
fn export(format: &str, out: &Path, options: &[&str]) -> (i32, String) {
    let (status, _, errors) = run(&[
        &[
            "export",
            "lost.dat",
            "--format",
            format,
            "-o",
            out.to_str().unwrap(),
        ],
        options,
    ]
    .concat());
    (status, errors)
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_folder_is_replaced_only_if_it_is_an_export_and_nothing_else() {
    let scratch = tempfile::tempdir().unwrap();
    let link = scratch.path().join("link");
    let out = scratch.path().join("out");
    symlink(&out, &link).unwrap();
    let formats = if cfg!(feature = "parquet") {
        &["parquet", "csv"][..]
    } else {
        &["csv"]
    };
    for format in formats {
        assert_eq!(export(format, &link, &["--force"]).0, 0);
        assert!(export(format, &link, &[]).1.contains("`--force`"));
        for own in ["notes.txt", "sched/mine.csv", "sched/mine.parquet"].map(|name| out.join(name))
        {
            fs::write(&own, "precious").unwrap();
            for (target, options) in [(&out, &["--force"][..]), (&link, &["--force"]), (&out, &[])]
            {
                let (status, errors) = export("jsonl", target, options);
                assert!(status == 1 && !errors.contains("--force"), "{errors}");
            }
            assert_eq!(fs::read(&own).unwrap(), b"precious");
            fs::remove_file(own).unwrap();
        }
    }
    assert_eq!(export("jsonl", &link, &["--force"]).0, 0);
    assert!(link.is_symlink() && out.is_file());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 2);
}

#[test]
fn an_input_is_never_replaced_by_any_name() {
    let scratch = tempfile::tempdir().unwrap();
    let [trace, alias] = ["a.dat", "b.dat"].map(|name| scratch.path().join(name));
    fs::copy(path("sched.dat"), &trace).unwrap();
    fs::hard_link(&trace, &alias).unwrap();
    let (name, alias) = (trace.to_str().unwrap(), alias.to_str().unwrap());
    for arguments in [
        &["sched", "--force", "--svg", name, name][..],
        &["softirq", "--force", "--svg", alias, name],
        &["export", "--force", "--format", "jsonl", "-o", name, "-"],
    ] {
        let output = command(arguments)
            .stdin(fs::File::open(&trace).unwrap())
            .output()
            .unwrap();
        assert!(!output.status.success() && lossy(&output.stderr).contains("is being read"));
    }
    assert_eq!(
        fs::read(&trace).unwrap(),
        fs::read(path("sched.dat")).unwrap()
    );
}

#[test]
fn a_chart_replaces_only_a_chart_and_keeps_its_permissions() {
    let scratch = tempfile::tempdir().unwrap();
    let out = scratch.path().join("logo.svg");
    let logo = "<svg xmlns=\"http://www.w3.org/2000/svg\"></svg>";
    fs::write(&out, logo).unwrap();
    fs::set_permissions(&out, fs::Permissions::from_mode(0o640)).unwrap();
    let draw = |options: &[&str]| {
        run(&[
            &["sched", "legacy.txt", "--svg", out.to_str().unwrap()],
            options,
        ]
        .concat())
        .0
    };
    assert_eq!(
        (draw(&[]), fs::read_to_string(&out).unwrap().as_str()),
        (1, logo)
    );
    assert_eq!((draw(&["--force"]), draw(&[]), mode(&out)), (0, 0, 0o640));
    assert_eq!(
        run(&["sched", "legacy.txt", "--svg", "-"]).1,
        fs::read_to_string(&out).unwrap()
    );
}

#[test]
fn standard_output_by_name_is_appended_to() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "earlier\n").unwrap();
    let appending = fs::File::options().append(true).open(&log).unwrap();
    assert!(
        command(&[
            "softirq",
            "sched.dat",
            "--format",
            "csv",
            "-o",
            "/dev/stdout"
        ])
        .stdout(appending)
        .status()
        .unwrap()
        .success()
    );
    assert!(
        fs::read_to_string(&log)
            .unwrap()
            .starts_with("earlier\nvector,")
    );
}

/// A small trace whose messages come to 40 GB.
fn wordy_trace(folder: &Path) -> String {
    let mut file: File = sample(PLAIN, &[], &format!("\"{}\"", "x".repeat(100_000)), &[]);
    file.buffers[0].1[0] = (1..=400_000)
        .map(|time| PLAIN.record(time, 1, 7, &[]))
        .collect();
    let trace = folder.join("wordy.dat");
    fs::write(&trace, file.bytes()).unwrap();
    trace.to_str().unwrap().to_owned()
}

#[test]
fn a_limit_or_a_signal_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let trace = wordy_trace(scratch.path());
    let out = scratch.path().join("out");
    let arguments = [
        "export",
        &trace,
        "--message",
        "--format",
        "jsonl",
        "-o",
        out.to_str().unwrap(),
    ];
    let entries = || fs::read_dir(&scratch).unwrap().count();

    let (status, _, errors) = run(&[&arguments[..], &["--max-output", "1"]].concat());
    assert!(
        status == 1 && errors.contains("`--max-output`") && !errors.contains("damage"),
        "{errors}"
    );
    assert_eq!(entries(), 1);

    let mut child = command(&arguments).spawn().unwrap();
    while entries() == 1 && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    Command::new("sh")
        .args(["-c", &format!("kill -TERM {}", child.id())])
        .status()
        .unwrap();
    assert_eq!((child.wait().unwrap().signal(), entries()), (Some(15), 1));
}

#[test]
fn a_doubtful_merge_or_window_gets_a_remark() {
    let errors = |arguments: &[&str]| run(&[&["report"], arguments].concat()).2;
    assert!(errors(&["sched.dat", "s390x-6.1-sched.dat"]).contains("clocks"));
    assert!(errors(&["sched.dat", "--from", "9999"]).contains("outside the trace"));
    assert_eq!(errors(&["sched.dat", "sched.dat", "--from", "8"]), "");
}
