//! The lines of trace-cmd's reports, from which tests compute what an analysis must give.

use std::io::Read;
use std::path::{Path, PathBuf};

use tracedat::Trace;

use crate::support::{files_below, lossy, path};

pub struct Line {
    pub pid: i32,
    pub cpu: u32,
    pub time: u64,
    pub event: String,
    pub message: String,
}

impl Line {
    fn parse(line: &str) -> Option<Line> {
        line.match_indices(" [").find_map(|(at, _)| {
            let pid = line[..at].trim_end().rsplit_once('-')?.1.parse().ok()?;
            let (cpu, rest) = line[at + 2..].split_once("] ")?;
            let (before, rest) = rest.split_once(": ")?;
            // A task's name may look like a pid and a CPU.
            if before.split_whitespace().count() > 2 {
                return None;
            }
            let (event, message) = rest.split_once(':')?;
            Some(Line {
                pid,
                cpu: cpu.parse().ok()?,
                time: before.rsplit(' ').next()?.replace('.', "").parse().ok()?,
                event: event.trim().to_owned(),
                message: message.trim().to_owned(),
            })
        })
    }

    /// The number after the last `key`, in decimal or with `0x` in hex.
    pub fn number(&self, key: &str) -> i128 {
        let rest = self.message.rsplit_once(key).unwrap().1;
        let word = rest.split([' ', ',', ')']).next().unwrap();
        match word.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).unwrap(),
            None => word.parse().unwrap(),
        }
    }
}

pub struct Reference {
    pub path: PathBuf,
    pub trace: Trace,
    pub lines: Vec<Line>,
}

fn read(report: &Path) -> Option<Reference> {
    let path = PathBuf::from(report.to_str()?.strip_suffix(".report.txt.gz")?.to_owned() + ".dat");
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(report).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    let (text, trace) = (lossy(&bytes), Trace::open(&path).unwrap());
    let is_plain = !text.contains("EVENTS DROPPED") && trace.buffers().len() == 1;
    is_plain.then(|| Reference {
        lines: text.lines().filter_map(Line::parse).collect(),
        path,
        trace,
    })
}

/// The recordings with one buffer and no losses that have such an event: those of `testdata/`, and
/// those under the folders that `MORE_TRACES` lists.
pub fn references_with(event: &str) -> Vec<Reference> {
    let more = Vec::from_iter(
        std::env::var_os("MORE_TRACES")
            .iter()
            .flat_map(std::env::split_paths),
    );
    let files = [path("")]
        .into_iter()
        .chain(more)
        .flat_map(|folder| files_below(&folder));
    let mut references: Vec<_> = files.filter_map(|file| read(&file)).collect();
    references.retain(|reference| {
        reference
            .lines
            .iter()
            .any(|line| line.event.starts_with(event))
    });
    assert!(!references.is_empty(), "{event}");
    references
}
