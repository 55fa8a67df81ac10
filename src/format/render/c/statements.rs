//! Statement expressions. They run at compile time: a variable stands for the expression last
//! assigned to it, and a branch becomes a choice between what its arms assign.

use std::sync::Arc;

use super::compiler::{Compiler, Kind, Typed, Variable};
use super::syntax::{Expr, Op, Statement};
use crate::format::description::ctype::IntType;
use crate::format::render::node::Node;

const MOST_VARIABLES: usize = 256;

/// How a list of statements ended.
struct Ending {
    /// The value of the last expression statement.
    value: Typed,
    at_break: bool,
}

fn no_value() -> Typed {
    Typed::leaf(Node::Unknown, Kind::Unknown)
}

impl<'s> Compiler<'_, 's> {
    pub(super) fn block(&mut self, statements: &[Statement<'s>]) -> Typed {
        self.run(statements, false).value
    }

    pub(super) fn assign(&mut self, op: Option<Op>, target: &Expr<'s>, value: &Expr<'s>) -> Typed {
        let mut value = self.compile(value);
        // KVM's page role is a union of a word and its bits.
        let target = if let Expr::Member(role, "word") = target {
            role
        } else {
            target
        };
        let is_target = |variable: &Variable<'_>| variable.is_named_by(target);
        let Some(slot) = self.variables.iter().rposition(is_target) else {
            return self.forget_variables("an assignment to something other than a variable");
        };
        let old = self.variables[slot].value.clone();
        if let Some(op) = op {
            value = self.binary(op, &old, &value);
        }
        self.variables[slot].value = self.coerce(&value, old.kind);
        self.variables[slot].value.clone()
    }

    /// Makes every variable unknown, since a construct that is not supported may have changed any.
    fn forget_variables(&mut self, what: &str) -> Typed {
        for variable in &mut self.variables {
            variable.value = no_value();
        }
        self.unsupported(what)
    }

    /// Runs statements in a scope of their own.
    fn run(&mut self, statements: &[Statement<'s>], may_break: bool) -> Ending {
        let scope = self.variables.len();
        let mut last = no_value();
        let mut at_break = false;
        for statement in statements {
            if self.is_exhausted(1 + self.variables.len()) || self.variables.len() > MOST_VARIABLES
            {
                last = self.forget_variables("an expression of this size");
                break;
            }
            match statement {
                Statement::Expr(expr) => last = self.compile(expr),
                Statement::Declare(_, name, Some(Expr::List(items))) => {
                    let elements = items.iter().map(|item| self.compile(item)).collect();
                    self.variables.push(Variable {
                        name,
                        value: no_value(),
                        elements,
                    });
                }
                Statement::Declare(declared, name, value) => {
                    let value = value
                        .as_ref()
                        .map_or_else(no_value, |value| self.compile(value));
                    let value = self.cast(declared, &value);
                    self.variables.push(Variable {
                        name,
                        value,
                        elements: Arc::new([]),
                    });
                }
                Statement::Group(inner) => at_break = self.run(inner, may_break).at_break,
                Statement::If(condition, yes, no) => {
                    let condition = self.compile(condition);
                    let yes = self.outcome(yes, false);
                    let no = self.outcome(no, false);
                    self.adopt(no);
                    self.adopt_if(&condition, &yes);
                }
                Statement::Switch(subject, body) => self.switch(subject, body),
                Statement::Case(_) => {}
                Statement::Break if may_break => at_break = true,
                Statement::Break => _ = self.forget_variables("a conditional `break`"),
            }
            if at_break {
                break;
            }
        }
        self.variables.truncate(scope);
        Ending {
            value: last,
            at_break,
        }
    }

    /// The values that the variables would have after `statements`.
    fn outcome(&mut self, statements: &[Statement<'s>], may_break: bool) -> Vec<Typed> {
        let before = self.variables.clone();
        self.run(statements, may_break);
        std::mem::replace(&mut self.variables, before)
            .into_iter()
            .map(|variable| variable.value)
            .collect()
    }

    fn adopt(&mut self, values: Vec<Typed>) {
        for (variable, value) in self.variables.iter_mut().zip(values) {
            variable.value = value;
        }
    }

    fn adopt_if(&mut self, condition: &Typed, values: &[Typed]) {
        for (slot, new) in values.iter().enumerate() {
            let old = self.variables[slot].value.clone();
            if !Arc::ptr_eq(&old.node, &new.node) {
                let chosen = self.choose(condition, new, &old);
                self.variables[slot].value = if matches!(new.kind, Kind::Int(_)) {
                    chosen.as_kind(new.kind)
                } else {
                    chosen
                };
            }
        }
    }

    fn switch(&mut self, subject: &Expr<'s>, body: &[Statement<'s>]) {
        let subject = self.compile(subject);
        let mut cases = Vec::new();
        for (position, statement) in body.iter().enumerate() {
            if let Statement::Case(label) = statement {
                let label = label.as_ref().map(|label| self.compile(label));
                let condition = label.map(|label| self.binary(Op::Equal, &subject, &label));
                cases.push((condition, self.outcome(&body[position..], true)));
            }
            if self.is_exhausted(1) {
                self.forget_variables("an expression of this size");
                return;
            }
        }
        // The default applies first, so that each case can override it.
        cases.sort_by_key(|(condition, _)| condition.is_some());
        for (condition, values) in cases {
            self.adopt_if(
                &condition.unwrap_or_else(|| Typed::constant(1, IntType::INT)),
                &values,
            );
        }
    }
}
