use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::base::strings::lossy;

use crate::format::description::{Description, Field, FieldId, FormatId};
use crate::format::kernel::Kernel;
use crate::format::render::Renderer;

/// The description of one kind of event. Its fields are parsed on first use.
///
/// Formats are equal only if they are the same object, so comparing them is cheap. It displays as
/// `system/name`.
pub struct Format {
    pub(crate) description: Description,
    /// The one that it describes an event of. Its types give meaning to the print fmt.
    kernel: Arc<Kernel>,
    renderer: OnceLock<Box<Renderer>>,
}

impl Format {
    /// Parses the text of a tracefs `format` file.
    ///
    /// ```
    /// use tracedat::{Abi, Format, Value};
    ///
    /// let text = "name: tick\nID: 7\nformat:\n\tfield:int cpu;\toffset:8;\tsize:4;\tsigned:1;\n";
    /// let format = Format::parse("timer", text, Abi::LITTLE_64)?;
    /// let payload = [7, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0];
    /// assert_eq!(format.field("cpu")?.value(&payload)?, Value::Signed(3));
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn parse(system: &str, text: impl AsRef<[u8]>, abi: Abi) -> Result<Format> {
        Format::parse_for(system, text.as_ref(), Arc::new(Kernel::unknown(abi)))
    }

    pub(crate) fn parse_for(system: &str, text: &[u8], kernel: Arc<Kernel>) -> Result<Format> {
        let description = Description::new(system.into(), text.to_vec().into(), kernel.abi)?;
        if let Some(problem) = description.problem() {
            return Err(problem.clone());
        }
        Ok(Format::new(description, kernel))
    }

    pub(crate) fn new(description: Description, kernel: Arc<Kernel>) -> Format {
        Format {
            description,
            kernel,
            renderer: OnceLock::new(),
        }
    }

    /// The number that this kind of event has in its trace. It differs between kernels.
    #[inline]
    pub fn id(&self) -> u32 {
        self.description.id
    }

    /// The event's name, such as `sched_switch`.
    #[inline]
    pub fn name(&self) -> &str {
        self.description.name()
    }

    /// The event's system, such as `sched`.
    #[inline]
    pub fn system(&self) -> &str {
        self.description.system()
    }

    /// False for `unknown/unknown`, the format without fields that stands in when a file does not
    /// describe an event.
    pub fn is_known(&self) -> bool {
        self.description.is_known()
    }

    /// The format's text, as the kernel gave it.
    pub fn text(&self) -> &[u8] {
        &self.description.text
    }

    /// The C source after `print fmt:`.
    pub fn print_fmt(&self) -> Option<&[u8]> {
        self.description.print_fmt()
    }

    /// The event's own fields, in order.
    #[inline]
    pub fn fields(&self) -> &[Field] {
        self.description.fields()
    }

    /// The fields that every event has.
    pub fn common_fields(&self) -> &[Field] {
        self.description.common_fields()
    }

    /// The own or common field with this name. The error suggests near matches.
    pub fn field(&self, name: &str) -> Result<&Field> {
        self.find_field(name)
            .ok_or_else(|| self.description.missing_field(name))
    }

    /// The own or common field with this name, if it has one. A miss costs no more than a hit.
    pub fn find_field(&self, name: &str) -> Option<&Field> {
        self.description.find(name)
    }

    /// The field that `id` stands for, if it is one of this format's.
    #[inline]
    pub fn field_of(&self, id: FieldId) -> Option<&Field> {
        self.description.field_of(id)
    }

    /// Appends the message that the kernel would print for a payload of this format. A format that
    /// was [parsed](Self::parse) alone knows no symbols or kernel strings.
    pub fn write_message(&self, payload: &[u8], out: &mut Vec<u8>) {
        self.renderer()
            .write(&self.description, payload, &self.kernel, out);
    }

    /// That message as a string, with U+FFFD for what is not UTF-8.
    pub fn message(&self, payload: &[u8]) -> String {
        let mut bytes = Vec::new();
        self.write_message(payload, &mut bytes);
        lossy(&bytes)
    }

    /// How much more work a message takes than any real format's, counted as bytes of output. It is 0
    /// unless a file was made to be slow, and lets a limit on output stop such a file too.
    #[inline]
    pub fn excess_work(&self) -> usize {
        self.renderer().extra_work()
    }

    /// Whether a field holds a stack, as one of a synthetic event may. See
    /// [`Event::frames_in`](crate::Event::frames_in).
    pub fn is_stack(&self, field: &Field) -> bool {
        self.description.is_stack(field)
    }

    /// Whether the values of one of its fields have [names](crate::Event::name_of).
    pub fn has_names(&self, field: &Field) -> bool {
        self.renderer().naming(field).is_some()
    }

    /// A print fmt that prints only `field`, as this format does, and calls it `new_name`. `None`
    /// unless the field is printed as a name or in hex.
    pub fn print_fmt_of(&self, field: &Field, new_name: &str) -> Option<String> {
        self.renderer()
            .print_fmt_of(&self.description, field, new_name)
    }

    /// Why a field line could not be parsed. The other fields work all the same.
    pub fn problem(&self) -> Option<&Error> {
        self.description.problem()
    }

    /// Its identity, as a small value without a lifetime.
    #[inline]
    pub fn unique_id(&self) -> FormatId {
        self.description.key
    }

    #[inline]
    pub(crate) fn renderer(&self) -> &Renderer {
        self.renderer
            .get_or_init(|| Box::new(Renderer::new(&self.description, &self.kernel)))
    }
}

impl Format {
    /// Whether the two describe the same event, as those of two traces may. See
    /// [`Scan::namesakes`](crate::Scan::namesakes).
    pub fn is_namesake_of(&self, other: &Format) -> bool {
        self.full_name() == other.full_name()
    }

    /// What namesakes have in common.
    pub(crate) fn full_name(&self) -> (&str, &str) {
        (self.system(), self.name())
    }
}

impl PartialEq for Format {
    #[inline]
    fn eq(&self, other: &Format) -> bool {
        self.unique_id() == other.unique_id()
    }
}

impl Eq for Format {}

impl std::hash::Hash for Format {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.unique_id().hash(state);
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.description.fmt(f)
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Format({self}, id {})", self.id())
    }
}
