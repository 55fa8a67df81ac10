//! Learns task names from scheduling events, for the pids that a file's table lacks.

use crate::base::int_map::IntMap;
use crate::file::tables::LONGEST_TASK_NAME;
use crate::format::{Field, FieldKind, Storage};
use crate::model::Trace;

const COMMON_PID: u16 = 4;
const NAMING_FIELDS: [(&str, &str); 5] = [
    ("prev_pid", "prev_comm"),
    ("next_pid", "next_comm"),
    ("pid", "comm"),
    ("child_pid", "child_comm"),
    ("pid", "newcomm"),
];

pub(super) struct NameLearner<'t> {
    trace: &'t Trace,
    /// By format id: pairs of a pid and its name.
    sources: Vec<Vec<(&'t Field, &'t Field)>>,
    /// By format id, and last for any other: where the pids of its sources lie, or else the common one.
    pid_offsets: Vec<Option<[u16; 2]>>,
    learnt: IntMap<i32, Vec<u8>>,
    /// A cache of pids that the table has, by their low bits.
    listed: Box<[i32; 256]>,
}

impl<'t> NameLearner<'t> {
    pub(super) fn new(trace: &'t Trace) -> NameLearner<'t> {
        let mut sources = vec![Vec::new(); trace.file.catalog.id_count()];
        for format in trace
            .formats()
            .iter()
            .filter(|format| matches!(format.system(), "sched" | "task"))
        {
            let pairs = NAMING_FIELDS
                .iter()
                .filter_map(|(pid, name)| format.find(pid).zip(format.find(name)));
            sources[format.id() as usize] = pairs
                .filter(|(pid, name)| pid.is_integer() && name.kind() == FieldKind::Text)
                .collect();
        }
        let offset = |(pid, _): &(&Field, &Field)| {
            u16::try_from(pid.offset())
                .ok()
                .filter(|_| pid.storage == Storage::Fixed && pid.size() == 4)
        };
        let offsets = |pairs: &Vec<_>| match &pairs[..] {
            _ if trace.abi().is_big_endian() => None,
            [] => Some([COMMON_PID; 2]),
            [only] => Some([offset(only)?; 2]),
            [first, second] => Some([offset(first)?, offset(second)?]),
            _ => None,
        };
        let pid_offsets = sources.iter().map(offsets).chain([None]).collect();
        NameLearner {
            trace,
            sources,
            pid_offsets,
            learnt: IntMap::default(),
            listed: Box::new([0; 256]),
        }
    }

    #[inline]
    fn is_listed(listed: &mut [i32; 256], trace: &Trace, pid: i32) -> bool {
        let slot = &mut listed[usize::from(pid as u8)];
        if *slot != pid && trace.task_name_bytes(pid).is_some() {
            *slot = pid;
        }
        *slot == pid
    }

    /// Returns whether the event's own task is missing from the table.
    #[inline]
    pub(super) fn observe(&mut self, payload: &[u8]) -> bool {
        self.has_only_listed_pids(payload) != Some(true) && self.learn(payload)
    }

    /// Nearly every event has, and this tells without a branch on its format.
    #[inline]
    fn has_only_listed_pids(&self, payload: &[u8]) -> Option<bool> {
        let id = self.trace.file.catalog.common.type_id(payload) as usize;
        let [first, second] = self.pid_offsets[id.min(self.pid_offsets.len() - 1)]?;
        let is_listed = |offset: u16| {
            let pid = i32::from_le_bytes(*payload.get(offset.into()..)?.first_chunk()?);
            Some(self.listed[usize::from(pid as u8)] == pid)
        };
        Some(is_listed(COMMON_PID)? & is_listed(first)? & is_listed(second)?)
    }

    fn learn(&mut self, payload: &[u8]) -> bool {
        let common = &self.trace.file.catalog.common;
        for (pid, name) in self
            .sources
            .get(common.type_id(payload) as usize)
            .into_iter()
            .flatten()
        {
            if let Some(pid) = pid.bits(payload).map(|pid| pid as i32)
                && !Self::is_listed(&mut self.listed, self.trace, pid)
                && let Some(name) = name.text(payload)
            {
                let known = self.learnt.entry(pid).or_default();
                known.clear();
                known.extend_from_slice(&name[..name.len().min(LONGEST_TASK_NAME)]);
            }
        }
        !Self::is_listed(&mut self.listed, self.trace, common.pid(payload))
    }

    pub(super) fn learnt(&self, pid: i32) -> Option<&[u8]> {
        self.learnt.get(&pid).map(Vec::as_slice)
    }
}
