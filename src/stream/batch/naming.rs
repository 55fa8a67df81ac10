//! The events that tell a task's name.

use crate::format::Catalog;
use crate::format::description::{Field, FieldKind};
use crate::format::kernel::LONGEST_TASK_NAME;

/// Fields that give a pid and its name. Of two that fit one event, the later one is newer.
const NAMING_FIELDS: [(&str, &str); 5] = [
    ("prev_pid", "prev_comm"),
    ("next_pid", "next_comm"),
    ("pid", "comm"),
    ("child_pid", "child_comm"),
    ("pid", "newcomm"),
];

/// A task that an event names.
pub(super) struct Named<'p> {
    pub(super) pid: i32,
    /// It may go on after a NUL.
    pub(super) name: &'p [u8],
    /// Whether the event gives this task the CPU.
    pub(super) runs_next: bool,
}

/// By format id, the pairs of fields that hold a pid and its name.
pub(super) struct NamingEvents<'t>(Vec<Vec<(&'t Field, &'t Field)>>);

impl<'t> NamingEvents<'t> {
    /// `None` if the catalog has no such event.
    pub(super) fn of(catalog: &'t Catalog) -> Option<NamingEvents<'t>> {
        let mut by_id = Vec::new();
        for format in catalog.all() {
            if !matches!(format.system(), "sched" | "task") {
                continue;
            }
            by_id.resize(by_id.len().max(format.id() as usize + 1), Vec::new());
            by_id[format.id() as usize] = NAMING_FIELDS
                .iter()
                .filter_map(|(pid, name)| format.find_field(pid).zip(format.find_field(name)))
                .filter(|(pid, name)| pid.is_integer() && name.kind() == FieldKind::Text)
                .collect();
        }
        by_id
            .iter()
            .any(|pairs| !pairs.is_empty())
            .then_some(NamingEvents(by_id))
    }

    #[inline]
    pub(super) fn named_in<'p>(
        &self,
        format_id: u32,
        payload: &'p [u8],
    ) -> impl Iterator<Item = Named<'p>> {
        let pairs = self.0.get(format_id as usize).into_iter().flatten();
        pairs.filter_map(move |(pid, name)| {
            let name = name.try_bytes(payload)?;
            Some(Named {
                pid: pid.try_uint(payload)? as i32,
                name: &name[..name.len().min(LONGEST_TASK_NAME)],
                runs_next: pid.name() == "next_pid",
            })
        })
    }
}
