WITH orders AS (
  SELECT customer, invoice, CAST(min(sold_at) AS DATE) AS day, sum(sales.revenue) AS revenue
  FROM sales GROUP BY customer, invoice
), gaps AS (
  SELECT customer, invoice, day, revenue,
         day - lag(day) OVER (PARTITION BY customer ORDER BY day, invoice) AS gap,
         row_number() OVER (PARTITION BY customer ORDER BY day, invoice) AS nth
  FROM orders
), customers AS (
  SELECT customer, max(max(day)) OVER () - max(day) AS recency,
         count(DISTINCT invoice) AS frequency, sum(revenue) AS monetary,
         quantileExactInclusive(0.25)(gap) AS gap_p25, quantileExactInclusive(0.5)(gap) AS gap_p50,
         quantileExactInclusive(0.75)(gap) AS gap_p75, max(gap) AS longest_gap,
         max(CASE WHEN nth = 2 THEN gap END) AS days_to_repeat
  FROM gaps GROUP BY customer
), scored AS (
  SELECT *, ntile(4) OVER (ORDER BY recency DESC, customer ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS r,
            ntile(4) OVER (ORDER BY frequency, customer ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS f
  FROM customers
)
SELECT *, CASE WHEN r >= 3 AND f >= 3 THEN 'Champions' WHEN r >= 3 THEN 'Recent Customers'
               WHEN f >= 3 THEN 'At Risk' ELSE 'Lost' END AS segment
FROM scored ORDER BY customer;
