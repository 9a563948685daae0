SELECT *, date_part('year', date) AS year, num1 * num2 AS "new col" FROM minutes;
