//! The format of the block tracer's records, which no kernel describes.

use crate::base::format_text::FormatText;
use crate::base::strings::BLOCK_ACTIONS;
use crate::format::description::Description;
use crate::format::kernel::Kernel;

/// From this version on, a record's action has 64 bits.
const FIRST_WITH_WIDE_ACTION: (u32, u32) = (6, 19);

/// The records have the id after that of user stacks. `None` if `formats` do not leave it free.
pub(super) fn block_format(formats: &[Description], kernel: &Kernel) -> Option<Description> {
    let id = formats
        .iter()
        .find(|format| format.is_ftrace("user_stack"))?
        .id
        + 1;
    if formats.iter().any(|format| format.id == id) {
        return None;
    }
    let is_wide = kernel.version >= Some(FIRST_WITH_WIDE_ACTION);
    let (action, action_size, pid, device, data) = if is_wide {
        (32, 8, 28, 40, 64)
    } else {
        (28, 4, 32, 36, 48)
    };
    // The offset of some bytes of the action, which are counted from its lowest.
    let within_action = |lowest: usize, size: usize| match kernel.abi.is_big_endian() {
        true => action + action_size - lowest - size,
        false => action + lowest,
    };

    let mut text = FormatText::new("blktrace", id.try_into().ok()?);
    text.field("u32 device", device, 4, false);
    text.field("u8 action", within_action(0, 1), 1, false);
    text.field("u64 sector", 16, 8, false);
    text.field("u32 bytes", 24, 4, false);
    text.field("u16 error", device + 8, 2, false);
    text.field("u16 category", within_action(2, 2), 2, false);
    if is_wide {
        text.field("u16 category_high", within_action(4, 2), 2, false);
    }
    text.field("u8 has_cgroup", within_action(1, 1), 1, false);
    text.field("int pid", pid, 4, true);
    text.field("u16 pdu_len", device + 10, 2, false);
    text.field("u8 data[]", data, 0, false);
    let letters = BLOCK_ACTIONS.iter().enumerate().skip(1);
    let entries: Vec<_> = letters
        .map(|(number, letter)| format!("{{ {number}, \"{letter}\" }}"))
        .collect();
    let print_fmt = format!(
        "\"%s\", __print_symbolic(REC->action, {})",
        entries.join(", ")
    );
    Description::new(
        "ftrace".into(),
        text.finish(&print_fmt).into_bytes().into(),
        kernel.abi,
    )
    .ok()
}
