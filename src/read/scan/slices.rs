//! Cuts a scan into slices of time, each of which one worker can read by itself.

use std::ops::{Bound, RangeBounds};

use super::Scan;
use super::events::Events;
use super::run::Run;
use crate::base::error::{Error, Result};
use crate::base::executor::{Executor, with_threads};
use crate::stream::batch::{Borders, Cut, Recording, RoughBorder, Stretch};
use crate::stream::merge::Merge;

/// Each slice reads one block of every stream twice. With this many, that costs little beside a scan.
const BLOCKS_PER_STREAM: usize = 32;
const SMALLEST_SLICE: usize = 8 << 20;

/// A slice that is encoded has all its output in memory, so it is small. Encoding takes so much
/// longer than decoding that the blocks which are read twice matter only if they are compressed.
const SMALLEST_ENCODED_SLICE: usize = 2 << 20;
const LARGEST_ENCODED_SLICE: usize = 16 << 20;
const COMPRESSED_BLOCKS_PER_STREAM: usize = 6;
/// Such a slice may read this many times its size, before it is better to read the scan whole.
const MOST_READ_PER_BYTE: usize = 8;

/// A stretch of a scan's time; see [`Scan::slices`]. It is plain data, and with the feature `serde` it
/// can be sent to another process that has the same scan of the same files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Slice {
    start: Option<Border>,
    end: Option<Border>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Border {
    time: u64,
    /// By stream, the block at which the slice after the border starts to read.
    lead_ins: Vec<usize>,
}

impl Slice {
    /// Whether no slice comes before it. The [default](Default) slice is a whole scan.
    pub fn is_first(&self) -> bool {
        self.start.is_none()
    }

    /// Whether no slice comes after it.
    pub fn is_last(&self) -> bool {
        self.end.is_none()
    }
}

/// The times of its events.
impl RangeBounds<u64> for Slice {
    fn start_bound(&self) -> Bound<&u64> {
        let start = self.start.as_ref();
        start.map_or(Bound::Unbounded, |start| Bound::Included(&start.time))
    }

    fn end_bound(&self) -> Bound<&u64> {
        let end = self.end.as_ref();
        end.map_or(Bound::Unbounded, |end| Bound::Excluded(&end.time))
    }
}

/// What slices are for, which decides how large they are and how they are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Fold,
    /// Each is held whole, and is written before the next has been read.
    Encode,
}

/// A scan that is ready to be cut.
pub(crate) struct Slicer<'t> {
    scan: Scan<'t>,
    purpose: Purpose,
    stretches: Vec<Stretch>,
    /// The bytes of one block of every stream together.
    row_size: usize,
    slice_size: usize,
}

impl<'t> Scan<'t> {
    /// Cuts the scan into slices of about equally many bytes. The cuts depend only on the files and
    /// on the selection. A scan that is reversed, derived, [distinct](Self::distinct), narrowed to positions or
    /// [without search](Self::without_search) is one slice.
    ///
    /// [`fold`](Self::fold) does this for you. Call it to share out the work yourself.
    ///
    /// ```
    /// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
    /// let scan = trace.scan().slice_size(100_000);
    /// let mut count = 0;
    /// for slice in scan.slices()? {
    ///     count += scan.events_in(&slice)?.count();
    /// }
    /// assert_eq!(count, trace.events().count());
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn slices(&self) -> Result<Vec<Slice>> {
        let Some(slicer) = Slicer::new(self, Purpose::Fold) else {
            return Ok(vec![Slice::default()]);
        };
        with_threads(self.threads, |executor| slicer.slices(executor).collect())
    }

    /// About how many bytes of the trace a [slice](Self::slices) has. The default suits the number of
    /// CPUs. It changes no result.
    pub fn slice_size(mut self, bytes: usize) -> Scan<'t> {
        self.slice_size = Some(bytes.max(1));
        self
    }

    /// The events of one of this scan's [slices](Self::slices). A loss after its last event is among
    /// the [trailing losses](Events::trailing_losses).
    ///
    /// If a clock steps back across a border, a slice ends with
    /// [`ErrorKind::NotSliceable`](crate::ErrorKind::NotSliceable). Then discard what all the slices
    /// have given, and read the scan whole.
    pub fn events_in(&self, slice: &Slice) -> Result<Events<'t>> {
        if slice.is_first() && slice.is_last() {
            return Ok(self.events());
        }
        let slicer = Slicer::new(self, Purpose::Fold).ok_or_else(foreign_slice)?;
        slicer.check(slice)?;
        let mut run = slicer.run(slice);
        if !slice.is_last() {
            run = run.without_closing_errors();
        }
        Ok(Events::new(run, None))
    }

    /// Raises the errors that belong to no stream, which a scan does after its last event.
    pub(crate) fn close(&self) -> Result<()> {
        match self.derivation {
            // Its source is never split, and has raised them.
            Some(_) => Ok(()),
            None => self.run(Vec::new(), 0, 1).finish(),
        }
    }
}

