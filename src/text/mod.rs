//! Text traces as events. The lines become records in pages, so that all else works on them unchanged.
//!
//! A record has the common fields; the message's descriptor and the line's number; descriptors of the kernel and
//! user frames, the task's name and each field; and then the text that they point at.

mod encoding;
mod header;
mod kinds;
mod known;
mod pages;
mod parser;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::model::Trace;
pub(crate) use encoding::looks_like_utf16;

/// The rest of a longer line is passed over.
const LONGEST_LINE: u64 = 128 << 10;

pub(crate) fn read(mut stream: impl Read, path: Option<&Path>, limits: Limits) -> Result<Trace> {
    let mut start = Vec::new();
    stream.by_ref().take(512).read_to_end(&mut start)?;
    let mut lines = BufReader::with_capacity(256 << 10, encoding::as_utf8(&start, stream));
    let (mut parser, mut line, mut has_line_end) = (parser::Parser::new(limits), Vec::new(), true);
    while lines
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)?
        > 0
    {
        has_line_end = line.ends_with(b"\n") || lines.skip_until(b'\n')? > 0;
        let ending = line
            .iter()
            .rev()
            .take_while(|byte| matches!(byte, b'\n' | b'\r'))
            .count();
        parser.add_line(&line[..line.len() - ending])?;
        line.clear();
    }
    let (container, skipped_lines) = parser.finish(has_line_end)?;
    let mut trace = Trace::new(container, path, limits);
    trace.skipped_lines = skipped_lines;
    Ok(trace)
}
