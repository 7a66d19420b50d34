-- Changes with any DDL on the table `c`, and with its place in a publication. It takes no lock.
md5(concat_ws(',', c.xmin, c.relfilenode,
  (SELECT sum(xmin::text::int8) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
  (SELECT sum(xmin::text::int8) FROM pg_index WHERE indrelid = c.oid),
  (SELECT sum(oid::int8) FROM pg_publication_rel WHERE prrelid = c.oid),
  CASE WHEN c.relkind = 'p' THEN (
    WITH RECURSIVE tree(oid, attachment) AS (
      SELECT c.oid, 0::int8
      UNION SELECT h.inhrelid, h.xmin::text::int8 FROM pg_inherits h JOIN tree ON h.inhparent = tree.oid
    )
    SELECT sum(attachment + p.xmin::text::int8) FROM tree JOIN pg_class p USING (oid)
  ) END
))
