SELECT shop, approx_percentile_cont(amount, 0.5) AS p50, approx_percentile_cont(amount, 0.99) AS p99
FROM events GROUP BY shop ORDER BY shop;
