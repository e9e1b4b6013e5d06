//! Scalar formulas of one variable, which back ends evaluate and exporters print.

/// A formula of [`X`]. It is `Copy` so that the table reads as arithmetic; its nodes are leaked,
/// which is bounded because the table is built once.
#[derive(Clone, Copy, Debug)]
pub struct Expression(&'static Term<Expression>);

/// One node of a formula, with operands of type `T`.
#[derive(Clone, Copy, Debug)]
pub enum Term<T> {
    Variable,
    Constant(f64),
    Call(Function, T),
    /// The operator is one of `+ - * /`.
    Binary(char, T, T),
    /// The second operand where the first is above 0, and the third elsewhere.
    IfPositive(T, T, T),
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Abs,
    Exp,
    Log,
    Tanh,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Cuda,
    PyTorch,
}

/// The operator's input.
pub const X: Expression = Expression(&Term::Variable);

/// The values that `evaluate_slice` takes through a formula at once.
const CHUNK_LENGTH: usize = 64;

impl Expression {
    fn new(term: Term<Self>) -> Self {
        Self(Box::leak(term.into()))
    }

    pub(super) fn apply_function(self, function: Function) -> Self {
        Self::new(Term::Call(function, self))
    }

    /// `positive` where `self` is above 0, and `otherwise` elsewhere.
    pub(super) fn select_by_sign(
        self,
        positive: impl Into<Self>,
        otherwise: impl Into<Self>,
    ) -> Self {
        Self::new(Term::IfPositive(self, positive.into(), otherwise.into()))
    }

    /// Calls `combine` on each node, with the results for its operands.
    pub fn fold_nodes<T>(self, combine: &mut impl FnMut(Term<T>) -> T) -> T {
        let mut fold = |operand: Self| operand.fold_nodes(combine);
        let term = match *self.0 {
            Term::Variable => Term::Variable,
            Term::Constant(value) => Term::Constant(value),
            Term::Call(function, a) => Term::Call(function, fold(a)),
            Term::Binary(operator, a, b) => Term::Binary(operator, fold(a), fold(b)),
            Term::IfPositive(a, b, c) => Term::IfPositive(fold(a), fold(b), fold(c)),
        };
        combine(term)
    }

    /// Sets each of `outputs` to the formula's value at the same index of `inputs`.
    pub fn evaluate_slice(self, inputs: &[f32], outputs: &mut [f32]) {
        use std::array::from_fn;
        for (x, y) in (inputs.chunks(CHUNK_LENGTH)).zip(outputs.chunks_mut(CHUNK_LENGTH)) {
            let values = self.fold_nodes::<[f32; CHUNK_LENGTH]>(&mut |term| match term {
                Term::Variable => from_fn(|i| x.get(i).copied().unwrap_or(1.0)),
                Term::Constant(value) => [value as f32; _],
                Term::Call(Function::Abs, a) => a.map(f32::abs),
                Term::Call(Function::Exp, a) => a.map(f32::exp),
                Term::Call(Function::Log, a) => a.map(f32::ln),
                Term::Call(Function::Tanh, a) => a.map(f32::tanh),
                Term::Binary('+', a, b) => from_fn(|i| a[i] + b[i]),
                Term::Binary('-', a, b) => from_fn(|i| a[i] - b[i]),
                Term::Binary('*', a, b) => from_fn(|i| a[i] * b[i]),
                Term::Binary(_, a, b) => from_fn(|i| a[i] / b[i]),
                Term::IfPositive(a, b, c) => from_fn(|i| if a[i] > 0.0 { b[i] } else { c[i] }),
            });
            y.copy_from_slice(&values[..y.len()]);
        }
    }

    /// The formula as source code, in terms of a variable `x`.
    pub fn format_source(self, syntax: Syntax) -> String {
        let is_cuda = syntax == Syntax::Cuda;
        self.fold_nodes::<String>(&mut |term| match term {
            Term::Variable => "x".into(),
            Term::Constant(value) if is_cuda => format!("{value:?}f"),
            Term::Constant(value) => format!("x.new_tensor({value:?})"),
            Term::Call(Function::Abs, a) if is_cuda => format!("fabsf({a})"),
            Term::Call(function, a) => match (format!("{function:?}").to_lowercase(), is_cuda) {
                (name, true) => format!("{name}f({a})"),
                (name, false) => format!("torch.{name}({a})"),
            },
            Term::Binary(operator, a, b) => format!("({a} {operator} {b})"),
            Term::IfPositive(a, b, c) if is_cuda => format!("({a} > 0 ? {b} : {c})"),
            Term::IfPositive(a, b, c) => format!("torch.where({a} > 0, {b}, {c})"),
        })
    }
}

impl From<f64> for Expression {
    fn from(value: f64) -> Self {
        Self::new(Term::Constant(value))
    }
}

macro_rules! impl_operators {
    ($($name:ident $method:ident $symbol:literal),*) => {$(
        impl<T: Into<Expression>> std::ops::$name<T> for Expression {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                Self::new(Term::Binary($symbol, self, other.into()))
            }
        }

        impl std::ops::$name<Expression> for f64 {
            type Output = Expression;
            fn $method(self, other: Expression) -> Expression {
                Expression::from(self).$method(other)
            }
        }
    )*};
}

impl_operators!(Add add '+', Sub sub '-', Mul mul '*', Div div '/');

impl std::ops::Neg for Expression {
    type Output = Self;
    fn neg(self) -> Self {
        -1.0 * self
    }
}
