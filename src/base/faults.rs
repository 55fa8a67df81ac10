//! The errors that the layers above the core have in common, made with the public API.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::{DamageLog, Error, ErrorKind, Field};

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// `setting` names the method of `Limits` that raises the limit.
pub(crate) fn beyond_limit(what: impl Display, limit: impl Display, setting: &str) -> Error {
    Error::new(
        ErrorKind::Limit,
        format!("{what} exceeds the limit of {limit}; `Limits::{setting}` raises it"),
    )
}

pub(crate) fn wrong_type(field: &Field, wanted: &str) -> Error {
    Error::new(
        ErrorKind::WrongType,
        format!(
            "field `{}` is `{}`, not {wanted}",
            field.name(),
            field.type_name()
        ),
    )
}

/// The log of a pass whose damage another pass reports.
pub(crate) fn ignored_damage() -> &'static DamageLog {
    static IGNORED: LazyLock<DamageLog> = LazyLock::new(DamageLog::new);
    &IGNORED
}
