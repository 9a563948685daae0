//! Calls one function or cast on vectors.
//!
//! A function of one dictionary column is computed on the dictionary, once, and keeps its codes.

use std::sync::{Arc, Weak};

use cupful_column::{
    Allotment, Allowance, Array, DataType, Dictionary, Error, Pool, Result, Vector,
};

use crate::cast;
use crate::kernel::{Call, Kernel};

pub(crate) struct Limits {
    pub pool: Pool,
    pub caches: Allowance,
    pub max_bytes: usize,
}

pub(crate) struct Apply {
    kernel: Kernel,
    /// `None` for a cast.
    pub name: Option<&'static str>,
    lenient: bool,
    volatile: bool,
    mapped: Option<Mapped>,
}

/// The last dictionary that a function was computed on.
struct Mapped {
    dictionary: Weak<Dictionary>,
    /// Which argument it was.
    place: Option<usize>,
    /// The other arguments. Those that are not literals, such as a file's name, can change between batches.
    constants: Vec<Array>,
    /// Absent if some entry failed, or if there is no room to keep it.
    image: Option<(Arc<Dictionary>, Allotment)>,
}

fn constants(args: &[Vector]) -> impl Iterator<Item = &Array> {
    args.iter().filter(|arg| matches!(arg, Vector::Constant(..))).map(Vector::base)
}

impl Mapped {
    fn has_constants_of(&self, args: &[Vector]) -> bool {
        fn bytes(value: &Array) -> Option<&[u8]> {
            let cells = value.cells();
            cells
                .validity
                .get(0)
                .then(|| if cells.data_type.is_view() { cells.bytes_at(0) } else { cells.values })
        }
        self.constants.iter().map(bytes).eq(constants(args).map(bytes))
    }
}

impl Apply {
    pub fn new(kernel: Kernel, name: Option<&'static str>, lenient: bool, volatile: bool) -> Self {
        Self { kernel, name, lenient, volatile, mapped: None }
    }

    pub fn evaluate(
        &mut self,
        limits: &Limits,
        mut args: Vec<Vector>,
        rows: usize,
        result: DataType,
    ) -> Result<Vector> {
        if rows == 0 {
            return Ok(Array::nulls(&limits.pool, result, 0)?.into());
        }
        let mut varying = args.iter().filter(|arg| !matches!(arg, Vector::Constant(..)));
        let resized = |base: &Vector, rows: usize| {
            let resize = |arg: &Vector| {
                if let Vector::Constant(value, _) = arg {
                    Vector::Constant(value.clone(), rows)
                } else {
                    base.clone()
                }
            };
            args.iter().map(resize).collect::<Vec<_>>()
        };
        match (varying.next(), varying.next()) {
            _ if self.volatile => {}
            (None, _) => {
                let single: Vec<_> =
                    args.iter().map(|arg| Vector::Constant(arg.base().clone(), 1)).collect();
                return Ok(Vector::Constant(self.run(limits, &single, 1, result)?, rows));
            }
            (Some(Vector::Dictionary(dictionary, codes)), None) if dictionary.repays(rows) => {
                let place = args.iter().position(|arg| matches!(arg, Vector::Dictionary(..)));
                let known = self.mapped.as_ref().filter(|known| {
                    known.dictionary.as_ptr() == Arc::as_ptr(dictionary) && known.place == place
                });
                let mut is_current = known.is_some_and(|known| known.has_constants_of(&args));
                // If constants change, they may do so with every batch, and only a small dictionary repays that.
                if !is_current && (known.is_none() || dictionary.values().len() <= rows) {
                    self.mapped = None;
                    let entries = dictionary.values();
                    // An entry that fails may be one that no row uses, so the rows then decide.
                    let image = self.run(
                        limits,
                        &resized(&entries.clone().into(), entries.len()),
                        entries.len(),
                        result,
                    );
                    let copy = |value: &Array| Vector::Flat(value.clone()).copy_to(&limits.pool);
                    self.mapped = Some(Mapped {
                        dictionary: Arc::downgrade(dictionary),
                        place,
                        constants: constants(&args).map(copy).collect::<Result<_>>()?,
                        image: image.ok().and_then(|image| {
                            let allotment = limits.caches.take(image.allocated_bytes())?;
                            Some((Dictionary::new(image), allotment))
                        }),
                    });
                    is_current = true;
                }
                if is_current && let Some(Mapped { image: Some((image, _)), .. }) = &self.mapped {
                    return Ok(Vector::Dictionary(image.clone(), codes.clone()));
                }
            }
            _ => {}
        }
        for arg in args.iter_mut().filter(|arg| matches!(arg, Vector::Dictionary(..))) {
            *arg = arg.flatten(&limits.pool)?.into();
        }
        Ok(self.run(limits, &args, rows, result)?.into())
    }

    fn run(
        &mut self,
        limits: &Limits,
        args: &[Vector],
        rows: usize,
        result: DataType,
    ) -> Result<Array> {
        let name = self.name;
        let failure = &|args: &[Vector], row: usize| {
            let Some(name) = name else { return cast::failure(args, row, result) };
            let values: Vec<_> = args.iter().map(|arg| arg.value(row).to_string()).collect();
            let problem = match args.last().and_then(|arg| arg.value(row).as_f64()) {
                Some(0.0) if matches!(name, "//" | "%") => "is a division by zero".into(),
                _ => format!("is out of range for {result}"),
            };
            Error::data(match name.starts_with(char::is_alphabetic) {
                true => format!("{name}({}) {problem}", values.join(", ")),
                false => format!("{} {problem}", values.join(&format!(" {name} "))),
            })
        };
        (self.kernel)(&Call {
            pool: &limits.pool,
            caches: &limits.caches,
            args,
            rows,
            result,
            max_bytes: limits.max_bytes,
            lenient: self.lenient,
            failure,
        })
    }
}
