"""Random queries over small tables with nulls and edge values. Each has just one right answer."""

import random

VALUES = {
    "int": ["0", "1", "1", "2", "2", "3", "-1", "-7", "12", "100"],
    "big": ["0", "1", "2", "3", "-3", "4294967296", "-9007199254740993"],
    "dec": ["0.00", "1.00", "1.50", "-2.25", "2.00", "99999.99", "0.05"],
    "real": ["0", "1", "1.5", "-2.5", "0.25", "1024", "'nan'", "'inf'"],
    "text": [
        "''",
        "'a'",
        "'a'",
        "'ab'",
        "'B'",
        "' b '",
        "'é√x'",
        "'12'",
        "'a%_'",
        "'a text that is long'",
    ],
    "bool": ["true", "false"],
    "date": ["'1970-01-01'", "'1969-12-31'", "'2020-02-29'", "'2021-01-03'", "'2021-01-31'"],
    "time": [
        "'2020-02-29 23:59:59.5'",
        "'1969-07-20 20:17:40'",
        "'2021-01-03 00:00:00'",
        "'2021-11-07 01:30:00'",
    ],
}
TYPES = {
    "int": "INTEGER",
    "big": "BIGINT",
    "dec": "DECIMAL(9,2)",
    "real": "DOUBLE",
    "text": "VARCHAR",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIMESTAMP",
}
TABLES = {"t": 11, "u": 7, "v": 4, "none": 0}
COLUMNS = [
    ("a", "int"),
    ("b", "int"),
    ("c", "big"),
    ("d", "dec"),
    ("r", "real"),
    ("s", "text"),
    ("f", "bool"),
    ("dt", "date"),
    ("ts", "time"),
]

