//! Embeds the engine: `cargo run --example embed`, from the top of the repository.

use cupful::{Result, Session, Value};

fn main() -> Result<()> {
    let session = Session::builder().memory(64 << 20).open()?;
    session.register("retail", "testdata/retail.csv");
    let query = session.sql(
        "SELECT Country, sum(Quantity * Price) AS revenue FROM retail
         GROUP BY Country ORDER BY revenue DESC LIMIT 3",
    )?;
    for batch in query.batches()? {
        let batch = batch?;
        for row in 0..batch.rows() {
            if let [Value::Text(country), Value::Float(revenue)] = &batch.row(row)[..] {
                println!("{country}: {revenue:.2}");
            }
        }
    }
    Ok(())
}
