//! Lets other processes fold the slices of a scan. They send states, and the caller appends those.
//!
//! A worker runs the same analysis as the caller, up to its first fold whose states can be packed. There it folds
//! its one slice, and stops.

use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Scan;
use super::damage::DamageLog;
use super::fold::{Analysis, Folded, Total, fold_slice, observe_all};
use super::slices::{Slice, Slicer};
use crate::base::error::{Error, ErrorKind, Result};

/// A packed state starts with it, since its layout is no stable format.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Other processes, such as a cluster's, that can open the same files. See [`Scan::workers`].
pub trait Workers: Send + Sync {
    /// Has [`Scan::state_of`] called for each slice, and yields the results in the order of `slices`.
    fn states(&self, slices: Vec<Slice>) -> Box<dyn Iterator<Item = Result<Vec<u8>>> + '_>;
}

/// How the states of an [`Analysis`] travel between processes.
#[derive(Debug)]
pub struct Packing<State> {
    pack: fn(&State) -> postcard::Result<Vec<u8>>,
    unpack: fn(&[u8]) -> postcard::Result<State>,
}

impl<State: Serialize + DeserializeOwned> Packing<State> {
    /// Packs them with serde. A state may fail to serialize; the caller then reads that slice itself.
    pub fn with_serde() -> Packing<State> {
        Packing {
            pack: |state| postcard::to_extend(state, VERSION.as_bytes().to_vec()),
            unpack: |bytes| postcard::from_bytes(bytes),
        }
    }
}

/// What a scan does at its first fold whose states can be packed. Later folds are local.
#[derive(Clone, Default)]
pub(super) struct Sharing(Arc<Mutex<Duty>>);

#[derive(Default)]
enum Duty {
    #[default]
    None,
    Ask(Arc<dyn Workers>),
    Fold(Slice),
    Answer(Vec<u8>),
}

impl Sharing {
    fn new(duty: Duty) -> Sharing {
        Sharing(Arc::new(Mutex::new(duty)))
    }

    fn replace(&self, duty: Duty) -> Duty {
        let mut own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut own, duty)
    }
}

impl<'t> Scan<'t> {
    /// Has `workers` fold the slices of the next analysis whose states have a [packing](Analysis::packing). The
    /// result stays the same.
    ///
    /// The caller still reads the first slice, and any that has damage or has lost events at its border.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use tracedat::{Result, Scan, Slice, Table, Timeline, Trace, Workers};
    ///
    /// fn analyse(scan: Scan<'_>) -> Result<Table> {
    ///     Timeline::new(scan).table()
    /// }
    ///
    /// /// A real one sends each slice to another machine.
    /// struct Cluster;
    ///
    /// impl Workers for Cluster {
    ///     fn states(&self, slices: Vec<Slice>) -> Box<dyn Iterator<Item = Result<Vec<u8>>>> {
    ///         let work = |slice| Trace::open("testdata/sched.dat")?.scan().state_of(&slice, analyse);
    ///         Box::new(slices.into_iter().map(work))
    ///     }
    /// }
    ///
    /// let trace = Trace::open("testdata/sched.dat")?;
    /// let table = analyse(trace.scan().slice_size(100_000).workers(Arc::new(Cluster)))?;
    /// assert!(table.rows().eq(analyse(trace.scan())?.rows()));
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn workers(mut self, workers: Arc<dyn Workers>) -> Scan<'t> {
        self.sharing = Sharing::new(Duty::Ask(workers));
        self
    }

    /// The job of one of the [workers](Self::workers): the packed state of a slice. `analyse` must do with this
    /// scan what the caller does with its own. The result is empty if the caller has to read the slice.
    pub fn state_of<T>(
        mut self,
        slice: &Slice,
        analyse: impl FnOnce(Scan<'t>) -> Result<T>,
    ) -> Result<Vec<u8>> {
        let sharing = Sharing::new(Duty::Fold(slice.clone()));
        self.sharing = sharing.clone();
        let result = analyse(self);
        match sharing.replace(Duty::None) {
            Duty::Answer(state) => Ok(state),
            _ => result.and(Err(Error::invalid("this analysis has no states to pack"))),
        }
    }

    /// `None` if this fold is local.
    pub(super) fn fold_with_workers<A: Analysis<'t>>(
        &self,
        slicer: &Slicer<'t>,
        analysis: &A,
        damage: &DamageLog,
    ) -> Option<Result<Total<'t, A::State>>> {
        let packing = analysis.packing()?;
        match self.sharing.replace(Duty::None) {
            Duty::Ask(workers) => Some(self.slices().and_then(|slices| {
                append_states(slicer, slices, analysis, &packing, &*workers, damage)
            })),
            Duty::Fold(slice) => Some(pack_slice(slicer, &slice, analysis, &packing).and_then(
                |state| {
                    self.sharing.replace(Duty::Answer(state));
                    Err(Error::new(ErrorKind::Cancelled, "the worker has its state"))
                },
            )),
            done => {
                self.sharing.replace(done);
                None
            }
        }
    }
}

fn pack_slice<'t, A: Analysis<'t>>(
    slicer: &Slicer<'t>,
    slice: &Slice,
    analysis: &A,
    packing: &Packing<A::State>,
) -> Result<Vec<u8>> {
    slicer.check(slice)?;
    let mut events = slicer.events(slice, analysis.needs_order());
    let state = match observe_all(analysis, slice, &mut events) {
        Ok(state) => state,
        // The caller will meet these itself, in their order.
        Err(error) if error.is_damage() || error.kind() == ErrorKind::NotSliceable => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(error),
    };
    if !events.take_gaps().is_empty() || events.take_damage().count() > 0 {
        return Ok(Vec::new());
    }
    Ok((packing.pack)(&state).unwrap_or_default())
}

fn append_states<'t, A: Analysis<'t>>(
    slicer: &Slicer<'t>,
    slices: Vec<Slice>,
    analysis: &A,
    packing: &Packing<A::State>,
    workers: &dyn Workers,
    damage: &DamageLog,
) -> Result<Total<'t, A::State>> {
    let (first, later) = slices.split_first().expect("every scan has a slice");
    let mut states = workers.states(later.to_vec());
    let mut total = Total::new(fold_slice(slicer, first, analysis), damage)?;
    for slice in later {
        let missing = || Error::invalid("the workers have sent too few states");
        let packed = states.next().ok_or_else(missing)??;
        // A worker could not tell its first event of the gaps before its slice.
        let folded = if packed.is_empty() || !total.gaps.is_empty() {
            fold_slice(slicer, slice, analysis)
        } else {
            let bytes = packed.strip_prefix(VERSION.as_bytes());
            let state = bytes.and_then(|bytes| (packing.unpack)(bytes).ok());
            Folded::of_state(state.ok_or_else(|| {
                Error::invalid(format!(
                    "a worker's state is not one that tracedat {VERSION} makes of this analysis"
                ))
            })?)
        };
        total.append(analysis, folded, damage)?;
    }
    Ok(total)
}
