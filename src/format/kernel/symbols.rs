//! The kernel's symbol table.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::base::strings::lines;

/// No function or variable is this large; such a gap lies between the kernel and its modules.
const LARGEST_SYMBOL: u64 = 32 << 20;

/// The traced kernel's symbols. The table is empty if the recorder was not allowed to see
/// addresses.
#[derive(Default)]
pub struct Symbols {
    text: Arc<Vec<u8>>,
    /// Sorted by address; aliases stay in the file's order.
    entries: Vec<(u64, Range<u32>)>,
}

/// A kernel function or variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol<'t> {
    address: u64,
    size: Option<u64>,
    name: &'t [u8],
    module: Option<&'t [u8]>,
}

impl<'t> Symbol<'t> {
    /// Where it starts.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The distance to the next symbol, if there is one.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Its name.
    pub fn name(&self) -> Cow<'t, str> {
        String::from_utf8_lossy(self.name)
    }

    /// Its module, unless it is built in.
    pub fn module(&self) -> Option<Cow<'t, str>> {
        self.module.map(String::from_utf8_lossy)
    }

    pub(crate) fn name_bytes(&self) -> &'t [u8] {
        self.name
    }

    pub(crate) fn module_bytes(&self) -> Option<&'t [u8]> {
        self.module
    }
}

/// Without a branch on each digit, which a table of addresses would often mispredict.
fn parse_address(digits: &[u8]) -> Option<u64> {
    let is_hex = digits
        .iter()
        .fold(true, |is_hex, digit| is_hex & digit.is_ascii_hexdigit());
    let address = digits.iter().fold(0, |address, &digit| {
        address << 4 | u64::from((digit & 15) + 9 * (digit >> 6))
    });
    (is_hex && (1..=16).contains(&digits.len())).then_some(address)
}

impl Symbols {
    /// Also returns the number of the first malformed line.
    pub(crate) fn parse(text: Vec<u8>) -> (Symbols, Option<usize>) {
        let mut entries = Vec::new();
        let mut malformed = None;
        let mut start = 0;
        for (index, line) in lines(&text[..text.len().min(u32::MAX as usize)]).enumerate() {
            let digits = memchr::memchr(b' ', line).unwrap_or(line.len());
            match (parse_address(&line[..digits]), &line[digits..]) {
                // Hidden addresses, absolute symbols and ARM's mapping symbols name no code.
                (Some(0), _)
                | (Some(_), [b' ', b'A' | b'a', b' ', ..] | [b' ', _, b' ', b'$', ..]) => {}
                (Some(address), [b' ', _, b' ', _, ..]) if line.len() < 1024 => {
                    let name_start = start + digits + " T ".len();
                    let line_end = start + line.len();
                    entries.push((address, name_start as u32..line_end as u32));
                }
                // Old kernels print a null address like this.
                _ if line.is_empty() || line.trim_ascii_start().starts_with(b"(null)") => {}
                _ => malformed = malformed.or(Some(index + 1)),
            }
            start += line.len() + 1;
        }
        entries.sort_by_key(|(address, _)| *address);
        (
            Symbols {
                text: text.into(),
                entries,
            },
            malformed,
        )
    }

    /// A table in which each symbol has moved back by its `shift`. One that has none is left out.
    pub(crate) fn moved_back(&self, shift: impl Fn(&Symbol<'_>) -> Option<u64>) -> Symbols {
        let mut entries = Vec::new();
        for (symbol, (address, name)) in self.iter().zip(&self.entries) {
            if let Some(shift) = shift(&symbol) {
                entries.push((address.wrapping_sub(shift), name.clone()));
            }
        }
        entries.sort_by_key(|(address, _)| *address);
        Symbols {
            text: self.text.clone(),
            entries,
        }
    }

    /// The symbol that `address` lies in. Of aliases it gives the first, as the kernel does.
    pub fn resolve(&self, address: u64) -> Option<Symbol<'_>> {
        let after = self.entries.partition_point(|(start, _)| *start <= address);
        let start = self.entries.get(after.checked_sub(1)?)?.0;
        let first = match after.checked_sub(2) {
            Some(before) if self.entries[before].0 == start => {
                self.entries.partition_point(|(at, _)| *at < start)
            }
            _ => after - 1,
        };
        let symbol = self.symbol(first, after);
        (address == start || (symbol.size.is_some() && address - start < LARGEST_SYMBOL))
            .then_some(symbol)
    }

    /// The first symbol with this name. This searches the whole table.
    pub fn find(&self, name: &str) -> Option<Symbol<'_>> {
        self.iter().find(|symbol| symbol.name == name.as_bytes())
    }

    /// All symbols, by address.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        let mut after = 0;
        self.entries
            .iter()
            .enumerate()
            .map(move |(index, (address, _))| {
                after += self.entries[after..]
                    .iter()
                    .take_while(|(start, _)| start <= address)
                    .count();
                self.symbol(index, after)
            })
    }

    /// The number of symbols.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no symbols.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `after` is the first entry with a higher address, which gives the size.
    fn symbol(&self, index: usize, after: usize) -> Symbol<'_> {
        let (address, range) = &self.entries[index];
        let text = &self.text[range.start as usize..range.end as usize];
        let bracket = text
            .strip_suffix(b"]")
            .and_then(|text| text.iter().rposition(|&byte| byte == b'['));
        let (name, module) = match bracket {
            Some(at) => (
                text[..at].trim_ascii_end(),
                Some(&text[at + 1..text.len() - 1]),
            ),
            None => (text, None),
        };
        Symbol {
            address: *address,
            size: self.entries.get(after).map(|(next, _)| next - address),
            name,
            module,
        }
    }
}

impl fmt::Debug for Symbols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Symbols({} entries)", self.len())
    }
}
