//! Text traces.
use crate::*;
pub(crate) fn looks_like_utf16(_: &[u8]) -> bool {
    false
}
pub(crate) fn read(_: impl std::io::Read, _: Option<&std::path::Path>, _: Limits) -> Result<Trace> {
    Err(Error::unsupported("this is not a trace.dat"))
}