fn foreign_slice() -> Error {
    Error::invalid("the slice is not one of this scan's")
}

impl<'t> Slicer<'t> {
    /// `None` if the scan has to be read whole, or is so small that it may as well be.
    pub(crate) fn new(scan: &Scan<'t>, purpose: Purpose) -> Option<Slicer<'t>> {
        let is_plain = scan.has_independent_streams() && scan.criteria.positions.is_empty();
        if !is_plain || scan.is_reversed || !scan.searches {
            return None;
        }
        let stretches = scan.stretches();
        let (mut row_size, mut is_compressed) = (0, false);
        for (chosen, stretch) in scan.streams.iter().zip(&stretches) {
            let (blocks, first) = (&chosen.stream.blocks, stretch.blocks.start);
            if let Some(decompressed) = blocks.decompressed_size(first) {
                row_size += blocks.size(first);
                is_compressed |= decompressed > 0;
            }
        }
        let slice_size = scan.slice_size.unwrap_or(match purpose {
            Purpose::Fold => SMALLEST_SLICE.max(BLOCKS_PER_STREAM * row_size),
            Purpose::Encode if is_compressed => {
                SMALLEST_ENCODED_SLICE.max(COMPRESSED_BLOCKS_PER_STREAM * row_size)
            }
            Purpose::Encode => SMALLEST_ENCODED_SLICE.max(row_size),
        });
        let fits = purpose == Purpose::Fold || slice_size.max(row_size) <= LARGEST_ENCODED_SLICE;
        fits.then(|| Slicer {
            scan: scan.clone(),
            purpose,
            stretches,
            row_size,
            slice_size,
        })
    }

    /// The slices in order. They are found as they are asked for.
    pub(crate) fn slices<'env>(
        &self,
        executor: &Executor<'env>,
    ) -> impl Iterator<Item = Result<Slice>>
    where
        't: 'env,
    {
        let traces = self.scan.traces.iter();
        let recordings: Vec<&Recording> = traces.map(|trace| trace.recording()).collect();
        let rough = Borders::new(&recordings, &self.stretches, self.slice_size, self.row_size);
        let ends = executor.map(rough, |rough: Result<RoughBorder<'t>>| {
            let (time, lead_ins) = rough?.settle();
            Ok(Some(Border { time, lead_ins }))
        });
        let mut last_end = None;
        ends.chain([Ok(None)]).map(move |end: Result<_>| {
            let end = end?;
            let start = std::mem::replace(&mut last_end, end.clone());
            Ok(Slice { start, end })
        })
    }

    /// For a slice that has come from elsewhere.
    pub(super) fn check(&self, slice: &Slice) -> Result<()> {
        let mut borders = slice.start.iter().chain(&slice.end);
        if borders.any(|border| border.lead_ins.len() != self.stretches.len()) {
            return Err(foreign_slice());
        }
        Ok(())
    }

    /// A slice for a worker. It keeps the damage that it passes over, and has no closing errors.
    pub(crate) fn events(&self, slice: &Slice, is_ordered: bool) -> Events<'t> {
        let run = self.run(slice).without_closing_errors().keeping_damage();
        let merge = match self.purpose {
            Purpose::Encode => Merge::all_at_once(run.stretch_count()),
            Purpose::Fold if is_ordered => Merge::new(run.stretch_count()),
            Purpose::Fold => Merge::one_after_another(run.stretch_count()),
        };
        Events::with_merge(run, merge, None)
    }

    fn run(&self, slice: &Slice) -> Run<'t> {
        let is_encoded = self.purpose == Purpose::Encode;
        let mut stretches = self.stretches.clone();
        for (index, stretch) in stretches.iter_mut().enumerate() {
            let of_stream = |border: &Border| (border.time, border.lead_ins[index]);
            let (start, lead_in) = slice.start.as_ref().map_or((0, 0), of_stream);
            let end = slice.end.as_ref().map(of_stream);
            stretch.blocks.start = stretch.blocks.start.max(lead_in);
            stretch.cut = Some(Cut::new(start, end, is_encoded));
        }
        let mut plan = self.scan.plan(stretches, 0, 1);
        if is_encoded {
            plan.most_bytes = Some(MOST_READ_PER_BYTE * self.slice_size.max(self.row_size));
        }
        Run::new(self.scan.traces.clone(), plan, self.scan.damage_log)
    }
}
