/*
 * The tables that hold a fleet's samples. docs/internals/fleet.md describes them, and why a
 * recording counts whole and once without transactions.
 */
#pragma once

#include "fleet/server.h"

#define SECONDS_PER_DAY 86400

enum table {
	TABLE_PLACES,
	TABLE_STACKS,
	TABLE_SAMPLES,
	TABLE_RECORDINGS,
	TABLE_COUNT
};

/*
 * The array `unnamed_causes` of perch_recordings goes on after its three causes, since a new column
 * would need every server's tables altered. These count from 1, as SQL does, and a row may lack
 * them.
 */
enum recording_note {
	NOTE_CPU_TIME = 4,
	NOTE_MISSING_TIME,
	NOTE_MISSING_CAUSE,
	NOTE_DAMAGED,
};

/* Of a digest's rows in perch_recordings, the first in this order is the one that counts. */
#define LATEST_FIRST "ORDER BY generation DESC, push DESC"

/* Makes those that are missing. With a `cluster`, they are this server's part of it. */
MUST_USE struct error *tables_create(struct server *server, const char *cluster);
/* `rows` has the columns in the order of tables.c, without those that have a default. */
MUST_USE struct error *table_insert(struct server *server, enum table table, struct text rows);

/* Adds any bytes as a string literal. */
void sql_add_literal(struct buffer *sql, struct text text);
