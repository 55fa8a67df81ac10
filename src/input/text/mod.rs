//! Text traces. Each line is parsed once, when the trace is opened, into a payload with binary fields.
//!
//! A payload has the common fields, a word with a bit for each field that the line has, the fields,
//! and then the message, which text fields point into.

mod frames;
mod graph;
mod header;
mod identify;
mod kinds;
mod known;
mod pairs;
mod parser;
mod pieces;
mod remarks;
mod spelling;
mod tracers;
mod wrappers;
mod writer;

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::contents::Contents;
use super::settings::Settings;
use crate::base::error::Result;
use parser::Parser;
#[cfg(all(feature = "live", target_os = "linux"))]
pub(super) use parser::live::LiveText;
use pieces::{Text, parse_pieces};

/// How many bytes tell how a text is wrapped.
const START_SIZE: usize = 4096;
const BUFFER_SIZE: usize = 256 << 10;
/// The rest of a longer line is passed over.
const LONGEST_LINE: u64 = 128 << 10;
/// A web page has some megabytes of scripts before its trace. An endless text must end somewhere.
const LONGEST_TITLE: u64 = 64 << 20;

/// A text in UTF-8, or with a byte-order mark, as UTF-8.
pub(super) fn decoded(stream: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(stream)
}

/// `stored` is the input as it is stored, if that is in memory.
pub(crate) fn read(
    stream: impl Read,
    stored: Option<&[u8]>,
    settings: &Settings,
) -> Result<Contents> {
    let mut decoded = decoded(stream);
    let mut start = Vec::new();
    decoded
        .by_ref()
        .take(START_SIZE as u64)
        .read_to_end(&mut start)?;
    let unquoted = start
        .strip_prefix(b"\"")
        .filter(|_| wrappers::is_escaped(&start))
        .unwrap_or(&start);
    let mut text = BufReader::with_capacity(BUFFER_SIZE, unquoted.chain(decoded));

    let is_json = wrappers::is_json(&start);
    let mut damage = None;
    if is_json {
        damage = wrappers::seek_json_trace(&mut text)?;
    } else if !wrappers::is_escaped(&start) {
        let line_end = if start.contains(&b'\r') && !start.trim_ascii_end().contains(&b'\n') {
            b'\r'
        } else {
            b'\n'
        };
        // Unless something had to be decompressed or decoded, the text is there already.
        let text = match stored.filter(|stored| stored.get(..START_SIZE) == Some(&start)) {
            Some(stored) => Text::Mapped(stored),
            None => Text::Streamed(Box::new(text), Vec::new()),
        };
        return read_lines(text, line_end, settings);
    }
    let mut unescaped = wrappers::Unescaped::new(text);
    let lines = BufReader::with_capacity(BUFFER_SIZE, &mut unescaped);
    let mut contents = read_lines(Text::Streamed(Box::new(lines), Vec::new()), b'\n', settings)?;
    contents
        .missing_data
        .extend(damage.or(unescaped.check_end(is_json)?));
    Ok(contents)
}

fn read_lines(mut text: Text<'_>, line_end: u8, settings: &Settings) -> Result<Contents> {
    let mut parser = Parser::new(settings.limits);
    let title_has_line_end = match &mut text {
        Text::Mapped(rest) => read_title(rest, line_end, &mut parser)?,
        Text::Streamed(stream, _) => read_title(stream, line_end, &mut parser)?,
    };
    let has_line_end = parse_pieces(text, line_end, &mut parser, settings.threads.max(1))?;
    parser.finish(has_line_end.unwrap_or(title_has_line_end), settings)
}

/// Reads up to the first event. Returns whether the last line has its end.
fn read_title(text: impl BufRead, line_end: u8, parser: &mut Parser) -> Result<bool> {
    let mut lines = text.take(LONGEST_TITLE);
    let mut line = Vec::new();
    let mut has_line_end = true;
    while !parser.has_events()
        && lines
            .by_ref()
            .take(LONGEST_LINE)
            .read_until(line_end, &mut line)?
            > 0
    {
        has_line_end = line.ends_with(&[line_end]) || lines.skip_until(line_end)? > 0;
        if lines.limit() == 0 {
            return Err(parser.refusal());
        }
        parser.add_line(without_line_end(&line), true)?;
        line.clear();
    }
    Ok(has_line_end)
}

fn without_line_end(mut line: &[u8]) -> &[u8] {
    while let [start @ .., b'\n' | b'\r'] = line {
        line = start;
    }
    line
}
