//! Binds an analysis to the formats that it understands.

use crate::base::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::format::Format;
use crate::scan::Scan;
use crate::trace::Trace;
use foldhash::HashMap;

/// What each format means to an analysis, with its fields looked up.
pub(super) struct Roles<Role> {
    /// By format key; with the buffer that the format was first seen in.
    by_format: HashMap<u64, (Role, Option<usize>)>,
}

impl<Role> Roles<Role> {
    /// Also narrows `scan` to those formats.
    pub(super) fn bind<'t>(
        scan: &Scan<'t>,
        role_of: impl Fn(&'t Format, &'t Trace) -> Option<Role>,
    ) -> (Roles<Role>, Scan<'t>) {
        let formats = scan
            .traces()
            .iter()
            .flat_map(|&trace| trace.formats().iter().map(move |format| (format, trace)));
        let bound: Vec<_> = formats
            .filter_map(|(format, trace)| Some((format, role_of(format, trace)?)))
            .collect();
        let scan = scan
            .clone()
            .formats(bound.iter().map(|(format, _)| *format));
        (
            Roles {
                by_format: bound
                    .into_iter()
                    .map(|(format, role)| (format.key(), (role, None)))
                    .collect(),
            },
            scan,
        )
    }

    /// An event that several instances recorded counts only in the first that shows one.
    #[inline]
    pub(super) fn of(&mut self, event: &Event<'_>) -> Option<&Role> {
        let (role, buffer) = self.by_format.get_mut(&event.format().key())?;
        (*buffer.get_or_insert(event.stream().buffer) == event.stream().buffer).then_some(role)
    }
}

pub(super) fn nothing_recorded(scan: &Scan<'_>, what: &str, options: &str) -> Result<()> {
    let message = format!(
        "the trace, or the selected part of it, has no {what} events; record them with `trace-cmd record {options}`"
    );
    Err(Error::new(ErrorKind::Unsupported, message)
        .in_file(scan.traces().first().and_then(|trace| trace.path())))
}

/// The element at `index`, which is a small number such as a CPU's.
#[inline]
pub(super) fn grown_to<T: Default>(list: &mut Vec<T>, index: u32) -> &mut T {
    if index as usize >= list.len() {
        list.resize_with(index as usize + 1, T::default);
    }
    &mut list[index as usize]
}
