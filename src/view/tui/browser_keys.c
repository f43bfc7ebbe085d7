/* What each key does in the browser. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "base/os/file.h"
#include "view/tui/browser.h"

static const char *const usual_sorts[] = {
	"comm,dso,symbol", "symbol", "dso,symbol", "pid,symbol", "symbol,srcline",
	"srcfile",         "dso",    "comm",       "pid",
};

/* Returns the empty text. A menu has a `choose`. */
static struct buffer *panel_open(struct browser *browser, const char *title,
				 struct error *(*choose)(struct browser *, uint64_t))
{
	struct panel *panel = &browser->panel;

	panel->title = title;
	panel->choose = choose;
	panel->pane = (struct pane){ .has_no_cursor = !choose };
	panel->text.length = panel->values.count = 0;
	return &panel->text;
}

PRINTF(3) static void menu_add(struct browser *browser, uint64_t value, const char *format, ...)
{
	AUTO_BUFFER struct buffer text = { 0 };

	BUFFER_ADD_ARGUMENTS(&text, format);
	buffer_format_printable(&browser->panel.text, "%s\n", buffer_string(&text));
	vector_push(&browser->panel.values, value);
}

static struct error *action_choose(struct browser *browser, uint64_t press)
{
	return browser_press(browser, (int)press);
}

static struct error *panel_press(struct browser *browser, int press)
{
	struct panel *panel = &browser->panel;

	if (pane_move(&panel->pane, press))
		return NULL;
	panel->title = NULL;
	vector_each(value, &panel->values)
		if (panel->choose == action_choose && *value == (uint64_t)press)
			return browser_press(browser, press);
	if (press != PRESS_ENTER || !panel->choose)
		return NULL;
	return panel->choose(browser, panel->values.items[panel->pane.cursor]);
}

static struct error *prompt_open(struct browser *browser, const char *question,
				 struct error *(*take)(struct browser *, const char *))
{
	browser->prompt.question = question;
	browser->prompt.take = take;
	browser->prompt.answer.length = 0;
	return NULL;
}

static struct error *prompt_press(struct browser *browser, int press)
{
	struct prompt *prompt = &browser->prompt;
	struct buffer *answer = &prompt->answer;

	if (press == PRESS_ENTER || press == PRESS_ESCAPE)
		prompt->question = NULL;
	if (press == PRESS_ENTER)
		return prompt->take(browser, buffer_string(answer));
	if (press == PRESS_ERASE) {
		while (answer->length && (answer->data[--answer->length] & 0xc0) == 0x80)
			continue;
	} else if (press >= ' ' && press < PRESS_UP) {
		int size = wctomb(buffer_room(answer, MB_LEN_MAX), press);

		answer->length += (size_t)MAX_OF(size, 0);
	}
	return NULL;
}

/* For a change after which the old position means nothing. */
static struct error *table_restart(struct browser *browser)
{
	browser->table.cursor = 0;
	browser_recount(browser);
	return NULL;
}

static struct error *search_take(struct browser *browser, const char *answer)
{
	bool is_code = browser->code.annotation.module;
	struct buffer *sought = is_code ? &browser->sought : &browser->outline.search;

	sought->length = 0;
	buffer_add_string(sought, answer);
	return is_code ? code_view_search(&browser->code, answer) : table_restart(browser);
}

static struct error *limit_take(struct browser *browser, const char *answer)
{
	TRY(report_limit_parse(&browser->outline.report, answer));
	browser_recount(browser);
	return NULL;
}

static struct error *sort_take(struct browser *browser, const char *answer)
{
	struct outline *outline = &browser->outline;
	const struct profile_options *kept = &outline->source->options;
	struct sort_keys keys = *answer == '+' ? outline->report.keys : (struct sort_keys){ 0 };

	TRY(sort_keys_add(&keys, answer + (*answer == '+')));
	if (keys.key_parts & ~kept->key_parts || keys.dimensions & ~kept->dimensions ||
	    (keys.of_branches && kept->weighing != WEIGH_BRANCHES) ||
	    (outline->source->is_merged && !kept->detail.lines &&
	     keys.location_parts & (LOCATION_FILE | LOCATION_LINE)))
		return error_new("the samples were not kept apart by that; start perch with "
				 "--sort %s",
				 answer);
	if (outline->report.function_part && !(keys.location_parts & LOCATION_FUNCTION))
		return error_new("--symbol-filter needs the key symbol");
	outline->report.keys = keys;
	outline->report.fields = outline->report.order = (struct sort_keys){ 0 };
	memset(outline->report.widths, 0, sizeof(outline->report.widths));
	outline->report.has_only_fields = false;
	return table_restart(browser);
}

