WITH active AS (
  SELECT DISTINCT customer, CAST(date_trunc('week', sold_at) AS DATE) AS week FROM sales
), aged AS (
  SELECT week, min(week) OVER (PARTITION BY customer) AS cohort FROM active
), counts AS (
  SELECT cohort, CAST((CAST(week AS INT) - CAST(cohort AS INT)) / 7 AS INTEGER) AS age, count(*) AS customers
  FROM aged GROUP BY cohort, age
)
SELECT cohort, age, customers,
       customers * 1.0 / first_value(customers) OVER (PARTITION BY cohort ORDER BY age) AS retention,
       sum(customers) OVER (PARTITION BY cohort ORDER BY age
                            ROWS BETWEEN 3 PRECEDING AND CURRENT ROW) AS rolling_4
FROM counts ORDER BY cohort, age;
