use std::fmt::Write;

/// Writes the description of an event that the library makes.
pub(crate) struct FormatText(String);

impl FormatText {
    pub(crate) fn new(name: &str, id: u16) -> FormatText {
        let mut text = FormatText(format!("name: {name}\nID: {id}\nformat:\n"));
        text.field("unsigned short common_type", 0, 2, false);
        text.field("unsigned char common_flags", 2, 1, false);
        text.field("unsigned char common_preempt_count", 3, 1, false);
        text.field("int common_pid", 4, 4, true);
        text.0.push('\n');
        text
    }

    pub(crate) fn field(&mut self, declaration: &str, offset: usize, size: usize, signed: bool) {
        _ = writeln!(
            self.0,
            "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};",
            u8::from(signed)
        );
    }

    /// A field that an event has only if `bit` is set in its word of presence bits.
    pub(crate) fn optional_field(
        &mut self,
        declaration: &str,
        offset: usize,
        size: usize,
        signed: bool,
        bit: usize,
    ) {
        self.field(&format!("__optional {declaration}"), offset, size, signed);
        self.add_attribute("bit", bit);
    }

    /// Adds to the line of the last field.
    pub(crate) fn add_attribute(&mut self, key: &str, value: impl std::fmt::Display) {
        self.0.pop();
        _ = writeln!(self.0, "\t{key}:{value};");
    }

    pub(crate) fn finish(self, print_fmt: &str) -> String {
        format!("{}\nprint fmt: {print_fmt}\n", self.0)
    }
}
