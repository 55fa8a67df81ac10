//! Follows a text trace that comes through a pipe. Its lines are in order already.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::poll::{Stopper, is_ready};
use crate::base::error::{Error, Result};
use crate::format::Catalog;
use crate::format::description::Description;
use crate::input::contents::Contents;
use crate::input::foreign;
use crate::input::settings::Settings;
use crate::input::text::LiveText;
use crate::stream::batch::{Feed, Intake, NoBlocks, Recording, Rounds, Stream, Supply};

/// A CPU shows only with its first line, so there is a stream for each that it may be.
const MOST_CPUS: u32 = 1024;
const READ_SIZE: usize = 256 << 10;
/// An event may get more lines, unless nothing has come for this long.
const LINE_PAUSE: Duration = Duration::from_millis(5);
/// While more lines are at hand, the events of this last time wait for their stacks.
const STACK_TIME: u64 = 1_000_000;
/// So much text is read at most while it waits for a kind of event.
const LONGEST_SEARCH: usize = 256 << 20;

struct TextFeed {
    file: File,
    text: LiveText,
    stopper: Stopper,
    buffer: Vec<u8>,
    /// How many bytes it has read and not handed on.
    kept: usize,
    supply: Supply,
}

impl TextFeed {
    /// Parses what has come, and does not wait for more.
    fn take_text(&mut self) -> Result<()> {
        if self.supply == Supply::Ended {
            return Ok(());
        }
        let patience = if self.supply == Supply::More {
            LINE_PAUSE
        } else {
            Duration::ZERO
        };
        self.supply = Supply::Drained;
        if self.stopper.is_stopped() {
            self.supply = Supply::Ended;
        }
        if is_ready(self.file.as_fd(), patience)? {
            match self.file.read(&mut self.buffer) {
                Ok(0) => self.supply = Supply::Ended,
                Ok(length) => {
                    if !self.text.has_events() && self.kept == 0 {
                        foreign::refuse(&self.buffer[..length.min(4096)])
                            .map_err(|error| error.context("only text can be followed"))?;
                    }
                    self.text.add(&self.buffer[..length])?;
                    self.kept += length;
                    if self.supply == Supply::Drained {
                        self.supply = Supply::More;
                    }
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                    ) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match self.supply {
            Supply::More => Ok(()),
            supply => self
                .text
                .pause(supply == Supply::Ended && !self.stopper.is_stopped()),
        }
    }

    /// Reads until it knows more kinds of event or more of their keys. Returns false if the text ends before.
    fn learn(&mut self) -> Result<bool> {
        let known = self.text.knowledge();
        while self.text.knowledge() == known
            && self.supply != Supply::Ended
            && self.kept < LONGEST_SEARCH
        {
            self.wait(None)?;
            self.take_text()?;
        }
        Ok(self.text.knowledge() > known)
    }
}

impl Feed for TextFeed {
    fn read(&mut self, intake: &mut Intake<'_>) -> Result<()> {
        self.take_text()?;
        self.kept = 0;
        let Recording {
            catalog, kernel, ..
        } = intake.recording;
        for description in self.text.descriptions(catalog.later_id())? {
            catalog.add_later(description, kernel);
        }
        let mut latest = 0;
        for ((buffer, cpu), batch) in self.text.take_batches()? {
            if buffer > 0 || cpu >= MOST_CPUS {
                return Err(Error::unsupported(format!(
                    "a text can be followed only if it has one buffer, and CPUs below {MOST_CPUS}"
                )));
            }
            latest = batch
                .events()
                .next_back()
                .map_or(0, |last| last.time)
                .max(latest);
            if intake.is_chosen(cpu as usize) {
                intake.add(cpu as usize, batch);
            }
        }
        if self.supply == Supply::More {
            intake.hold_from = latest.saturating_sub(STACK_TIME);
        }
        for stream in 0..MOST_CPUS as usize {
            intake.set_supply(
                stream,
                if self.supply == Supply::Ended {
                    Supply::Ended
                } else {
                    Supply::Drained
                },
            );
        }
        Ok(())
    }

    fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        if self.supply == Supply::Drained {
            self.stopper
                .wait([self.file.as_fd()].into_iter(), longest)?;
        }
        Ok(())
    }

    fn await_formats(&mut self) -> Result<Option<Vec<Description>>> {
        self.learn()?.then(|| self.text.descriptions(0)).transpose()
    }
}

/// It waits for the first event, which tells the clock.
pub(super) fn follow(file: File, settings: &Settings) -> Result<Contents> {
    let stopper = Stopper::new()?;
    let mut feed = TextFeed {
        file,
        text: LiveText::new(settings.limits),
        stopper: stopper.clone(),
        buffer: vec![0; READ_SIZE],
        kept: 0,
        supply: Supply::Drained,
    };
    feed.learn()?;
    let mut contents = feed.text.contents(settings)?;
    let kernel = contents.recording.kernel.clone();
    let stream = |cpu| Stream::new(0, cpu, Arc::clone(&kernel), Box::new(NoBlocks));
    let catalog = Catalog::new(feed.text.descriptions(0)?, &kernel).with_room_for_later();
    contents.recording = Recording::new(
        kernel.clone(),
        catalog,
        (0..MOST_CPUS).map(stream).collect(),
        |_| false,
        0,
    );
    contents.buffers[0].cpus = (0..MOST_CPUS).collect();
    contents.recording.rounds = Some(Mutex::new(Rounds::new(
        Box::new(feed),
        MOST_CPUS as usize,
        Duration::ZERO,
    )));
    contents.stopper = Some(stopper);
    Ok(contents)
}
