//! What the ordered and the unordered scan share: the readers, and what becomes of damage.

use std::collections::VecDeque;

use super::damage::DamageLog;
use crate::base::error::{Error, Result};
use crate::read::event::Origin;
use crate::read::trace::Trace;
use crate::stream::batch::{Batch, Cause, Gap, Plan, Readers, Reverse};
use crate::stream::merge::Source;

/// The batches of about so many streams fit a core's own cache.
const STREAMS_IN_CACHE: usize = 16;

pub(super) struct Run<'t> {
    traces: Vec<&'t Trace>,
    readers: Readers<'t>,
    /// For a scan backwards, in the order that breaks its ties.
    reversed: Vec<Reverse<'t>>,
    damage_log: Option<&'t DamageLog>,
    /// Takes the place of that for a worker, whose damage must reach the log in its turn.
    pub(super) kept_damage: Option<DamageLog>,
    /// Damage that belongs to no stream. `None` if another run ends the scan.
    closing_errors: Option<VecDeque<Error>>,
    /// Set by an error that is not damage, after which nothing more is read.
    pub(super) has_failed: bool,
    /// Whether the caller is likely to read payloads that have left the cache by the time they are merged.
    pub(super) scatters_payloads: bool,
}

impl<'t> Run<'t> {
    pub(super) fn new(
        traces: Vec<&'t Trace>,
        plan: Plan<'t>,
        damage_log: Option<&'t DamageLog>,
    ) -> Run<'t> {
        let mut closing_errors = VecDeque::new();
        for trace in &traces {
            let errors = trace.contents.missing_data.iter();
            closing_errors.extend(errors.map(|error| error.clone().in_file(trace.path())));
        }
        Run {
            traces,
            scatters_payloads: plan.criteria.formats.is_some()
                && plan.stretches.len() > STREAMS_IN_CACHE,
            readers: Readers::new(plan),
            reversed: Vec::new(),
            damage_log,
            kept_damage: None,
            closing_errors: Some(closing_errors),
            has_failed: false,
        }
    }

    /// For a run that is only a part of a scan.
    pub(super) fn without_closing_errors(mut self) -> Run<'t> {
        self.closing_errors = None;
        self
    }

    pub(super) fn keeping_damage(mut self) -> Run<'t> {
        self.kept_damage = self.damage_log.map(|_| DamageLog::new());
        self
    }

    pub(super) fn take_inherited_gaps(&mut self) -> isize {
        std::mem::take(&mut self.readers.inherited_gaps)
    }

    /// `are_ordered` tells for each stretch whether its time can be taken to rise.
    pub(super) fn reversed(mut self, are_ordered: Vec<bool>) -> Run<'t> {
        let stretches = are_ordered.into_iter().enumerate().rev();
        self.reversed = stretches
            .map(|(reader, is_ordered)| Reverse::new(&self.readers, reader, is_ordered))
            .collect();
        self
    }

    pub(super) fn is_live(&self) -> bool {
        self.readers.is_live()
    }

    pub(super) fn stretch_count(&self) -> usize {
        self.readers.len()
    }

    /// The error for a gap that is damage, unless the scan passes over that.
    pub(super) fn check_gap(&mut self, origin: Origin<'t>, gap: &Gap) -> Result<()> {
        match &gap.cause {
            Cause::Unreadable(error) | Cause::Blank(error) => {
                self.raise(origin.trace.locate(error.clone(), origin.stream))
            }
            Cause::Lost { .. } => Ok(()),
        }
    }

    /// The next of the errors that come after the last event.
    pub(super) fn finish(&mut self) -> Result<()> {
        while !self.has_failed
            && let Some(error) = self.closing_errors.as_mut().and_then(VecDeque::pop_front)
        {
            self.raise(error)?;
        }
        if !self.has_failed
            && self.closing_errors.is_some()
            && let Some(error) = self.traces.iter().find_map(|trace| trace.failed_table())
        {
            self.raise(error)?;
        }
        Ok(())
    }

    fn raise(&mut self, error: Error) -> Result<()> {
        if !error.is_damage() {
            self.has_failed = true;
        } else if let Some(log) = self.kept_damage.as_ref().or(self.damage_log) {
            log.add(error);
            return Ok(());
        }
        Err(error)
    }
}

impl<'t> Source<'t> for Run<'t> {
    type Label = Origin<'t>;

    fn next_batch(&mut self, stretch: usize) -> Result<Option<(Batch<'t>, Origin<'t>)>> {
        let (reader, result) = match self.reversed.get_mut(stretch) {
            Some(reverse) => (reverse.reader(), reverse.next_batch(&mut self.readers)),
            None => (stretch, self.readers.next_batch(stretch)),
        };
        let (trace, stream) = self.readers.origin(reader);
        let trace = self.traces[trace];
        match result {
            Ok(batch) => Ok(batch.map(|batch| (batch, Origin { trace, stream }))),
            Err(error) => {
                self.has_failed = true;
                Err(trace.locate(error, stream))
            }
        }
    }

    fn recycle(&mut self, batch: Batch<'t>) {
        self.readers.recycle(batch);
    }

    fn next_round(&mut self) -> Result<bool> {
        let round = match self.reversed.is_empty() {
            true => self.readers.next_round(),
            false => Err(Error::invalid("a live trace cannot be read backwards")),
        };
        round.map_err(|error| {
            self.has_failed = !error.is_pause();
            if self.has_failed {
                error.in_file(self.traces[0].path())
            } else {
                error
            }
        })
    }
}
