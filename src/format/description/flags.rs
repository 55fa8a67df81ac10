bitflags::bitflags! {
    /// The state of the CPU when an event was written.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct EventFlags: u8 {
        /// Interrupts were off.
        const IRQS_OFF = 0x01;
        /// A lazy reschedule was pending. Before Linux 6.13 this meant that the interrupt state is
        /// not recorded.
        const NEED_RESCHED_LAZY = 0x02;
        /// The task was marked for a reschedule.
        const NEED_RESCHED = 0x04;
        /// In a hard interrupt handler.
        const HARDIRQ = 0x08;
        /// In a softirq.
        const SOFTIRQ = 0x10;
        /// The preempt count asked for a reschedule.
        const PREEMPT_RESCHED = 0x20;
        /// In a non-maskable interrupt.
        const NMI = 0x40;
        /// Bottom halves were off.
        const BH_OFF = 0x80;
    }
}

impl EventFlags {
    /// The three columns of the kernel's text. Each has a letter for every set of its flags, the
    /// first of which is the lowest bit of the letter's position.
    pub(crate) const KERNEL_COLUMNS: [([EventFlags; 3], &[u8; 8]); 3] = [
        ([Self::IRQS_OFF, Self::BH_OFF, Self::empty()], b".dbD.dbD"),
        (
            [
                Self::NEED_RESCHED,
                Self::PREEMPT_RESCHED,
                Self::NEED_RESCHED_LAZY,
            ],
            b".npNlbLB",
        ),
        ([Self::HARDIRQ, Self::SOFTIRQ, Self::NMI], b".hsHzZzZ"),
    ];
}
