//! The kernel's functions and structures that print fmts use, as far as they need only the record.

use super::compiler::{CHAR, Compiler, Kind, Typed, Variable};
use super::parser::parse_arguments;
use super::syntax::Op;
use crate::format::description::ctype::IntType;
use crate::format::render::node::Node;
use crate::format::render::printf::{Part, parts};

/// What a function of one value gives, as a C expression of `a`. If a function also takes the output
/// that is being built, the value is its last argument.
const EXPRESSIONS: &[(&str, &str)] = &[
    ("ktime_to_ns", "(s64)a"),
    ("ktime_to_us", "(s64)a / 1000"),
    ("ktime_to_ms", "(s64)a / 1000000"),
    ("str_yes_no", r#"a ? "yes" : "no""#),
    ("str_on_off", r#"a ? "on" : "off""#),
    ("str_true_false", r#"a ? "true" : "false""#),
    ("str_read_write", r#"a ? "read" : "write""#),
    ("str_enabled_disabled", r#"a ? "enabled" : "disabled""#),
    ("snd_pcm_direction_name", r#"a ? "Capture" : "Playback""#),
    ("drm_rect_width", "((int *)a)[2] - ((int *)a)[0]"),
    ("drm_rect_height", "((int *)a)[3] - ((int *)a)[1]"),
    ("nvme_trace_disk_name", DISK_NAME),
    ("nvmet_trace_disk_name", DISK_NAME),
    ("nullb_trace_disk_name", DISK_NAME),
];

const DISK_NAME: &str =
    r#"({ char *s = trace_seq_buffer_ptr(p); if (*a) trace_seq_printf(p, "disk=%s, ", a); s; })"#;

/// Functions that name a number: the names from 0 on, and the name of any other number.
const NAME_LISTS: &[(&str, &str, &str)] = &[
    ("xen_hypercall_name", XEN_HYPERCALLS, ""),
    (
        "xhci_ring_type_string",
        "CTRL,ISOC,BULK,INTR,STREAM,CMD,EVENT",
        "UNKNOWN",
    ),
    (
        "usb_speed_string",
        "UNKNOWN,low-speed,full-speed,high-speed,wireless,super-speed,super-speed-plus",
        "UNKNOWN",
    ),
    (
        "usb_state_string",
        "not attached,attached,powered,reconnecting,unauthenticated,default,addressed,configured,suspended",
        "UNKNOWN",
    ),
];

const XEN_HYPERCALLS: &str = "\
    (set_trap_table),(mmu_update),(set_gdt),(stack_switch),(set_callbacks),(fpu_taskswitch),\
    (sched_op_compat),(platform_op),(set_debugreg),(get_debugreg),(update_descriptor),,(memory_op),\
    (multicall),(update_va_mapping),(set_timer_op),(event_channel_op_compat),(xen_version),\
    (console_io),(physdev_op_compat),(grant_table_op),(vm_assist),(update_va_mapping_otherdomain),\
    (iret),(vcpu_op),(set_segment_base),(mmuext_op),(xsm_op),(nmi_op),(sched_op),(callback_op),\
    (xenoprof_op),(event_channel_op),(physdev_op),(hvm_op),(sysctl),(domctl),(kexec_op),(tmem_op),\
    (xc_reserved_op),(xenpmu_op),(dm_op),,,,,,,(arch_0),(arch_1),(arch_2),(arch_3),(arch_4),(arch_5),\
    (arch_6),(arch_7)";

/// libata's functions that list flags in braces: whether the value comes first in hex, and each
/// name with its bits.
type FlagList = (&'static str, bool, &'static [(&'static str, u64)]);

#[rustfmt::skip]
const FLAG_LISTS: &[FlagList] = &[
    ("libata_trace_parse_status", false, &[
        ("BUSY", 0x80), ("DRDY", 0x40), ("DF", 0x20), ("DSC", 0x10), ("DRQ", 8), ("CORR", 4),
        ("SENSE", 2), ("ERR", 1),
    ]),
    ("libata_trace_parse_host_stat", false, &[("INTR", 4), ("ERR", 2), ("ACTIVE", 1)]),
    ("libata_trace_parse_eh_action", true, &[
        ("REVALIDATE", 1), ("RESET", 6), ("ENABLE_LINK", 8), ("PARK", 0x20),
    ]),
    ("libata_trace_parse_eh_err_mask", true, &[
        ("DEV", 1), ("HSM", 2), ("TIMEOUT", 4), ("MEDIA", 8), ("ATA_BUS", 0x10), ("HOST_BUS", 0x20),
        ("SYSTEM", 0x40), ("INVALID", 0x80), ("OTHER", 0x100), ("NODEV_HINT", 0x200), ("NCQ", 0x400),
    ]),
    ("libata_trace_parse_qc_flags", true, &[
        ("ACTIVE", 1), ("DMAMAP", 2), ("IO", 8), ("RESULT_TF", 0x10), ("CLEAR_EXCL", 0x20),
        ("QUIET", 0x40), ("RETRY", 0x80), ("FAILED", 1 << 16), ("SENSE_VALID", 1 << 17),
        ("EH_SCHEDULED", 1 << 18),
    ]),
    ("libata_trace_parse_tf_flags", true, &[
        ("LBA48", 1), ("ISADDR", 2), ("DEV", 4), ("WRITE", 8), ("LBA", 0x10), ("FUA", 0x20),
        ("POLL", 0x40),
    ]),
];

/// The header of an RxRPC packet.
#[rustfmt::skip]
const RXRPC_HEADER: &[Member] = &[
    ("epoch", 0, 4), ("cid", 4, 4), ("callNumber", 8, 4), ("seq", 12, 4), ("serial", 16, 4),
    ("type", 20, 1), ("flags", 21, 1), ("userStatus", 22, 1), ("securityIndex", 23, 1),
    ("serviceId", 26, 2),
];

/// A member's name, its offset, and its size if it is an integer or else 0.
type Member = (&'static str, u64, usize);

/// Structures of protocols and of the kernel's interfaces, each with its size.
const STRUCTURES: &[(&str, usize, &[Member])] = &[
    (
        "struct afs_fid",
        24,
        &[
            ("vid", 0, 8),
            ("vnode", 8, 8),
            ("vnode_hi", 16, 4),
            ("unique", 20, 4),
        ],
    ),
    ("struct rxrpc_wire_header", 28, RXRPC_HEADER),
    ("struct rxrpc_host_header", 28, RXRPC_HEADER),
    (
        "struct sockaddr_rxrpc",
        36,
        &[
            ("srx_service", 2, 2),
            ("transport_type", 4, 2),
            ("transport", 8, 0),
        ],
    ),
    (
        "struct sock_extended_err",
        16,
        &[
            ("ee_errno", 0, 4),
            ("ee_origin", 4, 1),
            ("ee_type", 5, 1),
            ("ee_code", 6, 1),
            ("ee_info", 8, 4),
            ("ee_data", 12, 4),
        ],
    ),
];

impl Compiler<'_, '_> {
    /// `None` if the function is not one of those here.
    pub(super) fn kernel_function(&mut self, name: &str, values: &[Typed]) -> Option<Typed> {
        if let Some((_, source)) = EXPRESSIONS.iter().find(|(known, _)| *known == name) {
            let expression = parse_arguments(source.as_bytes(), self.abi, 16)
                .ok()?
                .pop()?;
            self.variables.push(Variable {
                name: "a",
                value: values.last()?.clone(),
                elements: [].into(),
            });
            let result = self.compile(&expression);
            self.variables.pop();
            return Some(result);
        }
        if let Some((_, names, other)) = NAME_LISTS.iter().find(|(known, ..)| *known == name) {
            let mut chain = literal(other.as_bytes());
            for (number, name) in (0..).zip(names.split(',')) {
                let is_it = self.binary(
                    Op::Equal,
                    values.last()?,
                    &Typed::constant(number, IntType::INT),
                );
                chain = self.choose(&is_it, &literal(name.as_bytes()), &chain);
            }
            return Some(chain);
        }
        if let Some(list) = FLAG_LISTS.iter().find(|(known, ..)| *known == name) {
            return self.flag_list(values.last()?, list);
        }
        Some(match (name, values) {
            ("__builtin_ctz" | "__builtin_ctzl" | "__builtin_ctzll", [bits]) => {
                Typed::constant(bits.value()?.trailing_zeros().into(), IntType::INT)
            }
            ("scsi_trace_parse_cdb", [_, command, _]) => {
                let command = self.in_record(command);
                self.combine(
                    Node::ScsiCommand(command.node.clone()),
                    Kind::Text,
                    &[&command],
                )
            }
            ("trace_seq_buffer_ptr", _) => {
                // The variable that is being declared stands for all that is printed from here on.
                self.output_variable = Some(self.variables.len());
                literal(b"").as_kind(Kind::Text)
            }
            ("trace_seq_printf", [_, template, arguments @ ..]) => {
                self.print(template, arguments)?
            }
            _ => return None,
        })
    }

    fn print(&mut self, template: &Typed, arguments: &[Typed]) -> Option<Typed> {
        let Node::Literal(template) = &*template.node else {
            return None;
        };
        let slot = self.output_variable?;
        let before = self.variables.get(slot)?.value.clone();
        let printed = self.printf(template, arguments)?;
        self.variables[slot].value = self.join(&[before, printed.clone()]);
        Some(printed)
    }

    fn flag_list(&mut self, value: &Typed, &(_, shows_value, flags): &FlagList) -> Option<Typed> {
        let mut pieces = vec![literal(b"{ ")];
        for &(name, bits) in flags {
            let is_set = self.binary(Op::And, value, &Typed::constant(bits, IntType::INT));
            pieces.push(self.choose(
                &is_set,
                &literal(format!("{name} ").as_bytes()),
                &literal(b""),
            ));
        }
        pieces.push(literal(b"}"));
        let list = self.join(&pieces);
        if !shows_value {
            return Some(list);
        }
        let list = self.choose(value, &list, &literal(b""));
        self.printf(b"%x%s", &[value.clone(), list])
    }

    fn join(&mut self, pieces: &[Typed]) -> Typed {
        let joined = Node::Joined(pieces.iter().map(|piece| piece.node.clone()).collect());
        self.combine(joined, Kind::Text, &Vec::from_iter(pieces))
    }

    fn printf(&mut self, template: &[u8], arguments: &[Typed]) -> Option<Typed> {
        let mut pieces = Vec::new();
        let mut arguments = arguments.iter();
        for part in parts(template, self.abi) {
            let spec = match part {
                Part::Literal(text) => {
                    pieces.push(literal(text));
                    continue;
                }
                Part::Conversion(spec, _)
                    if spec.conversion != b'p' && !spec.takes_width && !spec.takes_precision =>
                {
                    spec
                }
                _ => return None,
            };
            let argument = arguments.next()?;
            let value = match spec.conversion {
                b'c' if argument.value() == Some(0) => break,
                b's' => self.text(argument),
                _ => self.convert(argument, IntType::new(8, false)),
            };
            pieces.push(self.combine(
                Node::Printed(spec, value.node.clone()),
                Kind::Text,
                &[&value],
            ));
        }
        Some(self.join(&pieces))
    }

    /// A member of the structure that the record holds in the field `holder`.
    pub(super) fn structure_member(
        &mut self,
        holder: &str,
        name: &str,
        wants_address: bool,
    ) -> Option<Typed> {
        let field = self.format.find(holder)?;
        let is_it = |(known, size, _): &&(&str, usize, _)| {
            *known == field.type_name() && *size == field.size()
        };
        let (_, _, members) = STRUCTURES.iter().find(is_it)?;
        let &(_, offset, size) = members.iter().find(|(known, ..)| *known == name)?;
        let start = Typed::leaf(
            Node::Bytes(Box::new(field.clone())),
            Kind::Bytes(CHAR, None),
        );
        let address = self.binary(Op::Add, &start, &Typed::constant(offset, IntType::INT));
        if wants_address || size == 0 {
            return Some(address);
        }
        Some(self.load(&address.as_kind(Kind::Bytes(IntType::new(size, false), None))))
    }

    /// A corner of the `struct drm_rect` at `rectangle`.
    pub(super) fn corner(&mut self, rectangle: &Typed, name: &str) -> Option<Typed> {
        let position = ["x1", "y1", "x2", "y2"]
            .iter()
            .position(|known| *known == name)?;
        let Kind::Bytes(..) = rectangle.kind else {
            return None;
        };
        let corners = rectangle.as_kind(Kind::Bytes(IntType::INT, None));
        let corner = self.binary(
            Op::Add,
            &corners,
            &Typed::constant(position as u64, IntType::INT),
        );
        Some(self.load(&corner))
    }

    /// A bit field of the role of one of KVM's pages.
    pub(super) fn page_role_member(&mut self, role: &Typed, name: &str) -> Option<Typed> {
        // The print fmt has a name for each value of `access`, which tells how many bits that has.
        let access_names = self
            .variables
            .iter()
            .find(|variable| variable.name == "access_str")?;
        let access_bits = access_names.elements.len().checked_ilog2()?;
        let is_recent = self.kernel.version.is_none_or(|version| version >= (4, 2));
        let after_access = 8 + access_bits;
        let (shift, bits) = match name {
            "level" => (0, 4),
            "cr4_pae" | "gpte_is_8_bytes" | "has_4_byte_gpte" => (4, 1),
            "quadrant" => (5, 2),
            _ if !is_recent => return None,
            "direct" => (7, 1),
            "access" => (8, access_bits),
            "invalid" => (after_access, 1),
            "nxe" | "efer_nx" => (after_access + 1, 1),
            // The fourth bit of `access` came when a bit before this one went.
            "ad_disabled" => (16, 1),
            _ => return None,
        };
        let shifted = self.binary(
            Op::ShiftRight,
            role,
            &Typed::constant(shift.into(), IntType::INT),
        );
        Some(self.binary(
            Op::And,
            &shifted,
            &Typed::constant((1 << bits) - 1, IntType::INT),
        ))
    }
}

fn literal(text: &[u8]) -> Typed {
    Typed::leaf(Node::Literal(text.into()), Kind::Bytes(CHAR, None))
}
