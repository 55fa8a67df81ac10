//! The one error type of this crate.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::strings::printable;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong and where. It is one word wide, cheap to clone, and safe to print on a terminal.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Details>);

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Reading or writing failed; see [`Error::io_error`].
    Io,
    /// The input is not a trace that this build can read.
    Unsupported,
    /// The file ends too early.
    Truncated,
    /// A part of the file makes no sense.
    Damaged,
    /// The input exceeds one of the [`Limits`](crate::Limits).
    Limit,
    /// No event, field or buffer has that name.
    NotFound,
    /// Several events have that name.
    Ambiguous,
    /// A field was asked for as a type that it does not have, or from another kind of event.
    WrongType,
    /// A format, filter, query or other argument is not valid.
    Invalid,
    /// The caller has [cancelled](crate::Scan::cancel_if) the scan.
    Cancelled,
    /// A [slice](crate::Scan::events_in) cannot be read by itself, as when a clock steps back.
    NotSliceable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}{}{}", printable(.message.as_bytes()), .excerpt.as_deref().unwrap_or_default())]
struct Details {
    kind: ErrorKind,
    message: String,
    place: Place,
    /// A line of the caller's own text, and a line of carets that points into it.
    excerpt: Option<String>,
    span: Option<Range<usize>>,
    #[source]
    io: Option<SharedIo>,
}

#[derive(Clone, Debug, Default)]
struct Place {
    path: Option<PathBuf>,
    offset: Option<u64>,
    stream: Option<(String, u32)>,
}

/// An `Arc` would be the source itself, and could not be downcast to an `io::Error`.
#[derive(Clone, Debug)]
struct SharedIo(Arc<io::Error>);

impl Deref for SharedIo {
    type Target = io::Error;

    fn deref(&self) -> &io::Error {
        &self.0
    }
}

// An `io::Error` is not `RefUnwindSafe`, but this one is never changed. With this impl, a `Trace`
// can be used inside `catch_unwind`.
impl std::panic::RefUnwindSafe for Details {}