# A word in braces is an expression of that type, or one of the words that CHOICES lists for it.
FORMS = {
    "int": [
        "({int} + {int})",
        "({int} - {int})",
        "({int} * {small})",
        "({int} % 3)",
        "({int} // 2)",
        "abs({int})",
        "(- {int})",
        "({int} & {int})",
        "xor({int}, {int})",
        "({int} >> 1)",
        "ascii({text} || 'z')",
        "try_cast({text} AS INTEGER)",
        "try_cast({dec} AS INTEGER)",
        "try_cast({real} AS INTEGER)",
        "try_cast({big} AS INTEGER)",
        "({bool})::INTEGER",
        "sign({dec})::INTEGER",
        "round({int}, -1)",
        "bit_count({int})::INTEGER",
    ],
    "big": [
        "({big} + {int})",
        "({big} % 5)",
        "length({text})",
        "strlen({text})",
        "strpos({text}, {text})",
        "{part}({time})",
        "{part}({date})",
        "({date} - {date})",
        "date_diff('{unit}', {time}, {time})",
        "date_sub('{unit}', {time}, {time})",
        "date_part('{part}', {date})::BIGINT",
        "epoch_us({time})",
        "gcd({big}, {int})",
        "levenshtein(left(md5({text}), 5), 'abc12')",
    ],
    "dec": [
        "({dec} + {int})",
        "({dec} - {dec})",
        "({dec} * {small})",
        "round({dec}, 1)",
        "floor({dec})",
        "ceil({dec})",
        "trunc({dec})",
        "abs({dec})",
        "({dec} % 2)",
    ],
    "real": [
        "({real} + {real})",
        "({real} * {int})",
        "({int} / 4)",
        "({real} / 2)",
        "floor({real})",
        "ceil({real})",
        "round({real})",
        "round({int} / 200, 2)",
        "abs({real})",
        "({int})::DOUBLE",
        "epoch({date})",
        "pow({int}, 2)",
        "even({int} / 2)",
    ],
    "text": [
        "({text} || {text})",
        "concat({text}, {int}, {date})",
        "concat_ws('-', {text}, {text})",
        "upper({text})",
        "lower({text})",
        "trim({text})",
        "ltrim({text}, 'a ')",
        "substring({text}, {small}, {small})",
        "substring({text}, {small})",
        "left({text}, {small})",
        "right({text}, {small})",
        "replace({text}, 'a', {text})",
        "reverse({text})",
        "lpad({text}, 4, 'xy')",
        "rpad({text}, 3, '.')",
        "repeat({text}, {small})",
        "split_part({text}, ' ', {small})",
        "translate({text}, 'ab', 'X')",
        "md5({text})",
        "sha256({text})",
        "({int})::VARCHAR",
        "({time})::VARCHAR",
        "({bool})::VARCHAR",
        "({time} - {time})::VARCHAR",
        "age({time}, {time})::VARCHAR",
        "strftime({time}, '{pattern}')",
        "monthname({date})",
        "dayname({time})",
        "regexp_replace({text}, '{regex}', '<\\0>', 'g')",
        "regexp_replace({text}, '{regex}', '')",
        "regexp_extract({text}, '{regex}')",
        "hex({big})",
        "strip_accents({text})",
        "printf('%5d|%-3s|%.2f', {int}, left(md5({text}), 2), {int} / 8)",
        "format('{{}}:{{:>4}}', {text}, {int})",
        "url_encode({text})",
    ],
    "bool": [
        "({bool} AND {bool})",
        "({bool} OR {bool})",
        "(NOT {bool})",
        "({int} {compare} {int})",
        "({int} {compare} {int})",
        "({int} = {int})",
        "({int} {compare} {big})",
        "({dec} {compare} {int})",
        "({real} {compare} {real})",
        "({text} {compare} {text})",
        "({date} {compare} {time})",
        "({int} IS NULL)",
        "({text} IS NOT NULL)",
        "({int} IS DISTINCT FROM {int})",
        "({bool} IS NOT TRUE)",
        "({int} {maybe} BETWEEN {int} AND {int})",
        "({int} {maybe} IN (1, 2, {int}))",
        "({text} {maybe} IN ('a', 'B', '', 'x', NULL))",
        "({big} IN (0, 1, 2, 3, 5))",
        "({text} {maybe} LIKE '{like}')",
        "({text} ILIKE '{like}')",
        "contains({text}, {text})",
        "starts_with({text}, {text})",
        "regexp_matches({text}, '{regex}')",
        "isnan({real})",
        "(({int} = {int} AND {bool}) OR ({int} < 2 AND {bool}))",
    ],
    "date": [
        "({date} + {int} % 50)",
        "({time})::DATE",
        "last_day({date})",
        "date_trunc('{unit}', {date})::DATE",
        "time_bucket(INTERVAL 2 WEEK, {date})",
    ],
    "time": [
        "({time} + INTERVAL ({small}) {unit})",
        "({date} - INTERVAL 1 MONTH)",
        "date_trunc('{unit}', {time})",
        "time_bucket(INTERVAL 90 MINUTE, {time})",
        "strptime(strftime({time}, '%d/%m/%Y %H:%M'), '%d/%m/%Y %H:%M')",
        "({time} AT TIME ZONE 'America/New_York' AT TIME ZONE 'Asia/Kolkata')",
    ],
}
ANY_TYPE_FORMS = [
    "CASE WHEN {bool} THEN {own} ELSE {own} END",
    "CASE {int} WHEN 1 THEN {own} WHEN 2 THEN {own} END",
    "coalesce({own}, {own})",
    "nullif({own}, {own})",
    "greatest({own}, {own})",
    "least({own}, {own})",
]
CHOICES = {
    "small": ["-2", "-1", "0", "1", "2", "3"],
    "compare": ["=", "<>", "<", "<=", ">", ">="],
    "maybe": ["", "NOT"],
    "part": [
        "year",
        "quarter",
        "month",
        "day",
        "dayofweek",
        "isodow",
        "week",
        "dayofyear",
        "isoyear",
        "hour",
        "minute",
    ],
    "unit": ["year", "quarter", "month", "week", "day", "hour", "minute"],
    "like": ["a%", "%b%", "_", "%", "%t_x%", "a%g"],
    "regex": ["a+", "\\w+", "^.", "[b-z]{2}|\\d", "\\s$"],
    "pattern": ["%Y-%m", "%a %-d %b %y", "%I:%M %p", "%j %H:%M:%S.%f", "%G-W%V"],
}
AGGREGATES = {
    "big": [
        "count(*)",
        "count({distinct} {int})",
        "count({distinct} {text})",
        "count(DISTINCT ({int}, {text}))",
        "sum({distinct} {int})::BIGINT",
        "count_if({bool})::BIGINT",
        "regr_count({int}, {big})::BIGINT",
    ],
    "dec": ["sum({dec})"],
    "int": ["quantile_disc({int}, 0.5)"],
    "real": ["median({int})", "quantile_cont({int}, 0.25)"],
    "bool": ["bool_and({bool})", "bool_or({bool})"],
}
# These round, so they appear only where nothing else depends on them.
INEXACT = [
    "avg({int})",
    "avg({dec})",
    "stddev({int})",
    "var_pop({int})",
    "covar_pop({int}, {int})",
    "sum({real})",
    "geomean(abs({int}) + 1)",
]
FRAMES = [
    "",
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "GROUPS 1 PRECEDING",
    "GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING",
]


