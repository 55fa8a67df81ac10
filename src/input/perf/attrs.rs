//! All that a recording has recorded, and which of it a record belongs to.

use foldhash::HashMap;

use super::attr::{Attr, Parts, Sample};
use super::records::{Record, kind};
use super::words::Words;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;

/// An event has an id for each CPU and thread that it was opened on.
const MOST_IDS: usize = 1 << 22;
const RECENT_IDS: usize = 1024;

#[derive(Clone)]
pub(super) struct Attrs {
    abi: Abi,
    pub(super) list: Vec<Attr>,
    pub(super) by_id: HashMap<u64, usize>,
    /// By its low bits, the last such id with its position. The kernel counts ids up, so these are mostly all.
    recent_ids: Vec<Option<(u64, usize)>>,
    /// False until there is an attr.
    has_times_in_one_place: bool,
}

impl Attrs {
    pub(super) fn new(abi: Abi) -> Attrs {
        Attrs {
            abi,
            list: Vec::new(),
            by_id: HashMap::default(),
            recent_ids: vec![None; RECENT_IDS],
            has_times_in_one_place: false,
        }
    }

    pub(super) fn add(&mut self, attr: &[u8], ids: &[u8], limits: &Limits) -> Result<()> {
        if self.list.len() >= limits.formats {
            return Err(Error::limit(
                "the number of recorded events",
                limits.formats,
                "max_formats",
            ));
        }
        let attr = Attr::parse(attr, self.abi)
            .ok_or_else(|| Error::damaged("an event's attributes are too short"))?;
        for id in Words::new(ids, self.abi).numbers() {
            let is_taken = self.by_id.insert(id, self.list.len()).is_some();
            if is_taken || self.by_id.len() > MOST_IDS {
                return Err(Error::damaged(format!(
                    "the event id {id} is given twice, or there are too many"
                )));
            }
            self.recent_ids[id as usize % RECENT_IDS] = Some((id, self.list.len()));
        }
        self.has_times_in_one_place = self.list.first().is_none_or(|first| {
            self.has_times_in_one_place && first.time_offset() == attr.time_offset()
        });
        self.list.push(attr);
        Ok(())
    }

    /// Adds the attr that a record of a pipe has.
    pub(super) fn add_record(&mut self, record: Record<'_>, limits: &Limits) -> Result<()> {
        let size = self.abi.read(record.body, 4, 4).unwrap_or(0) as usize;
        let (attr, ids) = record.body.split_at_checked(size).unwrap_or_default();
        self.add(attr, ids, limits)
            .map_err(|error| error.at(record.at))
    }

    /// Adds the ids that simpleperf has got for CPUs and threads that came later.
    pub(super) fn add_ids(&mut self, record: Record<'_>) {
        let mut numbers = Words::new(record.body, self.abi).numbers().skip(1);
        while let Some((position, id)) = numbers.next().zip(numbers.next()) {
            if position < self.list.len() as u64 && self.by_id.len() < MOST_IDS {
                self.by_id.entry(id).or_insert(position as usize);
            }
        }
    }

    /// The position of a sample's attr.
    #[inline]
    pub(super) fn position_of(&self, body: &[u8]) -> Option<usize> {
        let Some(offset) = self
            .list
            .first()?
            .id_offset()
            .filter(|_| self.list.len() > 1)
        else {
            return Some(0);
        };
        let id = self.abi.read(body, offset, 8)?;
        match self.recent_ids[id as usize % RECENT_IDS] {
            Some((recent, position)) if recent == id => Some(position),
            // What a recorder has made up itself has no id.
            _ => self.by_id.get(&id).copied().or((id == 0).then_some(0)),
        }
    }

    /// `body` is that of a record other than a sample.
    pub(super) fn trailer<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        // Trailers differ between attrs only if they end in an id.
        let mut attr = self.list.first()?;
        if attr.parts.contains(Parts::IDENTIFIER)
            && let Some(&own) =
                self.by_id
                    .get(&self.abi.read(body, body.len().checked_sub(8)?, 8)?)
        {
            attr = &self.list[own];
        }
        attr.read_trailer(body, self.abi)
    }

    #[inline]
    pub(super) fn time_of(&self, record: Record<'_>) -> Option<u64> {
        if record.kind != kind::SAMPLE {
            return Some(self.trailer(record.body)?.time);
        }
        // perf nearly always gives all attrs their time in the same place.
        let position = if self.has_times_in_one_place {
            0
        } else {
            self.position_of(record.body)?
        };
        self.abi
            .read(record.body, self.list[position].time_offset()?, 8)
    }
}
