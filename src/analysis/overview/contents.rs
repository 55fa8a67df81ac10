//! Counts what a trace holds, and says it in a few lines.

use std::cmp::Reverse;

use crate::analysis::roles::Roles;
use crate::analysis::words::{self, counted};
use crate::{Analysis, Event, Loss, Result, Scan, Slice};

const SYSTEMS_NAMED: usize = 8;

pub(super) struct Count<'t> {
    /// Each format's position in `systems`.
    roles: Roles<usize>,
    systems: Vec<&'t str>,
}

#[derive(Default)]
pub(super) struct Contents {
    by_system: Vec<u64>,
    pub(super) gaps: u64,
}

impl<'t> Count<'t> {
    pub(super) fn new(scan: &Scan<'t>) -> Count<'t> {
        let mut systems = Vec::from_iter(
            scan.known_formats()
                .into_iter()
                .map(|format| format.system()),
        );
        systems.sort_unstable();
        systems.dedup();
        let (roles, _) = Roles::bind(scan, |format, _| {
            systems.binary_search(&format.system()).ok()
        });
        Count { roles, systems }
    }

    /// The first line of an overview.
    pub(super) fn describe(&self, contents: &Contents, scan: &Scan<'_>, length: u64) -> String {
        let mut counts = Vec::from_iter(
            self.systems
                .iter()
                .zip(&contents.by_system)
                .filter(|(_, count)| **count > 0),
        );
        counts.sort_by_key(|&(_, count)| Reverse(count));
        let mut named = Vec::from_iter(
            counts
                .iter()
                .take(SYSTEMS_NAMED)
                .map(|(system, count)| format!("{count} of {system}")),
        );
        named.extend((counts.len() > SYSTEMS_NAMED).then(|| {
            format!(
                "and {} more",
                counted((counts.len() - SYSTEMS_NAMED) as u64, "system")
            )
        }));
        let kernel = scan
            .traces()
            .first()
            .and_then(|trace| trace.metadata().uname());
        let kernel = kernel
            .map(|uname| format!(" under Linux {}", uname.release()))
            .unwrap_or_default();
        let (events, cpus) = (
            counted(contents.by_system.iter().sum(), "event"),
            counted(scan.cpu_count().into(), "CPU"),
        );
        let opening = format!(
            "{events} in {} on {cpus}{kernel}",
            words::duration(length, scan.clock())
        );
        if named.is_empty() {
            format!("{opening}.")
        } else {
            format!("{opening}: {}.", named.join(", "))
        }
    }
}

impl<'t> Analysis<'t> for &Count<'t> {
    type State = Contents;
    type Output = Contents;

    fn start(&self, _: &Slice) -> Contents {
        Contents {
            by_system: vec![0; self.systems.len()],
            gaps: 0,
        }
    }

    #[inline(always)]
    fn observe(&self, contents: &mut Contents, event: &Event<'t>) -> Result<()> {
        if let Some(&system) = self.roles.of(event) {
            contents.by_system[system] += 1;
        }
        if event.follows_gap() {
            contents.gaps += event.losses_begun().len() as u64;
        }
        Ok(())
    }

    fn append(&self, earlier: &mut Contents, later: Contents) -> Result<()> {
        for (own, later) in earlier.by_system.iter_mut().zip(later.by_system) {
            *own += later;
        }
        earlier.gaps += later.gaps;
        Ok(())
    }

    fn finish(&self, mut contents: Contents, trailing_losses: &[Loss<'t>]) -> Result<Contents> {
        contents.gaps += trailing_losses.len() as u64;
        Ok(contents)
    }
}
