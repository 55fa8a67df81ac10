//! Finds the traces in a folder. Each is a folder with a file `metadata` and the files of its streams.

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};

/// A session that is rotated and sent over the network has its traces seven folders down.
const DEEPEST: usize = 10;
/// A search that has seen this many entries and no trace is in the wrong folder.
const MOST_ENTRIES_WITHOUT_A_TRACE: usize = 20_000;

pub(super) struct TraceFolder {
    pub(super) path: PathBuf,
    pub(super) data_files: Vec<PathBuf>,
}

/// The traces in and below `root`, in the order of their paths.
pub(super) fn find_traces(root: &Path) -> Result<Vec<TraceFolder>> {
    let mut traces = Vec::new();
    let mut waiting = std::collections::VecDeque::from([(root.to_owned(), 0)]);
    let mut entries_seen = 0;
    while let Some((folder, depth)) = waiting.pop_front() {
        let entries =
            visible_entries(&folder).map_err(|error| Error::from(error).in_file(Some(&folder)))?;
        entries_seen += entries.len();
        let metadata = folder.join("metadata");
        if metadata.is_file() {
            let data_files = entries
                .into_iter()
                .filter(|entry| *entry != metadata && entry.is_file())
                .collect();
            traces.push(TraceFolder {
                path: folder,
                data_files,
            });
        } else if traces.is_empty() && entries_seen > MOST_ENTRIES_WITHOUT_A_TRACE {
            break;
        } else if depth < DEEPEST {
            // A link is followed only to a trace, since it could lead in a circle.
            let is_searched = |entry: &PathBuf| {
                entry.is_dir() && (!entry.is_symlink() || entry.join("metadata").is_file())
            };
            waiting.extend(
                entries
                    .into_iter()
                    .filter(is_searched)
                    .map(|entry| (entry, depth + 1)),
            );
        }
    }
    traces.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(traces)
}

fn visible_entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            entries.push(entry.path());
        }
    }
    entries.sort();
    Ok(entries)
}
