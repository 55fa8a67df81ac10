//! Protobuf's wire format, as far as writing needs it.

const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const LENGTH_DELIMITED: u32 = 2;

/// An encoded message. Each method appends the field with the given number.
#[derive(Default)]
pub(super) struct Message(pub(super) Vec<u8>);

impl Message {
    /// A negative number is given as its 64 bits, whatever the field's width.
    #[inline]
    pub(super) fn number(&mut self, field: u32, value: u64) -> &mut Message {
        self.varint((field << 3 | VARINT).into());
        self.varint(value);
        self
    }

    pub(super) fn real(&mut self, field: u32, value: f64) -> &mut Message {
        self.varint((field << 3 | FIXED_64).into());
        self.0.extend(value.to_le_bytes());
        self
    }

    #[inline]
    pub(super) fn bytes(&mut self, field: u32, bytes: &[u8]) -> &mut Message {
        self.varint((field << 3 | LENGTH_DELIMITED).into());
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
        self
    }

    /// A string must be UTF-8.
    #[inline]
    pub(super) fn text(&mut self, field: u32, text: &[u8]) -> &mut Message {
        self.bytes(field, String::from_utf8_lossy(text).as_bytes())
    }

    #[inline]
    pub(super) fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Message)) -> &mut Message {
        self.varint((field << 3 | LENGTH_DELIMITED).into());
        // The length of most messages takes one byte.
        self.0.push(0);
        let start = self.0.len();
        fill(self);
        let length = self.0.len() - start;
        if length < 0x80 {
            self.0[start - 1] = length as u8;
        } else {
            let mut prefix = Message::default();
            prefix.varint(length as u64);
            self.0.splice(start - 1..start, prefix.0);
        }
        self
    }

    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
