//! Computes the constant parts of expressions once.

use cupful_expr::Expr;

use crate::Plan;

pub fn apply(plan: &mut Plan) {
    plan.for_each(&mut |plan| plan.node.exprs_mut().into_iter().for_each(fold));
}

fn fold(expr: &mut Expr) {
    expr.args.iter_mut().for_each(fold);
    if !expr.args.is_empty() && expr.args.iter().all(|arg| arg.as_literal().is_some()) {
        *expr = expr.clone().folded();
    }
}
