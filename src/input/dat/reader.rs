//! A checked cursor over the container's integers, strings and blobs.

use std::borrow::Cow;

use crate::base::abi::Abi;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::shared::SharedBytes;
use crate::base::strings::lossy;
use crate::input::source::Source;

const LONGEST_NAME: usize = 512;

#[derive(Clone)]
pub(super) struct Reader<'a> {
    source: &'a Source,
    pub(super) abi: Abi,
    pub(super) at: u64,
    /// Where the enclosing section ends, if there is one.
    end: Option<u64>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(source: &'a Source, abi: Abi, at: u64) -> Reader<'a> {
        Reader {
            source,
            abi,
            at,
            end: None,
        }
    }

    pub(super) fn limited(self, size: u64) -> Reader<'a> {
        Reader {
            end: Some(self.at.saturating_add(size)),
            ..self
        }
    }

    pub(super) fn remaining(&self) -> u64 {
        self.end
            .unwrap_or(u64::MAX)
            .min(self.source.len())
            .saturating_sub(self.at)
    }

    /// Here and below, `what` names the item in the error if there are too few bytes.
    pub(super) fn skip(&mut self, size: u64, what: &str) -> Result<()> {
        if size > self.remaining() {
            let error = match self.end {
                Some(end) if end <= self.source.len() => {
                    Error::damaged(format!("{what} runs past its section's end"))
                }
                _ => Error::new(ErrorKind::Truncated, format!("the file ends inside {what}")),
            };
            return Err(error.at(self.at));
        }
        self.at += size;
        Ok(())
    }

    pub(super) fn bytes(&mut self, size: u64, what: &str) -> Result<Cow<'a, [u8]>> {
        let at = self.at;
        self.skip(size, what)?;
        let size = usize::try_from(size)
            .map_err(|_| Error::damaged(format!("{what} does not fit in memory")).at(at))?;
        self.source.read(at, size)
    }

    pub(super) fn number(&mut self, size: usize, what: &str) -> Result<u64> {
        let bytes = self.bytes(size as u64, what)?;
        Ok(self.abi.read(&bytes, 0, size).unwrap_or(0))
    }

    pub(super) fn u32(&mut self, what: &str) -> Result<u32> {
        Ok(self.number(4, what)? as u32)
    }

    pub(super) fn u64(&mut self, what: &str) -> Result<u64> {
        self.number(8, what)
    }

    /// A byte count of `count_size` bytes, then that many bytes, which may be at most `limit`.
    pub(super) fn blob(
        &mut self,
        count_size: usize,
        limit: usize,
        what: &str,
    ) -> Result<Cow<'a, [u8]>> {
        let size = self.number(count_size, what)?;
        if size > limit as u64 && size <= self.remaining() {
            return Err(Error::damaged(format!("{what} claims {size} bytes")).at(self.at));
        }
        self.bytes(size, what)
    }

    /// Keeps `bytes`, which were the last to be read. If they are in memory, that takes no copy.
    pub(super) fn keep(&self, bytes: Cow<'_, [u8]>) -> SharedBytes {
        match self.source {
            Source::Memory(whole) => SharedBytes {
                whole: whole.clone(),
                range: self.at as usize - bytes.len()..self.at as usize,
            },
            _ => bytes.into_owned().into(),
        }
    }

    /// Reads a string that ends in a NUL.
    pub(super) fn name(&mut self, what: &str) -> Result<String> {
        let bytes = self
            .clone()
            .bytes(self.remaining().min(LONGEST_NAME as u64), what)?;
        let length = bytes
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(bytes.len());
        if length == LONGEST_NAME {
            return Err(Error::damaged(format!("{what} has no end")).at(self.at));
        }
        self.skip(length as u64 + 1, what)?;
        Ok(lossy(&bytes[..length]))
    }

    /// Consumes `tag` if it comes next.
    pub(super) fn accept(&mut self, tag: &[u8]) -> bool {
        let found = self
            .clone()
            .bytes(tag.len() as u64, "")
            .is_ok_and(|bytes| *bytes == *tag);
        if found {
            self.at += tag.len() as u64;
        }
        found
    }

    pub(super) fn expect(&mut self, tag: &[u8]) -> Result<()> {
        let at = self.at;
        let what = format!("the tag `{}`", lossy(tag).trim_end_matches(['\0', ' ']));
        if *self.bytes(tag.len() as u64, &what)? != *tag {
            return Err(Error::damaged(format!("{what} is missing")).at(at));
        }
        Ok(())
    }
}
