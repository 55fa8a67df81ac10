/// How the lines of a report look.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Layout {
    pub(super) nanoseconds: bool,
    pub(super) raw_fields: bool,
    pub(super) latency_layout: bool,
    pub(super) time_differences: bool,
    pub(super) escapes: bool,
    pub(super) annotates: bool,
    /// That of the kernel's `trace` file, not of trace-cmd.
    pub(super) kernel_layout: bool,
}
