//! The Common Trace Format, which LTTng writes. `docs/inputs.md` describes what is read.
//!
//! The metadata is parsed into [`classes`], and each class of events is [compiled](compile) into a
//! [`plan`] and a format. The files are [indexed](index) by their packets, which a scan then
//! [decodes](stream) in any order.

mod block_reader;
mod blocks;
mod carried;
mod classes;
mod compile;
mod decode;
mod discarded;
mod folders;
mod formats;
mod index;
mod json;
mod kernel_events;
mod meaning;
mod metadata;
mod packet;
mod plan;
mod running;
mod schema;
mod session;
mod shortcuts;
mod stream;
mod tsdl;

use std::path::Path;

use super::contents::Contents;
use super::settings::Settings;
use crate::base::error::Result;

/// Gives `None` if there is no trace in or below `root`.
pub(super) fn read(root: &Path, settings: &Settings) -> Result<Option<Contents>> {
    let folders = folders::find_traces(root)?;
    if folders.is_empty() {
        return Ok(None);
    }
    session::Session::read(root, &folders, settings).map(Some)
}
