//! C's binary operators.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    LogicalAnd,
    LogicalOr,
}

impl Op {
    /// With its precedence; higher binds tighter.
    pub(super) fn spelled(mark: &str) -> Option<(Op, u8)> {
        Some(match mark {
            "||" => (Op::LogicalOr, 1),
            "&&" => (Op::LogicalAnd, 2),
            "|" => (Op::Or, 3),
            "^" => (Op::Xor, 4),
            "&" => (Op::And, 5),
            "==" => (Op::Equal, 6),
            "!=" => (Op::NotEqual, 6),
            "<" => (Op::Less, 7),
            "<=" => (Op::LessOrEqual, 7),
            ">" => (Op::Greater, 7),
            ">=" => (Op::GreaterOrEqual, 7),
            "<<" => (Op::ShiftLeft, 8),
            ">>" => (Op::ShiftRight, 8),
            "+" => (Op::Add, 9),
            "-" => (Op::Subtract, 9),
            "*" => (Op::Multiply, 10),
            "/" => (Op::Divide, 10),
            "%" => (Op::Remainder, 10),
            _ => return None,
        })
    }

    pub(super) fn compares(self) -> bool {
        matches!(
            self,
            Op::Equal
                | Op::NotEqual
                | Op::Less
                | Op::LessOrEqual
                | Op::Greater
                | Op::GreaterOrEqual
        )
    }
}
