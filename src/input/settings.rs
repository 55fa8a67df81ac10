//! What the caller has said about how to open an input.

use std::path::PathBuf;
use std::sync::Arc;

use super::kallsyms::read_kallsyms;
use super::retiming::Retiming;
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::format::kernel::Tables;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) salvage: bool,
    pub(crate) is_unmapped: bool,
    /// The caller's included. 0 counts as 1.
    pub(crate) threads: usize,
    pub(crate) retiming: Retiming,
    /// The text of a symbol table that replaces the input's own.
    pub(crate) kallsyms: Option<Arc<Vec<u8>>>,
    /// A folder with copies of the traced machine's programs.
    pub(crate) symfs: Option<PathBuf>,
}

impl Settings {
    /// Puts the user's symbols in `tables`, if there are any, and returns what there is to say of
    /// them. `landmark` is a symbol and the address that it had in the traced boot.
    pub(super) fn give_symbols(
        &self,
        tables: &mut Tables,
        landmark: Option<(String, u64)>,
    ) -> Result<Vec<String>> {
        let Some(file) = &self.kallsyms else {
            return Ok(Vec::new());
        };
        let (mut symbols, remark) =
            read_kallsyms(file, self.limits).map_err(|error| error.context("the kallsyms file"))?;
        let mut remarks = Vec::from_iter(remark);
        if let Some((name, recorded @ 1..)) = landmark
            && let Some(listed) = symbols.find(&name).map(|symbol| symbol.address())
            && listed != recorded
        {
            let shift = listed.wrapping_sub(recorded);
            symbols = symbols.moved_back(|symbol| symbol.module().is_none().then_some(shift));
            remarks.push(format!("the symbol table is of another boot: it is moved so that `{name}` fits, and modules are left out"));
        }
        tables.symbols.set(symbols);
        Ok(remarks)
    }
}
