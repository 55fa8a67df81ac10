//! Lets a second parser take a [piece](crate::input::text::pieces) of the text, and takes its results
//! back.

use super::{Parser, Remarks, Time};
use crate::base::error::Result;

/// What a helper has assumed.
pub(super) struct Forked {
    remarks: Remarks,
    /// How much it knew at its start.
    knowledge: usize,
    /// That of its first event, which it took to begin a tie.
    pub(super) first_time: Option<u64>,
}

impl Parser {
    /// A helper that knows what this parser does so far. `None` if lines depend on all before them.
    pub(in crate::input::text) fn fork(&self) -> Option<Parser> {
        let has_times = self.first_time.is_some_and(|time| time != Time::Missing);
        (has_times && !self.graph.is_in_use()).then(|| Parser {
            writer: self.writer.fork(),
            remarks: self.remarks.clone(),
            first_time: self.first_time,
            told_of_loss: self.told_of_loss.clone(),
            forked: Some(Forked {
                remarks: self.remarks.clone(),
                knowledge: self.knowledge(),
                first_time: None,
            }),
            ..Parser::new(self.limits)
        })
    }

    /// Counts the kinds of event, their keys, the instances and the CPUs that have been told of a loss.
    /// These are only ever added to, so what a helper has done without adding any stays right.
    fn knowledge(&self) -> usize {
        self.writer.knowledge() + self.told_of_loss.len()
    }

    /// Stores all that is waiting. The next line must begin an event.
    pub(in crate::input::text) fn end_piece(&mut self) -> Result<()> {
        self.end_event()?;
        self.writer.stores.end_blocks()
    }

    /// Whether a helper has made of its piece just what this parser would.
    pub(in crate::input::text) fn can_join(&self, helper: &Parser) -> bool {
        helper.forked.as_ref().is_some_and(|forked| {
            helper.knowledge() == forked.knowledge
                && self.remarks == forked.remarks
                && helper.remarks.holes == forked.remarks.holes
                && !self.graph.is_in_use()
                && !helper.graph.is_in_use()
                && self.lent_instance.is_none()
                && forked
                    .first_time
                    .is_some_and(|time| time != 0 && time != self.tie.0)
                && self.writer.has_room_for(&helper.writer)
        })
    }

    pub(in crate::input::text) fn join(&mut self, helper: Parser) -> Result<()> {
        let lines_before = self.line_number;
        self.writer.join(helper.writer, lines_before)?;
        if let Some((count, first)) = helper.skipped {
            self.skipped.get_or_insert((0, lines_before + first)).0 += count;
        }
        self.line_number += helper.line_number;
        self.remarks = helper.remarks;
        self.tie = helper.tie;
        self.lent_instance = helper.lent_instance;
        self.inferences.extend(helper.inferences);
        Ok(())
    }

    /// Lets `add_lines` parse a piece here, into the same blocks that a helper would have made.
    pub(in crate::input::text) fn parse_apart(
        &mut self,
        add_lines: impl FnOnce(&mut Parser) -> Result<()>,
    ) -> Result<()> {
        let piece = self.writer.stores.fork();
        let whole = std::mem::replace(&mut self.writer.stores, piece);
        add_lines(self)?;
        self.end_piece()?;
        let piece = std::mem::replace(&mut self.writer.stores, whole);
        self.writer.stores.append(piece, 0)
    }
}
