WITH orders AS (
  SELECT customer, invoice, CAST(CAST(min(sold_at) AS DATE) AS INT) AS day, sum(revenue) AS revenue
  FROM sales GROUP BY customer, invoice
), gaps AS (
  SELECT customer, invoice, day, revenue,
         day - lag(day) OVER (PARTITION BY customer ORDER BY day, invoice) AS gap,
         row_number() OVER (PARTITION BY customer ORDER BY day, invoice) AS nth
  FROM orders
), customers AS (
  SELECT customer, max(max(day)) OVER () - max(day) AS recency,
         count(DISTINCT invoice) AS frequency, sum(revenue) AS monetary,
         quantile_cont(gap, 0.25) AS gap_p25, quantile_cont(gap, 0.5) AS gap_p50,
         quantile_cont(gap, 0.75) AS gap_p75, max(gap) AS longest_gap,
         max(CASE WHEN nth = 2 THEN gap END) AS days_to_repeat
  FROM gaps GROUP BY customer
), scored AS (
  SELECT *, ntile(4) OVER (ORDER BY recency DESC, customer) AS r,
            ntile(4) OVER (ORDER BY frequency, customer) AS f
  FROM customers
)
SELECT *, CASE WHEN r >= 3 AND f >= 3 THEN 'Champions' WHEN r >= 3 THEN 'Recent Customers'
               WHEN f >= 3 THEN 'At Risk' ELSE 'Lost' END AS segment
FROM scored ORDER BY customer;
