//! One stream on its way into the merge: decoded a page at a time, corrected, and selected from.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::names::NameLearner;
use super::selection::{Fate, Previous, Selection, class};
use super::supply::{Supply, Unpacking};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::prefetch::prefetch;
use crate::file::Stream;
use crate::file::blocks::Block;
use crate::model::{Event, Loss, Trace};
use crate::ring::{BATCH, Entry, Page};

pub(super) const FIXED_COPY: usize = 64;

/// What the lanes of one trace share.
pub(super) struct Context<'t> {
    pub(super) selection: Option<Selection>,
    pub(super) names: Option<NameLearner<'t>>,
    pub(super) keeps_stack_records: bool,
    pub(super) marks_gaps_at_start: bool,
}

/// A gap that comes before the lane's entries, with the damage that caused it.
pub(super) type Mark<'t> = (Loss<'t>, Option<Error>);

// In this order, what the merge touches for each event shares a cache line.
#[repr(C, align(64))]
pub(super) struct Lane<'t> {
    pub(super) at: usize,
    /// An entry before this one needs no special care, and is followed by another.
    plain_end: usize,
    pages: Cow<'t, [u8]>,
    trace: &'t Trace,
    stream: &'t Stream,
    len: usize,
    entries: [Entry; BATCH],
    /// By entry; empty unless times are corrected.
    raw_times: Vec<u64>,
    /// A position in the scan's contexts.
    pub(super) context: usize,
    pub(super) mark: Option<Mark<'t>>,
    decoder: Box<Decoder<'t>>,
}

/// The part of a lane that is touched once per page.
struct Decoder<'t> {
    supply: Supply<'t>,
    block: Option<Block>,
    page: Page,
    next_page: usize,
    /// A loss that waits for an event to give it a time.
    lost: Option<Option<u64>>,
    last_time: Option<u64>,
    /// Whether nothing good has come since the last error, so that another would be about the same place.
    in_damage: bool,
    previous: Previous,
    /// Whether none of the entries is plain.
    needs_care: bool,
    /// By entry: whether it is a stack record that belongs to the event before.
    attached: Vec<bool>,
    /// Stack records that were attached, and are yet to be yielded themselves.
    held: VecDeque<Event<'t>>,
}

