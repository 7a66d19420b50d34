-- Follows each type through its domains and arrays, down to the type of its single values.
WITH RECURSIVE chain(asked, base, arrays, separator, depth) AS (
  SELECT asked, asked, 0, 0, 0 FROM unnest($oids::oid[]) asked
  UNION ALL
  SELECT
    asked,
    CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
    arrays + (t.typtype <> 'd')::int,
    CASE WHEN arrays = 0 THEN ascii(t.typdelim::text) ELSE separator END,
    depth + 1
  FROM chain JOIN pg_type t ON t.oid = base
  WHERE t.typtype = 'd' OR t.typoutput = 'array_out'::regproc
)
SELECT DISTINCT ON (asked) asked::int8, base::int8, arrays, separator
FROM chain ORDER BY asked, depth DESC