def setup(rng):
    """Statements that make the tables. Each has a unique `id`."""
    for name, count in TABLES.items():
        yield (
            f"CREATE OR REPLACE TABLE {name}_ (id INTEGER, "
            f"{', '.join(f'{column} {TYPES[kind]}' for column, kind in COLUMNS)})"
        )
        for row in range(count):
            values = (
                "NULL" if rng.random() < 0.2 else rng.choice(VALUES[kind]) for _, kind in COLUMNS
            )
            yield f"INSERT INTO {name}_ VALUES ({row}, {', '.join(values)})"


class Generator:
    """A scope is expressions with their types. A relation is its SQL and its columns' types."""

    def __init__(self, seed):
        self.rng, self.names, self.shared = random.Random(seed), 0, []

    def chance(self, share):
        return self.rng.random() < share

    def name(self):
        self.names += 1
        return f"x{self.names}"

    def kinds(self, most=3):
        return self.rng.choices(list(TYPES), [6, 2, 1, 1, 3, 1, 1, 1], k=self.rng.randint(1, most))

    def fill(self, form, scope, depth, own=None, nests=0):
        generator = self

        class Parts:
            def __getitem__(self, word):
                if word == "distinct":
                    return "DISTINCT" if generator.chance(0.25) else ""
                if word in CHOICES:
                    return generator.rng.choice(CHOICES[word])
                return generator.expr(own if word == "own" else word, scope, depth, nests)

        return form.format_map(Parts())

    def expr(self, kind, scope, depth, nests=0):
        columns = [column for column, own in scope if own == kind]
        if nests and self.chance(0.3):
            return self.subquery(kind, scope, nests - 1)
        if depth <= 0 or self.chance(0.15 if kind == "bool" else 0.45):
            if columns and self.chance(0.85):
                return self.rng.choice(columns)
            return (
                f"({'NULL' if self.chance(0.1) else self.rng.choice(VALUES[kind])})::{TYPES[kind]}"
            )
        return self.fill(
            self.rng.choice(ANY_TYPE_FORMS if self.chance(0.15) else FORMS[kind]),
            scope,
            depth - 1,
            kind,
            nests,
        )

    def aggregate(self, kind, scope):
        form = self.rng.choice([*AGGREGATES.get(kind, []), "min({own})", "max({own})"])
        if self.chance(0.15):
            form = form.replace("::BIGINT", "") + " FILTER (WHERE {bool})"
        # An aggregate of constants alone would leave it open which query it belongs to.
        return f"({self.fill(form, scope, 1, kind)})::{TYPES[kind].replace('9', '18')}"

    def subquery(self, kind, outer, nests):
        if kind == "bool" and self.chance(0.85):
            kinds = self.kinds(1) if self.chance(0.85) else ["int", "int"]
            rows, value = (
                self.query(kinds, outer, nests),
                ", ".join(self.expr(own, outer, 1) for own in kinds),
            )
            tests = [
                "{maybe} EXISTS",
                f"({value.replace('{', '{{').replace('}', '}}')}) {{maybe}} IN",
            ]
            if len(kinds) == 1:
                tests += [
                    tests[1].replace("{maybe} IN", "{compare} " + word) for word in ("ANY", "ALL")
                ]
            else:
                tests = [tests[0]]
            return f"({self.fill(self.rng.choice(tests), [], 0)} ({rows}))"
        if self.chance(0.3):
            return f"(FROM ({self.query([kind], outer, nests)}) ORDER BY ALL LIMIT 1)"
        tables, scope = self.tables(outer, nests)
        return (
            f"(SELECT {self.aggregate(kind, scope)} FROM {tables} "
            f"{self.where(scope, outer, nests)})"
        )

    def where(self, scope, outer, nests):
        terms = [
            self.expr("bool", scope + outer, 2, nests)
            for _ in range(self.rng.choice([0, 0, 0, 1, 1, 2]))
        ]
        terms = [f"NOT coalesce({term}, false)" if self.chance(0.3) else term for term in terms]
        if outer and self.chance(0.6):
            terms.append(self.link(scope, outer))
        return f"WHERE {' AND '.join(terms)}" if terms else ""

    def link(self, left, right):
        kind = self.rng.choice(["int", "int", "int", "text", "big"])
        operator = self.rng.choice(["=", "=", "=", "=", "<", ">=", "IS NOT DISTINCT FROM"])
        kind = kind if all(any(own == kind for _, own in side) for side in (left, right)) else "int"
        return f"({self.expr(kind, left, self.chance(0.2))} {operator} {self.expr(kind, right, 0)})"

    def table(self, outer, nests):
        alias = self.name()
        if self.shared and self.chance(0.4):
            source, kinds = self.rng.choice(self.shared)
        elif nests and self.chance(0.3):
            kinds = [*self.kinds(), "int"]
            source = f"({self.query(kinds, outer, nests - 1)})"
        else:
            scope = [(f"{alias}.{column}", kind) for column, kind in [("id", "int"), *COLUMNS]]
            return f"{self.rng.choices(list(TABLES), [8, 8, 5, 1])[0]}_ {alias}", scope
        names = [f"c{index}" for index in range(len(kinds))]
        return f"{source} {alias}({', '.join(names)})", [
            (f"{alias}.{name}", kind) for name, kind in zip(names, kinds, strict=True)
        ]

    def tables(self, outer, nests):
        sql, scope = self.table(outer, nests)
        for _ in range(self.rng.choice([0, 0, 0, 1] if outer else [0, 0, 1, 1, 2, 3])):
            kind = self.rng.choice(
                [
                    "INNER",
                    "INNER",
                    "INNER",
                    "LEFT",
                    "LEFT",
                    "RIGHT",
                    "FULL",
                    "SEMI",
                    "ANTI",
                    "LATERAL",
                ]
            )
            right, own = self.table(scope if kind == "LATERAL" else [], nests or kind == "LATERAL")
            condition = self.link(scope, own)
            if self.chance(0.3):
                condition += (
                    f" {self.rng.choice(['AND', 'AND', 'OR'])} {self.expr('bool', scope + own, 2)}"
                )
            sql += f" {kind.replace('LATERAL', 'INNER')} JOIN {right} ON {condition}"
            scope = scope if kind in ("SEMI", "ANTI") else scope + own
        return sql, scope

    def window(self, kind, scope):
        partition = (
            f"PARTITION BY {self.expr(self.kinds(1)[0], scope, 1)}" if self.chance(0.6) else ""
        )
        key = self.expr("int", scope, 1)
        order = f"ORDER BY {key} {self.rng.choice(['', 'DESC', 'NULLS FIRST'])}"
        if kind == "big" and self.chance(0.5):
            return f"{self.rng.choice(['rank', 'dense_rank'])}() OVER ({partition} {order})"
        frame = self.rng.choice([*FRAMES, "RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING"])
        call = self.fill(
            self.rng.choice(
                ["min({own})", "max({own})"] + ["count({text})", "sum({int})"] * (kind == "big")
            ),
            scope,
            1,
            kind,
        )
        return f"({call} OVER ({partition} {order} {frame}))::{TYPES[kind].replace('9', '18')}"

    def select(self, kinds, outer, nests, is_top):
        tables, scope = self.tables(outer, nests)
        tail = self.where(scope, outer, nests)
        if self.chance(0.3):
            keys = list(dict.fromkeys(self.rng.choices(scope, k=self.rng.randint(0, 3))))
            listed = ", ".join(key for key, _ in keys)
            if keys:
                forms = ["{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})", "GROUPING SETS (({}), ())"]
                tail += " GROUP BY " + self.rng.choice(forms[:1] if outer else forms).format(listed)
            totals = [(self.aggregate(kind, scope), kind) for kind in [*kinds, "big"]]
            if keys and not outer:
                totals.append((f"grouping({listed})", "big"))
            if is_top:
                totals += [(self.fill(self.rng.choice(INEXACT), scope, 1), None)]
            items = [self.expr(kind, keys + totals, 1) for kind in kinds] + [
                total for total, kind in totals if not kind
            ]
            # A subquery inside an aggregate's neighbour may use only the keys.
            having = (
                self.expr("bool", keys, 1, nests)
                if self.chance(0.3)
                else self.expr("bool", keys + totals, 2)
            )
            tail += (
                f" HAVING count(*) >= 0 AND {having}"
                if self.chance(0.4)
                else " HAVING count(*) >= 0"
            )
        else:
            items = [
                self.window(kind, scope)
                if self.chance(0.12)
                else self.expr(kind, scope + outer, 3 if is_top else 1, nests * self.chance(0.3))
                for kind in kinds
            ]
            if self.chance(0.05):
                tail += f" QUALIFY {self.window('big', scope)} < 3"
        listed = ", ".join(f"{item} AS {self.name()}" for item in items)
        return (
            f"SELECT {'DISTINCT' * (self.chance(0.15) and not is_top)} {listed} FROM {tables} "
            f"{tail}"
        )

    def query(self, kinds, outer, nests, is_top=False):
        if self.chance(0.12):
            operator = (
                f"{self.rng.choice(['UNION', 'UNION', 'INTERSECT', 'EXCEPT'])} "
                f"{self.rng.choice(['', 'ALL'])}"
            )
            return f" {operator} ".join(
                f"({self.select(kinds, outer, max(nests - 1, 0), False)})" for _ in range(2)
            )
        if self.chance(0.1):
            order = f"ORDER BY ALL {self.rng.choice(['', 'DESC', 'NULLS FIRST'])}"
            return (
                f"FROM ({self.select(kinds, outer, nests, False)}) {order} LIMIT "
                f"{self.rng.choice([0, 1, 1, 2, 3, 5])} OFFSET {self.rng.randint(0, 1)}"
            )
        return self.select(kinds, outer, nests, is_top)

    def statement(self):
        self.shared, definitions = [], []
        for _ in range(self.rng.choice([0, 0, 0, 0, 1, 2])):
            name, kinds = self.name(), [*self.kinds(2), "int"]
            body = self.query(kinds, [], 1)
            if self.chance(0.25):
                kinds = ["int", "int"]
                step = (
                    f"SELECT (n + 1), {self.expr('int', [('m', 'int'), ('b', 'int')], 1)} FROM "
                    f"{name} q(n, m) JOIN v_ ON m {self.rng.choice(['=', '<'])} a WHERE n < 3"
                )
                body = f"SELECT 0, a FROM u_ UNION {self.rng.choice(['', 'ALL'])} {step}"
            elif self.chance(0.15):
                kinds = ["int", "big", "big"]
                body = (
                    "PIVOT (SELECT a, b, id FROM t_) ON b IN (1, 2) USING "
                    f"{self.rng.choice(['count(*)', 'max(id::BIGINT)'])} GROUP BY a"
                )
            elif self.chance(0.15):
                kinds = ["text", "text", "int"]
                body = "UNPIVOT (SELECT s, a, b, id FROM u_) ON a, b, id"
            definitions.append(f"{name} AS ({body})")
            self.shared.append((name, kinds))
        prefix = f"WITH RECURSIVE {', '.join(definitions)} " if definitions else ""
        return (
            prefix + f"FROM ({self.query(self.kinds(4), [], self.rng.choice([0, 1, 1, 2]), True)})"
        )
