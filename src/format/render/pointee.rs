//! The `%p` extensions for pixel formats, escaped text and dates.

use std::io::Write;

use crate::base::abi::Abi;

/// `%p4cc`: four characters, whose top bit says that the format is big-endian.
pub(super) fn write_pixel_format(bytes: &[u8], abi: Abi, out: &mut Vec<u8>) -> Option<()> {
    const BIG_ENDIAN: u32 = 1 << 31;
    let code = abi.read(bytes, 0, 4)? as u32;
    let letters = (code & !BIG_ENDIAN).to_le_bytes();
    out.extend(letters.map(|byte| {
        if (b' '..=b'~').contains(&byte) {
            byte
        } else {
            b'.'
        }
    }));
    let order = if code & BIG_ENDIAN != 0 {
        "big"
    } else {
        "little"
    };
    write!(out, " {order}-endian ({code:#010x})").ok()
}

/// `%pE`. The letters of `style` choose the kinds of escape, and `p` spares what is printable.
pub(super) fn write_escaped(bytes: &[u8], style: &[u8], out: &mut Vec<u8>) {
    let style = if style.is_empty() { b"ap" } else { style };
    let has = |letter: u8| {
        style.contains(&letter) || letter != b'h' && letter != b'p' && style.contains(&b'a')
    };
    for &byte in bytes {
        let letter = match byte {
            // The kernel takes the upper half of Latin-1 for printable too.
            b' '..=b'~' | 0xa0.. if has(b'p') => {
                out.push(byte);
                continue;
            }
            b'\t'..=b'\r' if has(b's') => Some(b"tnvfr"[usize::from(byte - b'\t')]),
            b'\\' | b'"' if has(b'c') => Some(byte),
            0x07 if has(b'c') => Some(b'a'),
            0x1b if has(b'c') => Some(b'e'),
            0 if has(b'n') => Some(b'0'),
            _ => None,
        };
        match letter {
            Some(letter) => out.extend([b'\\', letter]),
            None if has(b'o') => _ = write!(out, "\\{byte:03o}"),
            None if has(b'h') => _ = write!(out, "\\x{byte:02x}"),
            None => out.push(byte),
        }
    }
}

/// `%ptT`: seconds since 1970 as a date and a time, or with `d` or `t` as one of them.
pub(super) fn write_date(bytes: &[u8], style: &[u8], abi: Abi, out: &mut Vec<u8>) -> Option<()> {
    const DAY: i64 = 24 * 60 * 60;
    let seconds = abi.read(bytes, 0, 8)? as i64;
    let (year, month, day) = civil_date(seconds.div_euclid(DAY));
    let date = format!("{year:04}-{month:02}-{day:02}");
    let of_day = seconds.rem_euclid(DAY);
    let time = format!(
        "{:02}:{:02}:{:02}",
        of_day / 3600,
        of_day / 60 % 60,
        of_day % 60
    );
    match style {
        [b'd', ..] => write!(out, "{date}"),
        [b't', ..] => write!(out, "{time}"),
        _ if style.contains(&b's') => write!(out, "{date} {time}"),
        _ => write!(out, "{date}T{time}"),
    }
    .ok()
}

/// The year, month and day that lie `days` after the start of 1970.
fn civil_date(days: i64) -> (i64, usize, i64) {
    // The calendar repeats after 400 years.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let mut year = 1970 + 400 * days.div_euclid(DAYS_PER_CYCLE);
    let mut days = days.rem_euclid(DAYS_PER_CYCLE);
    let leap_days = |year: i64| i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    while days >= 365 + leap_days(year) {
        days -= 365 + leap_days(year);
        year += 1;
    }
    let lengths = [
        31,
        28 + leap_days(year),
        31,
        30,
        31,
        30,
        31,
        31,
        30,
        31,
        30,
        31,
    ];
    let mut month = 0;
    while days >= lengths[month] {
        days -= lengths[month];
        month += 1;
    }
    (year, month + 1, days + 1)
}
