//! The values that fields yield.

use std::fmt;

use crate::base::abi::{Abi, extend};
use crate::base::strings::until_nul;

/// A field's value in one event.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A signed integer of any size.
    Signed(i64),
    /// An unsigned integer or a pointer.
    Unsigned(u64),
    /// A string without its NUL. It need not be UTF-8.
    Text(&'a [u8]),
    /// An array of integers.
    Array(Array<'a>),
    /// An array of strings, as probes record them.
    TextArray(TextArray<'a>),
    /// A set of CPUs.
    CpuMask(CpuMask<'a>),
    /// Bytes of unknown structure.
    Bytes(&'a [u8]),
    /// A floating-point number. Two are equal if their bits are.
    Float(f64),
}

impl PartialEq for Value<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Value::Signed(own), Value::Signed(other)) => own == other,
            (Value::Unsigned(own), Value::Unsigned(other)) => own == other,
            (Value::Text(own), Value::Text(other)) | (Value::Bytes(own), Value::Bytes(other)) => {
                own == other
            }
            (Value::Array(own), Value::Array(other)) => own == other,
            (Value::TextArray(own), Value::TextArray(other)) => own == other,
            (Value::CpuMask(own), Value::CpuMask(other)) => own == other,
            (Value::Float(own), Value::Float(other)) => own.to_bits() == other.to_bits(),
            _ => false,
        }
    }
}

impl Eq for Value<'_> {}

impl<'a> Value<'a> {
    /// An integer, if it is one and fits.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::Signed(number) => Some(number),
            Value::Unsigned(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// An integer, if it is one and is not negative.
    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Value::Signed(number) => number.try_into().ok(),
            Value::Unsigned(number) => Some(number),
            _ => None,
        }
    }

    /// A floating-point number, or the nearest one to an integer.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Signed(number) => Some(number as f64),
            Value::Unsigned(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    /// A string, if it is one and is UTF-8.
    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Value::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// The bytes of a string or of [`Value::Bytes`].
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// An array of integers in an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) element_size: u8,
    pub(crate) signed: bool,
    pub(crate) abi: Abi,
}

impl<'a> Array<'a> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element_size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes in one element.
    pub fn element_size(&self) -> usize {
        self.element_size.into()
    }

    /// Whether the elements are signed.
    pub fn is_signed(&self) -> bool {
        self.signed
    }

    /// One element, converted as [`Event::int`](crate::Event::int) does.
    pub fn int(&self, index: usize) -> Option<i64> {
        self.uint(index).map(|bits| bits as i64)
    }

    /// One element, converted as [`Event::uint`](crate::Event::uint) does.
    pub fn uint(&self, index: usize) -> Option<u64> {
        let size = self.element_size();
        Some(extend(
            self.abi.read(self.bytes, index.checked_mul(size)?, size)?,
            size,
            self.signed,
        ))
    }

    /// All elements, as by [`int`](Self::int).
    pub fn ints(&self) -> impl Iterator<Item = i64> + use<'a> {
        self.uints().map(|bits| bits as i64)
    }

    /// All elements, as by [`uint`](Self::uint).
    pub fn uints(&self) -> impl Iterator<Item = u64> + use<'a> {
        let array = *self;
        (0..).map_while(move |index| array.uint(index))
    }

    /// All elements, as [`Value::Signed`] or [`Value::Unsigned`].
    pub fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let signed = self.signed;
        self.uints().map(move |bits| {
            if signed {
                Value::Signed(bits as i64)
            } else {
                Value::Unsigned(bits)
            }
        })
    }

    /// The array's bytes, in the kernel's byte order.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

/// An array of strings in an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextArray<'a> {
    /// Without these, the payload is nothing but the strings, each with its NUL.
    pub(crate) descriptors: Option<Array<'a>>,
    pub(crate) payload: &'a [u8],
}

impl<'a> TextArray<'a> {
    /// The strings. One that the kernel could not read is empty.
    pub fn iter(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let payload = self.payload;
        let descriptors = self.descriptors.into_iter().flat_map(|array| array.uints());
        let described =
            descriptors.map(move |descriptor| located(payload, descriptor, 0).unwrap_or_default());
        let joined = if self.descriptors.is_none() {
            payload
        } else {
            &[]
        };
        described
            .chain(joined.split_inclusive(|&byte| byte == 0))
            .map(until_nul)
    }
}

/// The bytes that a `__data_loc` or `__rel_loc` descriptor names; its offset counts from `base`.
#[inline]
pub(crate) fn located(payload: &[u8], descriptor: u64, base: usize) -> Option<&[u8]> {
    match usize::from((descriptor >> 16) as u16) {
        0 => Some(&[]),
        length => payload
            .get(base.checked_add(usize::from(descriptor as u16))?..)?
            .get(..length),
    }
}

/// A set of CPUs in an event. It displays as a list of ranges, such as `0-3,8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuMask<'a> {
    bytes: &'a [u8],
    abi: Abi,
}

impl<'a> CpuMask<'a> {
    pub(crate) fn new(bytes: &'a [u8], abi: Abi) -> CpuMask<'a> {
        CpuMask { bytes, abi }
    }

    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: u32) -> bool {
        // Reversing each long of a big-endian bitmap gives the little-endian one.
        let flip = if self.abi.is_big_endian() {
            self.abi.long_size() - 1
        } else {
            0
        };
        self.bytes
            .get((cpu / 8) as usize ^ flip)
            .is_some_and(|byte| byte >> (cpu % 8) & 1 == 1)
    }

    /// The CPUs in the set, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + use<'a> {
        let mask = *self;
        (0..(self.bytes.len() as u32).saturating_mul(8)).filter(move |&cpu| mask.contains(cpu))
    }

    /// The first and last member of each run of members below `end`.
    pub(crate) fn ranges(&self, end: u32) -> impl Iterator<Item = (u32, u32)> + use<'a> {
        let mut cpus = self.iter().take_while(move |&cpu| cpu < end).peekable();
        std::iter::from_fn(move || {
            let first = cpus.next()?;
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            Some((first, last))
        })
    }
}

impl fmt::Display for CpuMask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, self.ranges(u32::MAX), |f, (first, last)| {
            if first == last {
                write!(f, "{first}")
            } else {
                write!(f, "{first}-{last}")
            }
        })
    }
}

fn write_joined<T>(
    f: &mut fmt::Formatter<'_>,
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut fmt::Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    for (index, item) in items.enumerate() {
        if index > 0 {
            f.write_str(",")?;
        }
        write(f, item)?;
    }
    Ok(())
}

/// Numbers in decimal, arrays as `{1,2}`, opaque bytes in hex, and text with U+FFFD for what is not
/// UTF-8.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn braced<'a>(
            f: &mut fmt::Formatter<'_>,
            values: impl Iterator<Item = Value<'a>>,
        ) -> fmt::Result {
            f.write_str("{")?;
            write_joined(f, values, |f, value| write!(f, "{value}"))?;
            f.write_str("}")
        }
        match self {
            Value::Signed(number) => number.fmt(f),
            Value::Unsigned(number) => number.fmt(f),
            Value::Float(number) => fmt::Debug::fmt(number, f),
            Value::Text(text) => f.pad(&String::from_utf8_lossy(text)),
            Value::Array(array) => braced(f, array.values()),
            Value::TextArray(texts) => braced(f, texts.iter().map(Value::Text)),
            Value::CpuMask(mask) => mask.fmt(f),
            Value::Bytes(bytes) => {
                for byte in *bytes {
                    write!(f, "{byte:02x}")?;
                }
                Ok(())
            }
        }
    }
}
