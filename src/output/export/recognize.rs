//! Tells what an export has written from what anyone else has.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use memchr::memmem;

/// The tables at the top of an export's folder, with the start of their CSV.
const SIDE_TABLES: [(&str, &str); 6] = [
    ("metadata", "file,key,value"),
    ("tasks", "file,pid,comm"),
    ("losses", "before_sequence,timestamp,"),
    ("call_chains", "sequence,depth,address,"),
    ("spans", "pid,comm,state,cpu,"),
    ("softirqs", "vector,number,unmatched,"),
];

const EVENT_TABLE: &str = "common_timestamp,common_";
/// A Parquet file ends with its metadata, the name of its writer, and a few bytes for each column.
const PARQUET_TAIL_SIZE: u64 = 256 << 10;

/// Whether a folder holds an earlier export and nothing else, or nothing at all.
pub(super) fn is_export(folder: &Path) -> io::Result<bool> {
    let mut is_empty = true;
    let mut has_metadata = false;
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        let stem = path.file_stem().unwrap_or_default();
        let is_ours = match SIDE_TABLES.iter().find(|(name, _)| stem == *name) {
            _ if entry.file_type()?.is_dir() => is_system_folder(&path)?,
            Some((_, heading)) => is_table(&path, heading)?,
            // The table of a result may have any name. It is in a folder only as Parquet, whose footer
            // tells who wrote it, and only beside the metadata.
            None => {
                path.extension()
                    .is_some_and(|extension| extension == "parquet")
                    && folder.read_dir()?.count() == 2
                    && is_table(&path, "")?
            }
        };
        if !is_ours {
            return Ok(false);
        }
        is_empty = false;
        has_metadata |= stem == "metadata";
    }
    Ok(is_empty || has_metadata)
}

pub(super) fn is_chart(path: &Path) -> io::Result<bool> {
    let start = read_start(path)?;
    let style = br##"font-family="sans-serif" font-size="12" fill="#24292f">"##;
    let is_flame_graph = memmem::find(&start, b"<!--NOTES: drawn by tracedat-->").is_some();
    Ok(
        is_flame_graph
            || start.starts_with(b"<svg xmlns=") && memmem::find(&start, style).is_some(),
    )
}

fn is_system_folder(folder: &Path) -> io::Result<bool> {
    let mut has_table = false;
    for entry in folder.read_dir()? {
        if !is_table(&entry?.path(), EVENT_TABLE)? {
            return Ok(false);
        }
        has_table = true;
    }
    Ok(has_table)
}

fn is_table(path: &Path, csv_heading: &str) -> io::Result<bool> {
    let metadata = path.symlink_metadata()?;
    let extension = path.extension().unwrap_or_default();
    if !metadata.is_file() {
        return Ok(false);
    }
    if extension == "csv" {
        return Ok(read_start(path)?.starts_with(csv_heading.as_bytes()));
    }
    if extension != "parquet" {
        return Ok(false);
    }
    let mut file = File::open(path)?;
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(
        metadata.len().saturating_sub(PARQUET_TAIL_SIZE),
    ))?;
    file.read_to_end(&mut tail)?;
    let has = |text: &str| memmem::find(&tail, text.as_bytes()).is_some();
    Ok(has("time_unit") && has("parquet-rs"))
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut start)?;
    Ok(start)
}
