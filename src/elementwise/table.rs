//! The elementwise stages. One entry here adds a stage to the language, the language server, both
//! back ends, the reference, both exporters and their tests.
//!
//! A formula uses `X`, numbers, `+ - * /`, the functions below and `select_by_sign`. Frameworks
//! differentiate `value` themselves, so none of its terms may overflow, even where not selected.

use super::expression::{Expression, Function, X};

pub(super) struct Entry {
    pub name: &'static str,
    /// Shown by the language server.
    pub description: &'static str,
    pub value: Expression,
    pub derivative: Expression,
}

pub(super) fn build_table() -> Vec<Entry> {
    use Function::*;
    let [abs, exp, log, tanh] =
        [Abs, Exp, Log, Tanh].map(|function| move |x: Expression| x.apply_function(function));
    let sigmoid = 0.5 * tanh(0.5 * X) + 0.5;
    let exp_of_negative_part = exp(X.select_by_sign(0.0, X));
    vec![
        Entry {
            name: "sigmoid",
            description: "1 / (1 + exp(-x))",
            value: sigmoid,
            derivative: sigmoid * (1.0 - sigmoid),
        },
        Entry {
            name: "tanh",
            description: "The hyperbolic tangent",
            value: tanh(X),
            derivative: 1.0 - tanh(X) * tanh(X),
        },
        Entry {
            name: "elu",
            description: "x above 0, and exp(x) - 1 elsewhere",
            value: X.select_by_sign(X, exp_of_negative_part - 1.0),
            derivative: exp_of_negative_part,
        },
        Entry {
            name: "softplus",
            description: "log(1 + exp(x))",
            value: 0.5 * (X + abs(X)) + log(1.0 + exp(-abs(X))),
            derivative: sigmoid,
        },
        Entry {
            name: "square",
            description: "x * x, as in the energy model of complex cells",
            value: X * X,
            derivative: 2.0 * X,
        },
    ]
}
