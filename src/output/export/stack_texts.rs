//! Keeps what call chains have been encoded as. The same few come again and again, and looking up
//! their symbols would be most of an export's work.

use foldhash::HashMap;

use crate::Event;
use crate::format::kernel::StoredFrames;

const MOST_BYTES: usize = 4 << 20;

/// A kernel's address, and a chain of that kernel.
type Key = (usize, StoredFrames);

#[derive(Clone, Default)]
pub(super) struct StackTexts {
    texts: HashMap<Key, Vec<u8>>,
    bytes: usize,
    /// The last that was looked up, for its memory.
    key: Key,
}

impl StackTexts {
    /// Appends the text of an event's call chain. `encode` does that if the chain is new.
    pub(super) fn write(
        &mut self,
        event: &Event<'_>,
        out: &mut Vec<u8>,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        self.key.0 = std::ptr::from_ref(event.kernel()).addr();
        self.key.1.clear();
        self.key.1.add(event.callers());
        if let Some(text) = self.texts.get(&self.key) {
            return out.extend_from_slice(text);
        }
        let start = out.len();
        encode(out);
        if self.bytes > MOST_BYTES {
            self.texts.clear();
            self.bytes = 0;
        }
        self.bytes += out.len() - start;
        self.texts.insert(self.key.clone(), out[start..].to_vec());
    }
}
