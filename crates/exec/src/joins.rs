//! Join nodes: sorts the conditions into keys, inequalities and the rest.

use std::cmp::Ordering;
use std::sync::Arc;

use cupful_asof::{AsofSpec, Matching};
use cupful_column::Result;
use cupful_expr::{ColumnId, Expr};
use cupful_join::{Inequality, JoinKind, JoinSpec, Key, Output, Side, Sieve};
use cupful_pipeline::Pipeline;
use cupful_plan::{Column, Node, Plan, Sides};

use cupful_spill::Partition;

use crate::inputs::Inputs;
use crate::interpreter::{Interpreter, columns_of, positions};
use crate::sieves::{bounds, origins};

/// A side is quick to make if it is this small,
const MAX_QUICK_BYTES: f64 = 512.0 * 1024.0;
/// and the other side scans so many times as many rows.
const LEAST_WORK_RATIO: f64 = 16.0;

fn scanned_rows(plan: &Plan) -> f64 {
    match &plan.node {
        Node::Scan { source, .. } => source.estimated_rows() as f64,
        _ if plan.inputs.is_empty() => plan.estimated_rows(),
        _ => plan.inputs.iter().map(scanned_rows).sum(),
    }
}

impl Interpreter<'_> {
    pub fn asof(
        &mut self,
        plans: &[Plan],
        pairs: &[[Expr; 2]],
        matching: &Matching,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let (left_ids, mut inputs) = (
            plans[0].column_ids(),
            [0, 1].map(|side| Inputs(pairs.iter().map(|pair| pair[side].clone()).collect())),
        );
        let (from_left, from_right): (Vec<Column>, Vec<Column>) =
            wanted.iter().partition(|column| left_ids.contains(&column.id));
        let left_places: Vec<_> =
            from_left.iter().map(|column| (column.id, inputs[0].add(&column.expr()))).collect();
        let right_output = from_right.iter().map(|column| inputs[1].add(&column.expr())).collect();
        let mut layout = vec![ColumnId::MAX; inputs[0].0.len()];
        left_places.into_iter().for_each(|(id, place)| layout[place] = id);
        layout.extend(from_right.iter().map(|column| column.id));
        let spec = AsofSpec {
            matching: matching.clone(),
            key_count: pairs.len() - 1,
            left_types: inputs[0].types(),
            right_types: inputs[1].types(),
            right_output,
        };
        let (context, input) = (self.context, |is_right: bool| {
            self.compute(&plans[usize::from(is_right)], &inputs[usize::from(is_right)].0)
        });
        Ok(cupful_asof::asof_join(context, spec, plans[1].estimated_rows(), input)?
            .pick(positions(&layout, wanted)?))
    }
    pub fn join(
        &mut self,
        plans: &[Plan],
        kind: JoinKind,
        conditions: &[Expr],
        mark: Option<ColumnId>,
        wanted: &[Column],
    ) -> Result<Pipeline> {
        let sides = Sides::new(&plans[0], &plans[1]);
        let mut inputs = [Inputs::default(), Inputs::default()];
        let (mut keys, mut inequalities, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for condition in conditions {
            let call = condition.as_call().filter(|_| !condition.is_volatile());
            match call.and_then(|(name, pair)| Some((name, sides.orient(pair)?))) {
                Some((
                    name @ ("=" | "<=>" | "<" | "<=" | ">" | ">="),
                    ([left, right], is_flipped),
                )) => {
                    let columns = [inputs[0].add(left), inputs[1].add(right)];
                    let order = if name.starts_with('<') == is_flipped {
                        Ordering::Greater
                    } else {
                        Ordering::Less
                    };
                    match name {
                        "=" | "<=>" => keys.push(Key { columns, nulls_match: name == "<=>" }),
                        _ => inequalities.push(Inequality {
                            columns,
                            order,
                            or_equal: name.ends_with('='),
                        }),
                    }
                }
                _ => rest.push(condition.clone()),
            }
        }
        let mut locate = |column: &Column| {
            let side = sides.of_column(column.id);
            (side, inputs[side as usize].add(&column.expr()))
        };
        let tested: Vec<_> =
            columns_of(&rest).iter().map(|column| (column.id, locate(column))).collect();
        let output = |column: &Column| {
            if mark == Some(column.id) {
                Output::Mark
            } else {
                let (side, position) = locate(column);
                Output::Column(side, position)
            }
        };
        let output = wanted.iter().map(output).collect();
        let mut layout = vec![ColumnId::MAX; inputs[0].0.len() + inputs[1].0.len()];
        tested.into_iter().for_each(|(id, (side, position))| {
            layout[position + side as usize * inputs[0].0.len()] = id
        });
        let residual =
            (!rest.is_empty()).then(|| Expr::and(rest)?.positioned(&layout)).transpose()?;
        let spec = JoinSpec {
            kind,
            types: [inputs[0].types(), inputs[1].types()],
            keys,
            inequalities,
            residual,
            output,
        };

        let sizes = [0, 1].map(|side| {
            self.sifted_rows(&plans[side])
                * (32 + spec.types[side].iter().map(|data_type| data_type.width()).sum::<usize>())
                    as f64
        });
        // Building on a side whose unmatched rows come out costs an extra pass, so it must be clearly smaller.
        let handicap = if matches!(kind, JoinKind::Inner | JoinKind::Right | JoinKind::Full) {
            1.0
        } else {
            4.0
        };
        // A quick side goes first even if the other should be smaller, since its keys may spare that one most of its work.
        let scanned = [0, 1].map(|side| scanned_rows(&plans[side]));
        let [is_left_quick, is_right_quick] = [0, 1].map(|side| {
            sizes[side] < MAX_QUICK_BYTES && scanned[side] * LEAST_WORK_RATIO < scanned[1 - side]
        });
        let is_left_first = match kind {
            JoinKind::Inner | JoinKind::Semi if is_left_quick || is_right_quick => is_left_quick,
            _ => sizes[0] * handicap < sizes[1],
        };
        let first = if is_left_first { Side::Left } else { Side::Right };
        let (context, pipeline) =
            (self.context, self.compute(first.of(plans), &first.of(&inputs).0)?);
        let (second, keys, inequalities) =
            (first.other(), spec.keys.clone(), spec.inequalities.clone());
        let second_rows = second.of(plans).estimated_rows();
        cupful_join::join(context, spec, first, pipeline, second_rows, |firsts| {
            let (known, known_bounds) = (self.sieves.len(), self.bounds.len());
            if let Some(firsts) = firsts {
                let rows = firsts.iter().map(Partition::rows).sum::<u64>() as f64;
                let targets_of = |columns: &[usize; 2]| {
                    let column = second.of(&inputs).0[*second.of(columns)].as_column();
                    let mut targets =
                        column.map_or(Vec::new(), |column| origins(second.of(plans), column));
                    targets.retain(|target| {
                        target.rows > 2.0 * rows && !context.tuning.skips_optimizer
                    });
                    targets
                };
                for inequality in &inequalities {
                    self.bounds.extend(bounds(
                        context,
                        firsts,
                        first,
                        inequality,
                        &targets_of(&inequality.columns),
                    )?);
                }
                let traced = keys.iter().filter(|key| !key.nulls_match).filter_map(|key| {
                    let targets = targets_of(&key.columns);
                    (!targets.is_empty()).then_some((*first.of(&key.columns), targets))
                });
                let (columns, targets): (Vec<_>, Vec<_>) = traced.unzip();
                let sieves = Sieve::of(context, firsts, &columns, self.sieve_bytes())?;
                for ((sieve, column), targets) in
                    sieves.into_iter().map(Arc::new).zip(columns).zip(targets)
                {
                    let own = first.of(&inputs).0[column]
                        .as_column()
                        .map(|id| origins(first.of(plans), id));
                    let kept =
                        own.iter().flatten().next().map_or(1.0, |own| own.share_kept_by(rows));
                    self.sieves.extend(
                        targets.iter().filter_map(|origin| origin.target(&sieve, known, kept)),
                    );
                }
            }
            self.compute(second.of(plans), &second.of(&inputs).0).inspect(|_| {
                self.sieves.truncate(known);
                self.bounds.truncate(known_bounds);
            })
        })
    }
}
