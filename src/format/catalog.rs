//! All the formats of one trace.

use std::sync::{Arc, OnceLock};

use super::event_format::Format;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::format::description::{CommonLayout, Description};
use crate::format::kernel::Kernel;

pub(crate) struct Catalog {
    formats: Vec<Format>,
    /// How many of them the file describes.
    listed: usize,
    /// By id, the position in `formats`. An unused id has one beyond the end.
    positions: Vec<u32>,
    /// Those that a live text shows only while it is read, by their ids after all others.
    later: Box<[OnceLock<Format>]>,
    unknown: Format,
    pub(crate) common: CommonLayout,
}

impl Catalog {
    pub(crate) fn new(descriptions: Vec<Description>, kernel: &Arc<Kernel>) -> Catalog {
        Catalog::with_implied(descriptions, None, kernel)
    }

    /// `implied` is a format that the file's events may have although it describes none such.
    pub(crate) fn with_implied(
        mut descriptions: Vec<Description>,
        implied: Option<Description>,
        kernel: &Arc<Kernel>,
    ) -> Catalog {
        let listed = descriptions.len();
        descriptions.extend(implied);
        let highest_id = descriptions.iter().map(|description| description.id).max();
        let mut positions = vec![u32::MAX; highest_id.map_or(0, |id| id as usize + 1)];
        // Of formats with the same id, the first counts.
        for (position, description) in descriptions.iter().enumerate().rev() {
            positions[description.id as usize] = position as u32;
        }
        let into_format = |description| Format::new(description, kernel.clone());
        Catalog {
            common: CommonLayout::of(&descriptions, kernel.abi),
            formats: descriptions.into_iter().map(into_format).collect(),
            listed,
            positions,
            later: Box::default(),
            unknown: into_format(Description::unknown(kernel.abi)),
        }
    }

    pub(crate) fn all(&self) -> &[Format] {
        &self.formats
    }

    pub(crate) fn listed(&self) -> &[Format] {
        &self.formats[..self.listed]
    }

    /// One more than the highest id.
    pub(crate) fn id_count(&self) -> usize {
        self.positions.len()
    }

    #[inline]
    pub(crate) fn by_id(&self, id: u32) -> &Format {
        let position = self.positions.get(id as usize);
        let format = position.and_then(|&position| self.formats.get(position as usize));
        format.unwrap_or_else(|| self.later_or_unknown(id))
    }

    #[cold]
    fn later_or_unknown(&self, id: u32) -> &Format {
        let slot = (id as usize)
            .checked_sub(self.positions.len())
            .and_then(|position| self.later.get(position));
        slot.and_then(OnceLock::get).unwrap_or(&self.unknown)
    }
}

#[cfg(all(feature = "live", target_os = "linux"))]
impl Catalog {
    pub(crate) fn with_room_for_later(self) -> Catalog {
        // A kernel has fewer kinds of event.
        const MOST_LATER: usize = 4096;
        Catalog {
            later: (0..MOST_LATER).map(|_| OnceLock::new()).collect(),
            ..self
        }
    }

    /// The id that the next format will have.
    pub(crate) fn later_id(&self) -> usize {
        self.positions.len() + self.later.partition_point(|slot| slot.get().is_some())
    }

    pub(crate) fn add_later(&self, description: Description, kernel: &Arc<Kernel>) {
        if let Some(slot) = self.later.get(self.later_id() - self.positions.len()) {
            slot.get_or_init(|| Format::new(description, kernel.clone()));
        }
    }
}

/// Finds `name`, `system/name` or `system:name` among `formats`.
pub(crate) fn find_format<'f>(
    formats: impl Iterator<Item = &'f Format> + Clone,
    name: &str,
) -> Result<&'f Format> {
    // The name of one of perf's counters may have these marks itself.
    if name.contains(['/', ':'])
        && let Some(counter) = formats.clone().find(|format| format.name() == name)
    {
        return Ok(counter);
    }
    let (system, bare) = name
        .split_once(['/', ':'])
        .map_or((None, name), |(system, bare)| (Some(system), bare));
    let is_match = |format: &&Format| {
        format.description.names().any(|name| name == bare)
            && system.is_none_or(|system| {
                format.system() == system || format.system() == Description::UNNAMED_SYSTEM
            })
    };
    let matches: Vec<_> = formats.clone().filter(is_match).collect();
    match matches[..] {
        [first, ..]
            if matches
                .iter()
                .all(|format| format.system() == first.system()) =>
        {
            Ok(first)
        }
        [] => {
            let hint = suggestion(bare, formats.map(Format::to_string));
            Err(Error::new(
                ErrorKind::NotFound,
                format!("no event is called `{name}`{hint}"),
            ))
        }
        _ => {
            let names: Vec<_> = matches.iter().map(|format| format!("`{format}`")).collect();
            Err(Error::new(
                ErrorKind::Ambiguous,
                format!("`{name}` could be {}", names.join(" or ")),
            ))
        }
    }
}
