SELECT DISTINCT ON (w.place)
  w.place,
  c.oid::int8,
  quote_ident(n.nspname) AS schema,
  format('%I.%I', n.nspname, c.relname) AS name,
  c.relkind AS kind,
  quote_ident(current_user) AS role,
  pg_has_role(c.relowner, 'USAGE') AS is_owned,
  has_schema_privilege(n.oid, 'USAGE') IS TRUE AS can_use_schema,
  has_table_privilege(c.oid, 'SELECT') IS TRUE AS can_select,
  row_security_active(c.oid) AS hides_rows,
  ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS ancestors,
  ARRAY(
    SELECT json_build_object(
      'number', a.attnum,
      'name', a.attname,
      'type_oid', a.atttypid::int8,
      'is_generated', a.attgenerated <> '',
      'version', a.xmin::text::int8 + CASE WHEN a.atttypid < 16384 THEN 0 ELSE (
        WITH RECURSIVE inner_type(oid) AS (
          SELECT a.atttypid
          UNION SELECT greatest(t.typbasetype, t.typelem) FROM pg_type t JOIN inner_type USING (oid)
        )
        SELECT coalesce(sum(written_by::text::int8), 0) FROM (
          SELECT e.xmin FROM inner_type JOIN pg_enum e ON e.enumtypid = inner_type.oid
          UNION ALL
          SELECT f.xmin FROM inner_type JOIN pg_type t USING (oid)
          JOIN pg_attribute f ON f.attrelid = t.typrelid
        ) members(written_by)
      ) END
    )
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum
  ) AS columns,
  ARRAY(
    SELECT json_build_object(
      'columns', array_agg(a.attname ORDER BY k.place),
      'is_primary', i.indisprimary,
      'is_deferrable', NOT i.indimmediate
    )
    FROM pg_index i
    CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place)
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
    WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND k.place <= i.indnkeyatts
      AND i.indpred IS NULL AND i.indexprs IS NULL
    GROUP BY i.indexrelid, i.indisprimary, i.indimmediate
    HAVING bool_and(a.attnotnull)
    ORDER BY i.indisprimary DESC, i.indexrelid
  ) AS unique_keys,
  ARRAY(
    WITH RECURSIVE tree(oid, attachment) AS (
      SELECT c.oid, 0::int8
      UNION SELECT h.inhrelid, attachment + h.xmin::text::int8
      FROM pg_inherits h JOIN tree ON h.inhparent = tree.oid
      WHERE c.relkind = 'p'
    )
    SELECT json_build_object(
      'oid', p.oid::int8,
      'name', p.oid::regclass::text,
      'attachment', attachment,
      'file', p.relfilenode::int8,
      'has_moved', p.relfilenode <> 0 AND p.relfilenode IS DISTINCT FROM pg_relation_filenode(p.oid),
      'is_logged', p.relkind = 'r' AND p.relpersistence = 'p',
      'logs_whole_rows', p.relreplident = 'f',
      'identity', ARRAY(
        SELECT a.attname FROM pg_index i
        CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place)
        JOIN pg_attribute a ON a.attrelid = p.oid AND a.attnum = k.number
        WHERE i.indrelid = p.oid AND i.indisvalid AND i.indimmediate AND k.place <= i.indnkeyatts
          AND CASE p.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
        ORDER BY k.place
      )
    )
    FROM tree JOIN pg_class p USING (oid) WHERE p.relkind <> 'p' ORDER BY p.oid
  ) AS parts
FROM (VALUES $wanted) w(place, schema, name, folded_schema, folded_name)
JOIN pg_namespace n ON n.nspname IN (w.schema, w.folded_schema)
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN (w.name, w.folded_name)
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
ORDER BY w.place, n.nspname <> w.schema, c.relname <> w.name
