//! Turns what a [`Scan`] says into readers that run it.

use super::derived::{Derived, Wanted};
use super::events::Events;
use super::run::Run;
use super::{ChosenStream, DamageLog, DerivedFrom, Scan};
use crate::base::error::Result;
use crate::read::event::{Event, Origin};
use crate::stream::batch::{LastTest, Plan, Position, StackRecords, Stretch, WHOLE_STREAM};
use crate::stream::merge::Source;

impl<'t> Scan<'t> {
    pub(super) fn ordered_run(&self) -> Run<'t> {
        let stretches = self.stretches();
        let at_once = stretches.len();
        if !self.is_reversed {
            return self.run(stretches, at_once, self.threads);
        }
        let mut seekers: Vec<_> = self
            .traces
            .iter()
            .map(|trace| trace.recording().seeker())
            .collect();
        let is_ordered = |chosen: &ChosenStream<'_>| {
            self.searches && seekers[chosen.trace].seems_ordered(chosen.index)
        };
        self.run(stretches, at_once, 1)
            .reversed(self.streams.iter().map(is_ordered).collect())
    }

    pub(super) fn derived_events(&self, derivation: &DerivedFrom<'t>) -> Events<'t> {
        let mut source = (*derivation.source).clone();
        source.threads = self.threads;
        source.tells_pauses = self.tells_pauses;
        source.learns_names |= self.learns_names;
        source.damage_log = self.damage_log;
        if self.criteria.stack_records != StackRecords::Separate {
            source.criteria.stack_records = self
                .criteria
                .stack_records
                .max(source.criteria.stack_records);
        }
        // The results may be narrowed to fewer streams than they are made from.
        let is_narrowed = self.streams.len() < source.streams.len();
        let wanted = Wanted {
            sources: derivation.keeps_sources,
            criteria: self.criteria.clone(),
            tests: self.tests.clone(),
            streams: is_narrowed.then(|| {
                self.streams
                    .iter()
                    .map(|chosen| chosen.stream.serial)
                    .collect()
            }),
            is_reversed: self.is_reversed,
        };
        let derived = Derived::new(source.events(), derivation.recipe, source.part, wanted);
        Events::new(
            self.run(Vec::new(), 0, 1).without_closing_errors(),
            Some(derived),
        )
    }

    pub(super) fn find_event(&self, position: Position) -> Result<Option<Event<'t>>> {
        let only = self.clone().position_range(position..=position);
        if self.derivation.is_some() {
            return only.reversed().events().next().transpose();
        }
        let Some(chosen) = self
            .streams
            .iter()
            .find(|chosen| chosen.stream.serial == position.stream)
        else {
            return Ok(None);
        };
        let block = position.block as usize;
        let mut run = only.run(vec![only.stretch(chosen, block..block + 1)], 1, 1);
        let Some((batch, origin)) = run.next_batch(0)? else {
            return Ok(None);
        };
        let row = batch
            .rows
            .records
            .iter()
            .position(|record| record.is_event());
        Ok(row.map(|row| Event::kept(origin, &batch, row)))
    }

    /// The blocks of each stream that have to be read.
    pub(super) fn stretches(&self) -> Vec<Stretch> {
        let window = self.criteria.window();
        let searches = self.searches && window != (0..=u64::MAX);
        let mut seekers: Vec<_> = self
            .traces
            .iter()
            .map(|trace| trace.recording().seeker())
            .collect();
        let stretch_of = |chosen: &ChosenStream<'_>| {
            let blocks = if searches {
                seekers[chosen.trace].blocks_for(chosen.index, &window)
            } else {
                WHOLE_STREAM
            };
            self.stretch(chosen, blocks)
        };
        self.streams.iter().map(stretch_of).collect()
    }

    fn stretch(&self, chosen: &ChosenStream<'_>, blocks: std::ops::Range<usize>) -> Stretch {
        // A range of positions may start between an event and its stack record.
        let continues_another = !self.criteria.positions.is_empty()
            && self.criteria.stacks_follow()
            && blocks.start > 0;
        Stretch {
            recording: chosen.trace,
            stream: chosen.index,
            blocks,
            continues_another,
            cut: None,
        }
    }

    pub(super) fn run(&self, stretches: Vec<Stretch>, at_once: usize, threads: usize) -> Run<'t> {
        let plan = self.plan(stretches, at_once, threads);
        Run::new(self.traces.clone(), plan, self.damage_log)
    }

    pub(super) fn plan(&self, stretches: Vec<Stretch>, at_once: usize, threads: usize) -> Plan<'t> {
        Plan {
            recordings: self.traces.iter().map(|trace| trace.recording()).collect(),
            criteria: self.criteria.clone(),
            learns_names: self.learns_names,
            threads: if self.is_live() { 1 } else { threads },
            stretches,
            at_once,
            last_test: self.last_test(),
            is_cancelled: self.is_cancelled.clone(),
            is_random_access: !self.criteria.positions.is_empty(),
            tells_pauses: self.tells_pauses,
            most_bytes: None,
        }
    }

    /// Notes the damage that workers have kept.
    pub(crate) fn log_damage(&self, damage: DamageLog) {
        if let Some(log) = self.damage_log {
            log.append(damage);
        }
    }

    fn last_test(&self) -> Option<Box<LastTest<'t>>> {
        if self.tests.is_empty() {
            return None;
        }
        let tests = self.tests.clone();
        let traces = self.traces.clone();
        Some(Box::new(move |trace, stream, batch, row| {
            let origin = Origin {
                trace: traces[trace],
                stream,
            };
            // SAFETY: the event ends with this call, and the batch is borrowed for longer.
            let event = unsafe { Event::lent(origin, batch, row, &batch.rows.records[row]) };
            tests.iter().all(|test| test(&event))
        }))
    }
}
