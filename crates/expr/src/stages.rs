//! Filter and projection, as stages of a pipeline.

use std::sync::Arc;

use cupful_column::{Batch, Result};
use cupful_pipeline::{Operator, Stage};
use cupful_spill::Workspace;

use crate::kernel::TooManyRows;
use crate::{Evaluator, Expr};

pub struct Filter {
    pub space: Arc<Workspace>,
    pub condition: Expr,
    /// The columns to hand on. Those that only the condition needs are never gathered.
    pub keep: Vec<usize>,
}

impl Stage for Filter {
    fn operator(&self) -> Result<Box<dyn Operator>> {
        let condition = Evaluator::new(&self.space, &self.condition)?;
        Ok(Box::new(FilterOperator {
            space: self.space.clone(),
            condition,
            keep: self.keep.clone(),
            output: None,
        }))
    }
}

struct FilterOperator {
    space: Arc<Workspace>,
    condition: Evaluator,
    keep: Vec<usize>,
    output: Option<Batch>,
}

impl Operator for FilterOperator {
    fn push(&mut self, batch: Batch) -> Result<()> {
        let rows = self.condition.select(&batch, None)?;
        self.output = Some(batch.project(&self.keep).select(&self.space.pool, &rows)?);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        Ok(self.output.take())
    }
}

pub struct Projection {
    pub space: Arc<Workspace>,
    pub exprs: Vec<Expr>,
}

impl Stage for Projection {
    fn keeps_rows(&self) -> bool {
        true
    }
    fn operator(&self) -> Result<Box<dyn Operator>> {
        let exprs = self
            .exprs
            .iter()
            .map(|expr| Evaluator::new(&self.space, expr))
            .collect::<Result<_>>()?;
        let computed = self
            .exprs
            .iter()
            .filter(|expr| !expr.args.is_empty())
            .map(|expr| expr.data_type.width())
            .sum::<usize>();
        let max_rows = (2 * self.space.tuning.batch_bytes / computed.max(1)).max(1);
        Ok(Box::new(ProjectionOperator {
            space: self.space.clone(),
            exprs,
            input: None,
            max_rows,
            rows_at_once: max_rows,
        }))
    }
}

struct ProjectionOperator {
    space: Arc<Workspace>,
    exprs: Vec<Evaluator>,
    input: Option<Batch>,
    max_rows: usize,
    /// Lowered while the expressions make too much text.
    rows_at_once: usize,
}

impl Operator for ProjectionOperator {
    fn push(&mut self, batch: Batch) -> Result<()> {
        self.rows_at_once = (self.rows_at_once * 2).min(self.max_rows);
        self.input = Some(batch);
        Ok(())
    }

    fn pull(&mut self) -> Result<Option<Batch>> {
        let Some(input) = self.input.take() else { return Ok(None) };
        loop {
            let (pool, rows) = (&self.space.pool, input.rows().min(self.rows_at_once));
            let part = input.slice(pool, 0..rows)?;
            match self.exprs.iter_mut().map(|expr| expr.evaluate(&part)).collect() {
                Ok(columns) => {
                    self.input = (rows < input.rows())
                        .then(|| input.slice(pool, rows..input.rows()))
                        .transpose()?;
                    return Ok(Some(Batch::new(columns, rows)));
                }
                Err(error) if error.lesson::<TooManyRows>().is_some() => {
                    self.rows_at_once = rows.div_ceil(4)
                }
                Err(error) => return Err(error),
            }
        }
    }
}
