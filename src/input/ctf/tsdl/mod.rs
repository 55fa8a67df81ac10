//! TSDL, the language of CTF 1.8's metadata: the blocks at its top level.

mod attributes;
mod lexer;
mod types;

use super::classes::{ClockClass, EventClass, StreamClass, TraceClass};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use attributes::Attributes;
use lexer::Token;
use types::Parser;

pub(super) fn parse(text: &str, limits: &Limits) -> Result<TraceClass> {
    let mut parser = Parser::new(text, limits);
    let trace = read_blocks(&mut parser)
        .map_err(|error| error.context(format_args!("line {}", parser.tokens.line())))?;
    Ok(TraceClass {
        environment: parser.environment,
        ..trace
    })
}

fn read_blocks(parser: &mut Parser<'_>) -> Result<TraceClass> {
    let mut trace = TraceClass {
        is_version_1: true,
        ..TraceClass::default()
    };
    let mut is_big_endian = None;
    parser.tokens.advance()?;
    while parser.tokens.next != Token::End {
        if let Token::Name(
            keyword @ ("trace" | "env" | "clock" | "stream" | "event" | "callsite"),
        ) = parser.tokens.next
        {
            parser.tokens.advance()?;
            let block = parser.attributes()?;
            match keyword {
                "trace" => {
                    is_big_endian = block.is_big_endian()?;
                    trace.uuid = block.text("uuid").map(str::to_owned);
                    trace.packet_header = block.class("packet.header");
                }
                "env" => parser.environment.extend(block.values),
                "clock" => trace.clocks.push(clock(&block)?),
                "stream" => {
                    _ = trace
                        .streams
                        .insert(block.number("id")?.unwrap_or(0), stream(&block))
                }
                "event" => trace.events.push(event(&block)?),
                _ => {}
            }
        } else if !parser.definition()? {
            parser.specifier()?;
        }
        parser.tokens.expect(";")?;
    }
    trace.is_big_endian = is_big_endian
        .ok_or_else(|| Error::damaged("there is no `trace` block with a byte order"))?;
    if trace.streams.is_empty() {
        trace.streams.insert(0, StreamClass::default());
    }
    Ok(trace)
}

fn clock(block: &Attributes) -> Result<ClockClass> {
    Ok(ClockClass {
        name: block.text("name").unwrap_or_default().to_owned(),
        frequency: block.number("freq")?.unwrap_or(1_000_000_000),
        offset_seconds: block.number::<i64>("offset_s")?.unwrap_or(0).into(),
        offset_cycles: block.number("offset")?.unwrap_or(0),
    })
}

fn stream(block: &Attributes) -> StreamClass {
    StreamClass {
        clock: None,
        packet_context: block.class("packet.context"),
        event_header: block.class("event.header"),
        event_context: block.class("event.context"),
    }
}

fn event(block: &Attributes) -> Result<EventClass> {
    Ok(EventClass {
        stream: block.number("stream_id")?,
        id: block.number("id")?.unwrap_or(0),
        name: block.text("name").unwrap_or_default().to_owned(),
        context: block.class("context"),
        payload: block.class("fields"),
    })
}
