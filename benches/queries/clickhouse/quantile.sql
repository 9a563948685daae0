SELECT shop, p[1] AS p50, p[2] AS p99
FROM (SELECT shop, quantilesExactInclusive(0.5, 0.99)(amount) AS p FROM events GROUP BY shop)
ORDER BY shop;
