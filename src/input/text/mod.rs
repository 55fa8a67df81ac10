//! Text traces. Each line is parsed once, when the trace is opened, into a payload with binary fields.
//!
//! A payload has the common fields, a word with a bit for each field that the line has, the fields,
//! and then the message, which text fields point into.

mod encoding;
mod header;
mod kinds;
mod known;
mod parser;
mod store;

use std::io::{BufRead, BufReader, Read};

use super::contents::Contents;
use crate::base::error::Result;
use crate::base::limits::Limits;

pub(crate) use encoding::looks_like_utf16;

/// The rest of a longer line is passed over.
const LONGEST_LINE: u64 = 128 << 10;

pub(crate) fn read(mut stream: impl Read, limits: Limits) -> Result<Contents> {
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
    parser.finish(has_line_end)
}
