#include "fleet/tables.h"

#include <ctype.h>

#include "fleet/rows.h"

static const struct {
	const char *name, *columns, *defaults, *engine, *order, *shard_key;
	unsigned granularity;
} tables[TABLE_COUNT] = {
	[TABLE_PLACES] = { "perch_places",
			   "day Date, id UInt64, module String, symbol String, inlined String, "
			   "address UInt64, kind UInt8, mode UInt8",
			   "", "ReplacingMergeTree", "id", "id", 1024 },
	[TABLE_STACKS] = { "perch_stacks",
			   "day Date, id UInt64, event String, comm String, state UInt8, "
			   "own UInt64, places Array(UInt64)",
			   "", "ReplacingMergeTree", "id", "id", 1024 },
	[TABLE_SAMPLES] = { "perch_samples",
			    "day Date, start DateTime, push UInt64, stack UInt64, elapsed UInt32, "
			    "samples UInt64, period UInt64",
			    "", "MergeTree", "(start, push, stack)", "push", 8192 },
	[TABLE_RECORDINGS] = { "perch_recordings",
			       "day Date, start DateTime, finish DateTime, digest FixedString(16), "
			       "generation UInt32, push UInt64, host String, labels Array(String), "
			       "events String, samples UInt64, lost UInt64, throttles UInt64, "
			       "stacks UInt64, truncated UInt64, unnamed UInt64, "
			       "truncation_cause String, unnamed_causes Array(String)",
			       ", stored DateTime DEFAULT now()", "MergeTree", "digest", "push",
			       1024 },
};

void sql_add_literal(struct buffer *sql, struct text text)
{
	buffer_add_char(sql, '\'');
	for (size_t i = 0; i < text.length; i++) {
		uint8_t byte = (uint8_t)text.data[i];

		buffer_format(sql, byte < 0x80 && isalnum(byte) ? "%c" : "\\x%02X", byte);
	}
	buffer_add_char(sql, '\'');
}

/* Adds the start of a Distributed table's engine, up to the name of the shards' table. */
static struct error *cluster_describe(struct server *server, const char *cluster,
				      struct buffer *engine)
{
	AUTO_BUFFER struct buffer sql = { 0 };
	AUTO_BUFFER struct buffer reply = { 0 };

	buffer_add_string(&sql, SELECT_ROWS "toUInt64(max(replica_num)), currentDatabase() FROM "
					    "system.clusters WHERE cluster = ");
	sql_add_literal(&sql, text_of(cluster));
	TRY(server_ask(server, buffer_string(&sql), text_of(""), &reply));
	struct cursor in = cursor_of(reply.data, reply.length);

	row_begin(&in);
	uint64_t replicas = cursor_u64(&in);
	struct text database = row_text(&in);

	if (!rows_are_done(&in))
		return server_blame(server, buffer_text(&reply));
	if (!replicas)
		return error_new("%s knows no cluster named %s; add it to remote_servers in its "
				 "configuration",
				 server_name(server), cluster);
	if (replicas > 1)
		return error_new(
			"the cluster %s has replicas, but perch's tables are not replicated, so "
			"a query could miss recordings; define one with a server for each shard",
			cluster);
	buffer_add_string(engine, "Distributed(");
	sql_add_literal(engine, text_of(cluster));
	buffer_add_string(engine, ", ");
	sql_add_literal(engine, database);
	return NULL;
}

static struct error *table_create(struct server *server, enum table table, const char *suffix,
				  const char *engine)
{
	AUTO_FREE char *sql = string_format("CREATE TABLE IF NOT EXISTS %s%s (%s%s) ENGINE = %s",
					    tables[table].name, suffix, tables[table].columns,
					    tables[table].defaults, engine);

	return server_tell(server, sql, text_of(""));
}

/* CREATE passes over a table that is there, whatever its kind. */
static struct error *layout_check(struct server *server, bool has_shards)
{
	uint64_t misfits;
	AUTO_FREE char *sql = string_format(
		SELECT_ROWS
		"count() FROM system.tables WHERE database = currentDatabase() AND name "
		"= 'perch_samples' AND engine %s 'Distributed'",
		has_shards ? "!=" : "=");

	TRY(server_ask_number(server, sql, &misfits));
	if (misfits)
		return error_new("%s has perch's tables already, made %s --cluster; choose another "
				 "database with ?database=NAME",
				 server_name(server), has_shards ? "without" : "with");
	return NULL;
}

struct error *tables_create(struct server *server, const char *cluster)
{
	AUTO_BUFFER struct buffer spread = { 0 };

	TRY(layout_check(server, cluster));
	if (cluster)
		TRY(cluster_describe(server, cluster, &spread));
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		AUTO_FREE char *own = string_format(
			"%s PARTITION BY day ORDER BY %s SETTINGS index_granularity = %u",
			tables[table].engine, tables[table].order, tables[table].granularity);
		AUTO_FREE char *all = string_format("%s, '%s_shard', %s)", buffer_string(&spread),
						    tables[table].name, tables[table].shard_key);

		TRY(table_create(server, table, cluster ? "_shard" : "", own));
		if (cluster)
			TRY(table_create(server, table, "", all));
	}
	return NULL;
}

struct error *table_insert(struct server *server, enum table table, struct text rows)
{
	AUTO_BUFFER struct buffer sql = { 0 };
	struct text rest = text_of(tables[table].columns), column, name;

	buffer_format(&sql, "INSERT INTO %s (", tables[table].name);
	while (text_split(&rest, ',', &column) && text_word(&column, &name))
		buffer_format(&sql, "%.*s%s", TEXT_ARGS(name), rest.length ? ", " : ")");
	buffer_add_string(&sql, " FORMAT RowBinary");
	return rows.length ? server_tell(server, buffer_string(&sql), rows) : NULL;
}
