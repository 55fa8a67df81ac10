//! The inputs that are read as they come: the kernel's ring buffers, and text from a pipe.

mod cpu;
mod pages;
mod poll;
mod text;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::contents::Contents;
use super::settings::Settings;
use crate::base::error::Result;
pub use poll::Stopper;

impl Settings {
    pub(crate) fn follow_path(&self, path: &Path, delay: Duration) -> Result<Contents> {
        match path.metadata() {
            Ok(metadata) if !metadata.is_dir() => self.follow_text(File::open(path)?),
            _ => pages::follow(path, delay, self),
        }
    }

    pub(crate) fn follow_text(&self, file: File) -> Result<Contents> {
        text::follow(file, self)
    }
}