static struct error *sort_choose(struct browser *browser, uint64_t keys)
{
	return keys ? sort_take(browser, (const char *)keys) :
		      prompt_open(browser, "The keys of --sort", sort_take);
}

static struct error *sort_ask(struct browser *browser)
{
	const char *first = browser->outline.report.sort_order;

	panel_open(browser, "Sort by", sort_choose);
	if (*first)
		menu_add(browser, (uintptr_t)first, "%s", first);
	for (size_t i = 0; i < COUNT_OF(usual_sorts); i++)
		if (strcmp(usual_sorts[i], first) != 0)
			menu_add(browser, (uintptr_t)usual_sorts[i], "%s", usual_sorts[i]);
	menu_add(browser, 0, "other keys...");
	return NULL;
}

/* A value is a name's number in `names`, and above that a thread's id, or all ones for any. */
static struct error *thread_choose(struct browser *browser, uint64_t value)
{
	struct zoom *zoom = &browser->outline.zoom;

	zoom->key_parts = value >> 32 == UINT32_MAX ? KEY_COMM : KEY_TID;
	zoom->key.tid = (uint32_t)(value >> 32);
	zoom->key.comm = browser->names.texts.items[(uint32_t)value].data;
	return table_restart(browser);
}

static void thread_offer(struct browser *browser, uint32_t tid, const char *comm, const char *share)
{
	uint64_t value = (uint64_t)tid << 32 | strings_add(&browser->names, text_of(comm));

	if (tid == UINT32_MAX)
		menu_add(browser, value, "all threads named %s", comm);
	else
		menu_add(browser, value, "%7s %7u:%s", share, tid, comm);
}

/* Offers the threads that the row may stand for, unless there is only one. */
static struct error *thread_zoom(struct browser *browser)
{
	struct outline *outline = &browser->outline;
	const struct sample_key *key =
		&outline->profile->keys.items[browser_line(browser)->row->key];
	unsigned parts = outline->report.keys.key_parts & KEY_TASK;
	/* A fleet's threads have only names. */
	unsigned known = outline->source->options.key_parts & KEY_TID ?: KEY_COMM;
	struct profile *threads =
		profile_derive(&(struct derive_source){ outline->source, .zoom = { parts, *key } },
			       1, &(struct profile_options){ .key_parts = known }, 1);
	CLEANUP(histogram_free) struct histogram histogram = { threads };
	AUTO_BUFFER struct buffer share = { 0 };
	struct panel *panel = &browser->panel;

	histogram_build(&histogram);
	panel_open(browser, "Zoom into", thread_choose);
	if (parts == KEY_COMM)
		thread_offer(browser, UINT32_MAX, key->comm, NULL);
	vector_each(row, &histogram.rows) {
		const struct sample_key *thread = &threads->keys.items[row->key];

		share.length = 0;
		label_percent(row->own.period, threads->events.items[thread->event].covered.period,
			      &share);
		if (thread->event == key->event + key->member)
			thread_offer(browser, known == KEY_TID ? thread->tid : UINT32_MAX,
				     thread->comm, buffer_string(&share));
	}
	profile_free(threads);
	if (panel->values.count > 1U + (parts == KEY_COMM))
		return NULL;
	panel->title = NULL;
	return thread_choose(browser, *vector_last(&panel->values));
}

static struct error *module_zoom(struct browser *browser)
{
	const struct module *module = browser_line(browser)->location->module;

	if (!module)
		return error_new("this line names no binary; sort by dso or symbol with s");
	browser->outline.zoom.module = strings_intern(&browser->names, text_of(module->name));
	browser->outline.zoom.is_kernel = false;
	return table_restart(browser);
}

/* Undoes the narrowest of the search and the zooms, or with `only` one zoom. False if none. */
static bool zoom_out(struct browser *browser, int only)
{
	struct outline *outline = &browser->outline;
	struct zoom *zoom = &outline->zoom;

	if (!only && outline->search.length)
		outline->search.length = 0;
	else if ((only != 't' && zoom->is_kernel) || (only != 't' && only != 'k' && zoom->module))
		*zoom = (struct zoom){ zoom->key_parts, zoom->key };
	else if ((!only || only == 't') && zoom->key_parts)
		*zoom = (struct zoom){ .module = zoom->module, .is_kernel = zoom->is_kernel };
	else
		return false;
	browser_recount(browser);
	return true;
}