impl Error {
    /// An error of your own, for code that returns this crate's [`Result`].
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Arc::new(Details {
            kind,
            message,
            place: Place::default(),
            excerpt: None,
            span: None,
            io: None,
        }))
    }

    #[cold]
    pub(crate) fn damaged(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Damaged, message)
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    #[cold]
    pub(crate) fn unsupported(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Unsupported, message)
    }

    /// `setting` names the method of `Limits` that raises the limit.
    #[cold]
    pub(crate) fn limit(what: impl fmt::Display, limit: impl fmt::Display, setting: &str) -> Error {
        Error::new(
            ErrorKind::Limit,
            format!("{what} exceeds the limit of {limit}; `Limits::{setting}` raises it"),
        )
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Error {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Adds an offset, unless a more exact one is known already.
    pub(crate) fn at(self, offset: u64) -> Error {
        self.with(|details| details.place.offset = details.place.offset.or(Some(offset)))
    }

    /// Replaces an offset that counted from the start of decompressed data.
    pub(crate) fn moved_to(self, offset: u64) -> Error {
        self.with(|details| details.place.offset = Some(offset))
    }

    /// Names the file concerned, unless one is named already.
    pub fn in_file(self, path: Option<&Path>) -> Error {
        self.with(|details| {
            details.place.path = details
                .place
                .path
                .take()
                .or_else(|| path.map(Path::to_owned))
        })
    }

    pub(crate) fn in_stream(self, buffer: &str, cpu: u32) -> Error {
        self.with(|details| details.place.stream = Some((buffer.to_owned(), cpu)))
    }

    /// Puts `what` before the message.
    pub fn context(self, what: impl fmt::Display) -> Error {
        self.with(|details| details.message = format!("{what}: {}", details.message))
    }

    pub(crate) fn advise(self, advice: impl fmt::Display) -> Error {
        self.with(|details| details.message = format!("{}; {advice}", details.message))
    }

    /// Shows the line of `text` that holds `span` under the message, with carets at the span.
    pub fn pointing(self, text: &str, span: Range<usize>) -> Error {
        let (Some(before), Some(inside)) = (text.get(..span.start), text.get(span.clone())) else {
            return self;
        };
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let line = text[line_start..]
            .lines()
            .next()
            .unwrap_or("")
            .replace('\t', " ");
        let indent = " ".repeat(before[line_start..].chars().count());
        let carets = "^".repeat(
            inside
                .lines()
                .next()
                .map_or(1, |part| part.chars().count().max(1)),
        );
        self.with(|details| {
            details.excerpt = Some(format!(
                "\n    {}\n    {indent}{carets}",
                printable(line.as_bytes())
            ));
            details.span = Some(span);
        })
    }

    /// For an error in a filter or a query, the bytes of its text that are at fault.
    pub fn span(&self) -> Option<Range<usize>> {
        self.0.span.clone()
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether this is damage in the file, which a scan can skip. An exceeded limit or a failed
    /// read is not.
    pub fn is_damage(&self) -> bool {
        matches!(self.kind(), ErrorKind::Damaged | ErrorKind::Truncated)
    }

    /// Whether it is a limit or a failed read or write, which says nothing about the file's health.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.kind(), ErrorKind::Limit | ErrorKind::Io)
    }

    /// The file concerned.
    pub fn path(&self) -> Option<&Path> {
        self.0.place.path.as_deref()
    }

    /// The place in the file, in bytes. Inside compressed data, it is where the chunk starts.
    pub fn offset(&self) -> Option<u64> {
        self.0.place.offset
    }

    /// The name of the buffer concerned. The top buffer's is empty.
    pub fn buffer(&self) -> Option<&str> {
        self.0
            .place
            .stream
            .as_ref()
            .map(|(buffer, _)| buffer.as_str())
    }

    /// The CPU concerned.
    pub fn cpu(&self) -> Option<u32> {
        self.0.place.stream.as_ref().map(|&(_, cpu)| cpu)
    }

    /// No failure: a live scan is about to wait, and goes on when it is asked again. Only the outputs ask for these.
    pub(crate) fn pause() -> Error {
        io::Error::from(io::ErrorKind::WouldBlock).into()
    }

    pub(crate) fn is_pause(&self) -> bool {
        self.io_error()
            .is_some_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            && self.path().is_none()
    }

    /// The system's error, for [`ErrorKind::Io`].
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }
}

/// It has the nearest kind, and converts back without loss.
impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error.kind() {
            ErrorKind::Io => error
                .io_error()
                .map_or(io::ErrorKind::Other, io::Error::kind),
            ErrorKind::Unsupported | ErrorKind::NotSliceable => io::ErrorKind::Unsupported,
            ErrorKind::Truncated => io::ErrorKind::UnexpectedEof,
            ErrorKind::Damaged => io::ErrorKind::InvalidData,
            ErrorKind::Limit => io::ErrorKind::QuotaExceeded,
            // `Interrupted` would make the standard library try again.
            ErrorKind::Cancelled => io::ErrorKind::Other,
            ErrorKind::NotFound
            | ErrorKind::Ambiguous
            | ErrorKind::WrongType
            | ErrorKind::Invalid => io::ErrorKind::InvalidInput,
        };
        io::Error::new(kind, error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast().unwrap_or_else(|error: io::Error| {
            Error::new(ErrorKind::Io, error.to_string())
                .with(|details| details.io = Some(SharedIo(Arc::new(error))))
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", printable(path.as_os_str().as_encoded_bytes()))?;
        }
        if let Some(offset) = self.offset {
            write!(f, "offset {offset}: ")?;
        }
        if let Some((buffer, cpu)) = &self.stream {
            match &buffer[..] {
                "" => f.write_str("top buffer")?,
                name => write!(f, "buffer {}", printable(name.as_bytes()))?,
            }
            match *cpu {
                u32::MAX => f.write_str(": ")?,
                cpu => write!(f, ", CPU {cpu}: ")?,
            }
        }
        Ok(())
    }
}

// `fn main() -> Result` prints this form, so it reads like the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}
