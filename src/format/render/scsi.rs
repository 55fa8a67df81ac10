//! The summary of a SCSI command, from its descriptor block as the T10 standards lay it out.

use std::io::Write;

/// A number in a command: its label, its first byte, and how many bytes it has.
type Parameter = (&'static str, usize, usize);

/// Names by service action.
type Actions = &'static [(u64, &'static str)];

const VARIABLE_LENGTH: Actions = &[
    (0x9, "READ_32"),
    (0xa, "VERIFY_32"),
    (0xb, "WRITE_32"),
    (0xd, "WRITE_SAME_32"),
];
const SERVICE_IN: Actions = &[(0x10, "READ_CAPACITY_16"), (0x12, "GET_LBA_STATUS")];
const MAINTENANCE_IN: Actions = &[
    (0x05, "REPORT_IDENTIFYING_INFORMATION"),
    (0x0a, "REPORT_TARGET_PORT_GROUPS"),
    (0x0b, "REPORT_ALIASES"),
    (0x0c, "REPORT_SUPPORTED_OPERATION_CODES"),
    (0x0d, "REPORT_SUPPORTED_TASK_MANAGEMENT_FUNCTIONS"),
    (0x0e, "REPORT_PRIORITY"),
    (0x0f, "REPORT_TIMESTAMP"),
    (0x10, "MANAGEMENT_PROTOCOL_IN"),
];
const MAINTENANCE_OUT: Actions = &[
    (0x06, "SET_IDENTIFYING_INFORMATION"),
    (0x0a, "SET_TARGET_PORT_GROUPS"),
    (0x0b, "CHANGE_ALIASES"),
    (0x0e, "SET_PRIORITY"),
    (0x0f, "SET_TIMESTAMP"),
    (0x10, "MANAGEMENT_PROTOCOL_OUT"),
];
const ZONES_IN: Actions = &[(0, "REPORT_ZONES")];
const ZONES_OUT: Actions = &[
    (1, "CLOSE_ZONE"),
    (2, "FINISH_ZONE"),
    (3, "OPEN_ZONE"),
    (4, "RESET_WRITE_POINTER"),
];

/// The words of a summary.
struct Summary<'c> {
    command: &'c [u8],
    words: Vec<String>,
}

impl Summary<'_> {
    fn number(&self, start: usize, size: usize) -> Option<u64> {
        let bytes = self.command.get(start..start + size)?;
        Some(
            bytes
                .iter()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    fn add(&mut self, label: &str, value: u64) {
        self.words.push(format!("{label}={value}"));
    }

    fn add_all(&mut self, parameters: &[Parameter]) -> Option<()> {
        for &(label, start, size) in parameters {
            self.add(label, self.number(start, size)?);
        }
        Some(())
    }

    /// A read or a write, whose options are in the byte at `options`.
    fn add_transfer(
        &mut self,
        address: (usize, usize),
        length: (usize, usize),
        options: usize,
    ) -> Option<()> {
        self.add_all(&[("lba", address.0, address.1), ("txlen", length.0, length.1)])?;
        self.add("protect", self.number(options, 1)? >> 5);
        Some(())
    }

    fn add_zone_management(&mut self) -> Option<()> {
        if self.add_action(ZONES_OUT, &[("zone", 2, 8)])? {
            self.add("all", self.number(14, 1)? & 1);
        }
        Some(())
    }

    fn add_zone_report(&mut self) -> Option<()> {
        if self.add_action(ZONES_IN, &[("zone", 2, 8), ("alloc_len", 10, 4)])? {
            self.add("options", self.number(14, 1)? & 0x3f);
            self.add("partial", self.number(14, 1)? >> 7);
        }
        Some(())
    }

    /// Returns whether the service action is one of `actions`, and then adds `parameters` too.
    fn add_action(&mut self, actions: Actions, parameters: &[Parameter]) -> Option<bool> {
        let name = name_of(self.number(1, 1)? & 0x1f, actions);
        self.words.push(name.unwrap_or("UNKNOWN").to_owned());
        if name.is_some() {
            self.add_all(parameters)?;
        }
        Some(name.is_some())
    }
}

fn name_of(action: u64, actions: Actions) -> Option<&'static str> {
    Some(actions.iter().find(|(known, _)| *known == action)?.1)
}

/// `None` if the command is too short for its operation.
pub(super) fn write_summary(command: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const WRITE_SAME_10: u8 = 0x41;
    const WRITE_SAME_16: u8 = 0x93;
    let mut summary = Summary {
        command,
        words: Vec::new(),
    };
    let operation = *command.first()?;
    match operation {
        // Reads and writes of 6, 10, 12 and 16 bytes.
        0x08 | 0x0a => {
            summary.add("lba", summary.number(1, 3)? & 0x1f_ffff);
            let length = summary.number(4, 1)?;
            summary.add("txlen", if length == 0 { 256 } else { length });
        }
        0x28 | 0x2a | 0x2f | WRITE_SAME_10 => summary.add_transfer((2, 4), (7, 2), 1)?,
        0xa8 | 0xaa | 0xaf => summary.add_transfer((2, 4), (6, 4), 1)?,
        0x88 | 0x8a | 0x8f | WRITE_SAME_16 => summary.add_transfer((2, 8), (10, 4), 1)?,
        // UNMAP, whose list has a header of 8 bytes and 16 for each region.
        0x42 => summary.add(
            "regions",
            u64::from((summary.number(7, 2)? as u32).wrapping_sub(8) / 16),
        ),
        0x7f => {
            if let Some(name) = name_of(summary.number(8, 2)?, VARIABLE_LENGTH) {
                summary.words.push(name.to_owned());
                summary.add_transfer((12, 8), (28, 4), 10)?;
                summary.add_all(&[("ei_lbrt", 20, 4)])?;
                if name == "WRITE_SAME_32" {
                    summary.add("unmap", summary.number(10, 1)? >> 3 & 1);
                }
            }
        }
        0x94 => summary.add_zone_management()?,
        0x95 => summary.add_zone_report()?,
        // WRITE ATOMIC.
        0x9c => summary.add_all(&[("lba", 2, 8), ("txlen", 12, 2), ("boundary_size", 10, 2)])?,
        0x9e => _ = summary.add_action(SERVICE_IN, &[("lba", 2, 8), ("alloc_len", 10, 4)])?,
        0xa3 => _ = summary.add_action(MAINTENANCE_IN, &[("alloc_len", 6, 4)])?,
        0xa4 => _ = summary.add_action(MAINTENANCE_OUT, &[("alloc_len", 6, 4)])?,
        _ => {}
    }
    if let WRITE_SAME_10 | WRITE_SAME_16 = operation {
        summary.add("unmap", summary.number(1, 1)? >> 3 & 1);
    }
    if summary.words.is_empty() {
        summary.words.push("-".to_owned());
    }
    write!(out, "{}", summary.words.join(" ")).ok()
}
