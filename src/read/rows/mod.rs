//! Events as the caller's own structs, through serde.

mod cell;
mod plan;
mod trial;

use std::any::type_name;
use std::fmt;

use foldhash::HashMap;
use serde::Deserialize;

use crate::base::error::Result;
use crate::format::description::FormatId;
use crate::read::loss::Loss;
use crate::read::scan::{Events, Scan};
use plan::Plan;

/// Fills a struct from each event of a scan. Its field names are resolved once.
///
/// | Name | Gives |
/// |---|---|
/// | That of an event's field | Its value, as any integer that holds all its values, a `bool`, a string, bytes or a sequence |
/// | `FIELD_name` | The [name](crate::Event::name_of) of that field's value, as a string or an enum |
/// | `common_timestamp`, `common_sequence`, `common_cpu`, `common_pid`, `common_tgid`, `common_comm`, `common_buffer`, `common_flags`, `common_preempt_count`, `common_message` | What exports have in these columns |
/// | `common_follows_gap` | [`Event::follows_gap`](crate::Event::follows_gap) |
///
/// A string has U+FFFD for what is not UTF-8. A name that some selected format lacks needs an
/// `Option` or a default.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Switch<'a> {
///     common_timestamp: u64,
///     prev_comm: &'a str,
///     prev_state_name: &'a str,
///     next_pid: i32,
/// }
///
/// # let trace = tracedat::Trace::open("testdata/sched.dat")?;
/// let mut rows = tracedat::Rows::new(trace.scan().select("sched_switch")?);
/// while let Some(switch) = rows.next_row::<Switch>()? {
///     println!("{} gives way to {} in {}", switch.prev_comm, switch.next_pid, switch.prev_state_name);
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
pub struct Rows<'t> {
    scan: Scan<'t>,
    /// Started once the first type is known.
    events: Option<Events<'t>>,
    /// The type that the plans are for.
    type_name: &'static str,
    plans: Vec<Plan<'t>>,
    positions: HashMap<FormatId, usize>,
    /// The position of the plan that was used last.
    current: usize,
    sequence: u64,
}

impl<'t> Rows<'t> {
    /// The rows of a trace or a scan.
    pub fn new(source: impl Into<Scan<'t>>) -> Rows<'t> {
        Rows {
            scan: source.into(),
            events: None,
            type_name: "",
            plans: Vec::new(),
            positions: HashMap::default(),
            current: 0,
            sequence: 0,
        }
    }

    /// The next row, which may borrow from its event.
    ///
    /// The first call checks `T` against every format that the scan selects, before it reads any
    /// event. A field that is missing, or a type that cannot hold a field's values, is an error.
    #[inline]
    pub fn next_row<'r, T: Deserialize<'r>>(&'r mut self) -> Result<Option<T>> {
        // Comparing addresses first makes this cost nothing.
        if !std::ptr::eq(self.type_name, type_name::<T>()) && self.type_name != type_name::<T>() {
            self.prepare::<T>()?;
        }
        let Some(events) = &mut self.events else {
            return Ok(None);
        };
        let Some(event) = events.next_ref()? else {
            return Ok(None);
        };
        let format = event.format();
        if self
            .plans
            .get(self.current)
            .is_none_or(|plan| plan.format != format)
        {
            self.current = match self.positions.get(&format.unique_id()) {
                Some(&position) => position,
                None => {
                    self.plans.push(Plan::new::<T>(format)?);
                    *self
                        .positions
                        .entry(format.unique_id())
                        .or_insert(self.plans.len() - 1)
                }
            };
        }
        self.sequence += 1;
        self.plans[self.current]
            .read(event, self.sequence - 1)
            .map(Some)
    }

    /// An iterator over rows that borrow nothing. `T` is checked at once.
    pub fn into_iter_of<T: for<'r> Deserialize<'r>>(
        mut self,
    ) -> Result<impl Iterator<Item = Result<T>> + use<'t, T>> {
        self.prepare::<T>()?;
        Ok(std::iter::from_fn(move || self.next_row().transpose()))
    }

    /// See [`Events::trailing_losses`].
    pub fn trailing_losses(&self) -> &[Loss<'t>] {
        self.events.as_ref().map_or(&[], Events::trailing_losses)
    }

    #[cold]
    fn prepare<'r, T: Deserialize<'r>>(&mut self) -> Result<()> {
        let formats = self.scan.selected_formats();
        let chooses_formats = formats.is_some();
        let formats = formats.unwrap_or_else(|| self.scan.known_formats());
        self.plans = formats
            .iter()
            .map(|format| Plan::new::<T>(format))
            .collect::<Result<_>>()?;
        self.positions = formats
            .iter()
            .map(|format| format.unique_id())
            .zip(0..)
            .collect();
        self.type_name = type_name::<T>();
        if self.events.is_none() {
            let mut scan = self.scan.clone();
            if self.plans.iter().any(Plan::needs_task_names) {
                scan = scan.learn_task_names();
            }
            // A filter lets the stack records of its events through, and they are no rows.
            if chooses_formats {
                scan = scan.formats(formats);
            }
            self.events = Some(scan.events());
        }
        Ok(())
    }
}

impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows")
            .field("scan", &self.scan)
            .finish_non_exhaustive()
    }
}
