//! What stands between the braces of a block or of a basic type.

use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::input::ctf::classes::Type;

#[derive(Default)]
pub(super) struct Attributes {
    /// Those given with `=`.
    pub(super) values: Vec<(String, String)>,
    /// Those given with `:=`.
    pub(super) types: Vec<(String, Type)>,
}

impl Attributes {
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        let (_, value) = self.values.iter().rfind(|(own, _)| own == key)?;
        Some(value)
    }

    pub(super) fn class(&self, key: &str) -> Option<Type> {
        let (_, class) = self.types.iter().rfind(|(own, _)| own == key)?;
        Some(class.clone())
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let Some(text) = self.text(key) else {
            return Ok(None);
        };
        text.parse().map(Some).map_err(|_| wrong_value(key, text))
    }

    pub(super) fn required_number(&self, key: &str) -> Result<u64> {
        self.number(key)?
            .ok_or_else(|| Error::damaged(format!("`{key}` is missing")))
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool> {
        match self.text(key) {
            None | Some("false" | "FALSE" | "0") => Ok(false),
            Some("true" | "TRUE" | "1") => Ok(true),
            Some(other) => Err(wrong_value(key, other)),
        }
    }

    /// `None` for the trace's own order.
    pub(super) fn is_big_endian(&self) -> Result<Option<bool>> {
        match self.text("byte_order") {
            None | Some("native") => Ok(None),
            Some("le") => Ok(Some(false)),
            Some("be" | "network") => Ok(Some(true)),
            Some(other) => Err(wrong_value("byte_order", other)),
        }
    }
}

fn wrong_value(key: &str, value: &str) -> Error {
    Error::damaged(format!("`{key}` cannot be `{value:.40}`"))
}
