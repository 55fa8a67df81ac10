//! Encodes row groups into their files, on the caller's thread or on a second one.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::column::Column;

/// Tables tend to fill at the same moment.
const MOST_QUEUED: usize = 3;

/// A file that is open only while it is written to, since there may be more tables than a process may have files.
struct Appender {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(
            || File::options().append(true).create(true).open(&self.path),
            Ok,
        )?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file = None;
        Ok(())
    }
}

pub(super) enum Job {
    /// Files are numbered in this order.
    Start(PathBuf, Type, Box<WriterProperties>),
    Group(usize, Vec<Column>),
    CloseAll,
}

type Files = Vec<SerializedFileWriter<Appender>>;

impl Job {
    fn run(self, files: &mut Files) -> Result<()> {
        match self {
            Job::Start(path, schema, properties) => {
                files.push(SerializedFileWriter::new(
                    Appender { path, file: None },
                    Arc::new(schema),
                    properties.into(),
                )?);
            }
            Job::Group(file, columns) => {
                let mut group = files[file].next_row_group()?;
                for column in columns {
                    let Some(mut chunk) = group.next_column()? else {
                        break;
                    };
                    column.write(chunk.untyped())?;
                    chunk.close()?;
                }
                group.close()?;
                files[file].flush()?;
            }
            Job::CloseAll => files
                .drain(..)
                .try_for_each(|file| file.close().map(drop))?,
        }
        Ok(())
    }
}

pub(super) struct Encoder {
    /// Empty if the thread has them.
    files: Files,
    thread: Option<(SyncSender<Job>, JoinHandle<Result<()>>)>,
}

impl Encoder {
    /// A thread that cannot be started is done without.
    pub(super) fn new(may_use_thread: bool) -> Encoder {
        let (sender, jobs) = sync_channel::<Job>(MOST_QUEUED);
        let work = move || {
            let mut files = Files::new();
            jobs.iter().try_for_each(|job| job.run(&mut files))
        };
        let thread = may_use_thread.then(|| {
            std::thread::Builder::new()
                .name("tracedat-parquet".into())
                .spawn(work)
                .ok()
        });
        Encoder {
            files: Files::new(),
            thread: thread.flatten().map(|thread| (sender, thread)),
        }
    }

    pub(super) fn submit(&mut self, job: Job) -> Result<()> {
        match &self.thread {
            Some((sender, _)) => sender.send(job).or_else(|_| self.wait()),
            None => job.run(&mut self.files),
        }
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        let Some((sender, thread)) = self.thread.take() else {
            return Ok(());
        };
        drop(sender);
        thread
            .join()
            .map_err(|_| ParquetError::General("the encoding thread has stopped".into()))?
    }
}

impl Drop for Encoder {
    /// After a failure, the folder must not be written to while it is removed.
    fn drop(&mut self) {
        _ = self.wait();
    }
}
