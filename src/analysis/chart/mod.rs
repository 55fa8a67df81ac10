//! Pictures of the analyses, as SVG. They are drawn from a grid of pixels, so their size does not
//! follow the number of events.

mod canvas;
mod lane;
mod overlay;
mod scatter;
mod timeline;

pub(super) use overlay::{Overlay, Segment};
