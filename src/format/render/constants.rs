//! Values that no file holds, but that are the same in every kernel.

use std::ops::RangeInclusive;

use crate::base::strings::SOFTIRQS;
use crate::format::kernel::Kernel;

/// The oldest and the newest kernel that `enumerators.txt` has been compared with.
const COMPARED_VERSIONS: RangeInclusive<(u32, u32)> = (6, 1)..=(7, 2);

/// The value of a name in the print fmt of an event of `system`.
pub(super) fn enumerator(name: &str, system: &str, kernel: &Kernel) -> Option<i128> {
    if let Some(value) = stable_enumerator(name) {
        return Some(value);
    }
    if kernel
        .version
        .is_some_and(|version| !COMPARED_VERSIONS.contains(&version))
    {
        return None;
    }
    let sections = include_str!("enumerators.txt")
        .split("\n[")
        .filter_map(|section| section.split_once(']'));
    sections
        .filter(|(heading, _)| heading.split(' ').any(|start| system.starts_with(start)))
        .flat_map(|(_, values)| values.split_whitespace())
        .find_map(|value| value.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

fn stable_enumerator(name: &str) -> Option<i128> {
    if let Some(vector) = name.strip_suffix("_SOFTIRQ") {
        let vector = if vector == "BLOCK_IOPOLL" {
            "IRQ_POLL"
        } else {
            vector
        };
        return SOFTIRQS
            .iter()
            .position(|known| *known == vector)
            .map(|index| index as i128);
    }
    if let Some(mode) = name.strip_prefix("HRTIMER_MODE_") {
        let bit = |word| match word {
            "ABS" => Some(0),
            "REL" => Some(1),
            "PINNED" => Some(2),
            "SOFT" => Some(4),
            "HARD" => Some(8),
            _ => None,
        };
        return mode.split('_').map(bit).sum();
    }
    Some(match name {
        "HRTIMER_NORESTART" | "IOPRIO_CLASS_NONE" => 0,
        "HRTIMER_RESTART" | "IOPRIO_CLASS_RT" => 1,
        "IOPRIO_CLASS_BE" => 2,
        "IOPRIO_CLASS_IDLE" => 3,
        "IOPRIO_CLASS_INVALID" => 7,
        _ => return None,
    })
}

/// The errors from 1 on. A dash is a number without a name.
const ERRORS: &str = "\
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT \
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG \
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY \
    ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR \
    EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE \
    ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG \
    ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ \
    EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT \
    EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET \
    ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH \
    EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM \
    EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE \
    ERFKILL EHWPOISON";
const KERNEL_ERRORS: &str = "\
    ERESTARTSYS ERESTARTNOINTR ERESTARTNOHAND ENOIOCTLCMD ERESTART_RESTARTBLOCK EPROBE_DEFER \
    EOPENSTALE ENOPARAM - EBADHANDLE ENOTSYNC EBADCOOKIE ENOTSUPP ETOOSMALL ESERVERFAULT EBADTYPE \
    EJUKEBOX EIOCBQUEUED";

pub(super) fn error_name(number: i64, kernel: &Kernel) -> Option<&'static str> {
    let machine = &kernel.machine;
    let has_own_numbers = ["mips", "alpha", "sparc", "parisc"]
        .iter()
        .any(|family| machine.starts_with(family));
    let name = match number {
        512.. => KERNEL_ERRORS.split(' ').nth(number as usize - 512),
        35.. if has_own_numbers => None,
        _ => ERRORS.split(' ').nth(usize::try_from(number - 1).ok()?),
    };
    name.filter(|name| *name != "-")
}
