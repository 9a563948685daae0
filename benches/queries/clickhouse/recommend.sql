SELECT t.cust_name, t.seen_at, y.item_num AS recommend
FROM (SELECT *, toUnixTimestamp64Micro(toDateTime64(seen_at, 6)) % 86400000000 AS clock FROM today) t
ASOF LEFT JOIN
  (SELECT *, toUnixTimestamp64Micro(toDateTime64(ordered_at, 6)) % 86400000000 AS clock FROM yesterday) y
  ON t.cust_name = y.cust_name AND t.clock > y.clock;