impl<'t> Lane<'t> {
    pub(super) fn new(
        trace: &'t Trace,
        stream: &'t Stream,
        supply: Supply<'t>,
        context: usize,
    ) -> Lane<'t> {
        let decoder = Box::new(Decoder {
            supply,
            block: None,
            page: Page::default(),
            next_page: 0,
            lost: None,
            last_time: None,
            in_damage: false,
            previous: Previous::default(),
            needs_care: false,
            attached: Vec::new(),
            held: VecDeque::new(),
        });
        let (entries, raw_times, pages) = (
            [Entry::default(); BATCH],
            Vec::new(),
            Cow::Borrowed(&[][..]),
        );
        Lane {
            at: 0,
            plain_end: 0,
            len: 0,
            entries,
            raw_times,
            pages,
            trace,
            stream,
            context,
            mark: None,
            decoder,
        }
    }

    /// An event that borrows the lane.
    #[inline]
    pub(super) fn view(&self, index: usize) -> Event<'_> {
        let entry = self.entries[index % BATCH];
        let timestamp = self.reported(entry.timestamp);
        let raw_timestamp = self.raw_times.get(index).copied().unwrap_or(timestamp);
        let payload = Cow::Borrowed(entry.payload(&self.pages));
        Event {
            timestamp,
            raw_timestamp,
            payload,
            trace: self.trace,
            stream: self.stream,
            extras: None,
        }
    }

    pub(super) fn blank_event(&self) -> Event<'t> {
        let payload = Cow::Borrowed(&[][..]);
        Event {
            timestamp: 0,
            raw_timestamp: 0,
            payload,
            trace: self.trace,
            stream: self.stream,
            extras: None,
        }
    }

    #[inline]
    fn reported(&self, time: u64) -> u64 {
        if self.stream.grain == 1 {
            time
        } else {
            time - time % self.stream.grain
        }
    }

    /// Whether `take_plain::<false>` serves this lane.
    pub(super) fn is_simple(&self) -> bool {
        let Stream {
            correction,
            compression,
            source,
            ..
        } = self.stream;
        correction.is_identity() && compression.is_none() && source.borrow(0, 0).is_some()
    }

    /// The time of the entry after the next, if the next may be taken by [`take_plain`](Self::take_plain).
    #[inline(always)]
    pub(super) fn time_after_next(&self) -> Option<u64> {
        (self.at < self.plain_end).then(|| self.entries[(self.at + 1) % BATCH].timestamp)
    }

    /// Moves the next entry into `event`, which then no longer depends on the lane.
    #[inline(always)]
    pub(super) fn take_plain<const GENERAL: bool>(&mut self, event: &mut Event<'t>) {
        let at = self.at;
        let entry = &self.entries[at % BATCH];
        self.at = at + 1;
        // With many lanes, each has left the cache before its next turn.
        prefetch(std::ptr::from_ref(entry).wrapping_add(6));
        prefetch(self.pages.as_ptr().wrapping_add(entry.offset as usize + 64));
        event.timestamp = entry.timestamp;
        event.raw_timestamp = self
            .raw_times
            .get(at)
            .copied()
            .filter(|_| GENERAL)
            .unwrap_or(entry.timestamp);
        (event.trace, event.stream) = (self.trace, self.stream);
        match (&self.pages, &mut event.payload) {
            (Cow::Borrowed(pages), Cow::Borrowed(payload)) => *payload = entry.payload(pages),
            (Cow::Owned(pages), Cow::Owned(payload)) if GENERAL => {
                payload.clear();
                // A copy of fixed size is a few moves, with no call and no branch on the length.
                match pages
                    .get(entry.offset as usize..)
                    .and_then(<[u8]>::first_chunk::<FIXED_COPY>)
                {
                    Some(bytes) if entry.length as usize <= FIXED_COPY => {
                        payload.extend_from_slice(bytes);
                        payload.truncate(entry.length as usize);
                    }
                    _ => payload.extend_from_slice(entry.payload(pages)),
                }
            }
            (_, payload) => *payload = self.payload_anew(*entry),
        }
    }

    #[cold]
    fn payload_anew(&self, entry: Entry) -> Cow<'t, [u8]> {
        match &self.pages {
            Cow::Borrowed(pages) => Cow::Borrowed(entry.payload(pages)),
            Cow::Owned(pages) => Cow::Owned(entry.payload(pages).to_vec()),
        }
    }

    pub(super) fn take(&mut self, event: &mut Event<'t>) {
        self.take_plain::<true>(event);
        if self.stream.grain != 1 {
            event.timestamp = self.reported(event.timestamp);
            event.raw_timestamp = event.timestamp;
        }
    }

    /// Passes an attached stack record, and may keep it for [`take_held`](Self::take_held).
    pub(super) fn pass_attached(&mut self, keeps: bool) {
        if keeps {
            let mut record = self.blank_event();
            self.take(&mut record);
            self.decoder.held.push_back(record);
        } else {
            self.at += 1;
        }
        self.find_plain_end();
    }

    pub(super) fn take_held(&mut self) -> Option<Event<'t>> {
        self.decoder.held.pop_front()
    }

    pub(super) fn held_time(&self) -> Option<u64> {
        self.decoder.held.front().map(Event::timestamp)
    }

    pub(super) fn next_is_attached(&self) -> bool {
        self.mark.is_none()
            && self.at < self.len
            && self.decoder.attached.get(self.at) == Some(&true)
    }

    /// Decodes on until there is a mark or an entry, and returns its time; `None` at the stream's end.
    pub(super) fn next_time(
        &mut self,
        context: &mut Context<'t>,
        unpacking: &mut Unpacking,
    ) -> Option<u64> {
        while self.mark.is_none() && self.at == self.len {
            (self.at, self.len, self.plain_end) = (0, 0, 0);
            match self.decode(unpacking) {
                Ok(0) => {
                    let count = self.decoder.lost.take()?;
                    self.set_mark(None, count, None, context);
                }
                Ok(count) => self.accept(count, context),
                Err(error) => {
                    let is_same_place = std::mem::replace(&mut self.decoder.in_damage, true);
                    if !is_same_place || error.kind() == ErrorKind::Truncated {
                        self.set_mark(None, None, Some(error), context);
                    }
                }
            }
        }
        Some(match &self.mark {
            Some((loss, _)) if context.marks_gaps_at_start => loss.start.unwrap_or(0),
            Some((loss, _)) => loss.timestamp,
            None => self.entries[self.at % BATCH].timestamp,
        })
    }

    fn set_mark(
        &mut self,
        end: Option<u64>,
        count: Option<u64>,
        damage: Option<Error>,
        context: &Context<'t>,
    ) {
        self.decoder.previous = Previous::default();
        let [start, end] =
            [self.decoder.last_time, end].map(|time| time.map(|time| self.reported(time)));
        let (trace, stream, timestamp) = (self.trace, self.stream, end.or(start).unwrap_or(0));
        let is_selected = context
            .selection
            .as_ref()
            .is_none_or(|selection| selection.covers(timestamp));
        if damage.is_some() || is_selected || context.marks_gaps_at_start {
            let loss = Loss {
                trace,
                stream,
                timestamp,
                start,
                end,
                count,
                is_damage: damage.is_some(),
            };
            self.mark = Some((loss, damage.map(|error| trace.locate(error, stream))));
        }
    }

    /// Fills `entries` with raw times, and returns their count: 0 at the stream's end.
    fn decode(&mut self, unpacking: &mut Unpacking) -> Result<usize> {
        let (decoder, layout) = (&mut *self.decoder, self.stream.layout);
        loop {
            let (position, error) = if !decoder.page.is_done() {
                match decoder.page.decode(&self.pages, layout, &mut self.entries) {
                    Ok(0) => continue,
                    Ok(count) => return Ok(count),
                    Err(error) => (decoder.page.at, error),
                }
            } else if decoder.next_page < self.pages.len() {
                let start = decoder.next_page;
                decoder.next_page += layout.size;
                match Page::open(&self.pages, start, layout) {
                    Ok(page) => {
                        decoder.page = page;
                        decoder.lost = match (decoder.lost, page.lost) {
                            (Some(earlier), Some(later)) => {
                                Some(earlier.zip(later).map(|(a, b)| a.saturating_add(b)))
                            }
                            (earlier, later) => earlier.or(later),
                        };
                        continue;
                    }
                    Err(error) => (start, error),
                }
            } else {
                let spare = if let Cow::Owned(pages) = std::mem::take(&mut self.pages) {
                    pages
                } else {
                    Vec::new()
                };
                decoder.next_page = 0;
                let Some(supplied) = decoder.supply.next(unpacking, spare) else {
                    return Ok(0);
                };
                let (block, pages) = supplied?;
                (decoder.block, self.pages) = (Some(block), pages);
                continue;
            };
            decoder.page.abandon();
            match decoder.block {
                Some(block) if block.is_cut() && error.kind() == ErrorKind::Truncated => {}
                Some(block) if block.compression.is_none() => {
                    return Err(error.at(block.offset + position as u64));
                }
                block => return Err(error.at(block.map_or(0, |block| block.offset))),
            }
        }
    }

    /// Corrects and selects from `count` fresh entries.
    fn accept(&mut self, count: usize, context: &mut Context<'t>) {
        self.len = count;
        self.decoder.in_damage = false;
        let correction = &self.stream.correction;
        if !correction.is_identity() {
            self.raw_times.clear();
            for entry in &mut self.entries[..count] {
                self.raw_times.push(entry.timestamp);
                entry.timestamp = correction.apply(entry.timestamp);
            }
        }
        if let Some(lost) = self.decoder.lost.take() {
            self.set_mark(Some(self.entries[0].timestamp), lost, None, context);
        }
        self.decoder.last_time = Some(self.entries[count - 1].timestamp);
        let mut needs_care = self.mark.is_some() || self.stream.grain != 1;
        if let Some(names) = &mut context.names {
            for entry in &self.entries[..count] {
                needs_care |= names.observe(entry.payload(&self.pages));
            }
        }
        if let Some(selection) = &context.selection {
            self.select(selection);
        }
        self.decoder.needs_care = needs_care;
        self.find_plain_end();
    }

    fn find_plain_end(&mut self) {
        let attached = self
            .decoder
            .attached
            .iter()
            .skip(self.at)
            .position(|&is_attached| is_attached);
        let end = attached.map_or(self.len, |distance| self.at + distance);
        self.plain_end = if self.decoder.needs_care {
            0
        } else {
            end.saturating_sub(1)
        };
    }

    #[inline(always)]
    fn move_entry(&mut self, from: usize, to: usize) {
        self.entries[to % BATCH] = self.entries[from % BATCH];
        if let Some(&raw) = self.raw_times.get(from) {
            self.raw_times[to] = raw;
        }
    }

    /// Drops entries by their format alone, without a branch on it. An event stays if a stack record may follow it,
    /// as the last may. Returns whether any but the last is undecided.
    #[inline(never)]
    fn sift(&mut self, selection: &Selection) -> bool {
        let (common, mut kept, mut skipped, mut classes) =
            (self.trace.file.catalog.common, 0, false, 0);
        for index in 0..self.len {
            let class =
                selection.class(common.type_id(self.entries[index % BATCH].payload(&self.pages)));
            kept += usize::from(skipped & (class & class::STACK != 0));
            self.move_entry(index, kept);
            skipped = class & class::CANDIDATE == 0;
            (kept, classes) = (kept + usize::from(!skipped), classes | class);
        }
        self.len = kept + usize::from(skipped);
        classes & class::UNDECIDED != 0
    }

    fn select(&mut self, selection: &Selection) {
        let decided = if self.sift(selection) {
            0
        } else {
            self.len - 1
        };
        let (mut kept, mut previous) = (decided, self.decoder.previous);
        self.decoder.attached.clear();
        for index in decided..self.len {
            let fate = selection.judge(&self.view(index), &mut previous);
            if fate == Fate::Attached {
                self.decoder.attached.resize(kept, false);
                self.decoder.attached.push(true);
            }
            self.move_entry(index, kept);
            kept += usize::from(fate != Fate::Dropped);
        }
        (self.len, self.decoder.previous) = (kept, previous);
    }
}
