//! Pictures of the analyses, as SVG. They are drawn from a grid of pixels, so their size does not
//! follow the number of events.

mod canvas;
mod lane;
mod scatter;
mod timeline;