static struct error *event_switch(struct browser *browser, bool goes_back)
{
	struct outline *outline = &browser->outline;
	size_t count = outline->header->events.count;

	for (size_t step = 1; step < count; step++) {
		uint32_t event =
			(uint32_t)((outline->event + (goes_back ? count - step : step)) % count);

		if (outline_has_event(outline, event)) {
			outline->event = event;
			return table_restart(browser);
		}
	}
	return error_new("no other event has samples");
}

static struct error *actions_offer(struct browser *browser)
{
	const struct outline_line *line = browser_line(browser);
	const struct zoom *zoom = &browser->outline.zoom;

	panel_open(browser, "This line", action_choose);
	if (line->location->symbol || line->location->inlined)
		menu_add(browser, 'a', "a  Annotate %s", location_function(line->location));
	menu_add(browser, 't', "t  Zoom %s thread", zoom->key_parts ? "out of the" : "into a");
	if (zoom->module || zoom->is_kernel)
		menu_add(browser, 'd', "d  Zoom out of %s", zoom->module ?: "the kernel");
	else if (line->location->module)
		menu_add(browser, 'd', "d  Zoom into %s", line->location->module->name);
	if (line->fold != ' ')
		menu_add(browser, 'e', "e  %s",
			 line->fold == '+' ? "Expand all below" : "Collapse");
	menu_add(browser, 's', "s  Change the sort");
	return NULL;
}

/* To the first free perf.hist.N, as in perf. */
static struct error *table_print(struct browser *browser)
{
	struct outline *outline = &browser->outline;
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_BUFFER struct buffer path = { 0 };
	AUTO_CLOSE int fd = -1;
	size_t kept = 0;

