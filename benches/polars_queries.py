"""The workloads as Polars expressions. Each function is named as its query file."""

import polars as pl
from polars import LazyFrame, col


def sales(retail: LazyFrame) -> LazyFrame:
    paid = ~col("Invoice").str.starts_with("C") & (col("Quantity") > 0) & (col("Price") > 0)
    return retail.filter(paid & col("Customer ID").is_not_null()).select(
        invoice="Invoice",
        stockcode="StockCode",
        sold_at="InvoiceDate",
        customer=col("Customer ID").cast(pl.Int64),
        revenue=col("Quantity") * col("Price"),
    )


def quartile(*order: pl.Expr) -> pl.Expr:
    row = pl.int_range(pl.len()).over(order_by=list(order))
    size, larger = pl.len() // 4, pl.len() % 4
    early = row < larger * (size + 1)
    return 1 + pl.when(early).then(row // (size + 1)).otherwise((row - larger) // size)


def rfm(retail: LazyFrame) -> LazyFrame:
    gap, recent, frequent = col("gap"), col("r") >= 3, col("f") >= 3
    return (
        sales(retail)
        .group_by("customer", "invoice")
        .agg(col("revenue").sum(), day=col("sold_at").min().dt.date())
        .sort("customer", "day", "invoice")
        .with_columns(gap=col("day").diff().over("customer").dt.total_days())
        .group_by("customer")
        .agg(
            recency=col("day").max(),
            frequency=col("invoice").n_unique(),
            monetary=col("revenue").sum(),
            **{f"gap_p{p}": gap.quantile(p / 100, "linear") for p in (25, 50, 75)},
            longest_gap=gap.max(),
            days_to_repeat=gap.slice(1, 1).first(),
        )
        .with_columns(recency=(col("recency").max() - col("recency")).dt.total_days())
        .with_columns(
            r=quartile(-col("recency"), col("customer")),
            f=quartile(col("frequency"), col("customer")),
        )
        .with_columns(
            segment=pl.when(recent & frequent)
            .then(pl.lit("Champions"))
            .when(recent)
            .then(pl.lit("Recent Customers"))
            .when(frequent)
            .then(pl.lit("At Risk"))
            .otherwise(pl.lit("Lost"))
        )
        .sort("customer")
    )


def cohort(retail: LazyFrame) -> LazyFrame:
    customers = col("customers")
    return (
        sales(retail)
        .select("customer", week=col("sold_at").dt.date().dt.truncate("1w"))
        .unique()
        .with_columns(cohort=col("week").min().over("customer"))
        .group_by("cohort", age=(col("week") - col("cohort")).dt.total_days() // 7)
        .agg(customers=pl.len())
        .sort("cohort", "age")
        .with_columns(
            retention=customers / customers.first().over("cohort"),
            rolling_4=customers.rolling_sum(4, min_samples=1).over("cohort"),
        )
    )


def basket(retail: LazyFrame) -> LazyFrame:
    items = sales(retail).select("invoice", "stockcode").unique().cache()
    singles = items.group_by("stockcode").len().cast({"len": pl.Int64})
    together = col("together").cast(pl.Int64)
    return (
        items.join(items, on="invoice")
        .filter(col("stockcode") < col("stockcode_right"))
        .group_by(item_a="stockcode", item_b="stockcode_right")
        .agg(together=pl.len())
        .filter(together >= 10)
        .join(singles, left_on="item_a", right_on="stockcode")
        .join(singles, left_on="item_b", right_on="stockcode")
        .join(items.select(total=col("invoice").n_unique()), how="cross")
        .select(
            "item_a",
            "item_b",
            together,
            support=together / col("total"),
            lift=together * col("total") / (col("len") * col("len_right")),
        )
        .sort("lift", "item_a", "item_b", descending=[True, False, False])
        .head(1000)
    )


def recommend(today: LazyFrame, yesterday: LazyFrame) -> LazyFrame:
    visits = today.with_columns(time=col("seen_at").dt.time()).sort("time")
    orders = yesterday.with_columns(time=col("ordered_at").dt.time()).sort("time")
    joined = visits.join_asof(
        orders, on="time", by="cust_name", allow_exact_matches=False, check_sortedness=False
    )
    return joined.select("cust_name", "seen_at", recommend="item_num")


def chunk(minutes: LazyFrame) -> LazyFrame:
    product = (col("num1") * col("num2")).alias("new col")
    return minutes.with_columns(col("date").dt.year().alias("year"), product)


def group_few(events: LazyFrame) -> LazyFrame:
    groups = events.group_by("shop")
    return groups.agg(n=pl.len(), units=col("units").sum(), mean=col("amount").mean()).sort("shop")


def summarised(events: LazyFrame, key: str, last: pl.Expr, **more: pl.Expr) -> LazyFrame:
    groups = events.group_by(key).agg(n=pl.len(), total=col("units").sum(), **more)
    weighted = (col("total").cast(pl.Int64) * col("n")).sum().alias("weighted")
    return groups.select(pl.len().alias("groups"), col("n").max().alias("most"), weighted, last)


def group_ints(events: LazyFrame) -> LazyFrame:
    return summarised(events, "account", col("top").max(), top=col("amount").max())


def group_strings(events: LazyFrame) -> LazyFrame:
    return summarised(events, "session", col("session").min().alias("first"))


def distinct(events: LazyFrame) -> LazyFrame:
    return events.group_by("shop").agg(accounts=col("account").n_unique()).sort("shop")


def quantile(events: LazyFrame) -> LazyFrame:
    percentiles = {f"p{p}": col("amount").quantile(p / 100, "linear") for p in (50, 99)}
    return events.group_by("shop").agg(**percentiles).sort("shop")


tdigest = quantile


def window(events: LazyFrame) -> LazyFrame:
    step = col("id").diff().over("account", order_by="id")
    running = col("units").cast(pl.Int64).cum_sum().over("account", order_by="id")
    return events.select(step=step, running=running).select(
        steps=col("step").count(), total_step=col("step").sum(), total_running=col("running").sum()
    )


def sort(events: LazyFrame) -> LazyFrame:
    return events.select("id", "amount", "session").sort("amount", "id")


def join_large(events: LazyFrame, accounts: LazyFrame) -> LazyFrame:
    weighted = (col("units") * col("credit")).cast(pl.Int64).sum()
    groups = events.join(accounts, on="account").group_by("tier")
    return groups.agg(n=pl.len(), weighted=weighted, last_email=col("email").max()).sort("tier")


def join_skew(events: LazyFrame, accounts: LazyFrame) -> LazyFrame:
    joined = events.join(accounts, left_on="referrer", right_on="account", how="left")
    credit = pl.when(col("credit").count() > 0).then(col("credit").cast(pl.Int64).sum())
    groups = joined.group_by("tier").agg(n=pl.len(), units=col("units").sum(), credit=credit)
    return groups.sort("tier", nulls_last=True)


def asof(trades: LazyFrame, quotes: LazyFrame) -> LazyFrame:
    joined = trades.sort("ts").join_asof(
        quotes.sort("ts"), on="ts", by="symbol", check_sortedness=False
    )
    notional = (col("size") * col("bid")).sum()
    groups = joined.group_by("symbol").agg(matched=col("bid").count(), notional=notional)
    return groups.sort("symbol")