	for (unsigned number = 0; fd < 0; number++) {
		path.length = 0;
		buffer_format(&path, "perf.hist.%u", number);
		fd = open(buffer_string(&path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		if (fd < 0 && errno != EEXIST)
			return error_system(errno, "cannot create %s", buffer_string(&path));
	}
	outline_fit(outline, SIZE_MAX);
	for (size_t i = 0; i <= outline->lines.count; i++) {
		outline_format(outline, i ? &outline->lines.items[i - 1] : NULL, &text);
		buffer_add_char(&text, '\n');
	}
	for (size_t i = 0; i < text.length; i++)
		if ((uint8_t)text.data[i] > *INK_BOLD)
			text.data[kept++] = text.data[i];
	TRY(file_write(fd, buffer_string(&path), text.data, kept));
	buffer_format(&browser->message, "wrote %s", buffer_string(&path));
	return NULL;
}

static struct error *help_show(struct browser *browser)
{
	struct buffer *out = panel_open(browser, "Keys", NULL);

	buffer_add_string(out, "Arrows       Move, as do PgUp, PgDn, Space, Home and End\n");
	if (browser->is_live)
		buffer_add_string(
			out, "f            Pause, or go on\n"
			     "z            Forget the samples at each refresh, or let them fade\n");
	buffer_add_string(
		out, browser->code.annotation.module ?
			     code_view_help :
			     "Enter, +     Expand or collapse one level; without stacks, the menu\n"
			     "e, E, C      Expand all below this line; expand all; collapse all\n"
			     "c            Switch between callees and callers\n"
			     "o            Order by Children, or by Self alone\n"
			     "a            Annotate this function\n"
			     "t, d, k      Zoom into or out of a thread, a binary or the kernel\n"
			     "/            Show only the rows that hold a text\n"
			     "Esc          Undo the search or a zoom\n"
			     "s            Change the sort keys\n"
			     "Tab, S-Tab   Go to the next event, or the previous\n"
			     "F, L         Take shares of the zoom, or of all; hide small shares\n"
			     "n, H, V      Show or hide samples, headings, the frames' binaries\n"
			     "m            Show what can be done with this line\n"
			     "i            Show the profile's quality, warnings and header\n"
			     "P            Write the table to perf.hist.N\n"
			     "q, Ctrl-C    Quit\n");
	return NULL;
}

static struct error *about_show(struct browser *browser)
{
	struct buffer *out = panel_open(browser, "About this profile", NULL);

	buffer_add_text(out, buffer_text(&browser->warned));
	buffer_add_text(out, buffer_text(&browser->about));
	return NULL;
}

/* The keys that act on the line under the cursor. */
static struct error *line_press(struct browser *browser, int press)
{
	const struct outline_line *line = browser_line(browser);

	if (!line)
		return error_new("there is no line for this key to act on");
	browser->code.pane.height = browser->table.height;
	if (press == 'a')
		return code_view_open(&browser->code, &browser->outline, line->location);
	if (press == 't' || press == 'd')
		return press == 't' ? thread_zoom(browser) : module_zoom(browser);
	if (press == 'm' || (press == PRESS_ENTER && line->fold == ' '))
		return actions_offer(browser);
	outline_toggle(&browser->outline, line, press == 'e');
	return NULL;
}

/* The keys that change how the table is counted or shown. False for any other. */
static bool setting_press(struct browser *browser, int press)
{
	struct outline *outline = &browser->outline;

	if (press == 'E' || press == 'C') {
		map_free(&outline->folds);
		outline->opens_all = press == 'E';
	} else if (press == 'c' || press == 'o') {
		/* Callees need Children, and Self goes best with callers. */
		outline->callers_first =
			press == 'c' ? !outline->callers_first : !outline->children;
		outline->children = press == 'c' ? outline->children || outline->callers_first :
						   !outline->children;
	} else if (press == 'k') {
		outline->zoom = (struct zoom){ outline->zoom.key_parts, outline->zoom.key,
					       .is_kernel = true };
	} else if (press != 'F' && press != 'n' && press != 'H' && press != 'V') {
		return false;
	}
	outline->report.is_relative ^= press == 'F';
	outline->report.shows_samples ^= press == 'n';
	outline->shows_modules ^= press == 'V';
	browser->hides_headings ^= press == 'H';
	browser_recount(browser);
	return true;
}

static bool is_among(int press, const char *keys)
{
	return press < PRESS_ERASE && strchr(keys, press);
}

static struct error *table_press(struct browser *browser, int press)
{
	if (press == PRESS_LEFT && !browser->table.shift && zoom_out(browser, 0))
		return NULL;
	if (is_among(press, "co") && browser->outline.report.is_hierarchy)
		return error_new("a hierarchy has no Children; start perch without --hierarchy");
	if (is_among(press, "+eECco") && browser->outline.report.graph.form == GRAPH_NONE &&
	    !browser->outline.report.is_hierarchy)
		return error_new("this table has no stacks; they take sampling with -g");
	if (is_among(press, "co") && browser->outline.source->options.history)
		return error_new("a history of branches leads only backwards");
	if ((is_among(press, "tdk") && zoom_out(browser, press)) ||
	    pane_move(&browser->table, press) || setting_press(browser, press))
		return NULL;
	if (is_among(press, "atdm+e\n"))
		return line_press(browser, press);
	switch (press) {
	case PRESS_ESCAPE:
		return zoom_out(browser, 0) ? NULL : error_new("there is no zoom to undo; q quits");
	case PRESS_TAB:
	case PRESS_BACK_TAB:
		return event_switch(browser, press == PRESS_BACK_TAB);
	case 's':
		return sort_ask(browser);
	case 'L':
		return prompt_open(browser, "Hide what is below this percentage", limit_take);
	case 'P':
		return table_print(browser);
	case 'q':
	case 'Q':
		browser->is_done = true;
		return NULL;
	default:
		return error_new("that key does nothing here; ? lists those that do");
	}
}

struct error *browser_press(struct browser *browser, int press)
{
	browser->is_done = press == PRESS_HANG_UP;
	if (browser->prompt.question)
		return prompt_press(browser, press);
	if (browser->panel.title)
		return panel_press(browser, press);
	if (press == '?' || press == 'h' || press == PRESS_HELP)
		return help_show(browser);
	if (press == 'i')
		return about_show(browser);
	if (press == '/')
		return prompt_open(browser, "Search", search_take);
	if (browser->is_live && (press == 'f' || press == 'z')) {
		browser->is_paused ^= press == 'f';
		browser->zeroes ^= press == 'z';
		return NULL;
	}
	if (!browser->code.annotation.module)
		return table_press(browser, press);
	if (press == 'n')
		return code_view_search(&browser->code, buffer_string(&browser->sought));
	TRY(code_view_press(&browser->code, &browser->outline, press));
	browser->is_done |= browser->ends_with_code && !browser->code.annotation.module;
	return NULL;
}
